/* The nodes of a scene, and the loop that polls them. */
#include "scene.h"

#define PACKET_BYTES 1024
#define EVENTS_PER_POLL 16
#define MAX_COUNTS 256
#define MAX_NODES 24

struct block {
    struct block *next;
    max_align_t bytes[];
};

static struct {
    enum sim_profile profile;
    bool has_one_host;
    struct node nodes[MAX_NODES];
    struct block *blocks;
    struct {
        const char *name;
        uint64_t count;
    } earlier_counts[MAX_COUNTS];
    size_t earlier_count_total;
} scene;

static void note_count(const char *name, uint64_t count)
{
    assert_true(scene.earlier_count_total < MAX_COUNTS);
    scene.earlier_counts[scene.earlier_count_total].name = name;
    scene.earlier_counts[scene.earlier_count_total++].count = count;
}

uint64_t scene_counted(const char *name)
{
    for (size_t i = 0; i < scene.earlier_count_total; i++) {
        if (strcmp(scene.earlier_counts[i].name, name) == 0)
            return sim_counted(name) - scene.earlier_counts[i].count;
    }
    return sim_counted(name);
}

void scene_open(enum sim_profile profile, uint64_t seed, FILE *trace)
{
    memset(&scene, 0, sizeof(scene));
    scene.profile = profile;
    sim_open(seed, trace);
    sim_nics_open(PACKET_BYTES);
    sim_counts_visit(note_count);
}

void scene_use_one_host(void)
{
    scene.has_one_host = true;
}

void scene_finish(void)
{
    for (struct node *node = scene.nodes; node < scene.nodes + MAX_NODES; node++) {
        if (node->process)
            node_stop(node);
    }
    assert_int_equal(sim_nic_abuses().not_ready, 0);
    assert_int_equal(sim_nic_abuses().overruns, 0);
    assert_int_equal(sim_nic_abuses().queues_full, 0);
}

void scene_close(void)
{
    sim_enter(NULL);
    sim_close();
    sim_nics_close();
    while (scene.blocks) {
        struct block *block = scene.blocks;
        scene.blocks = block->next;
        sim_free(block);
    }
}

void *scene_alloc(size_t size)
{
    struct block *block = sim_alloc(sizeof(*block) + size);

    block->next = scene.blocks;
    scene.blocks = block;
    return block->bytes;
}

enum sim_profile scene_profile(void)
{
    return scene.profile;
}

static bool some_node_is_on(unsigned host)
{
    for (const struct node *node = scene.nodes; node < scene.nodes + MAX_NODES; node++) {
        if (node->process && node->host == host)
            return true;
    }
    return false;
}

static bool some_node_is_in(const struct sim_process *process)
{
    for (const struct node *node = scene.nodes; node < scene.nodes + MAX_NODES; node++) {
        if (node->process == process)
            return true;
    }
    return false;
}

static struct node *open_node(const struct node *sibling, const char *key, uint32_t queue_depth)
{
    struct node *node = scene.nodes;
    unsigned host = 0;

    while (node->process)
        assert_true(++node < scene.nodes + MAX_NODES);
    if (sibling) {
        *node = (struct node){.host = sibling->host, .process = sibling->process};
    } else {
        while (!scene.has_one_host && some_node_is_on(host))
            assert_true(++host < SIM_MAX_HOSTS);
        *node = (struct node){.host = host, .process = sim_process_start(host)};
        sim_nics_install(host, scene.profile);
    }
    sim_enter(node->process);
    assert_ok(qs_worker_open(
        &QS_WORKER_OPTIONS(.flags = QS_NO_AUTH, .lane_timeout_ns = LANE_TIMEOUT_NS,
                           .fence_grace_ns = GRACE_NS, .pool_step_bytes = LARGE_BYTES,
                           .slice_bytes = SLICE_BYTES, .queue_depth = queue_depth,
                           .linger_ns = QS_MS, .key = key, .key_size = key ? strlen(key) : 0),
        &node->worker));
    return node;
}

struct node *node_start(uint32_t queue_depth)
{
    return open_node(NULL, NULL, queue_depth);
}

struct node *node_start_with(const struct node *sibling, const char *key)
{
    return open_node(sibling, key, 0);
}

void node_stop(struct node *node)
{
    node_freeze(node, false);
    /* No other node polls meanwhile, so the close may well say that it lost a send. */
    qs_status status = qs_worker_close(at(node));
    assert_true(status == QS_OK || status == QS_UNCONFIRMED);
    sim_enter(NULL);
    struct sim_process *process = node->process;
    node->process = NULL;
    if (!some_node_is_in(process))
        sim_process_exit(process);
}

void node_kill(struct node *node)
{
    sim_enter(NULL);
    sim_process_kill(node->process);
    node->process = NULL;
}

void node_freeze(struct node *node, bool frozen)
{
    node->frozen = frozen;
    sim_process_freeze(node->process, frozen);
}

qs_worker *at(struct node *node)
{
    sim_enter(node->process);
    node->asleep = false;
    return node->worker;
}

static void take_event(struct node *node, const qs_event *event)
{
    if (event->op.id) {
        struct outcome *outcome = event->user;
        assert_false(outcome->done);
        outcome->done = true;
        outcome->event = *event;
    } else if (event->kind == QS_EVENT_PEER_UP) {
        node->newest_peer = event->peer;
        node->peers_up++;
    }
    node->peers_down += event->kind == QS_EVENT_PEER_DOWN;
    node->stuck_events += event->kind == QS_EVENT_STUCK;
}

static void poll_node(struct node *node)
{
    qs_event events[EVENTS_PER_POLL];
    int count = qs_poll(at(node), events, EVENTS_PER_POLL);

    assert_true(count >= 0);
    for (int i = 0; i < count; i++)
        take_event(node, &events[i]);
    node->asleep = count == 0 && qs_arm(node->worker) == QS_OK;
    node->next_poll_ns = sim_now_ns() + node->poll_every_ns;
}

void scene_step(uint64_t limit_ns)
{
    bool polled = false;

    for (struct node *node = scene.nodes; node < scene.nodes + MAX_NODES; node++) {
        if (!node->process || node->frozen ||
            (node->asleep && !sim_fd_is_readable(qs_worker_fd(node->worker))))
            continue;
        if (node->next_poll_ns > sim_now_ns()) {
            limit_ns = min_u64(limit_ns, node->next_poll_ns);
        } else {
            poll_node(node);
            polled = true;
        }
    }
    sim_enter(NULL);
    if (!polled)
        sim_run_until(min_u64(limit_ns, sim_next_task_ns()));
}

void run_for(uint64_t time_ns)
{
    uint64_t end_ns = sim_now_ns() + time_ns;

    while (sim_now_ns() < end_ns)
        scene_step(end_ns);
}
