/* A pipeline of commands to one server. It connects and logs in when it has some to send. */
#ifndef SERVICES_CACHE_REDIS_CONNECTION_H
#define SERVICES_CACHE_REDIS_CONNECTION_H

#include "services/cache/redis/command.h"
#include "services/cache/redis/stream.h"

struct connection {
    struct stream stream;
    struct reply_parser parser;
    struct command *first; /* The queue of commands that await their replies. */
    struct command *last;
    struct command *unsent; /* The first of those that has not been copied to `output`. */
    char *output;
    size_t output_size;
    size_t output_sent;
    uint64_t queued_ns; /* When the queue was last empty. */
    bool has_sent_login;
    unsigned login_replies; /* Those still to come. No command is sent before them. */
    bool was_idle;          /* The server may have closed it before these commands were queued. */
};

void connection_queue(struct connection *connection, struct command *command);
/*
 * Does what it can without waiting. Gives QS_OK once each command has a reply, and QS_AGAIN to wait
 * for the stream's events or deadline. Otherwise it has closed, and failed the commands left.
 */
qs_status connection_advance(struct connection *connection, struct failure *failure);
/* Commands that are still queued get neither a reply nor a failure. It may be used again. */
void connection_close(struct connection *connection);
/* Puts the server's name before the failure's text. */
void connection_blame(const struct connection *connection, struct failure *failure);

#endif
