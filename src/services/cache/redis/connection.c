#include "services/cache/redis/connection.h"

#include <quiesce/system.h>

#include <stdio.h>
#include <stdlib.h>

#define ASKING "*1\r\n$6\r\nASKING\r\n"
#define READ_BYTES (16 * KIB)

/* The output may hold the password. */
static void free_output(struct connection *connection)
{
    if (connection->output)
        explicit_bzero(connection->output, connection->output_size);
    free(connection->output);
    connection->output = NULL;
    connection->output_size = connection->output_sent = 0;
}

/* Leaves the queue as it is, to be sent again on a new stream. */
static void disconnect(struct connection *connection)
{
    stream_close(&connection->stream);
    reply_parser_reset(&connection->parser);
    free_output(connection);
    connection->unsent = connection->first;
    connection->has_sent_login = connection->was_idle = false;
    connection->login_replies = 0;
}

void connection_close(struct connection *connection)
{
    connection->first = NULL;
    disconnect(connection);
}

void connection_blame(const struct connection *connection, struct failure *failure)
{
    const struct redis_endpoint *endpoint = &connection->stream.endpoint;
    bool is_ipv6 = strchr(endpoint->host, ':') != NULL;

    failure_format(failure, failure->status, "the directory at %s%s%s:%u failed: %s",
                   is_ipv6 ? "[" : "", endpoint->host, is_ipv6 ? "]" : "", endpoint->port,
                   failure->text);
}

void connection_queue(struct connection *connection, struct command *command)
{
    if (!connection->first) {
        connection->was_idle = connection->stream.state == STREAM_OPEN;
        connection->parser.spent_bytes = 0;
        connection->queued_ns = qs_now_ns();
        stream_restart_clock(&connection->stream);
    }
    command->next = NULL;
    *(connection->first ? &connection->last->next : &connection->first) = command;
    connection->last = command;
    if (!connection->unsent)
        connection->unsent = command;
}

/* Copies the commands from `first` on into one buffer, so that they take few writes. */
static qs_status fill_output(struct connection *connection, struct command *first,
                             struct failure *failure)
{
    size_t size = 0;

    for (const struct command *command = first; command; command = command->next)
        size += (command->is_asking ? strlen(ASKING) : 0) + command->size;
    if (size == 0)
        return QS_OK;
    char *end = connection->output = malloc(size);
    if (!end)
        return out_of_memory(failure);
    connection->output_size = size;
    for (struct command *command = first; command; command = command->next) {
        command->awaits_asking = command->is_asking;
        if (command->is_asking)
            end = mempcpy(end, ASKING, strlen(ASKING));
        end = mempcpy(end, command->text, command->size);
    }
    return QS_OK;
}

static qs_status fill_login(struct connection *connection, struct failure *failure)
{
    const struct redis_address *address = &connection->stream.settings->address;
    char database[sizeof("4294967295")];
    struct batch login = {0};

    if (address->user[0])
        batch_add(&login, 0, 3, (const char *[]){"AUTH", address->user, address->password}, NULL);
    else if (address->password[0])
        batch_add(&login, 0, 2, (const char *[]){"AUTH", address->password}, NULL);
    (void)snprintf(database, sizeof(database), "%u", address->database);
    if (address->database != 0)
        batch_add(&login, 0, 2, (const char *[]){"SELECT", database}, NULL);
    if (login.count == 2)
        login.commands[0].next = &login.commands[1];
    qs_status status = login.lacks_memory ? out_of_memory(failure)
                                          : fill_output(connection, login.commands, failure);
    connection->has_sent_login = true;
    connection->login_replies = (unsigned)login.count;
    for (size_t i = 0; i < login.count; i++)
        explicit_bzero(login.commands[i].text, login.commands[i].size);
    batch_clear(&login);
    return status;
}

/* Gives QS_OK if it has sent all that may be sent now. */
static qs_status send_output(struct connection *connection, struct failure *failure)
{
    qs_status status = connection->has_sent_login ? QS_OK : fill_login(connection, failure);

    if (status == QS_OK && !connection->output && connection->login_replies == 0) {
        status = fill_output(connection, connection->unsent, failure);
        connection->unsent = NULL;
    }
    while (status == QS_OK && connection->output_sent < connection->output_size) {
        size_t written = 0;

        status = stream_write(&connection->stream, connection->output + connection->output_sent,
                              connection->output_size - connection->output_sent, &written, failure);
        connection->output_sent += written;
    }
    if (status == QS_OK)
        free_output(connection);
    return status;
}

/* Takes over the reply. */
static qs_status deliver(struct connection *connection, redisReply *reply, struct failure *failure)
{
    struct command *command = connection->first;
    qs_status status = QS_OK;

    if (connection->login_replies > 0) {
        connection->login_replies--;
        if (reply->type == REDIS_REPLY_ERROR)
            status = reply_explain(reply, connection->stream.settings->address.password, failure);
    } else if (!command || command == connection->unsent) {
        status = FAIL_INTO(failure, QS_INCOMPATIBLE,
                           "it sent a reply to no command; check that Redis has that port");
    } else if (command->awaits_asking) {
        command->awaits_asking = false;
    } else {
        command->reply = reply;
        command->is_from_afar = connection->stream.is_remote;
        connection->first = command->next;
        return QS_OK;
    }
    freeReplyObject(reply);
    return status;
}

/* Reads once. Gives QS_OK if any bytes came. */
static qs_status receive(struct connection *connection, struct failure *failure)
{
    char bytes[READ_BYTES];
    size_t size = 0;
    qs_status status = stream_read(&connection->stream, bytes, sizeof(bytes), &size, failure);

    if (status != QS_OK)
        return status;
    status = reply_parser_feed(&connection->parser, bytes, size, failure);
    while (status == QS_OK) {
        redisReply *reply = NULL;

        status = reply_parser_take(&connection->parser, &reply, failure);
        if (status == QS_OK)
            status = deliver(connection, reply, failure);
    }
    return status == QS_AGAIN ? QS_OK : status;
}

static qs_status pump(struct connection *connection, struct failure *failure)
{
    connection->stream.events = 0;
    qs_status status = stream_open(&connection->stream, failure);

    while (status == QS_OK && connection->first) {
        qs_status sending = send_output(connection, failure);

        /* A server that hangs up may have said why, so this reads even if sending failed. */
        status = receive(connection, failure);
        if (status == QS_AGAIN && sending != QS_OK)
            status = sending;
    }
    /* The server answered what it had not been sent, so the stream is of no further use. */
    if (status == QS_OK && connection->output)
        disconnect(connection);
    return status == QS_AGAIN ? stream_check_clock(&connection->stream, failure) : status;
}

qs_status connection_advance(struct connection *connection, struct failure *failure)
{
    qs_status status = pump(connection, failure);

    /* Redis closes idle connections. Each of the directory's commands is safe to run twice. */
    if (status == QS_UNREACHABLE && connection->was_idle) {
        disconnect(connection);
        status = pump(connection, failure);
    }
    if (status == QS_OK || status == QS_AGAIN)
        return status;
    connection_blame(connection, failure);
    for (struct command *command = connection->first; command; command = command->next)
        command->failure = *failure;
    connection_close(connection);
    return status;
}
