/* Peers that are added by name, and peers that connect unasked, with a name or without. */
#include "workload/model.h"

/* Two applications share one edge. */
static struct connection *connection_to(struct app *app, qs_peer peer, struct app *remote)
{
    bool is_first =
        run.app_count == 2 ? app->number == 0 : remote->number == (app->number + 1) % run.app_count;

    return connection_add(app, peer, remote, is_first);
}

static void check_sole(const struct connection *connection)
{
    for (const struct connection *it = run.connections; it < run.connections + run.connection_count;
         it++) {
        if (it != connection && it->app == connection->app && it->remote == connection->remote &&
            it->open && it->kept && !it->closing)
            broken(PROMISE_TRUE, "app %u has two peers of one name", it->app->number);
    }
}

void act_add(struct app *app)
{
    struct app *remote =
        &run.apps[(app->number + random_between(1, run.app_count - 1)) % run.app_count];
    qs_peer peer;
    qs_status status = qs_peer_add(app->worker, remote->name, &peer);

    sim_trace("app %u adds app %u: %s", app->number, remote->number, qs_status_name(status));
    if (status != QS_OK && (status != QS_NO_RESOURCES || !run.calls_have_failed))
        broken(PROMISE_ALONE, "app %u cannot add a peer: %s", app->number, qs_last_error());
    if (status != QS_OK)
        return;
    struct connection *connection = connection_find(app, peer);
    if (!connection)
        connection = connection_to(app, peer, remote);
    else if (!connection->dials)
        sim_count("reached: a peer that connected unasked was added");
    connection->open = connection->kept = connection->dials = true;
    check_sole(connection);
    if (!run.edges[connection->edge].first_dial_ns)
        run.edges[connection->edge].first_dial_ns = sim_now_ns();
}

void connect_all_at_once(void)
{
    for (struct app *app = run.apps; app < run.apps + run.app_count; app++) {
        sim_enter(app->process);
        act_add(app);
        act_send(random_connection(app, NULL), 0, random_size(), 0, 0);
        sim_enter(NULL);
    }
}

static struct connection *connection_unasked(struct app *app, qs_peer peer)
{
    qs_peer_info info = {.struct_size = sizeof(info)};

    qs_peer_query(app->worker, peer, &info);
    for (struct app *remote = run.apps; remote < run.apps + run.app_count; remote++) {
        if (strcmp(info.name, remote->name) == 0)
            return connection_to(app, peer, remote);
    }
    return connection_add(app, peer, &run.apps[(app->number ? app->number : run.app_count) - 1],
                          false);
}

void take_peer_up(struct app *app, struct connection *connection, qs_peer peer)
{
    if (connection) {
        /* A named one that its messages have kept here is the same peer when it returns. */
        connection->open |= run.named;
        connection->settled &= !run.named;
        return;
    }
    connection = connection_unasked(app, peer);
    run.edges[connection->edge].last_up_ns = sim_now_ns();
    connection->kept =
        (sim_one_in(2) || run.timing) && qs_peer_keep(app->worker, peer, NULL) == QS_OK;
}
