/*
 * Usage: quiesce-model DEVICE CASE NICS
 *
 * Runs two workers with default options on the simulator's timed NICs, and prints the payload's
 * rate in Gb/s and the registrations for each transfer. It charges for the NIC and for calls to the
 * driver, but not for the library's own instructions or its copies.
 */
#include "verbs/nic.h"

#include <quiesce/quiesce.h>
#include <stdlib.h>

#define HELPER_CORES 6
#define ONE_WAY_NS 2500
#define POLL_NS 50
#define EVENTS 64
#define TAG 1
/* Messages that each side keeps posted. */
#define WINDOW 64
#define BLOCKS 10000
#define BLOCK_BYTES (32 * KIB)
#define NODE_BYTES (64 * GIB)
#define FETCHES 3

static const struct sim_nic_costs costs = {.gigabits_per_second = 400,
                                           .packet_overhead_bytes = 82,
                                           .doorbell_ns = 150,
                                           .work_request_ns = 50,
                                           .poll_ns = 30,
                                           .register_ns = 30000,
                                           .register_page_ns = 50,
                                           .window_work_ns = 500};

struct side {
    struct sim_process *process;
    qs_worker *worker;
    qs_peer peer;
    uint8_t *memory;
    uint64_t started;
    uint64_t completed;
};

static struct side owner;  /* It listens, and the bytes are its. */
static struct side reader; /* It connects. */

static void must(qs_status status)
{
    if (status != QS_OK)
        sim_fail("%s", qs_last_error());
}

static qs_worker *at(const struct side *side)
{
    sim_enter(side->process);
    return side->worker;
}

static void poll_side(struct side *side)
{
    qs_event events[EVENTS];
    int count = qs_poll(at(side), events, EVENTS);

    sim_spend(POLL_NS);
    for (const qs_event *event = events; event < events + count; event++) {
        if (event->kind == QS_EVENT_PEER_UP)
            side->peer = event->peer;
        else if (event->status == (event->kind == QS_EVENT_GRANT ? QS_REVOKED : QS_OK))
            side->completed++;
        else
            sim_fail("an operation failed: %s", event->detail);
    }
}

/* Lets time pass until a side's core is free, and polls that side. */
static struct side *step(void)
{
    struct side *side = sim_process_free_ns(owner.process) <= sim_process_free_ns(reader.process)
                            ? &owner
                            : &reader;

    sim_enter(NULL);
    sim_run_until(sim_process_free_ns(side->process));
    poll_side(side);
    return side;
}

static void start(struct side *side, unsigned host, enum sim_profile profile, unsigned nics)
{
    sim_nics_install(host, profile);
    for (unsigned link = nics; link < SIM_LINKS; link++)
        sim_nic_remove(host, link);
    side->process = sim_process_start(host);
    sim_enter(side->process);
    must(qs_worker_open(&QS_WORKER_OPTIONS(.flags = QS_NO_AUTH, .pool_bytes = NODE_BYTES),
                        &side->worker));
}

static void connect_sides(enum sim_profile profile, unsigned nics)
{
    sim_open(1, NULL);
    sim_nics_open(4096);
    for (unsigned link = 0; link < SIM_LINKS; link++)
        sim_path(0, 1, link)->delay_ns = sim_path(1, 0, link)->delay_ns = ONE_WAY_NS;
    start(&owner, 0, profile, nics);
    start(&reader, 1, profile, nics);
    must(qs_listen(at(&owner), "0.0.0.0:7471", NULL));
    must(qs_connect(at(&reader), "host0:7471", NULL, &reader.peer, NULL));
    sim_set_timed(HELPER_CORES);
    while (reader.completed == 0 || owner.peer.id == 0)
        step();
    reader.completed = 0;
}

static uint64_t stream(size_t size, uint64_t count)
{
    uint64_t end = reader.completed + count;

    while (reader.completed < end || owner.completed < end) {
        struct side *side = step();
        for (; side->started < min_u64(end, side->completed + WINDOW); side->started++) {
            uint8_t *buffer = side->memory + side->started % WINDOW * size;
            must(side == &owner ? qs_send(at(side), side->peer, TAG, buffer, size, NULL, NULL)
                                : qs_recv(at(side), side->peer, TAG, buffer, size, NULL, NULL));
        }
    }
    return count * size;
}

/* As a cache's lease: a new grant of scattered blocks, which are read into scattered places. */
static uint64_t fetch(void)
{
    static qs_range blocks[BLOCKS];
    static qs_piece pieces[BLOCKS];
    uint8_t exported[QS_GRANT_BYTES];
    uint64_t end = reader.completed + 1;
    qs_remote remote;
    qs_op grant;

    for (uint64_t i = 0; i < BLOCKS; i++) {
        uint64_t place = sim_random_below(NODE_BYTES / BLOCK_BYTES);
        blocks[i] = (qs_range){owner.memory + place * BLOCK_BYTES, BLOCK_BYTES};
        pieces[i] = (qs_piece){&remote, i * BLOCK_BYTES,
                               reader.memory + i * 7919 % BLOCKS * BLOCK_BYTES, BLOCK_BYTES};
        memcpy(blocks[i].address, &place, sizeof(place));
    }
    must(qs_grant(at(&owner), owner.peer, blocks, BLOCKS, QS_ACCESS_READ, NULL, &grant));
    must(qs_grant_export(at(&owner), grant, exported));
    must(qs_grant_import(exported, sizeof(exported), &remote));
    must(qs_readv(at(&reader), reader.peer, pieces, BLOCKS, NULL, NULL));
    while (reader.completed < end)
        step();
    must(qs_revoke(at(&owner), grant));
    while (owner.completed < end)
        step();
    for (size_t i = 0; i < BLOCKS; i++) {
        if (memcmp(pieces[i].local, blocks[i].address, sizeof(uint64_t)) != 0)
            sim_fail("block %zu has the wrong bytes", i);
    }
    return BLOCKS * BLOCK_BYTES;
}

static uint64_t registrations(void)
{
    return sim_nic_usage(0).registrations + sim_nic_usage(1).registrations;
}

/* A first run, in which the driver's calls are free, opens the lanes and registers the memory. */
static void measure(size_t message_bytes, uint64_t count)
{
    uint64_t start_ns = 0;
    uint64_t before = 0;
    uint64_t bytes = 0;

    for (int run = 0; run < 2; run++) {
        sim_nics_set_costs(run ? &costs : &(struct sim_nic_costs){costs.gigabits_per_second});
        start_ns = sim_now_ns();
        before = registrations();
        bytes = message_bytes ? stream(message_bytes, count) : 0;
        for (uint64_t i = 0; !message_bytes && i < count; i++)
            bytes += fetch();
    }
    printf("%.1f %.2f\n", 8 * (double)bytes / (double)(sim_now_ns() - start_ns),
           (double)(registrations() - before) / (double)count);
}

static const struct test_case {
    const char *name;
    size_t message_bytes; /* Zero for scattered blocks. */
    uint64_t count;
    qs_status (*allocate)(qs_worker *worker, size_t size, void **buffer);
} cases[] = {
    {"messages-1M", MIB, 1024, qs_alloc},
    {"messages-1M-public", MIB, 1024, qs_alloc_public},
    {"messages-8K", 8 * KIB, 20000, qs_alloc},
    {"blocks", 0, FETCHES, qs_alloc_public},
};

int main(int argc, char **argv)
{
    enum sim_profile profile = argc == 4 ? sim_profile_named(argv[1]) : SIM_NO_DEVICE;
    unsigned long nics = argc == 4 ? strtoul(argv[3], NULL, 10) : 0;
    const struct test_case *chosen = NULL;

    for (size_t i = 0; argc == 4 && i < COUNT_OF(cases); i++)
        chosen = strcmp(argv[2], cases[i].name) == 0 ? &cases[i] : chosen;
    if (profile == SIM_NO_DEVICE || !chosen || nics < 1 || nics > SIM_LINKS) {
        (void)fprintf(stderr,
                      "Usage: quiesce-model DEVICE CASE 1..%d\nDevices: " SIM_PROFILE_NAMES
                      "\nCases: messages-1M, messages-1M-public, messages-8K, blocks\n",
                      SIM_LINKS);
        return 2;
    }
    size_t size = chosen->message_bytes;
    void *memory = NULL;
    connect_sides(profile, (unsigned)nics);
    must(chosen->allocate(at(&owner), size ? WINDOW * size : NODE_BYTES, &memory));
    owner.memory = memory;
    must(qs_alloc(at(&reader), size ? WINDOW * size : BLOCKS * BLOCK_BYTES, &memory));
    reader.memory = memory;
    measure(size, chosen->count);
    sim_enter(NULL);
    sim_close();
    sim_nics_close();
    return 0;
}
