/* Times the receiver's side of matching an exact tag, with a long queue and with a short one. */
#include "crowd.h"

#include <stdio.h>

#define BATCH 50
#define BATCHES_PER_RUN 100
#define STRIDE 7919 /* A prime, so that it visits every entry. */
#define ROOM (1 << 19)

struct queue {
    unsigned entries;
    bool posted; /* Whether receives wait for messages, or messages for receives. */
    qs_worker *receiver;
    qs_worker *sender;
    qs_peer to_receiver;
    uint64_t cursor;
};

static void start_each(const struct queue *queue, const uint64_t tags[BATCH], bool receive)
{
    const qs_op_options options = QS_OP_OPTIONS(.timeout_ns = QS_FOREVER);

    for (int i = 0; i < BATCH; i++) {
        check(receive ? qs_recv(queue->receiver, QS_ANY_PEER, tags[i], NULL, 0, &options, NULL)
                      : qs_send(queue->sender, queue->to_receiver, tags[i], NULL, 0, NULL, NULL));
    }
    if (!receive)
        poll_completions(queue->sender);
}

static void enqueue(const struct queue *queue, const uint64_t tags[BATCH], unsigned total)
{
    qs_worker_stats stats = {.struct_size = sizeof(stats)};

    start_each(queue, tags, queue->posted);
    do {
        poll_completions(queue->sender);
        require(poll_completions(queue->receiver) == 0, "an entry matched too early");
        check(qs_worker_query(queue->receiver, &stats));
    } while ((queue->posted ? stats.operations : stats.unexpected_count) < total);
}

static void queue_open(struct queue *queue, const char *address)
{
    char bound[QS_ADDRESS_BYTES];
    uint64_t tags[BATCH];

    check(qs_worker_open(&QS_WORKER_OPTIONS(.max_operations = ROOM, .unexpected_count = ROOM,
                                            .peer_unexpected_count = ROOM),
                         &queue->receiver));
    check(qs_listen(queue->receiver, address, bound));
    queue->sender = worker_open();
    check(qs_connect(queue->sender, bound, NULL, &queue->to_receiver, NULL));
    while (poll_completions(queue->sender) == 0)
        poll_completions(queue->receiver);
    for (unsigned total = 0; total < queue->entries;) {
        for (int i = 0; i < BATCH; i++)
            tags[i] = total++;
        enqueue(queue, tags, total);
    }
}

/* The newest entries are the worst for a list, and scattered ones for the processor's caches. */
static uint64_t match_batch_ns(struct queue *queue, bool scattered)
{
    uint64_t tags[BATCH];

    for (unsigned i = 0; i < BATCH; i++)
        tags[i] = scattered ? queue->cursor++ * STRIDE % queue->entries : queue->entries - 1 - i;
    if (queue->posted)
        start_each(queue, tags, false);
    uint64_t start_ns = qs_now_ns();
    if (!queue->posted)
        start_each(queue, tags, true);
    for (unsigned matched = 0; (matched += poll_completions(queue->receiver)) < BATCH;)
        poll_completions(queue->sender);
    uint64_t time_ns = qs_now_ns() - start_ns;
    enqueue(queue, tags, queue->entries);
    return time_ns;
}

void measure_matching(const char *address, bool posted, bool scattered, unsigned pairs)
{
    struct queue queues[] = {{100000, posted}, {100, posted}};
    char name[QS_ADDRESS_BYTES];

    for (int i = 0; i < 2; i++) {
        (void)snprintf(name, sizeof(name), "%s-%d", address, i);
        queue_open(&queues[i], name);
    }
    for (unsigned pair = 0; pair < pairs; pair++) {
        double times_ns[2] = {0};

        for (unsigned batch = 0; batch < 2 * BATCHES_PER_RUN; batch++) {
            unsigned side = (pair + batch / BATCHES_PER_RUN) % 2;
            times_ns[side] +=
                (double)match_batch_ns(&queues[side], scattered) / (BATCH * BATCHES_PER_RUN);
        }
        printf("%.1f %.1f\n", times_ns[0], times_ns[1]);
    }
    for (int i = 0; i < 2; i++) {
        check(qs_worker_close(queues[i].sender));
        check(qs_worker_close(queues[i].receiver));
    }
}
