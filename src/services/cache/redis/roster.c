#include "services/cache/redis/roster.h"

#include "services/cache/redis/keys.h"
#include "services/cache/redis/reach.h"

#include <stdlib.h>

void roster_add_version_read(struct batch *batch)
{
    batch_add(batch, ROSTER_GROUP, 3, (const char *[]){"HMGET", (ROSTER_KEY), VERSION_FIELD}, NULL);
}

static struct roster_version version_of(const redisReply *value)
{
    return version_parse(reply_is_text(value) ? value->str : "");
}

qs_status roster_take_version(const struct command *command, struct roster_version *version,
                              struct failure *failure)
{
    qs_status status = command_check(command, REDIS_REPLY_ARRAY, failure);

    if (status != QS_OK)
        return status;
    if (command->reply->elements != 1)
        return command_refuse_reply(failure);
    *version = version_of(command->reply->element[0]);
    return QS_OK;
}

void roster_add_read(struct batch *batch)
{
    batch_add(batch, ROSTER_GROUP, 2, (const char *[]){"HGETALL", (ROSTER_KEY)}, NULL);
}

static int compare_joined(const void *left, const void *right)
{
    const struct member *a = left;
    const struct member *b = right;

    if (a->joined != b->joined)
        return a->joined < b->joined ? -1 : 1;
    return strcmp(a->address, b->address);
}

static bool has_moved(const struct roster *roster, size_t place)
{
    const struct member *member = &roster->members[place];

    for (size_t later = place + 1; member->state == MEMBER_AWAY && later < roster->count; later++) {
        if (roster->members[later].disk_id == member->disk_id)
            return true;
    }
    return false;
}

static void leave_out_moved(struct roster *roster)
{
    size_t kept = 0;

    for (size_t i = 0; i < roster->count; i++) {
        if (!has_moved(roster, i))
            roster->members[kept++] = roster->members[i];
    }
    roster->count = kept;
}

/* Fills in a roster whose addresses still point into the reply. */
static void parse_fields(const struct command *command, const struct claim *reader,
                         struct roster *roster)
{
    for (size_t i = 0; i + 1 < command->reply->elements; i += 2) {
        const redisReply *name = command->reply->element[i];
        const redisReply *value = command->reply->element[i + 1];
        struct record record;
        struct failure ignored;

        if (!reply_is_text(name) || !reply_is_text(value))
            continue;
        if (strcmp(name->str, VERSION_FIELD) == 0) {
            roster->version = version_of(value);
        } else if (record_parse(name->str, value->str, &record) &&
                   reach_check(name->str, command->is_from_afar, &ignored) == QS_OK) {
            record.member.nearness = claim_nearness(reader, &record);
            roster->members[roster->count++] = record.member;
        }
    }
    qsort(roster->members, roster->count, sizeof(struct member), compare_joined);
    roster->count = roster->version.epoch == 0 ? 0 : min_u64(roster->count, DIRECTORY_MAX_NODES);
    leave_out_moved(roster);
}

/* Copies a roster and its addresses into one block. NULL if out of memory. */
static struct roster *pack(const struct roster *loose)
{
    size_t head_size = sizeof(*loose) + loose->count * sizeof(struct member);
    size_t size = head_size;

    for (size_t i = 0; i < loose->count; i++)
        size += strlen(loose->members[i].address) + 1;
    struct roster *packed = malloc(size);
    if (!packed)
        return NULL;
    char *end = mempcpy(packed, loose, head_size);
    for (size_t i = 0; i < loose->count; i++) {
        packed->members[i].address = end;
        end = stpcpy(end, loose->members[i].address) + 1;
    }
    return packed;
}

qs_status roster_take(const struct command *command, const struct claim *reader,
                      struct roster **roster, struct failure *failure)
{
    qs_status status = command_check(command, REDIS_REPLY_ARRAY, failure);

    if (status != QS_OK)
        return status;
    struct roster *loose =
        calloc(1, sizeof(*loose) + command->reply->elements / 2 * sizeof(struct member));
    if (!loose)
        return out_of_memory(failure);
    parse_fields(command, reader, loose);
    *roster = pack(loose);
    free(loose);
    return *roster ? QS_OK : out_of_memory(failure);
}
