#include "services/cache/redis/heartbeat.h"

#include "services/cache/redis/keys.h"

#include "base/random.h"

#include <inttypes.h>
#include <stdio.h>

#define NUMBER_BYTES sizeof("18446744073709551615")
#define MAX_LIFETIME_NS (24 * 3600 * QS_SECOND)

/* What both scripts start with. Numbers of 64 bits stay text, since Lua's have only 53. */
#define READ_RECORD                                                                                \
    "local roster, lapses, address, identity = KEYS[1], KEYS[2], ARGV[1], ARGV[2]\n"               \
    "local version, record = unpack(redis.call('HMGET', roster, '" VERSION_FIELD "', address))\n"  \
    "local epoch, changes = string.match(version or '', '^([1-9]%d*) (%d+)$')\n"                   \
    "local joined, entry, owner, began = string.match(record or '', '^(%d+) (%d+) (%S+) (%d+)')\n"

/* Replies {0, version, entry}, {1, rival, its time left} or {2}, as in enum heartbeat_outcome. */
static const char heartbeat_script[] = READ_RECORD
    "local incarnation, words, lifetime, dead, prunes, random, known_epoch, known_changes, most =\n"
    " unpack(ARGV, 3)\n"
    "local time = redis.call('TIME')\n"
    "local now = time[1] * 1000 + math.floor(time[2] / 1000)\n"
    /* The eighth word is the state, and 2 is MEMBER_AWAY. */
    "local is_away = string.match(record or '', '^' .. string.rep('%S+ ', 7) .. '2 ')\n"
    "if owner and owner ~= identity and owner ~= dead and not is_away then\n"
    " local left = (redis.call('ZSCORE', lapses, address) or 0) - now\n"
    " if left > 0 then return {1, owner, left} end\n"
    "end\n"
    /* A full roster gives up one lapsed member, or one of dead nodes would stay full for ever. */
    "local removals = prunes == '1' and most or 0\n"
    "if not record and redis.call('HLEN', roster) > tonumber(most) then\n"
    " if redis.call('ZCOUNT', lapses, '-inf', now) == 0 then return {2} end\n"
    " removals = math.max(removals, 1)\n"
    "end\n"
    /* A Redis that is out of memory refuses only a script's first write, so this must be it. */
    "redis.call('ZADD', lapses, now + lifetime, address)\n"
    /* A node that knows of later changes shows that Redis went back to an older copy. */
    "if not epoch or (epoch == known_epoch and tonumber(changes) < tonumber(known_changes)) then\n"
    " epoch, changes, version = random, changes or 0, false\n"
    "end\n"
    "local raised = string.format('%d', changes + 1)\n"
    "if owner ~= identity or began ~= incarnation then joined, entry = raised, random end\n"
    "local wanted = joined .. ' ' .. entry .. ' ' .. words\n"
    "if wanted ~= record then\n"
    " redis.call('HSET', roster, address, wanted)\n"
    " version = false\n"
    "end\n"
    "if removals ~= 0 then\n"
    " for _, name in ipairs(redis.call('ZRANGEBYSCORE', lapses, '-inf', now, 'LIMIT', 0, "
    "removals)) do\n"
    "  redis.call('ZREM', lapses, name)\n"
    "  if redis.call('HDEL', roster, name) == 1 then version = false end\n"
    " end\n"
    "end\n"
    "if not version then\n"
    " version = epoch .. ' ' .. raised\n"
    " redis.call('HSET', roster, '" VERSION_FIELD "', version)\n"
    "end\n"
    /* If Redis has evicted the sorted set, each record gets one more lifetime. */
    "if redis.call('ZCARD', lapses) < redis.call('HLEN', roster) - 1 then\n"
    " for _, name in ipairs(redis.call('HKEYS', roster)) do\n"
    "  if name ~= '" VERSION_FIELD "' then\n"
    "   redis.call('ZADD', lapses, 'NX', now + lifetime, name)\n"
    "  end\n"
    " end\n"
    "end\n"
    "return {0, version, entry}";

/* Its first write frees memory, so a Redis that is out of memory lets it run. */
static const char withdrawal_script[] = READ_RECORD
    "if owner ~= identity then return 0 end\n"
    "redis.call('HDEL', roster, address)\n"
    "redis.call('ZREM', lapses, address)\n"
    "if epoch then\n"
    " redis.call('HSET', roster, '" VERSION_FIELD "', string.format('%s %d', epoch, changes + 1))\n"
    "end\n"
    "return 1";

static const char *format_number(char text[NUMBER_BYTES], uint64_t number)
{
    (void)snprintf(text, NUMBER_BYTES, "%" PRIu64, number);
    return text;
}

/* The text lasts to the end of the block. */
#define NUMBER(number) format_number((char[NUMBER_BYTES]){0}, number)

void heartbeat_add(struct batch *batch, const struct directory_update *update, const char *identity,
                   const char *dead)
{
    uint64_t lifetime_ms = (min_u64(update->lifetime_ns, MAX_LIFETIME_NS) + QS_MS - 1) / QS_MS;
    char record[RECORD_BYTES];
    uint64_t random = random_word();

    record_format(&update->self, identity, record);
    const char *words[] = {"EVAL",
                           heartbeat_script,
                           "2",
                           (ROSTER_KEY),
                           (LAPSES_KEY),
                           update->self.address,
                           identity,
                           NUMBER(update->self.incarnation),
                           record,
                           NUMBER(lifetime_ms),
                           dead,
                           NUMBER(update->prunes),
                           NUMBER(random | 1),
                           NUMBER(update->known.epoch),
                           NUMBER(update->known.changes),
                           NUMBER(DIRECTORY_MAX_NODES)};
    batch_add(batch, ROSTER_GROUP, COUNT_OF(words), words, NULL);
}

static bool parse_result(redisReply *const *parts, size_t count, struct heartbeat_result *result)
{
    if (count == 0 || parts[0]->type != REDIS_REPLY_INTEGER)
        return false;
    if (parts[0]->integer == HEARTBEAT_FULL) {
        result->outcome = HEARTBEAT_FULL;
        return true;
    }
    if (count != 3 || !reply_is_text(parts[1]))
        return false;
    if (parts[0]->integer == HEARTBEAT_TAKEN) {
        result->outcome = HEARTBEAT_TAKEN;
        (void)snprintf(result->rival, sizeof(result->rival), "%s", parts[1]->str);
        result->rival_left_ms = parts[2]->integer;
        return true;
    }
    result->outcome = HEARTBEAT_LISTED;
    result->version = version_parse(parts[1]->str);
    return parts[0]->integer == HEARTBEAT_LISTED && reply_is_text(parts[2]) &&
           number_parse(parts[2]->str, &result->entry);
}

qs_status heartbeat_take(const struct command *command, struct heartbeat_result *result,
                         struct failure *failure)
{
    qs_status status = command_check(command, REDIS_REPLY_ARRAY, failure);

    if (status != QS_OK)
        return status;
    return parse_result(command->reply->element, command->reply->elements, result)
               ? QS_OK
               : command_refuse_reply(failure);
}

void heartbeat_add_withdrawal(struct batch *batch, const char *address, const char *identity)
{
    const char *words[] = {"EVAL",       withdrawal_script, "2",     (ROSTER_KEY),
                           (LAPSES_KEY), address,           identity};

    batch_add(batch, ROSTER_GROUP, COUNT_OF(words), words, NULL);
}
