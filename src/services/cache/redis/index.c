#include "services/cache/redis/index.h"

#include "base/bytes.h"
#include "services/cache/redis/keys.h"

#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* The most keys in one command. Redis serves nobody else while it runs one. */
#define READ_KEYS 1024
#define WRITE_KEYS 256
#define ID_BYTES 8
#define NUMBER_BYTES sizeof("18446744073709551615")

/* The arguments are the holder, a '+' or '-' for each key, the lifetime and the longest value. */
static const char change_script[] =
    "local holder, signs, lifetime, most = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])\n"
    "for i, key in ipairs(KEYS) do\n"
    " local holds = string.sub(signs, i, i) == '+'\n"
    " local old, new = redis.call('GET', key) or '', holds and holder or ''\n"
    " for at = 1, math.min(#old, most) - 7, 8 do\n"
    "  local other = string.sub(old, at, at + 7)\n"
    "  if other ~= holder and #new < most then new = new .. other end\n"
    " end\n"
    " if holds then redis.call('SET', key, new, 'PX', lifetime)\n"
    " elseif new == '' and old ~= '' then redis.call('DEL', key)\n"
    " elseif new ~= old then redis.call('SET', key, new, 'KEEPTTL') end\n"
    "end\n"
    "return 1";

static const char mark_script[] = "local mark = redis.call('GET', KEYS[1])\n"
                                  "if not mark then redis.call('SET', KEYS[1], ARGV[1]) end\n"
                                  "return mark or ARGV[1]";

static void note_trouble(struct failure *trouble, const struct failure *failure)
{
    if (trouble->status == QS_OK)
        *trouble = *failure;
}

static bool is_answered(const struct command *command, int type, struct failure *trouble)
{
    struct failure failure;

    if (command_check(command, type, &failure) == QS_OK)
        return true;
    note_trouble(trouble, &failure);
    return false;
}

/* Each group's digests go in their own order, READ_KEYS to a command. */
void index_add_lookup(struct batch *batch, const uint64_t *digests, size_t count)
{
    char keys[READ_KEYS][INDEX_KEY_BYTES];
    const char *words[1 + READ_KEYS] = {"MGET"};

    for (unsigned group = 0; group < INDEX_GROUPS; group++) {
        for (size_t next = 0; next < count;) {
            size_t used = 0;

            for (; next < count && used < READ_KEYS; next++) {
                if (group_of_digest(digests[next]) != group)
                    continue;
                key_of_digest(digests[next], keys[used]);
                words[1 + used] = keys[used];
                used++;
            }
            if (used > 0)
                batch_add(batch, group, 1 + used, words, NULL);
        }
    }
}

/* A value that the script would not have written counts as none. */
static size_t holder_count(const redisReply *value)
{
    return value && value->type == REDIS_REPLY_STRING && value->len % ID_BYTES == 0 &&
                   value->len / ID_BYTES <= DIRECTORY_MAX_HOLDERS
               ? value->len / ID_BYTES
               : 0;
}

/* The value of a group's key at this position, or NULL. `first` is the group's first command. */
static const redisReply *value_at(const struct command *first, size_t position)
{
    const redisReply *values = first[position / READ_KEYS].reply;

    return values && position % READ_KEYS < values->elements ? values->element[position % READ_KEYS]
                                                             : NULL;
}

struct directory_answer *index_take_lookup(const struct command *commands, size_t command_count,
                                           const uint64_t *digests, size_t count)
{
    size_t firsts[INDEX_GROUPS] = {0};
    size_t positions[INDEX_GROUPS] = {0};
    struct failure trouble = {0};
    size_t id_count = 0;

    for (size_t i = command_count; i-- > 0;) {
        firsts[commands[i].group] = i;
        if (!is_answered(&commands[i], REDIS_REPLY_ARRAY, &trouble))
            continue;
        for (size_t j = 0; j < commands[i].reply->elements; j++)
            id_count += holder_count(commands[i].reply->element[j]);
    }
    struct directory_answer *answer =
        malloc(sizeof(*answer) + id_count * sizeof(uint64_t) + (count + 1) * sizeof(uint32_t));
    if (!answer)
        return NULL;
    uint64_t *ids = (uint64_t *)(answer + 1);
    uint32_t *starts = (uint32_t *)(ids + id_count);
    *answer = (struct directory_answer){.trouble = trouble, .starts = starts, .ids = ids};
    starts[0] = 0;
    for (size_t i = 0; i < count; i++) {
        unsigned group = group_of_digest(digests[i]);
        const redisReply *value = value_at(commands + firsts[group], positions[group]++);

        starts[i + 1] = starts[i];
        for (size_t j = 0; j < holder_count(value); j++)
            ids[starts[i + 1]++] = wire_load((const uint8_t *)value->str + j * ID_BYTES);
    }
    return answer;
}

struct change {
    uint64_t digest;
    uint32_t position; /* In the update. */
    bool is_present;
};

/* By group, then by digest, and then the latest first. */
static int compare_changes(const void *left, const void *right)
{
    const struct change *a = left;
    const struct change *b = right;

    if (group_of_digest(a->digest) != group_of_digest(b->digest))
        return group_of_digest(a->digest) < group_of_digest(b->digest) ? -1 : 1;
    if (a->digest != b->digest)
        return a->digest < b->digest ? -1 : 1;
    return a->position > b->position ? -1 : 1;
}

/* Adds one command for the first changes, which are sorted, and returns how many it took. */
static size_t add_script(struct batch *batch, uint64_t holder, const struct change *changes,
                         size_t count)
{
    unsigned group = group_of_digest(changes[0].digest);
    char keys[WRITE_KEYS][INDEX_KEY_BYTES];
    char signs[WRITE_KEYS + 1] = "";
    char numbers[3][NUMBER_BYTES];
    uint8_t id[ID_BYTES];
    const char *words[3 + WRITE_KEYS + 4] = {"EVAL", change_script, numbers[0]};
    size_t sizes[COUNT_OF(words)];
    size_t used = 0;

    for (; used < min_u64(count, WRITE_KEYS) && group_of_digest(changes[used].digest) == group;
         used++) {
        key_of_digest(changes[used].digest, keys[used]);
        words[3 + used] = keys[used];
        signs[used] = changes[used].is_present ? '+' : '-';
    }
    (void)snprintf(numbers[0], NUMBER_BYTES, "%zu", used);
    (void)snprintf(numbers[1], NUMBER_BYTES, "%" PRIu64, DIRECTORY_INDEX_LIFETIME_NS / QS_MS);
    (void)snprintf(numbers[2], NUMBER_BYTES, "%d", DIRECTORY_MAX_HOLDERS * ID_BYTES);
    wire_store(id, holder);
    memcpy(words + 3 + used, (const char *[]){(const char *)id, signs, numbers[1], numbers[2]},
           4 * sizeof(*words));
    for (size_t i = 0; i < 3 + used + 4; i++)
        sizes[i] = i == 3 + used ? sizeof(id) : strlen(words[i]);
    batch_add(batch, group, 3 + used + 4, words, sizes);
    return used;
}

/* Only each digest's last change is sent, so commands may be redirected in any order. */
void index_add_changes(struct batch *batch, uint64_t holder, const uint64_t *digests,
                       const bool *is_present, size_t count)
{
    if (count == 0)
        return;
    struct change *changes = malloc(count * sizeof(*changes));
    size_t kept = 1;

    batch->lacks_memory |= !changes;
    if (!changes)
        return;
    for (uint32_t i = 0; i < count; i++)
        changes[i] = (struct change){digests[i], i, is_present[i]};
    qsort(changes, count, sizeof(*changes), compare_changes);
    for (size_t i = 1; i < count; i++) {
        if (changes[i].digest != changes[kept - 1].digest)
            changes[kept++] = changes[i];
    }
    for (size_t next = 0; next < kept;)
        next += add_script(batch, holder, changes + next, kept - next);
    free(changes);
}

void index_take_changes(const struct command *commands, size_t count, struct failure *trouble)
{
    for (size_t i = 0; i < count; i++)
        is_answered(&commands[i], REDIS_REPLY_INTEGER, trouble);
}

void index_add_marks(struct batch *batch, bool creates)
{
    char key[INDEX_KEY_BYTES];
    char mark[NUMBER_BYTES];
    uint64_t random = creates ? random_word() : 0;

    (void)snprintf(mark, sizeof(mark), "%" PRIu64, random);
    for (unsigned group = 0; group < INDEX_GROUPS; group++) {
        key_of_mark(group, key);
        if (creates)
            batch_add(batch, group, 5, (const char *[]){"EVAL", mark_script, "1", key, mark}, NULL);
        else
            batch_add(batch, group, 2, (const char *[]){"GET", key}, NULL);
    }
}

uint64_t index_take_marks(const struct command *commands, struct failure *trouble)
{
    uint64_t epoch = 0;
    bool is_whole = true;

    for (unsigned group = 0; group < INDEX_GROUPS; group++) {
        const redisReply *mark = commands[group].reply;

        if ((mark && mark->type == REDIS_REPLY_NIL) ||
            !is_answered(&commands[group], REDIS_REPLY_STRING, trouble) || !mark)
            is_whole = false;
        else
            epoch = XXH3_64bits_withSeed(mark->str, mark->len, epoch);
    }
    return is_whole && trouble->status == QS_OK ? epoch | 1 : 0;
}
