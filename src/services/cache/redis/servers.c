#include "services/cache/redis/servers.h"

#include <quiesce/system.h>

#include <poll.h>
#include <stdlib.h>

/* A failed server is skipped for so many times as long as it took to fail. */
#define SKIP_FACTOR 8

/* Once the table is full, a server that is neither a seed nor listed gives up its place. */
static struct server *add(struct servers *servers, const struct redis_endpoint *endpoint)
{
    struct server *server = NULL;

    for (size_t i = servers->settings->address.seed_count; i < servers->count && !server; i++) {
        if (!servers->all[i]->is_listed && servers->count == MAX_SERVERS)
            server = servers->all[i];
    }
    if (server)
        connection_close(&server->connection);
    else if (servers->count < MAX_SERVERS && (server = malloc(sizeof(*server))))
        servers->all[servers->count++] = server;
    if (server)
        *server = (struct server){
            .connection.stream = {.settings = servers->settings, .endpoint = *endpoint}};
    return server;
}

qs_status servers_open(struct servers *servers, const struct redis_settings *settings,
                       struct failure *failure)
{
    *servers = (struct servers){.settings = settings};
    for (size_t i = 0; i < settings->address.seed_count; i++) {
        if (!add(servers, &settings->address.seeds[i]))
            return out_of_memory(failure);
    }
    return QS_OK;
}

void servers_close(struct servers *servers)
{
    for (size_t i = 0; i < servers->count; i++) {
        connection_close(&servers->all[i]->connection);
        free(servers->all[i]);
    }
    servers->count = 0;
}

struct server *servers_list(struct servers *servers, const struct redis_endpoint *endpoint,
                            const struct server *informant)
{
    struct redis_endpoint wanted =
        endpoint->host[0] ? *endpoint : informant->connection.stream.endpoint;
    struct server *server = NULL;

    wanted.port = endpoint->port;
    for (size_t i = 0; i < servers->count && !server; i++) {
        const struct redis_endpoint *known = &servers->all[i]->connection.stream.endpoint;

        if (known->port == wanted.port && strcmp(known->host, wanted.host) == 0)
            server = servers->all[i];
    }
    if (!server)
        server = add(servers, &wanted);
    if (server)
        server->is_listed = true;
    return server;
}

/* Returns whether its commands have ended. */
static bool advance(struct server *server)
{
    qs_status status = connection_advance(&server->connection, &server->failure);
    uint64_t now_ns = qs_now_ns();

    if (status == QS_AGAIN)
        return false;
    server->is_failing = status != QS_OK;
    server->skipped_until_ns = 0;
    if (server->is_failing)
        server->skipped_until_ns =
            now_ns + SKIP_FACTOR * min_u64(now_ns - server->connection.queued_ns,
                                           server->connection.stream.settings->timeout_ns);
    return true;
}

struct server *servers_wait(struct servers *servers)
{
    for (;;) {
        struct pollfd sockets[MAX_SERVERS];
        nfds_t count = 0;
        uint64_t deadline_ns = UINT64_MAX;

        for (size_t i = 0; i < servers->count; i++) {
            const struct stream *stream = &servers->all[i]->connection.stream;

            if (!servers->all[i]->connection.first)
                continue;
            if (advance(servers->all[i]))
                return servers->all[i];
            sockets[count++] = (struct pollfd){.fd = stream->fd, .events = stream->events};
            deadline_ns = min_u64(deadline_ns, stream->deadline_ns);
        }
        if (count == 0)
            return NULL;
        uint64_t left_ns = deadline_ns - min_u64(deadline_ns, qs_now_ns());
        (void)poll(sockets, count, (int)((left_ns + QS_MS - 1) / QS_MS));
    }
}
