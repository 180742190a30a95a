/* Starting the server and its clients, and passing numbered messages between them. */
#include "crowd.h"

struct crowd crowd;

int crowd_poll(qs_worker *worker, qs_event *events, int capacity)
{
    int count = qs_poll(worker, events, capacity);

    for (int i = 0; i < count && worker == crowd.server->worker; i++) {
        if (events[i].kind != QS_EVENT_PEER_DOWN)
            continue;
        assert_true(crowd.departed < MAX_DEPARTURES);
        crowd.departures[crowd.departed++] = events[i];
        crowd.dropped += events[i].dropped;
    }
    return count;
}

/* Takes a node from the scene, and restarts it with these options where the transport reaches. */
static struct node *start_with(qs_worker_options options)
{
    struct node *node = node_start(0);

    node_stop(node);
    if (crowd.transport == QS_TRANSPORT_SHM)
        node->host = 0;
    node->process = sim_process_start(node->host);
    sim_enter(node->process);
    options.flags |= QS_NO_AUTH;
    options.lane_timeout_ns = LANE_TIMEOUT_NS;
    options.pool_step_bytes = LARGE_BYTES;
    options.slice_bytes = SLICE_BYTES;
    assert_ok(qs_worker_open(&options, &node->worker));
    return node;
}

void server_start(qs_worker_options options)
{
    crowd.server = start_with(options);
    if (crowd.transport == QS_TRANSPORT_SHM)
        assert_ok(qs_listen(at(crowd.server), "shm://crowd", crowd.server->address));
    else
        node_listen(crowd.server, crowd.transport == QS_TRANSPORT_TCP ? "tcp://" : "rdma://", 1);
}

struct node *client_start(void)
{
    return start_with(QS_WORKER_OPTIONS());
}

struct member knock(struct node *client)
{
    struct member member = {{client, crowd.server}, outcome_new(QS_FOREVER, 0)};

    assert_ok(qs_connect(at(client), crowd.server->address, &member.connected->options,
                         &member.pair.to_server, NULL));
    return member;
}

struct outcome *send_numbered(const struct pair *pair, uint64_t tag, size_t size, unsigned number)
{
    struct outcome *sent = outcome_new(QS_FOREVER, QS_WITH_DATA);

    sent->options.data = number;
    assert_ok(qs_send(at(pair->client), pair->to_server, tag, fill(scene_alloc(size), size, number),
                      size, &sent->options, NULL));
    return sent;
}

struct receipt receipt_new(size_t size, uint64_t tag_ignore, uint32_t flags)
{
    struct receipt receipt = {outcome_new(QS_FOREVER, flags), scene_alloc(size)};

    receipt.outcome->options.tag_ignore = tag_ignore;
    return receipt;
}

struct receipt receive(qs_peer peer, uint64_t tag, uint64_t tag_ignore, size_t size)
{
    struct receipt receipt = receipt_new(size, tag_ignore, 0);

    assert_ok(qs_recv(at(crowd.server), peer, tag, receipt.bytes, size, &receipt.outcome->options,
                      &receipt.op));
    return receipt;
}

struct receipt receive_claimed(qs_message message, size_t size)
{
    struct receipt receipt = receipt_new(size, 0, 0);

    assert_ok(qs_recv_claimed(at(crowd.server), message, &(qs_range){receipt.bytes, size}, 1,
                              &receipt.outcome->options, &receipt.op));
    return receipt;
}

unsigned await_number(struct receipt receipt)
{
    const qs_event *event = &receipt.outcome->event;

    assert_ok(await(receipt.outcome));
    assert_true(event->size > 0 && holds(receipt.bytes, event->size, (unsigned)event->data));
    return (unsigned)event->data;
}

unsigned count_done(struct outcome *const *outcomes, unsigned count)
{
    unsigned done = 0;

    for (unsigned i = 0; i < count; i++)
        done += outcomes[i]->done;
    return done;
}
