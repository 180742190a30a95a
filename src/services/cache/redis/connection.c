/* Commands and replies, with every failure put into words. */
#include "base/bytes.h"
#include "base/private_fd.h"
#include "services/cache/redis/redis.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/time.h>

void connection_drop(struct connection *connection)
{
    if (connection->context)
        private_fd_close(redisFreeKeepFd(connection->context));
    connection->context = NULL;
}

static qs_status fail(struct connection *connection, qs_status status, const char *why)
{
    failure_format(&connection->failure, status,
                   "the directory at %s:%u failed: %s; check Redis and its address",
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

qs_status connection_commit(struct connection *connection, size_t commands, redisReply **results)
{
    qs_status status = QS_OK;

    connection_send(connection, "EXEC");
    for (size_t i = 0; i <= commands && status == QS_OK; i++)
        status = connection_take(connection, REDIS_REPLY_STATUS, NULL);
    if (status == QS_OK)
        status = connection_take(connection, REDIS_REPLY_ARRAY, results);
    if (status != QS_OK)
        return status;
    if ((*results)->elements != commands)
        status = fail(connection, QS_INCOMPATIBLE, "its reply is of the wrong length");
    for (size_t i = 0; i < commands && status == QS_OK; i++) {
        if ((*results)->element[i]->type == REDIS_REPLY_ERROR)
            status = FAIL_INTO(&connection->failure, QS_FAILED,
                               "the directory refused a change: %s; check Redis",
                               (*results)->element[i]->str);
    }
    if (status != QS_OK)
        freeReplyObject(*results);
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

int redis_look_up(const struct redis_address *address, int socket_type, struct addrinfo **endpoints)
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = socket_type};
    char port[sizeof("4294967295")];

    (void)snprintf(port, sizeof(port), "%u", address->port);
    return getaddrinfo(address->host, port, &hints, endpoints);
}

/*
 * The socket is made here and not by hiredis, so that no fork can come before it is private.
 * Returns it, or a negated errno value.
 */
static int connect_to(const struct addrinfo *endpoint, uint64_t timeout_ns)
{
    const struct timeval timeout = {(time_t)(timeout_ns / QS_SECOND),
                                    (suseconds_t)(timeout_ns % QS_SECOND / QS_US)};
    int fd = PRIVATE_FD(socket(endpoint->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));

    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout)) == 0 &&
        setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) == 0 &&
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0 &&
        connect(fd, endpoint->ai_addr, endpoint->ai_addrlen) == 0)
        return fd;
    int error = errno;
    private_fd_close(fd);
    return -error;
}

/* The name is looked up for each connection, and each of its addresses is tried. */
qs_status connection_ready(struct connection *connection)
{
    uint64_t timeout_ns = min_u64(max_u64(connection->timeout_ns, QS_MS), 3600 * QS_SECOND);
    struct addrinfo *endpoints = NULL;
    char cause[QS_TEXT_BYTES];
    int fd = -ENOENT;

    if (connection->context)
        return QS_OK;
    int error = redis_look_up(&connection->address, SOCK_STREAM, &endpoints);
    if (error)
        return fail(connection, QS_UNREACHABLE, gai_strerror(error));
    for (const struct addrinfo *endpoint = endpoints; endpoint && fd < 0;
         endpoint = endpoint->ai_next)
        fd = connect_to(endpoint, timeout_ns);
    freeaddrinfo(endpoints);
    if (fd == -EINPROGRESS)
        return fail(connection, QS_TIMED_OUT, "it did not answer in time");
    if (fd < 0)
        return fail(connection, QS_UNREACHABLE, strerror_r(-fd, cause, sizeof(cause)));
    connection->is_remote = reach_is_remote(fd);
    connection->context = redisConnectFd(fd);
    if (connection->context)
        return log_in(connection);
    private_fd_close(fd);
    return out_of_memory(&connection->failure);
}
