/* Sends a message between two workers. Build: cc hello.c $(pkg-config --cflags --libs quiesce) */
#include <quiesce/quiesce.h>
#include <stdio.h>
#include <stdlib.h>

static void check(qs_status status, const char *why)
{
    if (status != QS_OK) {
        (void)fprintf(stderr, "hello: %s\n", why ? why : qs_last_error());
        exit(1);
    }
}

int main(void)
{
    const qs_op_options in_time = QS_OP_OPTIONS(.timeout_ns = 5 * QS_SECOND);
    const uint64_t tag = 7;
    const char message[] = "hello";
    char inbox[64];
    char address[QS_ADDRESS_BYTES];
    qs_worker *server = NULL;
    qs_worker *client = NULL;
    qs_peer peer;
    qs_event event;

    check(qs_worker_open(NULL, &server), NULL);
    check(qs_listen(server, "127.0.0.1:0", address), NULL);
    check(qs_recv(server, QS_ANY_PEER, tag, inbox, sizeof inbox, &in_time, NULL), NULL);

    check(qs_worker_open(NULL, &client), NULL);
    check(qs_connect(client, address, &in_time, &peer, NULL), NULL);
    check(qs_send(client, peer, tag, message, sizeof message, &in_time, NULL), NULL);

    /* Each operation ends in one event, by its deadline. Then its buffer is ours again. */
    for (int pending = 3; pending > 0;) {
        if (qs_poll(client, &event, 1) == 1 || qs_poll(server, &event, 1) == 1) {
            check(event.status, event.detail);
            pending -= event.op.id != 0;
        }
    }
    printf("received \"%s\" at %s\n", inbox, address);

    check(qs_worker_close(client), NULL);
    check(qs_worker_close(server), NULL);
    return 0;
}
