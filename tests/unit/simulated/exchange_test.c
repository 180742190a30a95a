/* The whole library on the simulator's kernel, with defaults. */
#include "fixture.h"

#define MESSAGE_BYTES 100000

struct side {
    struct sim_process *process;
    qs_worker *worker;
};

static struct side sides[2];
static unsigned completions;

static uint64_t poll_sides(struct sim_process *blocked)
{
    qs_event event;

    for (struct side *side = sides; side < sides + 2; side++) {
        sim_enter(side->process);
        if (side->process != blocked && side->worker && qs_poll(side->worker, &event, 1) == 1 &&
            event.op.id != 0) {
            assert_int_equal(event.status, QS_OK);
            completions++;
        }
    }
    return sim_now_ns() + 10 * QS_US;
}

static qs_worker *open_side(struct side *side, unsigned host)
{
    side->process = sim_process_start(host);
    sim_enter(side->process);
    assert_int_equal(qs_worker_open(&QS_WORKER_OPTIONS(.key_file = "/key"), &side->worker), QS_OK);
    return side->worker;
}

static uint64_t exchange(uint64_t seed, const char *address, unsigned client_host)
{
    static char source[MESSAGE_BYTES];
    static char inbox[MESSAGE_BYTES];
    qs_peer peer;

    next_world(seed);
    memset(source, (int)seed, sizeof(source));
    memset(inbox, 0, sizeof(inbox));
    sim_put_file("/key", "sixteen or more bytes", 21);
    qs_worker *worker = open_side(&sides[0], 0);
    assert_int_equal(qs_listen(worker, address, NULL), QS_OK);
    assert_int_equal(qs_recv(worker, QS_ANY_PEER, 1, inbox, sizeof(inbox), NULL, NULL), QS_OK);
    worker = open_side(&sides[1], client_host);
    assert_int_equal(qs_connect(worker, address, NULL, &peer, NULL), QS_OK);
    assert_int_equal(qs_send(worker, peer, 1, source, sizeof(source), NULL, NULL), QS_OK);
    for (completions = 0; completions < 3;)
        sim_run_until(poll_sides(NULL));
    assert_memory_equal(inbox, source, sizeof(source));
    sim_while_blocked(poll_sides);
    for (struct side *side = sides; side < sides + 2; side++) {
        sim_enter(side->process);
        assert_int_equal(qs_worker_close(side->worker), QS_OK);
        side->worker = NULL;
        sim_process_exit(side->process);
    }
    return next_world(1);
}

UNIT_TEST(message_crosses_simulated_tcp_the_same_way_each_time)
{
    for (uint64_t seed = 1; seed <= 20; seed++)
        assert_int_equal(exchange(seed, "tcp://host0:7", 1), exchange(seed, "tcp://host0:7", 1));
}

UNIT_TEST(message_crosses_simulated_shared_memory_the_same_way_each_time)
{
    for (uint64_t seed = 1; seed <= 20; seed++)
        assert_int_equal(exchange(seed, "shm://here", 0), exchange(seed, "shm://here", 0));
    assert_true(sim_counted("reached: a read of another process") > 0);
    assert_true(sim_counted("fault: reading a process is denied") > 0);
}
