/**
 * @file
 * Usage: quiesce-counts rdma|shm SIZE BATCH ROUNDS
 *
 * Moves batches of messages between the pools of two simulated workers at their defaults, and
 * prints as JSON what each side did after a warm-up. Callgrind finds a side's calls under
 * sender_turn() and receiver_turn(), and the end of the warm-up at begin_counting().
 */
#include "counts_nic.h"

#include <inttypes.h>
#include <quiesce/quiesce.h>
#include <stdlib.h>
#include <string.h>

#define MAX_SIZE (64 * MIB)
#define MAX_BATCH 64
#define MAX_ROUNDS 100000
#define MAX_TURNS 100000
#define PACKET_BYTES 65536
#define WIRE_DELAY_NS 500
#define LANDMARK __attribute__((noinline))

struct end {
    struct sim_process *process;
    qs_worker *worker;
    qs_peer peer;
    void *buffer;
    uint64_t pending;
    uint64_t polls;
};

static struct end sender, receiver;
static size_t message_size;

void sender_turn(uint64_t posts);
void receiver_turn(uint64_t posts);
void begin_counting(void);

static void require(bool condition, const char *cause)
{
    if (!condition) {
        (void)fprintf(stderr, "quiesce-counts: %s\n", cause);
        exit(EXIT_FAILURE);
    }
}

static void require_ok(qs_status status)
{
    if (status != QS_OK) {
        require(false, qs_last_error());
    }
}

static void take_events(struct end *end)
{
    qs_event events[2 * MAX_BATCH];
    int count = qs_poll(end->worker, events, 2 * MAX_BATCH);

    end->polls++;
    for (const qs_event *event = events; event < events + count; event++) {
        require(event->status == QS_OK, event->detail);
        end->pending -= event->op.id != 0;
        if (event->kind == QS_EVENT_PEER_UP) {
            end->peer = event->peer;
        }
    }
}

LANDMARK void sender_turn(uint64_t posts)
{
    sim_enter(sender.process);
    for (sender.pending += posts; posts > 0; posts--) {
        require_ok(qs_send(sender.worker, sender.peer, 1, sender.buffer, message_size, NULL, NULL));
    }
    take_events(&sender);
}

/** Posts, or else polls. */
LANDMARK void receiver_turn(uint64_t posts)
{
    sim_enter(receiver.process);
    if (posts == 0) {
        take_events(&receiver);
    }
    for (receiver.pending += posts; posts > 0; posts--) {
        require_ok(
            qs_recv(receiver.worker, receiver.peer, 1, receiver.buffer, message_size, NULL, NULL));
    }
}

/** What was posted lands before the next poll, so that polls in vain hardly enter the counts. */
static void let_wire_settle(void)
{
    sim_enter(NULL);
    do {
        sim_run_until(sim_now_ns() + WIRE_DELAY_NS);
    } while (sim_nic_in_flight(0, 0) + sim_nic_in_flight(1, 0) > 0);
}

static void finish(void)
{
    for (unsigned turn = 0; sender.pending || receiver.pending || !receiver.peer.id; turn++) {
        require(turn < MAX_TURNS, "the workers make no progress");
        let_wire_settle();
        receiver_turn(0);
        if (sender.pending || receiver.pending) {
            let_wire_settle();
            sender_turn(0);
        }
    }
}

static void move_batches(uint64_t batch, uint64_t rounds)
{
    for (; rounds > 0; rounds--) {
        receiver_turn(batch);
        sender_turn(batch);
        finish();
    }
}

static void open_end(struct end *end, unsigned host, int filling)
{
    end->process = sim_process_start(host);
    sim_enter(end->process);
    require_ok(qs_worker_open(&QS_WORKER_OPTIONS(.flags = QS_NO_AUTH), &end->worker));
    require_ok(qs_alloc(end->worker, message_size, &end->buffer));
    memset(end->buffer, filling, message_size);
}

static void connect_ends(bool is_rdma)
{
    const char *address = is_rdma ? "rdma://10.0.0.2:7471" : "shm://counts";

    sim_open(1, NULL);
    sim_nics_open(PACKET_BYTES);
    for (unsigned host = 0; host < 2; host++) {
        sim_nics_install(host, SIM_MLX5);
        sim_path(host, 1 - host, 0)->delay_ns = WIRE_DELAY_NS;
    }
    open_end(&receiver, is_rdma ? 1 : 0, 0);
    require_ok(qs_listen(receiver.worker, address, NULL));
    open_end(&sender, 0, 1);
    require_ok(qs_connect(sender.worker, address, NULL, &sender.peer, NULL));
    sender.pending = 1;
    finish();
    require(!is_rdma || nic_counts[0].registrations > 0, "registrations are not being counted");
}

LANDMARK void begin_counting(void)
{
    memset(nic_counts, 0, sizeof nic_counts);
    memset(receiver.buffer, 0, message_size);
    sender.polls = receiver.polls = 0;
}

static void print_counts(const struct end *end)
{
    const struct nic_counts *counts = &nic_counts[sim_process_host(end->process)];

    printf("{\"polls\":%" PRIu64 ",\"requests\":%" PRIu64 ",\"doorbells\":%" PRIu64
           ",\"receives\":%" PRIu64 ",\"receive_doorbells\":%" PRIu64 ",\"completions\":%" PRIu64
           ",\"registrations\":%" PRIu64 "}\n",
           end->polls, counts->requests, counts->doorbells, counts->receives,
           counts->receive_doorbells, counts->completions, counts->registrations);
}

static uint64_t parse_number(const char *text, uint64_t most)
{
    char *end;
    uint64_t number = strtoull(text, &end, 10);

    require(*end == '\0' && number >= 1 && number <= most,
            "SIZE is from 1 to 64 MiB, BATCH from 1 to 64, and ROUNDS from 1 to 100000");
    return number;
}

int main(int argc, char **argv)
{
    require(argc == 5 && (strcmp(argv[1], "rdma") == 0 || strcmp(argv[1], "shm") == 0),
            "give rdma|shm SIZE BATCH ROUNDS");
    message_size = parse_number(argv[2], MAX_SIZE);
    uint64_t batch = parse_number(argv[3], MAX_BATCH);
    uint64_t rounds = parse_number(argv[4], MAX_ROUNDS);

    connect_ends(strcmp(argv[1], "rdma") == 0);
    move_batches(batch, rounds);
    begin_counting();
    move_batches(batch, rounds);
    require(memcmp(sender.buffer, receiver.buffer, message_size) == 0, "the data is wrong");
    print_counts(&sender);
    print_counts(&receiver);
    return EXIT_SUCCESS;
}
