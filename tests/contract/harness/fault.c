#include "fault.h"

#include "ledger.h"
#include "pair.h"
#include "variant.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Long enough for a deadline and its fence to pass first, even under emulation. */
#define LINK_DELAY "600ms"

enum {
    MAX_DESCRIPTOR = 256
};

static bool link_is_faulty;
static uint64_t sent_before_stall;

/* Runs tc on the server's link, and returns what it printed. Arguments end at the first NULL. */
static const char *run_tc(const char *verb, const char *fault, const char *amount)
{
    static char output[1024];
    const char *arguments[] = {"tc",    "-s",
                               "qdisc", verb,
                               "dev",   variant.server_link,
                               "root",  fault != NULL ? "netem" : NULL,
                               fault,   amount,
                               NULL};
    posix_spawn_file_actions_t actions;
    int ends[2];
    int status = -1;
    pid_t pid;

    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    assert_int_equal(posix_spawnp(&pid, "tc", &actions, NULL, (char **)arguments, environ), 0);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    waitpid(pid, &status, 0);
    ssize_t size = read(ends[0], output, sizeof output - 1);
    close(ends[0]);
    assert_int_equal(status, 0);
    output[size > 0 ? size : 0] = '\0';
    return output;
}

static uint64_t number_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);

    if (found == NULL) {
        FAIL("tc printed no '%s' in: %s", label, text);
    }
    return strtoull(found + strlen(label), NULL, 10);
}

void prepare_link(void)
{
    if (in_guest()) {
        run_tc("replace", "loss", "0%");
    }
}

static void add_link_fault(const char *fault, const char *amount)
{
    run_tc("change", fault, amount);
    link_is_faulty = true;
}

void cut_link(void)
{
    add_link_fault("loss", "100%");
}

void heal_link(void)
{
    if (link_is_faulty) {
        link_is_faulty = false;
        run_tc("change", "loss", "0%");
    }
}

/* Returns the bytes that have crossed the link since the stall began. */
static uint64_t let_delay_run_out(void)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;
    const char *report;

    heal_link();
    do {
        assert_true(qs_now_ns() < limit_ns);
        report = run_tc("show", NULL, NULL);
    } while (number_after(report, "backlog ") > 0);
    return number_after(report, "Sent ") - sent_before_stall;
}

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
        add_link_fault("delay", LINK_DELAY);
        sent_before_stall = number_after(run_tc("show", NULL, NULL), "Sent ");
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
