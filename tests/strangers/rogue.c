#include "rogue.h"

#include "transport/parts.h"

#define LOG_BYTES (16 * KIB)
#define SETTLE_NS QS_MS

static qs_transport stage_kind;
static struct transport tapped;
static char warnings[LOG_BYTES];

void stage_open(qs_transport transport, uint64_t seed)
{
    stage_kind = transport;
    warnings[0] = '\0';
    scene_open(SIM_MLX5, seed, NULL);
}

qs_transport stage_transport(void)
{
    return stage_kind;
}

static void take_log_line(void *user, qs_log_level level, const char *line)
{
    size_t used = strlen(warnings);

    (void)user;
    for (const char *next = line; *next; next++)
        assert_in_range(*next, ' ', '~');
    if (level == QS_LOG_WARNING)
        (void)snprintf(warnings + used, sizeof(warnings) - used, "%s\n", line);
}

bool was_logged(const char *text)
{
    return strstr(warnings, text) != NULL;
}

/*
 * A scene's own worker has no key, no log and a host to itself, so this puts another in its node.
 */
struct node *keyed_node(const char *key)
{
    return node_with_encryption(key, QS_ENCRYPTION_ON);
}

struct node *node_with_encryption(const char *key, qs_encryption encryption)
{
    struct node *node = node_start(0);

    node_stop(node);
    if (stage_kind == QS_TRANSPORT_SHM)
        node->host = 0;
    node->process = sim_process_start(node->host);
    sim_enter(node->process);
    assert_ok(qs_worker_open(
        &QS_WORKER_OPTIONS(.flags = QS_NO_AUTH, .key = key, .key_size = key ? strlen(key) : 0,
                           .lane_timeout_ns = LANE_TIMEOUT_NS, .pool_bytes = LARGE_BYTES,
                           .eager_bytes = KIB, .slice_bytes = SLICE_BYTES, .log = take_log_line,
                           .encryption = encryption),
        &node->worker));
    return node;
}

struct node *listening_node(const char *key)
{
    return listening(keyed_node(key));
}

struct node *listening(struct node *node)
{
    char text[ENDPOINT_TEXT_BYTES];

    if (stage_kind == QS_TRANSPORT_SHM) {
        (void)snprintf(text, sizeof(text), "shm://node%u", sim_process_number(node->process));
        assert_ok(qs_listen(at(node), text, node->address));
    } else {
        node_listen(node, stage_kind == QS_TRANSPORT_TCP ? "tcp://" : "rdma://", 1);
    }
    return node;
}

struct outcome *dial(struct node *client, const struct node *server, qs_peer *peer)
{
    struct outcome *connected = outcome_new(0, 0);

    assert_ok(qs_connect(at(client), server->address, &connected->options, peer, NULL));
    return connected;
}

struct peer *peer_behind(const struct node *node, qs_peer handle)
{
    return table_find(&node->worker->peers->table, handle.id);
}

struct lane *lane_to(const struct node *node, qs_peer handle)
{
    const struct peer *peer = peer_behind(node, handle);

    return peer ? peer->lanes.slots[0].lanes[ROLE_MAIN] : NULL;
}

void lane_tap(struct lane *lane, tap_function *tap)
{
    tapped = *lane->channel->transport;
    tapped.write = tap;
    lane->transport = &tapped;
}

size_t swallow(struct channel *channel, const struct iovec *parts, size_t count)
{
    (void)channel;
    return parts_size(parts, count);
}

struct silence silence_start(struct node *client, struct node *server)
{
    qs_peer peer;
    struct silence silence = {.connected = dial(client, server, &peer)};

    RUN_UNTIL(lane_to(client, peer));
    silence.dialer = lane_to(client, peer);
    assert_int_equal(silence.dialer->state, LANE_CONNECTING);
    lane_tap(silence.dialer, swallow);
    RUN_UNTIL(silence.dialer->state == LANE_GREETING && server->worker->links->stranger_count == 1);
    run_for(SETTLE_NS); /* The last step of the transport's own set-up shows nowhere. */
    silence.acceptor = LIST_FIRST(&server->worker->links->strangers, struct lane, link);
    return silence;
}

size_t say(struct node *node, struct lane *lane, const void *bytes, size_t size)
{
    const struct iovec part = {(void *)bytes, size};
    const struct transport *own = lane->transport;

    worker_touch(at(node));
    lane->transport = lane->channel->transport;
    size_t said = lane_is_encrypted(lane) ? records_write(lane, &part, 1)
                                          : lane->transport->write(lane->channel, &part, 1);
    lane->transport = own;
    return said;
}

void say_all(struct node *node, struct lane *lane, const void *bytes, size_t size)
{
    size_t said = 0;

    RUN_UNTIL((said += say(node, lane, (const uint8_t *)bytes + said, size - said)) == size);
}

void say_frame(struct node *node, struct lane *lane, const struct frame *frame)
{
    size_t size = frame_head_size(frame->type) + frame->payload_size;
    uint8_t *bytes = scene_alloc(size);

    frame_encode(frame, bytes);
    say_all(node, lane, bytes, size);
}
