/*
 * Answers each call to "echo" with its own request. Usage: echo_server ADDRESS
 * An address that other machines can reach needs a key, named by QUIESCE_KEY_FILE on both sides.
 */
#include <quiesce/quiesce.h>
#include <stdio.h>

static void echo(qs_server *server, const qs_incoming *call)
{
    /* The request and its attachment stay valid for the reply, whatever becomes of the caller. */
    qs_range attachment = {call->attachment, call->attachment_size};

    qs_reply(server, call->request,
             &QS_REPLY(.response = call->body, .response_size = call->size,
                       .attachment = &attachment, .attachment_count = 1));
}

int main(int argc, char **argv)
{
    char address[QS_ADDRESS_BYTES];
    qs_worker *worker = NULL;
    qs_server *server = NULL;
    qs_event event;

    if (argc != 2) {
        (void)fprintf(stderr, "usage: echo_server ADDRESS\n");
        return 2;
    }
    if (qs_worker_open(NULL, &worker) != QS_OK || qs_server_open(worker, NULL, &server) != QS_OK ||
        qs_server_method(server, "echo", echo, NULL) != QS_OK ||
        qs_listen(worker, argv[1], address) != QS_OK) {
        (void)fprintf(stderr, "echo_server: %s\n", qs_last_error());
        qs_worker_close(worker);
        return 1;
    }
    (void)fprintf(stderr, "listening on %s\n", address);
    /* Handlers run inside the wait. The only events are clients that come and go. */
    while (qs_wait(worker, &event, 1, QS_FOREVER) >= 0)
        continue;
    return 1;
}
