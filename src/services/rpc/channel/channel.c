/*
 * A channel's life, and the timer of its checks. Those are frequent while it is in use, then
 * seldom, and after a minute without a call they stop, so an idle channel costs its servers
 * nothing.
 */
#include "services/rpc/channel/channel.h"

#include "base/metrics.h"
#include "base/random.h"
#include "base/sized.h"

#include <stdio.h>
#include <stdlib.h>

#define SLOW_PERIOD_NS QS_SECOND
#define STOP_AFTER_NS (60 * QS_SECOND)
#define MAX_RETRY_PERCENT 1000

static void check(qs_worker *worker, const qs_event *event);

/* If the timer cannot start, the next call tries again. */
static void set_timer(qs_channel *channel, uint64_t period_ns)
{
    qs_op_options part = channel_part(channel, check, channel);

    part.timeout_ns = period_ns;
    channel->ticker.period_ns =
        period_ns != 0 && qs_timer(channel->worker, &part, &channel->ticker.timer) == QS_OK
            ? period_ns
            : 0;
}

static void check(qs_worker *worker, const qs_event *event)
{
    qs_channel *channel = event->user;
    struct ticker *ticker = &channel->ticker;
    uint64_t now_ns = qs_now_ns();

    (void)worker;
    if (event->status != QS_OK || channel->is_closed)
        return;
    bool is_used = channel->stats.calls != ticker->calls_seen || channel->uses > 1;
    ticker->calls_seen = channel->stats.calls;
    ticker->unused_ns = is_used ? 0 : ticker->unused_ns + ticker->period_ns;
    names_check(channel, now_ns);
    if (members_check(channel, now_ns, ticker->period_ns))
        calls_rescue(channel);
    calls_release(channel, false);
    set_timer(channel, ticker->unused_ns < SLOW_PERIOD_NS  ? CHECK_PERIOD_NS
                       : ticker->unused_ns < STOP_AFTER_NS ? SLOW_PERIOD_NS
                                                           : 0);
}

void channel_wake(qs_channel *channel)
{
    if (channel->ticker.period_ns != 0) {
        qs_redirect(channel->worker, channel->ticker.timer, ignore_completion, NULL);
        qs_cancel(channel->worker, channel->ticker.timer);
    }
    set_timer(channel, CHECK_PERIOD_NS);
}

void channel_drop(qs_channel *channel)
{
    if (--channel->uses > 0)
        return;
    members_free(&channel->members);
    names_free(&channel->names);
    free(channel);
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    qs_channel *channel = state;

    (void)worker;
    (void)event;
    channel->is_closed = true;
    channel_drop(channel);
}

static qs_status read_options(const qs_channel_options *given, qs_channel_options *options)
{
    if (sized_read(options, sizeof(*options), given, "qs_channel_options") != QS_OK)
        return QS_INVALID;
    if (options->connections > QS_MAX_SHARING_WORKERS || options->retry_percent > MAX_RETRY_PERCENT)
        return FAIL(QS_INVALID, "connections is at most %d, and retry_percent %d; lower them",
                    QS_MAX_SHARING_WORKERS, MAX_RETRY_PERCENT);
    if (options->connections == 0)
        options->connections = 1;
    if (options->max_tries == 0)
        options->max_tries = 3;
    if (options->retry_percent == 0)
        options->retry_percent = 10;
    return QS_OK;
}

qs_status qs_channel_open(qs_worker *worker, const char *addresses,
                          const qs_channel_options *options, qs_channel **channel)
{
    const qs_op_options service = service_options(0);
    struct failure failure;

    if (!addresses || !channel)
        return fail_null("the addresses, or the place for the channel,");
    qs_channel *opened = calloc(1, sizeof(*opened));
    if (!opened)
        return fail_with(QS_NO_RESOURCES);
    qs_status status = read_options(options, &opened->options);
    if (status == QS_OK)
        status = qs_task(worker, QS_ANY_PEER, finish, opened, &service, &opened->task);
    if (status != QS_OK) {
        free(opened);
        return status;
    }
    opened->worker = worker;
    opened->uses = 1;
    /* So that clients with the same list do not all start at the same server and worker. */
    opened->members.cursor = opened->members.first_number = (uint16_t)random_word();
    calls_init(opened);
    if (keep_refusal(&failure, names_open(opened, addresses)) != QS_OK) {
        qs_channel_close(opened);
        return fail_as(&failure);
    }
    channel_wake(opened);
    *channel = opened;
    return QS_OK;
}

void qs_channel_close(qs_channel *channel)
{
    if (!channel)
        return;
    channel->is_closed = true;
    calls_end_all(channel);
    members_disconnect(channel);
    qs_task_end(channel->worker, channel->task, QS_CLOSED, NULL);
}

qs_status qs_channel_query(const qs_channel *channel, qs_channel_stats *stats)
{
    if (!channel)
        return fail_null("the channel");
    qs_channel_stats full = channel->stats;
    full.servers = channel->members.count;
    for (uint32_t i = 0; i < channel->members.count; i++)
        full.healthy += channel->members.all[i]->state == QS_SERVER_UP;
    return sized_write(stats, &full, sizeof(full), "qs_channel_stats");
}

qs_status qs_channel_server_query(const qs_channel *channel, unsigned index,
                                  qs_channel_server *server)
{
    if (!channel)
        return fail_null("the channel");
    if (index >= channel->members.count)
        return FAIL(QS_NOT_FOUND, "the channel has %u servers; count from 0",
                    channel->members.count);
    const struct member *member = channel->members.all[index];
    qs_channel_server full = {
        .state = member->state, .tries = member->tries, .in_flight = member->in_flight};
    (void)snprintf(full.address, sizeof(full.address), "%s", member->address);
    (void)snprintf(full.last_failure, sizeof(full.last_failure), "%s",
                   error_text_of(member->failure_text));
    return sized_write(server, &full, sizeof(full), "qs_channel_server");
}

static const qs_figure figures[] = {
    FIGURE_TOTAL(qs_channel_stats, calls, "Calls that were made"),
    FIGURE_TOTAL(qs_channel_stats, failures, "Calls that failed"),
    FIGURE_TOTAL(qs_channel_stats, retries, "Tries after one that failed"),
    FIGURE_TOTAL(qs_channel_stats, hedges, "Tries beside one that was slow"),
    FIGURE_TOTAL(qs_channel_stats, denied, "Retries and hedges that were over the budget"),
    FIGURE_AMOUNT(qs_channel_stats, servers, "Servers that are known"),
    FIGURE_AMOUNT(qs_channel_stats, healthy, "Servers that are up"),
    FIGURE_AMOUNT(qs_channel_stats, waiting, "Calls that have no server"),
    {0},
};

qs_status qs_metrics_add_channel(qs_metrics *metrics, const qs_channel *channel)
{
    qs_channel_stats stats = QS_INIT(qs_channel_stats);
    qs_status status = metrics ? qs_channel_query(channel, &stats) : fail_null("the metrics");

    if (status != QS_OK)
        return status;
    metrics_add_figures(metrics, "channel", figures, &stats);
    return metrics_status(metrics);
}
