/* The benchmark's calls through a channel, to a group of one worker. All is at its defaults. */
#include "calls.h"

#include <signal.h>
#include <stdio.h>

static qs_worker *worker;
static qs_channel *channel;
static char responses[MAX_DEPTH][CALL_BYTES];

static void echo(qs_server *server, const qs_incoming *call)
{
    qs_reply(server, call->request, &QS_REPLY(.response = call->body, .response_size = call->size));
}

void calls_serve(const char *address)
{
    char bound[QS_ADDRESS_BYTES];
    qs_group *group = NULL;
    sigset_t ending;
    int taken = 0;

    sigemptyset(&ending);
    sigaddset(&ending, SIGTERM);
    sigprocmask(SIG_BLOCK, &ending, NULL);
    must(qs_group_open(NULL, &group), "open a group");
    must(qs_group_method(group, "echo", echo, NULL), "serve calls");
    must(qs_group_listen(group, address, bound), "listen");
    printf("listening on %s\n", bound);
    (void)fflush(stdout);
    sigwait(&ending, &taken);
    must(qs_group_drain(group, 0), "drain");
    qs_group_free(group);
}

void calls_connect(const char *addresses)
{
    must(qs_worker_open(NULL, &worker), "open a worker");
    must(qs_channel_open(worker, addresses, NULL, &channel), "open a channel");
}

static void take(qs_worker *own, const qs_event *event)
{
    char(*response)[CALL_BYTES] = event->user;

    (void)own;
    calls_take((size_t)(response - responses), event->status == QS_OK ? response : NULL,
               event->size);
}

void calls_start(size_t slot, const char request[CALL_BYTES])
{
    must(qs_channel_call(channel,
                         &QS_CALL(.method = "echo", .body = request, .body_size = CALL_BYTES,
                                  .response = responses[slot], .response_capacity = CALL_BYTES),
                         &QS_OP_OPTIONS(.callback = take, .user = responses[slot]), NULL),
         "call");
}

void calls_wait(void)
{
    qs_event event;

    qs_wait(worker, &event, 1, 10 * QS_MS);
}
