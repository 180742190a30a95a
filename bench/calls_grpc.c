/*
 * The benchmark's calls through gRPC's C core, in its cheapest form: registered methods, the
 * minimal stack, raw bytes, no deadline, and one thread on a completion queue.
 */
#include "calls.h"

#include <grpc/byte_buffer_reader.h>
#include <grpc/grpc.h>
#include <grpc/grpc_security.h>
#include <stdio.h>

#define METHOD "/bench/echo"

struct exchange {
    grpc_call *call;
    grpc_byte_buffer *request;
    grpc_byte_buffer *response;
    grpc_metadata_array initial;
    grpc_metadata_array trailing;
    grpc_status_code status;
    grpc_slice details;
    gpr_timespec deadline;
    int was_cancelled;
    bool is_answered;
};

static grpc_arg settings[] = {
    {GRPC_ARG_INTEGER, (char[]){GRPC_ARG_MINIMAL_STACK}, {.integer = 1}},
    {GRPC_ARG_INTEGER, (char[]){GRPC_ARG_ENABLE_HTTP_PROXY}, {.integer = 0}},
    {GRPC_ARG_INTEGER, (char[]){GRPC_ARG_ENABLE_RETRIES}, {.integer = 0}},
};
static const grpc_channel_args arguments = {sizeof(settings) / sizeof(*settings), settings};

static struct exchange exchanges[MAX_DEPTH];
static grpc_completion_queue *queue;
static grpc_channel *channel;
static void *method;

static void start_batch(struct exchange *exchange, const grpc_op *steps, size_t count)
{
    if (grpc_call_start_batch(exchange->call, steps, count, exchange, NULL) != GRPC_CALL_OK)
        die("start a batch", "gRPC refused it");
}

static void clear(struct exchange *exchange)
{
    grpc_byte_buffer_destroy(exchange->request);
    grpc_byte_buffer_destroy(exchange->response);
    grpc_metadata_array_destroy(&exchange->initial);
    grpc_metadata_array_destroy(&exchange->trailing);
    grpc_slice_unref(exchange->details);
    grpc_call_unref(exchange->call);
    *exchange = (struct exchange){0};
}

static void await_request(grpc_server *server, struct exchange *exchange)
{
    grpc_server_request_registered_call(server, method, &exchange->call, &exchange->deadline,
                                        &exchange->initial, &exchange->request, queue, queue,
                                        exchange);
}

static void answer(struct exchange *exchange)
{
    const grpc_op steps[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = exchange->request},
        {.op = GRPC_OP_SEND_STATUS_FROM_SERVER},
        {.op = GRPC_OP_RECV_CLOSE_ON_SERVER,
         .data.recv_close_on_server.cancelled = &exchange->was_cancelled},
    };

    exchange->is_answered = true;
    start_batch(exchange, steps, sizeof(steps) / sizeof(*steps));
}

void calls_serve(const char *address)
{
    grpc_init();
    queue = grpc_completion_queue_create_for_next(NULL);
    grpc_server *server = grpc_server_create(&arguments, NULL);
    method = grpc_server_register_method(server, METHOD, NULL,
                                         GRPC_SRM_PAYLOAD_READ_INITIAL_BYTE_BUFFER, 0);
    grpc_server_register_completion_queue(server, queue, NULL);
    int port =
        grpc_server_add_http2_port(server, address, grpc_insecure_server_credentials_create());
    if (port == 0)
        die("listen", "gRPC refused the address");
    grpc_server_start(server);
    for (size_t i = 0; i < MAX_DEPTH; i++)
        await_request(server, &exchanges[i]);
    printf("listening on 127.0.0.1:%d\n", port);
    (void)fflush(stdout);
    for (;;) {
        struct exchange *exchange =
            grpc_completion_queue_next(queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL).tag;

        if (exchange->request && !exchange->is_answered) {
            answer(exchange);
        } else {
            clear(exchange);
            await_request(server, exchange);
        }
    }
}

void calls_connect(const char *addresses)
{
    grpc_init();
    queue = grpc_completion_queue_create_for_next(NULL);
    channel = grpc_channel_create(addresses, grpc_insecure_credentials_create(), &arguments);
    method = grpc_channel_register_call(channel, METHOD, NULL, NULL);
}

void calls_start(size_t slot, const char request[CALL_BYTES])
{
    struct exchange *exchange = &exchanges[slot];
    grpc_slice bytes = grpc_slice_from_static_buffer(request, CALL_BYTES);

    exchange->request = grpc_raw_byte_buffer_create(&bytes, 1);
    exchange->call = grpc_channel_create_registered_call(channel, NULL, 0, queue, method,
                                                         gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    const grpc_op steps[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = exchange->request},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_INITIAL_METADATA,
         .data.recv_initial_metadata.recv_initial_metadata = &exchange->initial},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &exchange->response},
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data.recv_status_on_client = {&exchange->trailing, &exchange->status,
                                        &exchange->details}},
    };
    start_batch(exchange, steps, sizeof(steps) / sizeof(*steps));
}

void calls_wait(void)
{
    struct exchange *exchange =
        grpc_completion_queue_next(queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL).tag;
    grpc_byte_buffer_reader reader;

    if (exchange->status != GRPC_STATUS_OK || !exchange->response)
        die("call", "gRPC gave no response");
    grpc_byte_buffer_reader_init(&reader, exchange->response);
    grpc_slice bytes = grpc_byte_buffer_reader_readall(&reader);
    grpc_byte_buffer_reader_destroy(&reader);
    clear(exchange);
    calls_take((size_t)(exchange - exchanges), GRPC_SLICE_START_PTR(bytes),
               GRPC_SLICE_LENGTH(bytes));
    grpc_slice_unref(bytes);
}
