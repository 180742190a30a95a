/* Clients open, take over, write and close at random, while faults come and go. */
#include "volume/model.h"

#define STEPS 150
#define USUAL_DELAY_NS (5 * QS_US)

static uint64_t some_time_ns(void)
{
    static const uint64_t scales_ns[] = {20 * QS_US, QS_MS, QS_MS, 20 * QS_MS, 400 * QS_MS};

    return 1 + sim_random_below(scales_ns[sim_random_below(COUNT_OF(scales_ns))]);
}

static uint64_t some_timeout_ns(void)
{
    return sim_one_in(8) ? some_time_ns() : 10 * QS_SECOND;
}

static void write_somewhere(struct client *client)
{
    unsigned count = 1 + (unsigned)sim_random_below(MAX_WRITE_BLOCKS);
    const struct write *write = client_start_write(
        client, (unsigned)sim_random_below(BLOCKS - count + 1), count, some_timeout_ns());

    if (write && write->is_pending && sim_one_in(16)) {
        run_for(sim_random_below(100 * QS_US));
        if (write->is_pending)
            client_cancel(client, write);
    }
}

static void act(struct client *client)
{
    if ((client->node.process && client->node.is_frozen) || client->is_opening ||
        client->is_closing)
        return;
    if (!client->volume) {
        if (sim_one_in(3))
            client_start_open(client, sim_one_in(2) ? QS_VOLUME_TAKE_OVER : 0, some_timeout_ns());
    } else if (client->open_status != QS_OK || sim_one_in(8)) {
        client_start_close(client);
    } else {
        for (uint64_t left = 1 + sim_random_below(MAX_WRITES_IN_FLIGHT); left > 0; left--)
            write_somewhere(client);
    }
}

static void restart_server(void)
{
    if (sim_one_in(2))
        server_kill();
    else
        server_stop();
    if (sim_one_in(8))
        disk_lose_record();
    run_for(some_time_ns());
    server_start();
}

static void disturb_path(struct client *client)
{
    struct sim_path path = {.cut = sim_one_in(3), .delay_ns = some_time_ns() / 2};

    sim_count(path.cut ? "fault: a path is cut" : "fault: a path is slow");
    client_set_path(client, path);
}

static void heal(struct client *client)
{
    if (client->node.process && client->node.is_frozen)
        node_freeze(&client->node, false);
    if (cluster_has_network())
        client_set_path(client, (struct sim_path){.delay_ns = USUAL_DELAY_NS});
}

static void disturb(struct client *client)
{
    uint64_t choice = sim_random_below(16);

    if (choice < 2) {
        restart_server();
    } else if (choice < 3) {
        run_for(sim_random_below(4 * QS_SECOND));
    } else if (choice < 4 && client->node.process) {
        client_kill(client);
    } else if (choice < 6 && client->node.process) {
        sim_count("fault: a client freezes");
        node_freeze(&client->node, true);
    } else if (choice < 8 && cluster_has_network()) {
        disturb_path(client);
    } else if (choice < 9) {
        sim_reset_connections(server.process);
    } else {
        heal(client);
    }
}

static bool is_idle(const struct client *client)
{
    for (unsigned i = 0; i < MAX_WRITES_IN_FLIGHT; i++) {
        if (client->writes[i].is_pending)
            return false;
    }
    return !client->is_opening && !client->is_closing;
}

void run_at_random(void)
{
    for (unsigned step = 0; step < STEPS; step++) {
        struct client *client = &clients[sim_random_below(CLIENTS)];

        if (sim_one_in(4))
            disturb(client);
        else
            act(client);
        run_for(some_time_ns());
    }
    for (struct client *client = clients; client < clients + CLIENTS; client++)
        heal(client);
    for (const struct client *client = clients; client < clients + CLIENTS; client++)
        RUN_UNTIL(is_idle(client));
}
