/*
 * Freezes a receiver in the middle of a message, and shows that the sender still gets its buffer
 * back on time and can reuse it safely. Exits 0 only if every step was seen to happen.
 *
 * Usage: freeze [ADDRESS]
 * An address that other machines can reach needs a key, named by QUIESCE_KEY_FILE.
 */
#include <quiesce/quiesce.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define MESSAGE_MIB 64
#define MESSAGE_BYTES ((size_t)MESSAGE_MIB << 20)
#define DEADLINE_MS 1000

enum {
    TAG_FIRST = 1,
    TAG_SECOND = 2
};

static void require(bool holds, const char *otherwise)
{
    if (!holds) {
        (void)fprintf(stderr, "freeze: %s\n", otherwise);
        exit(1);
    }
}

static void check(qs_status status)
{
    require(status == QS_OK, qs_last_error());
}

static qs_event await(qs_worker *worker, qs_op op)
{
    qs_event event = {0};

    while (event.op.id != op.id) {
        qs_wait(worker, &event, 1, QS_FOREVER);
    }
    return event;
}

static void await_success(qs_worker *worker, qs_op op)
{
    qs_event event = await(worker, op);

    require(event.status == QS_OK, event.detail);
}

static qs_worker *open_worker(void **buffer)
{
    qs_worker *worker = NULL;

    check(qs_worker_open(NULL, &worker));
    check(qs_alloc(worker, MESSAGE_BYTES, buffer));
    memset(*buffer, 0, MESSAGE_BYTES);
    return worker;
}

static size_t count_letter(const char *buffer, char letter)
{
    size_t count = 0;

    for (size_t index = 0; index < MESSAGE_BYTES; index++) {
        count += buffer[index] == letter;
    }
    return count;
}

/** A real program would not look into a pending receive. This one must know when it has begun. */
static void freeze_once_data_flows(qs_worker *worker, const volatile char *buffer)
{
    qs_event event;

    while (buffer[0] != 'A') {
        require(qs_poll(worker, &event, 1) == 0 || event.kind != QS_EVENT_RECV,
                "the receive ended before the receiver could freeze");
    }
    require(buffer[MESSAGE_BYTES - 1] != 'A', "the message was whole before the freeze");
    printf("receiver: the first bytes are in, and now I freeze (SIGSTOP)\n");
    require(raise(SIGSTOP) == 0, "cannot freeze");
}

static void run_receiver(const char *address, int address_pipe)
{
    char bound[QS_ADDRESS_BYTES] = "";
    void *buffer = NULL;
    qs_worker *worker = open_worker(&buffer);
    qs_op op;

    check(qs_listen(worker, address, bound));
    check(qs_recv(worker, QS_ANY_PEER, TAG_FIRST, buffer, MESSAGE_BYTES, NULL, &op));
    require(write(address_pipe, bound, sizeof bound) == sizeof bound, "the sender is gone");
    freeze_once_data_flows(worker, buffer);

    qs_event first = await(worker, op);
    require(first.status == QS_WITHDRAWN, "the abandoned message was not reported as withdrawn");
    printf("receiver: thawed; that receive fails as \"%s\", so no mix of A and B is delivered\n",
           qs_status_name(first.status));

    check(qs_recv(worker, first.peer, TAG_SECOND, buffer, MESSAGE_BYTES, NULL, &op));
    await_success(worker, op);
    require(count_letter(buffer, 'B') == MESSAGE_BYTES, "the second message is damaged");
    printf("receiver: the second message is whole: %d MiB of B\n", MESSAGE_MIB);

    check(qs_close(worker, first.peer, NULL, &op));
    await(worker, op);
    check(qs_worker_close(worker));
}

static void send_until_deadline(qs_worker *worker, qs_peer peer, void *buffer)
{
    qs_peer_info info = QS_INIT(qs_peer_info);
    qs_op op;

    check(qs_peer_query(worker, peer, &info));
    memset(buffer, 'A', MESSAGE_BYTES);
    printf("sender:   sending %d MiB of A over %s, with a deadline of %d ms\n", MESSAGE_MIB,
           qs_transport_name(info.transport), DEADLINE_MS);
    uint64_t started_ns = qs_now_ns();
    check(qs_send(worker, peer, TAG_FIRST, buffer, MESSAGE_BYTES,
                  &QS_OP_OPTIONS(.timeout_ns = DEADLINE_MS * QS_MS), &op));
    require(await(worker, op).status == QS_TIMED_OUT, "the send did not end by its deadline");
    printf("sender:   the send timed out after %.1f ms, and the buffer is mine again\n",
           (double)(qs_now_ns() - started_ns) / (double)QS_MS);
}

static void run_sender(pid_t receiver, int address_pipe)
{
    char address[QS_ADDRESS_BYTES];
    void *buffer = NULL;
    qs_worker *worker = open_worker(&buffer);
    qs_peer peer;
    qs_op op;
    int status = 0;

    require(read(address_pipe, address, sizeof address) == sizeof address, "no receiver started");
    check(qs_connect(worker, address, NULL, &peer, &op));
    await_success(worker, op);

    send_until_deadline(worker, peer, buffer);
    require(waitpid(receiver, &status, WUNTRACED | WNOHANG) == receiver && WIFSTOPPED(status),
            "the receiver was not frozen at the deadline");

    memset(buffer, 'B', MESSAGE_BYTES);
    printf("sender:   I reuse it for a second message, all B, and thaw the receiver (SIGCONT)\n");
    check(qs_send(worker, peer, TAG_SECOND, buffer, MESSAGE_BYTES, NULL, &op));
    kill(receiver, SIGCONT);
    await_success(worker, op);

    if (qs_close(worker, peer, NULL, &op) == QS_OK) {
        await(worker, op);
    }
    check(qs_worker_close(worker));
    require(waitpid(receiver, &status, 0) == receiver && status == 0, "the receiver failed");
}

int main(int count, char **words)
{
    int address_pipe[2];

    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    require(pipe(address_pipe) == 0, "cannot make a pipe");
    pid_t receiver = fork();
    require(receiver >= 0, "cannot start the receiver");
    if (receiver == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL); /* Never stay behind, frozen. */
        run_receiver(count > 1 ? words[1] : "127.0.0.1:0", address_pipe[1]);
    } else {
        close(address_pipe[1]);
        run_sender(receiver, address_pipe[0]);
    }
    return 0;
}
