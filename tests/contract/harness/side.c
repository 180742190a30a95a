#include "side.h"

#include "ledger.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MAX_ARGUMENT_BYTES = 2048,
    STEP_GUARD_MS = 120000,
    /* A side's ends of its pipes. It has no descriptors above these but the library's. */
    SIDE_INPUT = 3,
    SIDE_OUTPUT = 4
};

struct side {
    const char *name;
    pid_t pid;
    int orders;
    int replies;
};

/* Smaller than PIPE_BUF, so that one read takes one whole order. */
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

static bool polls_between_steps = true;

static void send_order(int pipe_end, const struct order *order)
{
    size_t size = offsetof(struct order, argument) + order->size;
    assert_int_equal(write(pipe_end, order, size), size);
}

static void serve(void)
{
    struct order order;

    for (;;) {
        if (worker != NULL && polls_between_steps) {
            poll_until_readable(SIDE_INPUT);
        }
        if (read(SIDE_INPUT, &order, sizeof order) <= 0) {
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

static void become(struct side *side, int input, int output)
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

static void spawn(struct side *side)
{
    int orders[2];
    int replies[2];

    assert_int_equal(pipe2(orders, O_CLOEXEC), 0);
    assert_int_equal(pipe2(replies, O_CLOEXEC), 0);
    (void)fflush(NULL);
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (pid == 0) {
        become(side, orders[0], replies[1]);
    }
    close(orders[0]);
    close(replies[1]);
    *side = (struct side){side->name, pid, orders[1], replies[0]};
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
    if (read(side->replies, &reply, sizeof reply) <= 0) {
        FAIL("The %s failed an assertion or crashed.", side->name);
    }
    if (size > 0) {
        memcpy(argument, reply.argument, size);
    }
}

void run_step(struct side *side, step_function *step, void *argument, size_t size)
{
    if (side == self) {
        step(argument);
        return;
    }
    begin_step(side, step, argument, size);
    end_step(side, argument, size);
}

static void set_polling_step(void *polling)
{
    polls_between_steps = *(bool *)polling;
}

void set_polling(struct side *side, bool polling)
{
    RUN(side, set_polling_step, &polling);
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
    int status = signal_and_wait(side, SIGSTOP, WUNTRACED);
    assert_true(WIFSTOPPED(status));
}

void thaw(struct side *side)
{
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
    side->pid = 0;
    return status;
}

void kill_side(struct side *side)
{
    if (is_running(side)) {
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
