/*
 * Running a batch of commands in rounds. A round sends each command that has not ended to its
 * server and waits for all of those together. Only a redirection or a retry needs another round.
 */
#include "services/cache/redis/cluster.h"

#include <quiesce/system.h>

#include <poll.h>

#define MAX_REDIRECTIONS 5
#define TRYAGAIN_PAUSE_MS 10

struct exchange {
    struct cluster *cluster;
    uint64_t started_ns;
    bool has_timed_out; /* Some server has cost it a timeout, so it retries no failure. */
    bool must_pause;    /* Before the next round. */
};

static bool has_ended(const struct command *command)
{
    return command->reply || command->failure.status != QS_OK;
}

/* A request fails without the roster, so its master is never skipped for that command. */
static void dispatch(struct cluster *cluster, struct command *command)
{
    if (!command->is_asking)
        command->server = cluster->masters[command->group];
    if (command->group == ROSTER_GROUP)
        command->server->skipped_until_ns = 0;
    if (qs_now_ns() < command->server->skipped_until_ns)
        command->failure = command->server->failure;
    else
        connection_queue(&command->server->connection, command);
}

/* The reply is "MOVED SLOT HOST:PORT" or "ASK SLOT HOST:PORT". */
static bool follow_redirection(struct cluster *cluster, struct command *command, bool is_ask)
{
    struct redis_endpoint endpoint;
    const char *space = strrchr(command->reply->str, ' ');

    if (command->redirections++ == MAX_REDIRECTIONS || !space ||
        !redis_endpoint_parse(space + 1, &endpoint))
        return false;
    if (cluster->kind != CLUSTER_SHARDED) {
        cluster->kind = CLUSTER_UNKNOWN;
        return true;
    }
    struct server *target = servers_list(&cluster->servers, &endpoint, command->server);
    cluster->has_moved |= !is_ask || !target;
    if (!target)
        return false;
    command->server = target;
    command->is_asking = is_ask;
    if (!is_ask)
        cluster->masters[command->group] = target;
    return true;
}

/* A command is retried once, if there is reason to think that it will reach another server. */
static bool retries_elsewhere(struct exchange *exchange, struct command *command)
{
    bool is_read_only = command->reply && strstr(command->reply->str, "READONLY");

    if (command->was_retried || exchange->has_timed_out ||
        !(is_read_only || cluster_wants_map(exchange->cluster)))
        return false;
    /* After a failover without a cluster, the host's name leads to the new master. */
    if (is_read_only)
        connection_close(&command->server->connection);
    command->was_retried = true;
    return true;
}

/*
 * TRYAGAIN says that some of the keys have moved to another server. The roster's two keys move
 * quickly, so they are waited for. A group of the index may take minutes.
 */
static bool waits_for_resharding(struct exchange *exchange, const struct command *command)
{
    uint64_t timeout_ns = exchange->cluster->servers.settings->timeout_ns;
    bool waits = command->group == ROSTER_GROUP && qs_now_ns() - exchange->started_ns < timeout_ns;

    exchange->must_pause |= waits;
    return waits;
}

/* For a command that has failed or has an error for a reply. */
static bool goes_again(struct exchange *exchange, struct command *command)
{
    const redisReply *error = command->reply;

    command->is_asking = false;
    if (!error)
        return retries_elsewhere(exchange, command);
    if (reply_has_code(error, "MOVED") || reply_has_code(error, "ASK"))
        return follow_redirection(exchange->cluster, command, reply_has_code(error, "ASK"));
    if (reply_has_code(error, "TRYAGAIN")) {
        command->redirections = 0;
        return waits_for_resharding(exchange, command);
    }
    if (!reply_has_code(error, "CLUSTERDOWN") && !reply_has_code(error, "LOADING") &&
        !strstr(error->str, "READONLY"))
        return false;
    command->server->is_failing = true;
    return retries_elsewhere(exchange, command);
}

/* Returns whether the command needs another round. */
static bool review(struct exchange *exchange, struct command *command)
{
    if (command->reply && command->reply->type != REDIS_REPLY_ERROR)
        return false;
    bool is_unfinished = goes_again(exchange, command);
    if (is_unfinished) {
        command->failure.status = QS_OK;
    } else if (command->reply) {
        reply_explain(command->reply, "", &command->failure);
        connection_blame(&command->server->connection, &command->failure);
    }
    freeReplyObject(command->reply);
    command->reply = NULL;
    return is_unfinished;
}

/* Returns whether another round is needed. */
static bool run_round(struct exchange *exchange, struct batch *batch)
{
    bool is_unfinished = false;

    for (size_t i = 0; i < batch->count; i++) {
        batch->commands[i].is_in_round = !has_ended(&batch->commands[i]);
        if (batch->commands[i].is_in_round)
            dispatch(exchange->cluster, &batch->commands[i]);
    }
    for (struct server *ended = NULL; (ended = servers_wait(&exchange->cluster->servers));)
        exchange->has_timed_out |= ended->is_failing && ended->failure.status == QS_TIMED_OUT;
    for (size_t i = 0; i < batch->count; i++) {
        if (batch->commands[i].is_in_round)
            is_unfinished |= review(exchange, &batch->commands[i]);
    }
    return is_unfinished;
}

qs_status cluster_exchange(struct cluster *cluster, struct batch *batch, struct failure *failure)
{
    struct exchange exchange = {.cluster = cluster, .started_ns = qs_now_ns()};

    if (batch->lacks_memory)
        return out_of_memory(failure);
    do {
        if (exchange.must_pause)
            (void)poll(NULL, 0, TRYAGAIN_PAUSE_MS);
        exchange.must_pause = false;
        if (cluster_wants_map(cluster) && cluster_fetch_map(cluster, failure) != QS_OK)
            return failure->status;
    } while (run_round(&exchange, batch));
    return QS_OK;
}
