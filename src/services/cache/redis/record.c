#include "services/cache/redis/record.h"

#include <quiesce/system.h>

#include <inttypes.h>
#include <stdio.h>

void record_format(const struct member *member, const char *identity, char text[RECORD_BYTES])
{
    (void)snprintf(text, RECORD_BYTES,
                   "%s %" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRIu32 " %d %" PRIu64, identity,
                   member->incarnation, member->id, member->memory_bytes, member->worker_count,
                   (int)member->state, member->disk_id);
}

/* Moves past a word of this size, and the space after it. */
static bool end_word(const char **text, size_t size)
{
    char next = (*text)[size];

    *text += size + (next == ' ');
    return size > 0 && (next == ' ' || next == '\0');
}

static bool take_number(const char **text, uint64_t *number)
{
    size_t size = strspn(*text, "0123456789");

    *number = 0;
    for (size_t i = 0; i < size; i++) {
        if (__builtin_mul_overflow(*number, 10, number) ||
            __builtin_add_overflow(*number, (*text)[i] - '0', number))
            return false;
    }
    return end_word(text, size);
}

static bool take_identity(const char **text, char identity[IDENTITY_BYTES])
{
    size_t size = strspn(*text, "0123456789abcdef-/");

    if (size >= IDENTITY_BYTES)
        return false;
    memcpy(identity, *text, size);
    identity[size] = '\0';
    return end_word(text, size);
}

bool member_is_valid(const struct member *member)
{
    return member->worker_count >= 1 && member->worker_count <= RECORD_MAX_WORKERS &&
           member->memory_bytes > 0 && strlen(member->address) < QS_ADDRESS_BYTES &&
           qs_address_check(member->address) == QS_OK;
}

bool record_parse(const char *address, const char *text, struct record *record)
{
    struct member *member = &record->member;
    uint64_t entry = 0;
    uint64_t worker_count = 0;
    uint64_t state = 0;

    *member = (struct member){.address = address};
    if (!take_number(&text, &member->joined) || !take_number(&text, &entry) ||
        !take_identity(&text, record->identity) || !take_number(&text, &member->incarnation) ||
        !take_number(&text, &member->id) || !take_number(&text, &member->memory_bytes) ||
        !take_number(&text, &worker_count) || !take_number(&text, &state) ||
        !take_number(&text, &member->disk_id))
        return false;
    member->worker_count = (uint32_t)min_u64(worker_count, UINT32_MAX);
    member->state = (enum member_state)min_u64(state, MEMBER_AWAY);
    return state <= MEMBER_AWAY && member_is_valid(member);
}

struct roster_version version_parse(const char *text)
{
    struct roster_version version;

    return take_number(&text, &version.epoch) && version.epoch != 0 &&
                   number_parse(text, &version.changes)
               ? version
               : (struct roster_version){0};
}

bool number_parse(const char *text, uint64_t *number)
{
    return take_number(&text, number) && *text == '\0';
}
