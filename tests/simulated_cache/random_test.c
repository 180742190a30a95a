/* The workload's cluster, its faults, and the checks at its end. */
#include "workload.h"

#define MAX_HOLDERS 3
#define USERS 3
#define STEPS 200
#define MAX_LEASE_NS (200 * QS_MS)

struct cluster {
    bool has_directory;
    unsigned lanes;
    uint64_t disk_bytes;
    unsigned holder_count;
    struct holder holders[MAX_HOLDERS]; /* A server is NULL while it is closed. */
    struct user users[USERS];
    char address[QS_ADDRESS_BYTES];
    size_t sizes[KEYS];
};

enum fault {
    FAULT_FREEZE,
    FAULT_CUT,
    FAULT_DELAY,
    FAULT_RESET,
    FAULT_FAILING_CALLS,
    FAULT_RESTART,
    FAULT_CLOSE_NODE,
    FAULT_DIRECTORY,
    FAULT_DISK,
    FAULTS
};

static unsigned process_count(const struct cluster *cluster)
{
    return cluster->holder_count + USERS;
}

/* The holders come first. */
static struct node *process_at(const struct cluster *cluster, unsigned number)
{
    return number < cluster->holder_count
               ? cluster->holders[number].node
               : cluster->users[number - cluster->holder_count].client.node;
}

static void open_server(const struct cluster *cluster, struct holder *holder)
{
    static const char *const disks[MAX_HOLDERS] = {"first", "second", "third"};
    qs_cache_server_options options = QS_CACHE_SERVER_OPTIONS(.max_lease_ns = MAX_LEASE_NS);

    options.memory_bytes = random_scale(8 * KIB, 64 * KIB);
    options.max_blocks = sim_one_in(4) ? 4 : 0;
    options.disk = cluster->disk_bytes ? disks[(holder - cluster->holders) % MAX_HOLDERS] : NULL;
    options.disk_bytes = cluster->disk_bytes;
    qs_status status = holder_open(holder, options, cluster->has_directory);
    assert_true(status == QS_OK || status == QS_NO_RESOURCES);
}

static void start_holder(struct cluster *cluster, unsigned number)
{
    unsigned threads = sim_one_in(3) ? 1 + (unsigned)sim_random_below(MAX_THREADS) : 1;

    cluster->holders[number] = listeners_start(number, cluster->lanes, threads);
    open_server(cluster, &cluster->holders[number]);
}

static void start_cluster(struct cluster *cluster, bool has_faults)
{
    cluster->has_directory = !sim_one_in(3);
    cluster->lanes = 1 + sim_one_in(2);
    cluster->disk_bytes = sim_one_in(2) ? random_scale(16 * KIB, 256 * KIB) : 0;
    cluster->holder_count = 1 + (cluster->has_directory ? (unsigned)sim_random_below(3) : 0);
    for (size_t i = 0; i < KEYS; i++)
        cluster->sizes[i] = 1 + sim_random_below(sim_one_in(3) ? 200 : MAX_BLOCK_BYTES);
    for (unsigned i = 0; i < cluster->holder_count; i++)
        start_holder(cluster, i);
    memcpy(cluster->address, cluster->holders[0].node->address, QS_ADDRESS_BYTES);
    for (size_t i = 0; i < USERS; i++) {
        cluster->users[i] =
            (struct user){.address = cluster->has_directory ? SIM_DIRECTORY : cluster->address,
                          .sizes = cluster->sizes,
                          .expects_faults = has_faults};
        user_start(&cluster->users[i]);
    }
    run_for(QS_MS);
}

static void heal(struct cluster *cluster)
{
    sim_trace("the faults heal");
    for (size_t i = 0; i < USERS; i++) {
        if (cluster->users[i].client.node->frozen)
            cluster->users[i].thawed_ns = sim_now_ns();
    }
    for (unsigned i = 0; i < process_count(cluster); i++) {
        node_freeze(process_at(cluster, i), false);
        sim_process_set_failure_odds(process_at(cluster, i)->process, 0);
        for (unsigned j = 0; j < process_count(cluster) * SIM_LINKS; j++)
            *sim_path(i, j / SIM_LINKS, j % SIM_LINKS) = (struct sim_path){.delay_ns = 3 * QS_US};
    }
    sim_directory_set_fault(SIM_DIRECTORY_SOUND);
    sim_disk_set_fault(SIM_DISK_SOUND);
    for (unsigned i = 0; i < cluster->holder_count; i++) {
        if (!cluster->holders[i].server)
            open_server(cluster, &cluster->holders[i]);
    }
}

static void restart(struct cluster *cluster, unsigned number)
{
    struct node *node = process_at(cluster, number);
    bool is_holder = number < cluster->holder_count;
    bool kills = node->frozen || sim_one_in(2);

    if (is_holder && !kills && cluster->holders[number].server && sim_one_in(2))
        sim_count(holder_drain(&cluster->holders[number]) == QS_OK ? "cache: a drain succeeds"
                                                                   : "cache: a drain fails");
    if (is_holder)
        (kills ? holder_kill : holder_stop)(&cluster->holders[number]);
    else if (kills)
        node_kill(node);
    else
        user_stop(&cluster->users[number - cluster->holder_count]);
    /* The scene polls nobody else while a close waits for its peers. */
    for (size_t i = 0; i < USERS; i++)
        cluster->users[i].thawed_ns = sim_now_ns();
    if (is_holder)
        start_holder(cluster, number);
    else
        user_start(&cluster->users[number - cluster->holder_count]);
}

static void close_server(const struct cluster *cluster, struct holder *holder)
{
    if (holder->node->frozen)
        return;
    if (holder->server)
        holder_close(holder);
    if (sim_one_in(2))
        open_server(cluster, holder);
}

static void inject(struct cluster *cluster, enum fault fault)
{
    unsigned number = (unsigned)sim_random_below(process_count(cluster));
    struct node *node = process_at(cluster, number);
    unsigned other = (unsigned)sim_random_below(process_count(cluster));
    struct sim_path *path = sim_path(number, other, (unsigned)sim_random_below(cluster->lanes));

    sim_trace("fault %d hits process %u, towards %u", fault, number, other);
    if (fault == FAULT_FREEZE)
        node_freeze(node, true);
    else if (fault == FAULT_CUT)
        path->cut = true;
    else if (fault == FAULT_DELAY)
        path->delay_ns = random_scale(20 * QS_US, 200 * QS_MS);
    else if (fault == FAULT_RESET && !sim_nic_fail_request(node->process, sim_one_in(2)))
        sim_reset_connections(node->process);
    else if (fault == FAULT_FAILING_CALLS)
        sim_process_set_failure_odds(node->process, random_scale(2, 40));
    else if (fault == FAULT_RESTART)
        restart(cluster, number);
    else if (fault == FAULT_CLOSE_NODE)
        close_server(cluster, &cluster->holders[number % cluster->holder_count]);
    else if (fault == FAULT_DISK)
        sim_disk_set_fault((enum sim_disk_fault)sim_random_below(SIM_DISK_FAULTS));
    else if (fault == FAULT_DIRECTORY && sim_one_in(4))
        sim_directory_forget();
    else if (fault == FAULT_DIRECTORY)
        sim_directory_set_fault((enum sim_directory_fault)sim_random_below(SIM_DIRECTORY_FAULTS));
}

static bool is_settled(const struct cluster *cluster)
{
    uint64_t blocks = 0;

    for (unsigned i = 0; i < cluster->holder_count; i++) {
        qs_cache_stats stats = holder_stats(&cluster->holders[i]);

        if (!holds_nothing(&cluster->holders[i]) || stats.listed_nodes != cluster->has_directory)
            return false;
        blocks += stats.indexed_blocks;
    }
    return !cluster->has_directory || sim_directory_blocks() >= blocks;
}

/* A lane may take a while to come back, and an exchange with the directory may have yet to fail. */
static void expect_service(struct user *user, unsigned key)
{
    struct batch *fetch = batch_new(&user->client, key, 1, 100);

    if (!user->client.cache)
        assert_ok(client_open(&user->client, user->address));
    RUN_UNTIL(put_blocks(&user->client, key, 1, 100) == QS_OK &&
              batch_run(&user->client, qs_cache_fetch, fetch) == QS_OK &&
              fetch->outcome->event.size == 1);
    expect_blocks(fetch);
}

static void wind_down(struct cluster *cluster)
{
    heal(cluster);
    for (size_t i = 0; i < USERS; i++)
        cluster->users[i].is_winding_down = true;
    for (size_t i = 0; i < USERS; i++)
        RUN_UNTIL(user_is_idle(&cluster->users[i]));
    RUN_UNTIL(is_settled(cluster));
    for (unsigned i = 0; i < USERS; i++)
        expect_service(&cluster->users[i], KEYS + i);
    RUN_UNTIL(is_settled(cluster));
    for (size_t i = 0; i < USERS; i++)
        user_check_canaries(&cluster->users[i]);
}

/* A seed has only some kinds of fault, and one in five has none. */
CACHE_TEST(random_workload_returns_no_wrong_byte_and_leaves_nothing_held, 12)
{
    struct cluster *cluster = scene_alloc(sizeof(*cluster));
    uint64_t allowed_faults = sim_one_in(5) ? 0 : sim_random_below(1 << FAULTS);

    start_cluster(cluster, allowed_faults != 0);
    for (unsigned step = 0; step < STEPS; step++) {
        struct user *user = &cluster->users[sim_random_below(USERS)];
        enum fault fault = (enum fault)sim_random_below(FAULTS);

        if (!user->client.node->frozen)
            user_act(user);
        if (!user->client.node->frozen && sim_one_in(5))
            user_interrupt(user);
        if (allowed_faults >> fault & 1 && sim_one_in(6))
            inject(cluster, fault);
        if (sim_one_in(16))
            heal(cluster);
        if (sim_one_in(2))
            run_for(sim_one_in(10) ? random_scale(QS_MS, QS_SECOND)
                                   : random_scale(QS_US, 2 * QS_MS));
    }
    wind_down(cluster);
}
