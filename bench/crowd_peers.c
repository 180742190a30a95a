/* A server in a process of its own, and a crowd of peers for it. */
#include "crowd.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define BULK_BYTES ((size_t)1 << 20)
#define BULK_WORDS (BULK_BYTES / sizeof(uint64_t))
#define WAVE_PEERS 16
#define IDLE_NS (2 * QS_SECOND)

struct service {
    qs_worker *worker;
    uint64_t checked;
    uint64_t questions[TAG_CENSUS + 1];
    uint64_t census;
};

qs_worker *worker_open(void)
{
    qs_worker *worker;

    /* The pool has room for a buffer for each of some thousands of peers. */
    check(qs_worker_open(&QS_WORKER_OPTIONS(.flags = QS_NO_AUTH, .pool_bytes = UINT64_C(4) << 30),
                         &worker));
    return worker;
}

static uint64_t bulk_word(uint64_t sender, size_t index)
{
    return sender << 32 | index;
}

static void post(const struct service *service, uint64_t tag, void *buffer)
{
    check(qs_recv(service->worker, QS_ANY_PEER, tag, buffer,
                  tag == TAG_BULK ? BULK_BYTES : sizeof(uint64_t),
                  &QS_OP_OPTIONS(.timeout_ns = QS_FOREVER, .user = buffer), NULL));
}

/* A census is the number of peers that are here and whose bytes were right. */
static void take_message(struct service *service, const qs_event *event)
{
    const uint64_t *words = event->user;

    if (event->tag == TAG_BULK) {
        uint64_t wrong = event->size ^ BULK_BYTES;

        for (size_t i = 0; i < BULK_WORDS; i++)
            wrong |= words[i] ^ bulk_word(event->data, i);
        require(!wrong, "a message arrived with wrong bytes");
        service->checked++;
    } else {
        if (event->tag == TAG_CENSUS) {
            qs_worker_stats stats = {.struct_size = sizeof(stats)};

            check(qs_worker_query(service->worker, &stats));
            service->census = stats.lanes < service->checked ? stats.lanes : service->checked;
        }
        check(qs_send(service->worker, event->peer, event->tag, &service->census,
                      sizeof(service->census), NULL, NULL));
    }
    post(service, event->tag, event->user);
}

static _Noreturn void serve(const char *address, int core, int to_parent)
{
    char bound[QS_ADDRESS_BYTES] = "";
    qs_event events[EVENTS_PER_POLL];

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (core >= 0)
        pin_to(core);
    struct service service = {.worker = worker_open()};
    /* The application's buffers are touched now, so that they do not count as growth. */
    for (int i = 0; i < WAVE_PEERS; i++) {
        void *buffer;

        check(qs_alloc(service.worker, BULK_BYTES, &buffer));
        post(&service, TAG_BULK, memset(buffer, 1, BULK_BYTES));
    }
    post(&service, TAG_PING, &service.questions[TAG_PING]);
    post(&service, TAG_CENSUS, &service.questions[TAG_CENSUS]);
    check(qs_listen(service.worker, address, bound));
    require(write(to_parent, bound, sizeof(bound)) > 0, "cannot write to the pipe");
    for (;;) {
        int count = core >= 0 ? qs_poll(service.worker, events, EVENTS_PER_POLL)
                              : qs_wait(service.worker, events, EVENTS_PER_POLL, QS_FOREVER);

        for (int i = 0; i < count; i++) {
            require(events[i].status == QS_OK, events[i].detail);
            if (events[i].kind == QS_EVENT_RECV)
                take_message(&service, &events[i]);
        }
    }
}

struct server server_start(const char *address, int core)
{
    int ends[2];

    require(pipe(ends) == 0, "cannot open a pipe");
    struct server server = {.process = fork()};
    require(server.process >= 0, "cannot start a process");
    if (server.process == 0)
        serve(address, core, ends[1]);
    close(ends[1]);
    require(read(ends[0], server.address, sizeof(server.address)) > 0, "the server did not start");
    close(ends[0]);
    return server;
}

void server_stop(const struct server *server)
{
    kill(server->process, SIGKILL);
    waitpid(server->process, NULL, 0);
}

uint64_t ask(qs_worker *worker, qs_peer peer, enum tag tag)
{
    uint64_t question = 0;
    uint64_t answer = 0;

    check(qs_send(worker, peer, tag, &question, sizeof(question), NULL, NULL));
    check(qs_recv(worker, peer, tag, &answer, sizeof(answer), NULL, NULL));
    for (unsigned completions = 0; completions < 2;)
        completions += poll_completions(worker);
    return answer;
}

static unsigned await_event(qs_worker *worker, uint64_t timeout_ns)
{
    qs_event event = {0};

    qs_wait(worker, &event, 1, timeout_ns);
    require(event.status == QS_OK, event.detail);
    return event.op.id != 0;
}

static qs_peer join(qs_worker *worker, const struct server *server, unsigned sender, void **buffer)
{
    qs_peer peer;

    /* Shared pages would be split among the peers that map them, and flatter the result. */
    if (!*buffer || strncmp(server->address, "shm:", 4) == 0)
        check(qs_alloc(worker, BULK_BYTES, buffer));
    uint64_t *words = *buffer;
    for (size_t i = 0; i < BULK_WORDS; i++)
        words[i] = bulk_word(sender, i);
    check(qs_connect(worker, server->address, NULL, &peer, NULL));
    check(qs_send(worker, peer, TAG_BULK, words, BULK_BYTES,
                  &QS_OP_OPTIONS(.flags = QS_WITH_DATA, .data = sender), NULL));
    return peer;
}

qs_worker *crowd_gather(const struct server *server, unsigned peers)
{
    qs_worker *worker = worker_open();
    void *buffers[WAVE_PEERS] = {0};
    qs_peer last = {0};

    for (unsigned joined = 0, completions = 0; joined < peers;) {
        for (int i = 0; i < WAVE_PEERS && joined < peers; i++)
            last = join(worker, server, joined++, &buffers[i]);
        while (completions < 2 * joined)
            completions += await_event(worker, QS_FOREVER);
    }
    for (uint64_t start_ns = qs_now_ns(); qs_now_ns() - start_ns < IDLE_NS;)
        await_event(worker, 10 * QS_MS);
    require(ask(worker, last, TAG_CENSUS) == peers, "the server has not served every peer");
    return worker;
}
