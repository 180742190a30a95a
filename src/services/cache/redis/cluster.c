/* Finding out whether Redis is a cluster, and keeping its map. */
#include "services/cache/redis/cluster.h"

#include <quiesce/system.h>

/* How often it asks while the map is in doubt, and otherwise, to learn of new replicas. */
#define DOUBTFUL_MAP_NS (250 * QS_MS)
#define TRUSTED_MAP_NS (60 * QS_SECOND)
/* It asks so many servers together when the roster's master is failing. */
#define INFORMANTS 3
#define SERVERS_FOR_GROUP 3

bool cluster_wants_map(const struct cluster *cluster)
{
    if (cluster->kind != CLUSTER_SHARDED)
        return cluster->kind == CLUSTER_UNKNOWN;
    bool is_doubtful = cluster->has_moved;
    for (unsigned group = 0; group < GROUP_COUNT; group++)
        is_doubtful |= cluster->masters[group]->is_failing;
    return qs_now_ns() - cluster->asked_ns >=
           (is_doubtful ? min_u64(DOUBTFUL_MAP_NS, cluster->servers.settings->timeout_ns)
                        : TRUSTED_MAP_NS);
}

static bool is_array_of(const redisReply *reply, size_t least)
{
    return reply->type == REDIS_REPLY_ARRAY && reply->elements >= least;
}

/* A range of CLUSTER SLOTS is [first slot, last slot, master, replica...]. */
static const redisReply *find_range(const redisReply *map, unsigned slot)
{
    for (size_t i = 0; i < map->elements; i++) {
        const redisReply *range = map->element[i];

        if (is_array_of(range, 3) && range->element[0]->integer <= slot &&
            slot <= range->element[1]->integer)
            return range;
    }
    return NULL;
}

/* A node is [host, port, ...]. NULL if it is malformed, or has no address yet. */
static struct server *list_node(struct cluster *cluster, const redisReply *node,
                                const struct server *informant)
{
    struct redis_endpoint endpoint;

    if (!is_array_of(node, 2))
        return NULL;
    const redisReply *host = node->element[0];
    if ((host->type != REDIS_REPLY_STRING && host->type != REDIS_REPLY_NIL) ||
        !redis_endpoint_set(&endpoint, host->str, host->len, node->element[1]->integer))
        return NULL;
    return servers_list(&cluster->servers, &endpoint, informant);
}

static bool is_master(const struct cluster *cluster, const struct server *server)
{
    for (unsigned group = 0; group < GROUP_COUNT; group++) {
        if (cluster->masters[group] == server)
            return true;
    }
    return false;
}

/* A group with no master goes to the informant, which will redirect it or say what is wrong. */
static void adopt_map(struct cluster *cluster, const redisReply *map, struct server *informant)
{
    struct servers *servers = &cluster->servers;

    for (size_t i = 0; i < servers->count; i++)
        servers->all[i]->is_listed = servers->all[i] == informant;
    for (unsigned group = 0; group < GROUP_COUNT; group++) {
        const redisReply *range = find_range(map, group_slot(group));
        struct server *master = range ? list_node(cluster, range->element[2], informant) : NULL;

        cluster->masters[group] = master ? master : informant;
        for (size_t i = 3; range && i < min_u64(range->elements, 2 + SERVERS_FOR_GROUP); i++)
            list_node(cluster, range->element[i], informant);
    }
    for (size_t i = 0; i < servers->count; i++) {
        if (!is_master(cluster, servers->all[i]))
            connection_close(&servers->all[i]->connection);
    }
    cluster->kind = CLUSTER_SHARDED;
    cluster->has_moved = false;
}

/* A single Redis refuses the command, and so do a proxy and an ACL that lacks it. */
static bool denies_being_cluster(const redisReply *reply)
{
    return (reply_has_code(reply, "ERR") && !strstr(reply->str, "max number of clients")) ||
           reply_has_code(reply, "NOPERM");
}

static qs_status take_answer(struct cluster *cluster, const struct command *question,
                             struct failure *failure)
{
    const struct redis_address *address = &cluster->servers.settings->address;
    const redisReply *reply = question->reply;

    if (!reply || reply->type != REDIS_REPLY_ERROR) {
        qs_status status = command_check(question, REDIS_REPLY_ARRAY, failure);

        if (reply && status == QS_OK)
            adopt_map(cluster, reply, question->server);
        return status;
    }
    if (cluster->kind != CLUSTER_UNKNOWN || !denies_being_cluster(reply)) {
        reply_explain(reply, "", failure);
    } else if (address->seed_count > 1) {
        /* Nodes that chose among separate servers would not find each other. */
        failure_format(failure, QS_INCOMPATIBLE,
                       "%.160s; give several hosts only for a cluster, and allow CLUSTER SLOTS",
                       reply->str);
    } else {
        for (unsigned group = 0; group < GROUP_COUNT; group++)
            cluster->masters[group] = question->server;
        cluster->kind = CLUSTER_SINGLE;
        return QS_OK;
    }
    question->server->is_failing = true;
    connection_blame(&question->server->connection, failure);
    return failure->status;
}

/* Asks the servers together, and takes the first good answer. */
static qs_status ask(struct cluster *cluster, struct server *const *informants, size_t count,
                     struct failure *failure)
{
    struct batch batch = {0};
    bool has_map = false;
    bool was_silent = false;

    for (size_t i = 0; i < count; i++)
        batch_add(&batch, ROSTER_GROUP, 2, (const char *[]){"CLUSTER", "SLOTS"}, NULL);
    if (batch.lacks_memory) {
        batch_clear(&batch);
        return out_of_memory(failure);
    }
    failure_format(failure, QS_UNREACHABLE, "no server of the directory is known");
    for (size_t i = 0; i < count; i++) {
        batch.commands[i].server = informants[i];
        connection_queue(&informants[i]->connection, &batch.commands[i]);
    }
    for (struct server *ended = NULL; !has_map && (ended = servers_wait(&cluster->servers));) {
        for (size_t i = 0; i < count; i++) {
            struct failure cause;

            if (informants[i] != ended)
                continue;
            has_map = take_answer(cluster, &batch.commands[i], &cause) == QS_OK;
            if (!has_map && !was_silent)
                *failure = cause;
            was_silent |= failure->status == QS_TIMED_OUT;
        }
    }
    for (size_t i = 0; i < count; i++) {
        if (informants[i]->connection.first)
            connection_close(&informants[i]->connection);
    }
    batch_clear(&batch);
    return has_map ? QS_OK : failure->status;
}

/* Takes turns among the seeds and the listed servers, and prefers those that are not failing. */
static size_t choose_informants(struct cluster *cluster, struct server *informants[INFORMANTS])
{
    const struct servers *servers = &cluster->servers;
    size_t count = 0;

    for (int takes_failing = 0; takes_failing <= 1; takes_failing++) {
        for (size_t step = 0; step < servers->count && count < INFORMANTS; step++) {
            size_t i = (cluster->turn + step) % servers->count;

            if ((i < servers->settings->address.seed_count || servers->all[i]->is_listed) &&
                servers->all[i]->is_failing == takes_failing)
                informants[count++] = servers->all[i];
        }
    }
    cluster->turn++;
    return count;
}

qs_status cluster_fetch_map(struct cluster *cluster, struct failure *failure)
{
    struct server *informants[INFORMANTS] = {cluster->masters[ROSTER_GROUP]};
    qs_status status = QS_UNREACHABLE;

    cluster->asked_ns = qs_now_ns();
    if (cluster->kind == CLUSTER_UNKNOWN)
        return ask(cluster, cluster->servers.all, cluster->servers.settings->address.seed_count,
                   failure);
    /* Every request needs the roster's master, so waiting for that one loses nothing. */
    if (!informants[0]->is_failing)
        status = ask(cluster, informants, 1, failure);
    if (status != QS_OK && status != QS_TIMED_OUT)
        status = ask(cluster, informants, choose_informants(cluster, informants), failure);
    return status == QS_TIMED_OUT ? status : QS_OK;
}
