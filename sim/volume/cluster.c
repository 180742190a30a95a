/* The processes of a story, and the loop that polls each when its descriptor says so. */
#include "services/volume/client/client.h"
#include "services/volume/server/service.h"
#include "verbs/nic.h"
#include "volume/model.h"

#include <quiesce/quiesce.h>

#define PACKET_BYTES 4096
#define EVENTS_PER_POLL 16
/* Short, so that associations end within a story. */
#define PEER_TIMEOUT_NS (3 * QS_SECOND)
#define CANARY 0xA5

struct node server;
struct client clients[CLIENTS];

static const struct variant {
    const char *address;
    enum sim_profile profile;
} variants[] = {{"shm://volume"},
                {"tcp://10.0.0.1:7471"},
                {"rdma://10.0.0.1:7471", SIM_MLX5},
                {"rdma://10.0.0.1:7471", SIM_RXE}};

static const struct variant *variant;
static struct volume_service service;

static void require(qs_status status)
{
    if (status != QS_OK)
        sim_fail("a call is refused: %s", qs_last_error());
}

static qs_worker *at(struct node *node)
{
    sim_enter(node->process);
    node->is_asleep = false;
    return node->worker;
}

static void node_start(struct node *node)
{
    *node = (struct node){.process = sim_process_start(node->host), .host = node->host};
    sim_enter(node->process);
    require(qs_worker_open(&QS_WORKER_OPTIONS(.flags = QS_NO_AUTH, .linger_ns = QS_MS,
                                              .peer_timeout_ns = PEER_TIMEOUT_NS,
                                              .pool_step_bytes = 256 * KIB, .queue_depth = 8),
                           &node->worker));
}

static void node_kill(struct node *node)
{
    sim_enter(NULL);
    sim_process_kill(node->process);
    node->process = NULL;
}

static void node_close_worker(struct node *node)
{
    node_freeze(node, false);
    qs_status status = qs_worker_close(at(node));
    require(status == QS_UNCONFIRMED ? QS_OK : status);
}

static void node_exit(struct node *node)
{
    sim_enter(NULL);
    sim_process_exit(node->process);
    node->process = NULL;
}

void node_freeze(struct node *node, bool is_frozen)
{
    sim_trace("process %u %s", sim_process_number(node->process), is_frozen ? "freezes" : "runs");
    node->is_frozen = is_frozen;
    sim_process_freeze(node->process, is_frozen);
}

/* As the real server does, it closes each peer that goes down. */
static bool poll_node(struct node *node)
{
    qs_event events[EVENTS_PER_POLL];

    if (!node->process || node->is_frozen ||
        (node->is_asleep && !sim_fd_is_readable(qs_worker_fd(node->worker))))
        return false;
    int count = qs_poll(at(node), events, EVENTS_PER_POLL);
    for (int i = 0; i < count; i++) {
        if (node == &server && events[i].kind == QS_EVENT_PEER_DOWN)
            qs_close(node->worker, events[i].peer, &QS_OP_OPTIONS(.flags = QS_FORCE), NULL);
    }
    node->is_asleep = count == 0 && qs_arm(node->worker) == QS_OK;
    return true;
}

void cluster_step(uint64_t limit_ns)
{
    bool has_disk = server.process && !server.is_frozen;
    bool worked = poll_node(&server);

    for (struct client *client = clients; client < clients + CLIENTS; client++)
        worked |= poll_node(&client->node);
    /* The library's own wake-up must make the server see what the disk's thread has done. */
    sim_enter(has_disk ? server.process : NULL);
    worked |= has_disk && disk_advance();
    sim_enter(NULL);
    if (has_disk)
        limit_ns = min_u64(limit_ns, max_u64(disk_next_ns(), sim_now_ns()));
    if (!worked)
        sim_run_until(min_u64(limit_ns, sim_next_task_ns()));
}

void run_for(uint64_t time_ns)
{
    uint64_t end_ns = sim_now_ns() + time_ns;

    while (sim_now_ns() < end_ns)
        cluster_step(end_ns);
}

void server_start(void)
{
    const struct volume_description description = {.size = BLOCKS * BLOCK_BYTES, .id = "volume"};
    struct volume_claim recorded;
    struct volume_disk *disk = disk_attach(&recorded);

    sim_trace("the server starts");
    node_start(&server);
    require(volume_service_open(&service, server.worker, disk, &description, &recorded));
    require(qs_listen(server.worker, variant->address, NULL));
}

void server_kill(void)
{
    sim_trace("the server is killed");
    sim_count("fault: the server is killed");
    disk_detach();
    node_kill(&server);
}

void server_stop(void)
{
    sim_trace("the server stops");
    disk_detach();
    node_close_worker(&server);
    volume_service_free(&service);
    node_exit(&server);
}

bool cluster_has_network(void)
{
    return variant != &variants[0];
}

void client_set_path(const struct client *client, struct sim_path path)
{
    sim_trace("the path of host %u: cut %d, delay %u us", client->node.host, path.cut,
              (unsigned)(path.delay_ns / QS_US));
    *sim_path(client->node.host, server.host, 0) = path;
    *sim_path(server.host, client->node.host, 0) = path;
}

void client_kill(struct client *client)
{
    sim_trace("session %u is killed", client->session);
    sim_count("fault: a client is killed");
    node_kill(&client->node);
    client->volume = NULL;
    client->is_opening = client->is_closing = false;
    for (unsigned i = 0; i < MAX_WRITES_IN_FLIGHT; i++)
        client->writes[i].is_pending = false;
}

static void opened(qs_worker *worker, const qs_event *event)
{
    struct client *client = event->user;

    (void)worker;
    client->is_opening = false;
    client->open_status = event->status;
    (void)snprintf(client->open_failure, sizeof(client->open_failure), "%s",
                   event->detail ? event->detail : "");
    check_open_ended(client->session, event->status);
}

void client_start_open(struct client *client, uint64_t flags, uint64_t timeout_ns)
{
    char name[32];

    if (!client->node.process)
        node_start(&client->node);
    client->session = check_open_started();
    client->is_opening = true;
    (void)snprintf(name, sizeof(name), "session %u", client->session);
    sim_trace("%s opens, with the flags %u", name, (unsigned)flags);
    if (flags && disk_started_writes() > 0)
        sim_count("reached: a takeover begins with a write at the disk");
    require(volume_client_open(at(&client->node), variant->address,
                               &QS_VOLUME_OPTIONS(.timeout_ns = timeout_ns, .flags = flags), name,
                               &QS_OP_OPTIONS(.user = client, .callback = opened), &client->volume,
                               NULL));
}

static void closed(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    ((struct client *)event->user)->is_closing = false;
}

void client_start_close(struct client *client)
{
    sim_trace("session %u closes", client->session);
    at(&client->node);
    require(qs_volume_client_close(client->volume,
                                   &QS_OP_OPTIONS(.user = client, .callback = closed), NULL));
    client->volume = NULL;
    client->is_closing = true;
}

static void end_write(struct write *write, qs_status status)
{
    if (!write->is_pending)
        BROKEN("write %u completed twice", write->stamp.serial);
    write->is_pending = false;
    write->status = status;
    memset(write->bytes, CANARY, sizeof(write->bytes));
    check_write_ended(write->stamp, status);
}

static void written(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    end_write(event->user, event->status);
}

struct write *client_start_write(struct client *client, unsigned block, unsigned count,
                                 uint64_t timeout_ns)
{
    struct write *write = client->writes;

    while (write->is_pending) {
        if (++write == client->writes + MAX_WRITES_IN_FLIGHT)
            return NULL;
    }
    write->stamp = check_write_started(client->session);
    write->is_pending = true;
    for (size_t i = 0; i < COUNT_OF(write->bytes); i++)
        write->bytes[i] = write->stamp;
    at(&client->node);
    qs_status status = qs_volume_client_start(
        client->volume,
        &QS_VOLUME_IO(.action = QS_VOLUME_WRITE, .offset = block * BLOCK_BYTES,
                      .size = count * BLOCK_BYTES, .buffer = write->bytes),
        &QS_OP_OPTIONS(.timeout_ns = timeout_ns, .user = write, .callback = written), &write->op);
    if (status != QS_OK)
        end_write(write, status);
    return write;
}

void client_cancel(struct client *client, const struct write *write)
{
    require(qs_cancel(at(&client->node), write->op));
}

void cluster_open(uint64_t seed, FILE *trace)
{
    sim_open(seed, trace);
    sim_nics_open(PACKET_BYTES);
    variant = &variants[sim_random_below(COUNT_OF(variants))];
    sim_trace("the volume is at %s", variant->address);
    disk_reset();
    check_reset();
    server = (struct node){0};
    memset(clients, 0, sizeof(clients));
    sim_nics_install(server.host, variant->profile);
    for (unsigned i = 0; i < CLIENTS && cluster_has_network(); i++) {
        clients[i].node.host = 1 + i;
        sim_nics_install(1 + i, variant->profile);
    }
    server_start();
}

/* Clients that are still open are left for their workers' closes to free. */
void cluster_finish(void)
{
    for (struct client *client = clients; client < clients + CLIENTS; client++) {
        if (!client->node.process)
            continue;
        node_close_worker(&client->node);
        node_exit(&client->node);
        for (unsigned i = 0; i < MAX_WRITES_IN_FLIGHT; i++) {
            if (client->writes[i].is_pending)
                BROKEN("write %u never completed", client->writes[i].stamp.serial);
        }
    }
    server_stop();
}
