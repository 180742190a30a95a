/* What scenarios do with their nodes: connect, send, grant, read and write. */
#include "scene.h"

#define PORT 7471
#define TAG 1

struct outcome *outcome_new(uint64_t timeout_ns, uint32_t flags)
{
    struct outcome *outcome = scene_alloc(sizeof(*outcome));

    outcome->options = QS_OP_OPTIONS(.flags = flags, .timeout_ns = timeout_ns, .user = outcome);
    return outcome;
}

qs_status await(const struct outcome *outcome)
{
    RUN_UNTIL(outcome->done);
    return outcome->event.status;
}

void node_listen(struct node *node, const char *scheme, unsigned lanes)
{
    char list[QS_ADDRESS_BYTES] = "";

    for (unsigned link = 0; link < lanes; link++) {
        size_t used = strlen(list);
        (void)snprintf(list + used, sizeof(list) - used, "%s%s10.0.%u.%u:%d", link ? "," : "",
                       scheme, link, node->host + 1, PORT);
    }
    assert_ok(qs_listen(at(node), list, node->address));
}

struct pair pair_connect(struct node *client, struct node *server)
{
    struct pair pair = {client, server};
    struct outcome *connected = outcome_new(0, 0);
    unsigned peers_before = server->peers_up;

    assert_ok(qs_connect(at(client), server->address, &connected->options, &pair.to_server, NULL));
    assert_ok(await(connected));
    RUN_UNTIL(server->peers_up > peers_before);
    pair.to_client = server->newest_peer;
    return pair;
}

struct pair pair_start(unsigned lanes, uint32_t queue_depth)
{
    struct node *server = node_start(queue_depth);

    node_listen(server, "rdma://", lanes);
    struct pair pair = pair_connect(node_start(queue_depth), server);
    RUN_UNTIL(peer_info(pair.client, pair.to_server).lanes == lanes &&
              peer_info(server, pair.to_client).lanes == lanes);
    return pair;
}

struct pair pair_on_shared_memory(void)
{
    scene_use_one_host();
    struct node *server = node_start(0);
    assert_ok(qs_listen(at(server), "shm://pair", server->address));
    struct pair pair = pair_connect(node_start(0), server);

    run_for(QS_MS);
    return pair;
}

struct pair pair_reversed(const struct pair *pair)
{
    return (struct pair){pair->server, pair->client, pair->to_client, pair->to_server};
}

void pair_cut(const struct pair *pair, unsigned link, bool cut)
{
    sim_path(pair->client->host, pair->server->host, link)->cut = cut;
    sim_path(pair->server->host, pair->client->host, link)->cut = cut;
}

void pair_delay(const struct pair *pair, unsigned link, uint64_t delay_ns)
{
    sim_path(pair->client->host, pair->server->host, link)->delay_ns = delay_ns;
    sim_path(pair->server->host, pair->client->host, link)->delay_ns = delay_ns;
}

/* Queries make no work, so they leave the node asleep. */

qs_peer_info peer_info(struct node *node, qs_peer peer)
{
    qs_peer_info info = {.struct_size = sizeof(info)};

    assert_ok(qs_peer_query(node->worker, peer, &info));
    return info;
}

qs_worker_stats worker_stats(struct node *node)
{
    qs_worker_stats stats = {.struct_size = sizeof(stats)};

    assert_ok(qs_worker_query(node->worker, &stats));
    return stats;
}

uint8_t *pool_buffer(struct node *node, size_t size)
{
    void *buffer = NULL;

    assert_ok(qs_alloc(at(node), size, &buffer));
    return buffer;
}

static uint8_t pattern_byte(size_t offset, unsigned pattern)
{
    return (uint8_t)(offset + offset / 251 + (pattern >> offset % 2 * 8));
}

void *fill(void *bytes, size_t size, unsigned pattern)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = pattern_byte(i, pattern);
    return bytes;
}

bool holds(const void *bytes, size_t size, unsigned pattern)
{
    for (size_t i = 0; i < size; i++) {
        if (((const uint8_t *)bytes)[i] != pattern_byte(i, pattern))
            return false;
    }
    return true;
}

struct message message_start(const struct pair *pair, void *source, size_t size, unsigned pattern)
{
    struct message message = {outcome_new(0, 0), outcome_new(0, 0), scene_alloc(size), size,
                              pattern};

    assert_ok(qs_recv(at(pair->server), pair->to_client, TAG, message.destination, size,
                      &message.received->options, NULL));
    assert_ok(qs_send(at(pair->client), pair->to_server, TAG, fill(source, size, pattern), size,
                      &message.sent->options, NULL));
    return message;
}

void message_expect_intact(const struct message *message)
{
    assert_ok(await(message->sent));
    assert_ok(await(message->received));
    assert_int_equal(message->received->event.size, message->size);
    assert_true(holds(message->destination, message->size, message->pattern));
}

void pair_expect_working(const struct pair *pair)
{
    const size_t sizes[] = {20, 5 * SLICE_BYTES + 1};
    const struct pair ways[] = {*pair, pair_reversed(pair)};

    for (unsigned i = 0; i < 2 * COUNT_OF(sizes); i++) {
        size_t size = sizes[i / 2];
        struct message message = message_start(&ways[i % 2], scene_alloc(size), size, i + 1);
        message_expect_intact(&message);
    }
}

struct grant grant_ranges(const struct pair *pair, const qs_range *ranges, size_t count,
                          uint32_t access)
{
    struct grant grant = {count == 1 ? ranges->address : NULL, .ended = outcome_new(0, 0)};
    uint8_t exported[QS_GRANT_BYTES];

    assert_ok(qs_grant(at(pair->server), pair->to_client, ranges, count, access,
                       &grant.ended->options, &grant.op));
    assert_ok(qs_grant_export(at(pair->server), grant.op, exported));
    assert_ok(qs_grant_import(exported, sizeof(exported), &grant.remote));
    grant.size = grant.remote.size;
    return grant;
}

struct grant grant_start(const struct pair *pair, size_t size)
{
    return grant_ranges(pair, &(qs_range){pool_buffer(pair->server, size), size}, 1,
                        QS_ACCESS_READ | QS_ACCESS_WRITE);
}

struct outcome *read_start(const struct pair *pair, const struct grant *grant, void *destination,
                           uint64_t timeout_ns)
{
    struct outcome *outcome = outcome_new(timeout_ns, 0);

    assert_ok(qs_read(at(pair->client), pair->to_server, &grant->remote, 0, destination,
                      grant->size, &outcome->options, NULL));
    return outcome;
}

struct outcome *write_start(const struct pair *pair, const struct grant *grant, const void *source,
                            uint64_t timeout_ns)
{
    struct outcome *outcome = outcome_new(timeout_ns, 0);

    assert_ok(qs_write(at(pair->client), pair->to_server, &grant->remote, 0, source, grant->size,
                       &outcome->options, NULL));
    return outcome;
}

void grant_expect_working(const struct pair *pair, const struct grant *grant)
{
    unsigned pattern = (unsigned)sim_random();
    uint8_t *source = fill(scene_alloc(grant->size), grant->size, pattern);
    uint8_t *destination = scene_alloc(grant->size);

    assert_ok(await(write_start(pair, grant, source, 0)));
    assert_true(holds(grant->bytes, grant->size, pattern));
    assert_ok(await(read_start(pair, grant, destination, 0)));
    assert_true(holds(destination, grant->size, pattern));
}
