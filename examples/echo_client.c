/* Calls "echo" and prints the response. Usage: echo_client ADDRESS TEXT */
#include <quiesce/quiesce.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv)
{
    const qs_op_options in_time = QS_OP_OPTIONS(.timeout_ns = 5 * QS_SECOND);
    static char response[QS_MAX_BODY_BYTES];
    qs_worker *worker = NULL;
    qs_peer server;
    qs_event reply;

    if (argc != 3) {
        (void)fprintf(stderr, "usage: echo_client ADDRESS TEXT\n");
        return 2;
    }
    const qs_call_arguments echo =
        QS_CALL(.method = "echo", .body = argv[2], .body_size = strlen(argv[2]),
                .response = response, .response_capacity = sizeof response);
    qs_status status = qs_worker_open(NULL, &worker);
    if (status == QS_OK)
        status = qs_connect(worker, argv[1], &in_time, &server, NULL);
    if (status == QS_OK)
        status = qs_call_wait(worker, server, &echo, &in_time, &reply);
    if (status == QS_OK)
        printf("%.*s\n", (int)reply.size, response);
    else
        (void)fprintf(stderr, "echo_client: %s\n", qs_last_error());
    qs_worker_close(worker);
    return status != QS_OK;
}
