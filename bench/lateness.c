/*
 * Measures how long after its deadline an operation completes while the peer cannot help.
 *
 *     quiesce-lateness ADDRESS SAMPLES [CUT HEAL]
 *
 * A child process listens on ADDRESS. Before each operation it is frozen, or else the shell command
 * CUT is run. Prints the lateness of each operation that timed out, in microseconds, one to a line.
 */
#include <quiesce/quiesce.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define SIZE_BYTES ((size_t)1 << 20)
#define TIMEOUT_NS (20 * QS_MS)
#define MAX_SAMPLES 100000

struct invitation {
    char address[QS_ADDRESS_BYTES];
    uint8_t grant[QS_GRANT_BYTES];
};

struct bench {
    qs_worker *worker;
    void *buffer;
    qs_peer peer;
    qs_remote remote;
    pid_t child;
    const char *cut;
    const char *heal;
};

static void require(bool holds, const char *otherwise)
{
    if (!holds) {
        (void)fprintf(stderr, "quiesce-lateness: %s\n", otherwise);
        exit(1);
    }
}

static void check(qs_status status)
{
    require(status == QS_OK, qs_last_error());
}

static void open_side(struct bench *bench)
{
    check(qs_worker_open(&QS_WORKER_OPTIONS(.flags = QS_NO_AUTH), &bench->worker));
    check(qs_alloc(bench->worker, SIZE_BYTES, &bench->buffer));
}

static _Noreturn void serve(const char *address, int to_parent)
{
    struct bench bench;
    struct invitation invitation = {0};
    qs_event event;
    qs_op grant;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    open_side(&bench);
    check(qs_listen(bench.worker, address, invitation.address));
    check(qs_grant(bench.worker, QS_ANY_PEER, &(qs_range){bench.buffer, SIZE_BYTES}, 1,
                   QS_ACCESS_READ | QS_ACCESS_WRITE, NULL, &grant));
    check(qs_grant_export(bench.worker, grant, invitation.grant));
    require(write(to_parent, &invitation, sizeof(invitation)) > 0, "cannot write to the pipe");
    for (;;)
        qs_wait(bench.worker, &event, 1, QS_FOREVER);
}

static qs_event await_completion(struct bench *bench)
{
    qs_event event = {0};

    while (qs_wait(bench->worker, &event, 1, QS_FOREVER) != 1 || !event.op.id)
        continue;
    return event;
}

static void set_fault(const struct bench *bench, bool on)
{
    if (bench->cut) {
        /* NOLINTNEXTLINE(cert-env33-c): the commands are the user's own arguments. */
        require(system(on ? bench->cut : bench->heal) == 0, "the command to cut or heal failed");
        return;
    }
    kill(bench->child, on ? SIGSTOP : SIGCONT);
    waitpid(bench->child, NULL, on ? WUNTRACED : WCONTINUED);
}

static qs_status start(struct bench *bench, unsigned kind, const qs_op_options *options)
{
    qs_worker *worker = bench->worker;

    switch (kind % 4) {
    case 0:
        return qs_write(worker, bench->peer, &bench->remote, 0, bench->buffer, SIZE_BYTES, options,
                        NULL);
    case 1:
        return qs_read(worker, bench->peer, &bench->remote, 0, bench->buffer, SIZE_BYTES, options,
                       NULL);
    case 2:
        return qs_send(worker, bench->peer, 0, bench->buffer, SIZE_BYTES, options, NULL);
    default:
        return qs_recv(worker, bench->peer, 0, bench->buffer, SIZE_BYTES, options, NULL);
    }
}

/* Returns false if it did not time out: a frozen peer's memory can still be read directly. */
static bool sample(struct bench *bench, unsigned kind)
{
    /* A write and a read first, so that the lane is up, has keys and has nothing left over. */
    for (unsigned warm_up = 0; warm_up < 2; warm_up++) {
        check(start(bench, warm_up, NULL));
        qs_event event = await_completion(bench);
        require(event.status == QS_OK, event.detail);
    }
    set_fault(bench, true);
    uint64_t deadline_ns = qs_now_ns() + TIMEOUT_NS;
    check(start(bench, kind, &QS_OP_OPTIONS(.timeout_ns = TIMEOUT_NS)));
    bool timed_out = await_completion(bench).status == QS_TIMED_OUT;
    if (timed_out)
        printf("%.1f\n", (double)(qs_now_ns() - deadline_ns) / 1e3);
    set_fault(bench, false);
    return timed_out;
}

int main(int count, char **arguments)
{
    struct invitation invitation;
    struct bench bench = {.cut = count == 5 ? arguments[3] : NULL,
                          .heal = count == 5 ? arguments[4] : NULL};
    long samples = count == 3 || count == 5 ? strtol(arguments[2], NULL, 10) : 0;
    int pipe_ends[2];

    if (samples < 1 || samples > MAX_SAMPLES) {
        (void)fputs(
            "usage: quiesce-lateness ADDRESS SAMPLES [CUT HEAL], with 1 to 100000 samples\n",
            stderr);
        return 2;
    }
    /* HEAL may have a queue to add to the link, which is safe only before there is traffic. */
    if (bench.heal)
        set_fault(&bench, false);
    require(pipe(pipe_ends) == 0, "cannot open a pipe");
    bench.child = fork();
    if (bench.child == 0)
        serve(arguments[1], pipe_ends[1]);
    close(pipe_ends[1]);
    require(read(pipe_ends[0], &invitation, sizeof(invitation)) > 0, "the peer did not start");
    open_side(&bench);
    check(qs_grant_import(invitation.grant, sizeof(invitation.grant), &bench.remote));
    check(qs_connect(bench.worker, invitation.address, NULL, &bench.peer, NULL));
    await_completion(&bench);
    for (unsigned kind = 0; samples > 0; kind++)
        samples -= sample(&bench, kind);
    check(qs_worker_close(bench.worker));
    kill(bench.child, SIGKILL);
    waitpid(bench.child, NULL, 0);
    return 0;
}
