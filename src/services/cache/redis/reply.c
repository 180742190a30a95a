#include "services/cache/redis/reply.h"

/* For all that one server sends in one round trip. The largest lookup needs about 25 MiB. */
#define MAX_SPENT_BYTES (32 * MIB)
#define MAX_STRING_BYTES MIB
#define MAX_DEPTH 6
/* What an element of an array costs, with its pointer and malloc's own overhead. */
#define ELEMENT_BYTES (sizeof(redisReply) + 48)
#define WORDS_BYTES 200

#if HIREDIS_MAJOR >= 1
typedef size_t element_count;
#else
typedef int element_count;
#endif

static void *create_array(const redisReadTask *task, element_count count)
{
    struct reply_parser *parser = task->privdata;
    unsigned depth = 0;

    for (const redisReadTask *outer = task; outer; outer = outer->parent)
        depth++;
    parser->spent_bytes += min_u64((uint64_t)count, MAX_SPENT_BYTES) * ELEMENT_BYTES;
    parser->is_over_limit |= depth > MAX_DEPTH || parser->spent_bytes > MAX_SPENT_BYTES;
    return parser->is_over_limit ? NULL : parser->unchecked->createArray(task, count);
}

static qs_status refuse_size(struct failure *failure)
{
    return FAIL_INTO(failure, QS_INCOMPATIBLE,
                     "its reply is too large; check that nothing else writes the keys quiesce:2:*");
}

qs_status reply_parser_feed(struct reply_parser *parser, const char *bytes, size_t size,
                            struct failure *failure)
{
    if (!parser->reader) {
        parser->reader = redisReaderCreate();
        if (!parser->reader)
            return out_of_memory(failure);
        parser->unchecked = parser->reader->fn;
        parser->checked = *parser->unchecked;
        parser->checked.createArray = create_array;
        parser->reader->fn = &parser->checked;
        parser->reader->privdata = parser;
    }
    parser->spent_bytes += size;
    /* The reader keeps a string in its buffer until all of it has come. */
    if (parser->spent_bytes > MAX_SPENT_BYTES ||
        parser->reader->len - parser->reader->pos > MAX_STRING_BYTES)
        return refuse_size(failure);
    return redisReaderFeed(parser->reader, bytes, size) == REDIS_OK ? QS_OK
                                                                    : out_of_memory(failure);
}

qs_status reply_parser_take(struct reply_parser *parser, redisReply **reply,
                            struct failure *failure)
{
    void *taken = NULL;

    if (redisReaderGetReply(parser->reader, &taken) == REDIS_OK) {
        *reply = taken;
        return taken ? QS_OK : QS_AGAIN;
    }
    if (parser->is_over_limit)
        return refuse_size(failure);
    if (parser->reader->err == REDIS_ERR_OOM)
        return out_of_memory(failure);
    return FAIL_INTO(failure, QS_INCOMPATIBLE,
                     "%s; check that Redis has that port, and use rediss:// if it is for TLS",
                     parser->reader->errstr);
}

void reply_parser_reset(struct reply_parser *parser)
{
    if (parser->reader)
        redisReaderFree(parser->reader);
    *parser = (struct reply_parser){0};
}

bool reply_is_text(const redisReply *reply)
{
    return reply->type == REDIS_REPLY_STRING && strlen(reply->str) == reply->len;
}

bool reply_has_code(const redisReply *reply, const char *code)
{
    return reply->type == REDIS_REPLY_ERROR && strcspn(reply->str, " ") == strlen(code) &&
           strncmp(reply->str, code, strlen(code)) == 0;
}

/* Redis 6 puts the code of an error in a script after some words of its own. */
static const struct error_meaning {
    const char *words;
    qs_status status;
    const char *cure;
} error_meanings[] = {
    {"NOAUTH", QS_REFUSED, "give its password, as in QUIESCE_DIRECTORY_PASSWORD_FILE"},
    {"WRONGPASS", QS_REFUSED, "check the user and the password"},
    {"NOPERM", QS_REFUSED, "allow the user the directory's commands and keys"},
    {"user executing the script", QS_REFUSED, "allow the user the directory's commands and keys"},
    {"OOM ", QS_FAILED, "raise its maxmemory, or set maxmemory-policy to volatile-ttl"},
    {"READONLY", QS_FAILED, "give the address of the master, not of a replica"},
    {"MISCONF", QS_FAILED, "repair its disk, or turn its snapshots off"},
    {"CLUSTERDOWN", QS_FAILED, "wait for a failover, or repair the cluster"},
    {"TRYAGAIN", QS_FAILED, "wait for the resharding to end"},
    {"MOVED", QS_FAILED, "check the cluster, and allow the user CLUSTER SLOTS"},
    {"", QS_FAILED, "check Redis and its address"},
};

qs_status reply_explain(const redisReply *error, const char *secret, struct failure *failure)
{
    const struct error_meaning *meaning = error_meanings;
    /* Redis repeats the arguments of a command that it lacks, and those of AUTH are secret. */
    const char *arguments = strstr(error->str, ", with args");
    size_t size = arguments ? (size_t)(arguments - error->str) : strlen(error->str);

    while (!strstr(error->str, meaning->words))
        meaning++;
    if (*secret && memmem(error->str, size, secret, strlen(secret)))
        return FAIL_INTO(failure, meaning->status, "it refused the login%s%s; %s",
                         *meaning->words ? " with " : "", meaning->words, meaning->cure);
    size -= size > 0 && error->str[size - 1] == '.';
    return FAIL_INTO(failure, meaning->status, "%.*s; %s", (int)min_u64(size, WORDS_BYTES),
                     error->str, meaning->cure);
}
