#include "side.h"

#include "ledger.h"
#include "remote.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_ARGUMENT_BYTES = 2048,
    STEP_GUARD_MS = 120000
};

struct side {
    const char *name;
    pid_t pid;
    int orders;
    int replies;
    pid_t remote_pid; /* If it is on another host, where `pid` is the remote shell's. */
};

/* What a remote side says first. */
struct greeting {
    pid_t pid;
    void (*landmark)(void);
};

struct order {
    step_function *step;
    size_t size;
    _Alignas(max_align_t) char argument[MAX_ARGUMENT_BYTES];
};

static struct side sides[] = {{"client"}, {"server"}, {"bystander"}};
struct side *const client = &sides[0];
struct side *const server = &sides[1];
struct side *const bystander = &sides[2];
struct side *self;

static void send_order(int pipe_end, const struct order *order)
{
    size_t size = offsetof(struct order, argument) + order->size;
    assert_int_equal(write(pipe_end, order, size), size);
}

/* A remote shell may pass bytes on in pieces. */
static bool read_whole(int pipe_end, void *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = read(pipe_end, (char *)bytes + done, size - done);
        if (got <= 0) {
            return false;
        }
        done += (size_t)got;
    }
    return true;
}

static bool receive_order(int pipe_end, struct order *order)
{
    return read_whole(pipe_end, order, offsetof(struct order, argument)) &&
           order->size <= MAX_ARGUMENT_BYTES && read_whole(pipe_end, order->argument, order->size);
}

static void serve(void)
{
    struct order order;

    for (;;) {
        if (worker != NULL && polls_between_steps) {
            poll_until_readable(SIDE_INPUT);
        }
        if (!receive_order(SIDE_INPUT, &order)) {
            return;
        }
        order.step(order.argument);
        send_order(SIDE_OUTPUT, &order);
    }
}

/* A failed assertion or a crash must end the side, not jump into its copy of the test runner. */
static void leave_test_runner(void)
{
    static const int signals[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS, SIGPIPE};

    for (size_t i = 0; i < COUNT_OF(signals); i++) {
        (void)signal(signals[i], SIG_DFL);
    }
    setenv("CMOCKA_TEST_ABORT", "1", 1);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    /* Sides are siblings, which Yama would otherwise keep from process_vm_readv(). */
    prctl(PR_SET_PTRACER, getppid());
}

static _Noreturn void become(struct side *side, int input, int output)
{
    leave_test_runner();
    self = side;
    output = fcntl(output, F_DUPFD, SIDE_OUTPUT + 1);
    assert_int_equal(dup2(input, SIDE_INPUT), SIDE_INPUT);
    assert_int_equal(dup2(output, SIDE_OUTPUT), SIDE_OUTPUT);
    closefrom(SIDE_OUTPUT + 1);
    serve();
    exit(EXIT_SUCCESS);
}

void become_remote_side(void)
{
    const struct greeting greeting = {getpid(), become_remote_side};
    int input = fcntl(STDIN_FILENO, F_DUPFD, SIDE_OUTPUT + 1);
    int output = fcntl(STDOUT_FILENO, F_DUPFD, SIDE_OUTPUT + 1);

    assert_int_equal(dup2(STDERR_FILENO, STDOUT_FILENO), STDOUT_FILENO);
    assert_int_equal(write(output, &greeting, sizeof greeting), sizeof greeting);
    become(server, input, output);
}

static void meet_remote_side(struct side *side)
{
    struct greeting greeting;

    if (poll(&(struct pollfd){side->replies, POLLIN}, 1, STEP_GUARD_MS) != 1 ||
        !read_whole(side->replies, &greeting, sizeof greeting) ||
        greeting.landmark != become_remote_side) {
        print_error("The other host must run this very program at the same path, and its shell "
                    "must print nothing.\n");
        kill(side->pid, SIGKILL);
        exit(EXIT_FAILURE);
    }
    side->remote_pid = greeting.pid;
    /* Logs in now, and not while a test's deadline runs. */
    remote_signal(side->remote_pid, SIGCONT);
}

static void spawn(struct side *side)
{
    bool is_remote = side == server && is_across_hosts();
    int orders[2];
    int replies[2];

    assert_int_equal(pipe2(orders, O_CLOEXEC), 0);
    assert_int_equal(pipe2(replies, O_CLOEXEC), 0);
    (void)fflush(NULL);
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0 && is_remote) {
        remote_execute_side(orders[0], replies[1]);
    }
    if (pid == 0) {
        become(side, orders[0], replies[1]);
    }
    close(orders[0]);
    close(replies[1]);
    *side = (struct side){side->name, pid, orders[1], replies[0]};
    if (is_remote) {
        meet_remote_side(side);
    }
}

bool is_running(const struct side *side)
{
    return side->pid != 0;
}

void begin_step(struct side *side, step_function *step, const void *argument, size_t size)
{
    struct order order = {step, size};

    assert_null(self);
    assert_true(size <= MAX_ARGUMENT_BYTES);
    if (!is_running(side)) {
        spawn(side);
    }
    if (size > 0) {
        memcpy(order.argument, argument, size);
    }
    send_order(side->orders, &order);
}

void end_step(struct side *side, void *argument, size_t size)
{
    struct order reply;

    if (poll(&(struct pollfd){side->replies, POLLIN}, 1, STEP_GUARD_MS) != 1) {
        FAIL("The %s hangs in a step.", side->name);
    }
    if (!receive_order(side->replies, &reply)) {
        FAIL("The %s failed an assertion or crashed.", side->name);
    }
    if (size > 0) {
        memcpy(argument, reply.argument, size);
    }
}

static int signal_and_wait(const struct side *side, int signal_number, int wait_options)
{
    int status = 0;

    assert_true(is_running(side));
    assert_int_equal(kill(side->pid, signal_number), 0);
    assert_int_equal(waitpid(side->pid, &status, wait_options), side->pid);
    return status;
}

void freeze(struct side *side)
{
    if (side->remote_pid != 0) {
        remote_signal(side->remote_pid, SIGSTOP);
        return;
    }
    int status = signal_and_wait(side, SIGSTOP, WUNTRACED);
    assert_true(WIFSTOPPED(status));
}

void thaw(struct side *side)
{
    if (side->remote_pid != 0) {
        remote_signal(side->remote_pid, SIGCONT);
        return;
    }
    int status = signal_and_wait(side, SIGCONT, WCONTINUED);
    if (!WIFCONTINUED(status)) {
        FAIL("The %s ended as it was thawed, with the wait status 0x%x.", side->name,
             (unsigned)status);
    }
}

/* Closing its orders tells a side to exit. Returns its wait status. */
static int reap(struct side *side)
{
    int status = -1;

    close(side->orders);
    waitpid(side->pid, &status, 0);
    close(side->replies);
    side->pid = side->remote_pid = 0;
    return status;
}

void kill_side(struct side *side)
{
    if (side->remote_pid != 0) {
        remote_signal(side->remote_pid, SIGKILL);
        reap(side);
    } else if (is_running(side)) {
        kill(side->pid, SIGKILL);
        reap(side);
    }
}

bool dismiss_sides(void)
{
    bool clean = true;

    for (size_t i = 0; i < COUNT_OF(sides); i++) {
        if (is_running(&sides[i]) && reap(&sides[i]) != 0) {
            print_error("The %s did not exit cleanly.\n", sides[i].name);
            clean = false;
        }
    }
    return clean;
}
