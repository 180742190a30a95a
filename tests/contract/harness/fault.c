#include "fault.h"

#include "ledger.h"
#include "pair.h"
#include "variant.h"

#include <sys/socket.h>
#include <unistd.h>

enum {
    MAX_DESCRIPTOR = 256
};

struct stall connect_and_stall(size_t size)
{
    /* Only the fence may end the lane, and not the silence. */
    connect_pair(.lane_timeout_ns = HANG_GUARD_NS);
    struct buffer source = new_buffer(server, POOL, size, PAYLOAD);
    struct stall stall = {start_grant(source, .peer = QS_ANY_PEER)};

    stall.remote = share(stall.grant, client);
    if (in_guest()) {
        /* With the key in hand, the next read goes straight to the NIC. */
        expect(start_read(new_buffer(client, POOL, 1, CANARY), .remote = stall.remote), QS_OK);
    }
    begin_stall(&stall);
    return stall;
}

void begin_stall(struct stall *stall)
{
    if (in_guest()) {
        delay_link();
    } else {
        freeze(server);
    }
    stall->slices_before = stats(client).slices;
}

static void poll_step(void *unused)
{
    (void)unused;
    poll_once();
}

void await_stalled(const struct stall *stall)
{
    run_step(client, poll_step, NULL, 0);
    if (in_guest()) {
        await_stat(client, slices, stall->slices_before + 1, UINT64_MAX);
    }
}

void end_stall(void)
{
    if (in_guest()) {
        /* More than control traffic crossed: the owner's NIC had answered the read. */
        assert_true(let_delay_run_out() >= 16 * KIB);
    } else {
        thaw(server);
    }
    /* The owner has now answered whatever was waiting for it. */
    run_step(server, poll_step, NULL, 0);
}

struct cutter connect_for_cutting(void)
{
    open_server(QS_WORKER_OPTIONS(.fence_grace_ns = 1));
    join(client, QS_WORKER_OPTIONS());

    struct cutter cutter = {new_buffer(server, POOL, large_size(), CANARY),
                            lend(new_buffer(client, POOL, large_size(), PAYLOAD))};
    expect(start_read(part(cutter.scratch, 0, 1), .remote = cutter.remote), QS_OK);
    return cutter;
}

/* Every socket that a side has is its worker's, and the connected ones are lanes. */
static void shut_down_lanes(void)
{
    for (int descriptor = SIDE_OUTPUT + 1; descriptor < MAX_DESCRIPTOR; descriptor++) {
        struct sockaddr_storage address;
        socklen_t size = sizeof address;

        if (getpeername(descriptor, (struct sockaddr *)&address, &size) == 0) {
            shutdown(descriptor, SHUT_RDWR);
        }
    }
}

static void cut_sockets_step(void *unused)
{
    uint64_t failures = stats(self).lane_failures;

    (void)unused;
    shut_down_lanes();
    await_stat(self, lane_failures, failures + 1, UINT64_MAX);
}

void cut_sockets(struct side *side)
{
    RUN_ON(side, cut_sockets_step);
}

static void cancel_read_in_flight(const struct cutter *cutter)
{
    uint64_t slices = stats(self).slices;
    struct op read = start_read(endless(cutter->scratch), .remote = cutter->remote);

    await_stat(self, slices, slices + 1, UINT64_MAX);
    assert_status(cancel(read), QS_OK);
    expect(read, QS_CANCELLED);
}

static void cut_step(void *cutter)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;
    uint64_t failures = stats(self).lane_failures;

    if (variant.transport != QS_TRANSPORT_RDMA) {
        cut_sockets(self);
    }
    /* A NIC can finish its slices before the fence looks. */
    while (stats(self).lane_failures == failures) {
        assert_true(qs_now_ns() < limit_ns);
        cancel_read_in_flight(cutter);
    }
}

void cut_lane(const struct cutter *cutter)
{
    struct cutter copy = *cutter;
    RUN(server, cut_step, &copy);
}
