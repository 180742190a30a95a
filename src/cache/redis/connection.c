/* Commands and replies, with every failure put into words. */
#include "base/bytes.h"
#include "cache/redis/redis.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/time.h>

void connection_drop(struct connection *connection)
{
    if (connection->context)
        redisFree(connection->context);
    connection->context = NULL;
}

static qs_status fail(struct connection *connection, qs_status status, const char *why)
{
    set_error("the directory at %s:%u failed: %s; check Redis and its address",
              connection->address.host, connection->address.port, why);
    connection_drop(connection);
    return status;
}

void connection_send(struct connection *connection, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    redisvAppendCommand(connection->context, format, arguments);
    va_end(arguments);
}

void connection_send_digests(struct connection *connection, const char *command, const char *key,
                             const uint64_t *digests, size_t count)
{
    const char *words[2 + COMMAND_DIGESTS] = {command, key};
    size_t sizes[2 + COMMAND_DIGESTS] = {strlen(command), strlen(key)};
    uint8_t members[COMMAND_DIGESTS][8];

    for (size_t i = 0; i < count; i++) {
        wire_store(members[i], digests[i]);
        words[2 + i] = (const char *)members[i];
        sizes[2 + i] = sizeof(members[i]);
    }
    redisAppendCommandArgv(connection->context, (int)count + 2, words, sizes);
}

/* Redis repeats the arguments of a command that it lacks, and those of AUTH are the password. */
static const char *without_arguments(char *error)
{
    char *arguments = strstr(error, ", with args");

    if (arguments)
        *arguments = '\0';
    return error;
}

static qs_status check_reply(struct connection *connection, const redisReply *reply, int type)
{
    if (reply->type == REDIS_REPLY_ERROR) {
        bool is_refusal =
            strncmp(reply->str, "NOAUTH", 6) == 0 || strncmp(reply->str, "WRONGPASS", 9) == 0;
        return fail(connection, is_refusal ? QS_REFUSED : QS_FAILED, without_arguments(reply->str));
    }
    return reply->type == type
               ? QS_OK
               : fail(connection, QS_INCOMPATIBLE, "its reply is of the wrong kind");
}

qs_status connection_take(struct connection *connection, int type, redisReply **reply)
{
    redisContext *context = connection->context;
    void *taken = NULL;

    if (context->err || redisGetReply(context, &taken) != REDIS_OK) {
        if (context->err == REDIS_ERR_IO && errno == EAGAIN)
            return fail(connection, QS_TIMED_OUT, "it did not answer in time");
        return fail(connection,
                    context->err == REDIS_ERR_PROTOCOL ? QS_INCOMPATIBLE : QS_UNREACHABLE,
                    context->errstr);
    }
    qs_status status = check_reply(connection, taken, type);
    if (status == QS_OK && reply)
        *reply = taken;
    else
        freeReplyObject(taken);
    return status;
}

static qs_status log_in(struct connection *connection)
{
    const struct redis_address *address = &connection->address;
    qs_status status = QS_OK;

    if (address->has_password) {
        if (address->user[0])
            connection_send(connection, "AUTH %s %s", address->user, address->password);
        else
            connection_send(connection, "AUTH %s", address->password);
        status = connection_take(connection, REDIS_REPLY_STATUS, NULL);
    }
    if (status != QS_OK || address->database == 0)
        return status;
    connection_send(connection, "SELECT %u", address->database);
    return connection_take(connection, REDIS_REPLY_STATUS, NULL);
}

qs_status connection_ready(struct connection *connection)
{
    uint64_t timeout_ns = min_u64(max_u64(connection->timeout_ns, QS_MS), 3600 * QS_SECOND);
    const struct timeval timeout = {(time_t)(timeout_ns / QS_SECOND),
                                    (suseconds_t)(timeout_ns % QS_SECOND / QS_US)};

    if (connection->context)
        return QS_OK;
    redisContext *context = connection->context =
        redisConnectWithTimeout(connection->address.host, (int)connection->address.port, timeout);
    if (!context)
        return fail_with(QS_NO_RESOURCES);
    if (context->err || redisSetTimeout(context, timeout) != REDIS_OK)
        return fail(connection, QS_UNREACHABLE, context->errstr);
    fcntl(context->fd, F_SETFD, FD_CLOEXEC);
    return log_in(connection);
}
