/*
 * A call through a channel. It is a task whose parts are its *tries*, each a call to one server. So
 * it has one deadline and one cancel, and completes only when every try has let go of its memory.
 *
 * Only may_try_again() lets a call run a second time, and only hedges and rescues let two tries run
 * at once.
 */
#include "services/rpc/channel/channel.h"

#include <stdlib.h>

#define TRY_COST 100
#define FIRST_BUDGET (100 * TRY_COST)
#define MAX_BUDGET (1000 * TRY_COST)
/* Each free try takes a server out of use, so only servers that keep coming back need more. */
#define SPARE_FREE_TRIES 16
#define MAX_HEDGED_BYTES (4 * MIB)
#define FIRST_HEDGE_NS (10 * QS_MS)
#define SHORTEST_HEDGE_NS (100 * QS_US)
/* The delay of a hedge falls by one step for a call that beats it, and otherwise rises by 19. */
#define HEDGE_STEPS 128
#define HEDGE_RISE 19

struct attempt {
    struct routed_call *call;
    struct member *member; /* NULL unless it runs. */
    qs_op op;
    enum patience patience;
};

struct routed_call {
    struct link link;
    qs_channel *channel;
    qs_op task;
    struct attempt main;
    struct attempt hedge; /* Its answer goes to `spare`, since the main try may be writing too. */
    uint8_t *spare;       /* The response, and then the reply's attachment. */
    uint32_t paid_tries;
    uint32_t free_tries;
    bool fails_fast;
    bool is_waiting;
    bool has_moved; /* From a busy server. After that it waits its turn. */
    bool is_overdue;
    bool is_rescued; /* Its main try is being taken off a stuck server, and the next is paid for. */
    bool may_have_run;
    const struct attempt *winner; /* Its answer is the call's, */
    qs_event answer;              /* and this is its completion. */
    struct error_text *detail;
    struct call_plan plan;
    qs_call_arguments arguments;
    qs_range ranges[]; /* Of both attachments. The body and the method's name follow. */
};

static bool is_running(const struct routed_call *call)
{
    return qs_deadline_ns(call->channel->worker, call->task) != 0;
}

static void set_waiting(struct routed_call *call, bool is_waiting)
{
    qs_channel *channel = call->channel;

    if (LIKELY(call->is_waiting == is_waiting))
        return;
    call->is_waiting = is_waiting;
    channel->stats.waiting += is_waiting ? 1 : UINT64_MAX;
    list_move_to_end(is_waiting ? &channel->calls.waiting : &channel->calls.running, &call->link);
}

static bool pay_for_try(struct routed_call *call)
{
    qs_channel *channel = call->channel;

    if (call->paid_tries >= channel->options.max_tries)
        return false;
    if (channel->calls.budget < TRY_COST) {
        channel->stats.denied++;
        return false;
    }
    channel->calls.budget -= TRY_COST;
    call->paid_tries++;
    return true;
}

static void try_ended(qs_worker *worker, const qs_event *event);

static qs_status start_try(struct attempt *attempt, struct member *member,
                           const struct call_plan *plan)
{
    const struct routed_call *call = attempt->call;
    const qs_op_options part = QS_OP_OPTIONS(.flags = QS_RECONNECT | QS_FAIL_FAST, .user = attempt,
                                             .callback = try_ended, .task = call->task);
    qs_status status = call_start(call->channel->worker, member->peer, plan, &part, &attempt->op);

    if (UNLIKELY(status != QS_OK))
        return status;
    attempt->member = member;
    attempt->patience = plan->patience;
    member_note_try(member);
    return QS_OK;
}

/* Whether the failure is this server's or this moment's, so that another might succeed. */
static bool is_local_trouble(qs_status status)
{
    return status == QS_OVERLOADED || status == QS_NO_METHOD || status == QS_NO_RESOURCES ||
           status == QS_AGAIN || status == QS_TIMED_OUT || status == QS_CANCELLED;
}

static bool may_try_again(struct routed_call *call, const struct attempt *attempt,
                          const struct member *member, bool has_gone, const qs_event *event)
{
    qs_channel *channel = call->channel;
    bool has_other = false;

    if (call->may_have_run && !(call->arguments.flags & QS_IDEMPOTENT))
        return false;
    if (has_gone && event->effect == QS_EFFECT_NONE &&
        call->free_tries++ < channel->members.count + SPARE_FREE_TRIES)
        return true;
    if (event->status == QS_OVERLOADED && attempt->patience == PATIENCE_SHORT && !call->has_moved) {
        call->has_moved = true;
        return true;
    }
    if (call->is_rescued) {
        call->is_rescued = false;
        return true;
    }
    if (has_gone)
        return pay_for_try(call);
    const struct member *next = members_pick(channel, member, &has_other);
    qs_server_state worst = event->status == QS_NO_METHOD ? QS_SERVER_BUSY : QS_SERVER_UP;
    return next && next->state <= worst && pay_for_try(call);
}

static void conclude(struct routed_call *call, const struct attempt *attempt, const qs_event *event)
{
    call->winner = attempt;
    call->answer = *event;
    if (UNLIKELY(event->detail))
        call->detail = error_text_new(event->detail);
    qs_task_end(call->channel->worker, call->task, QS_OK, NULL);
}

/* Takes the result of a try. Returns whether the call needs another. */
static bool settle(struct attempt *attempt, struct member *member, const qs_event *event)
{
    struct routed_call *call = attempt->call;
    bool has_gone = member_note_result(member, event);

    call->may_have_run |= event->effect != QS_EFFECT_NONE;
    if (UNLIKELY(call->winner))
        return false;
    if (UNLIKELY(has_gone || is_local_trouble(event->status))) {
        if (call->main.member || call->hedge.member || !is_running(call)) {
            call->paid_tries -= has_gone && event->effect == QS_EFFECT_NONE && call->paid_tries > 1;
            return false;
        }
        if (may_try_again(call, attempt, member, has_gone, event)) {
            call->channel->stats.retries++;
            return true;
        }
    }
    conclude(call, attempt, event);
    return false;
}

/* Starts the main try, or has the call wait for a server. `avoided` is only a last resort. */
static void send_call(struct routed_call *call, const struct member *avoided)
{
    qs_channel *channel = call->channel;

    for (;;) {
        bool has_other = false;
        struct member *member = members_pick(channel, avoided, &has_other);

        if (UNLIKELY(!member) && avoided)
            member = members_pick(channel, NULL, &has_other);
        set_waiting(call, !member);
        if (UNLIKELY(!member)) {
            members_start_round(channel);
            return;
        }
        call->plan.patience = has_other && !call->has_moved ? PATIENCE_SHORT : PATIENCE_LONG;
        call->main.patience = call->plan.patience;
        qs_status status = start_try(&call->main, member, &call->plan);
        if (LIKELY(status == QS_OK))
            return;
        const qs_event refusal = call_refusal(status, member->peer);
        if (!settle(&call->main, member, &refusal))
            return;
        avoided = member;
    }
}

static void try_ended(qs_worker *worker, const qs_event *event)
{
    struct attempt *attempt = event->user;
    struct member *member = attempt->member;

    (void)worker;
    attempt->member = NULL;
    member->in_flight--;
    if (UNLIKELY(settle(attempt, member, event)))
        send_call(attempt->call, member);
}

static bool can_be_hedged(const struct routed_call *call)
{
    return call->plan.head.reply_attachment_capacity <= MAX_HEDGED_BYTES &&
           ranges_are_host(call->channel->worker, call->arguments.reply_attachment,
                           call->arguments.reply_attachment_count);
}

/* A server that is up, other than the main try's, or NULL. */
static struct member *find_second(const struct routed_call *call)
{
    bool has_other = false;
    struct member *member = members_pick(call->channel, call->main.member, &has_other);

    return member && member->state == QS_SERVER_UP && is_running(call) ? member : NULL;
}

static void hedge(struct routed_call *call, struct member *member)
{
    const struct request_head *head = &call->plan.head;

    if (!call->spare)
        call->spare = malloc(head->response_capacity + head->reply_attachment_capacity + 1);
    if (!call->spare)
        return;
    const qs_range room = {call->spare + head->response_capacity, head->reply_attachment_capacity};
    qs_call_arguments arguments = call->arguments;
    struct call_plan plan = call->plan;
    arguments.response = call->spare;
    arguments.reply_attachment = &room;
    arguments.reply_attachment_count = 1;
    plan.arguments = &arguments;
    plan.patience = PATIENCE_LONG;
    call->channel->stats.hedges += start_try(&call->hedge, member, &plan) == QS_OK;
}

static void hedge_is_due(qs_worker *worker, const qs_event *event)
{
    struct routed_call *call = event->user;

    (void)worker;
    call->is_overdue = event->status == QS_OK;
    struct member *member =
        call->is_overdue && call->main.member && !call->hedge.member ? find_second(call) : NULL;
    if (member && pay_for_try(call))
        hedge(call, member);
}

/* The delay settles where one call in 20 is slower. */
static void adapt_hedge_delay(const struct routed_call *call)
{
    struct channel_calls *calls = &call->channel->calls;
    uint64_t step_ns = calls->hedge_ns / HEDGE_STEPS;

    if (call->channel->options.hedge_ns != 0)
        return;
    if (call->is_overdue)
        calls->hedge_ns = min_u64(calls->hedge_ns + HEDGE_RISE * step_ns, 60 * QS_SECOND);
    else
        calls->hedge_ns = max_u64(calls->hedge_ns - step_ns, SHORTEST_HEDGE_NS);
}

static bool is_hopeful(const struct attempt *attempt)
{
    return attempt->member && !member_is_stuck(attempt->member);
}

/* A try on a stuck server goes on where it can, since that server may only be slow. */
static void rescue(struct routed_call *call, struct member *member)
{
    qs_channel *channel = call->channel;

    if (call->main.member && call->hedge.member) {
        if (call->paid_tries < channel->options.max_tries)
            qs_cancel(channel->worker, call->hedge.op); /* The next check uses its place. */
        return;
    }
    if (!pay_for_try(call))
        return;
    if (!call->main.member) {
        channel->stats.hedges += start_try(&call->main, member, &call->plan) == QS_OK;
    } else if (can_be_hedged(call)) {
        hedge(call, member);
    } else {
        call->is_rescued = true;
        qs_cancel(channel->worker, call->main.op);
    }
}

void calls_rescue(qs_channel *channel)
{
    LIST_FOR_EACH (call, &channel->calls.running, struct routed_call, link) {
        if (!(call->arguments.flags & QS_IDEMPOTENT) || call->is_rescued ||
            is_hopeful(&call->main) || is_hopeful(&call->hedge))
            continue;
        struct member *member = find_second(call);
        if (member)
            rescue(call, member);
    }
}

void calls_release(qs_channel *channel, bool round_has_ended)
{
    struct failure failure;
    bool has_other = false;

    while (!list_empty(&channel->calls.waiting) && members_pick(channel, NULL, &has_other)) {
        struct routed_call *call = LIST_FIRST(&channel->calls.waiting, struct routed_call, link);

        set_waiting(call, false);
        if (is_running(call))
            send_call(call, NULL);
    }
    if (list_empty(&channel->calls.waiting) || channel->members.round_left > 0)
        return;
    members_explain(channel, &failure);
    /* Without a round, this is only for calls that came when no ping could even start. */
    if (!round_has_ended && failure.status == QS_UNREACHABLE)
        return;
    LIST_FOR_EACH (call, &channel->calls.waiting, struct routed_call, link) {
        if (call->fails_fast || failure.status != QS_UNREACHABLE)
            qs_task_end(channel->worker, call->task, failure.status, failure.text);
    }
}

void calls_end_all(qs_channel *channel)
{
    const struct list *lists[] = {&channel->calls.running, &channel->calls.waiting};

    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        LIST_FOR_EACH (call, lists[i], struct routed_call, link)
            qs_task_end(channel->worker, call->task, QS_CLOSED,
                        "the channel is closed; open another");
    }
}

/* An answer counts even if the deadline or a cancel has come since. */
static void take_answer(const struct routed_call *call, qs_event *event)
{
    const qs_event *answer = &call->answer;

    event->status = answer->status;
    event->data = answer->data;
    event->size = answer->size;
    event->attachment_size = answer->attachment_size;
    event->detail = UNLIKELY(call->detail) ? COMPLETION_DETAIL("%s", call->detail->text) : NULL;
    if (UNLIKELY(call->winner == &call->hedge) && answer->status == QS_OK) {
        copy_bytes(call->arguments.response, call->spare, answer->size);
        ranges_scatter(call->arguments.reply_attachment,
                       call->spare + call->plan.head.response_capacity, answer->attachment_size);
    }
}

static void finish(qs_worker *worker, void *state, qs_event *event)
{
    struct routed_call *call = state;
    qs_channel *channel = call->channel;
    struct failure failure;

    (void)worker;
    event->kind = QS_EVENT_CALL;
    if (LIKELY(call->winner)) {
        take_answer(call, event);
    } else if (event->status == QS_TIMED_OUT && call->is_waiting) {
        members_explain(channel, &failure);
        event->detail = COMPLETION_DETAIL("timed out: %s", failure.text);
    }
    if (UNLIKELY(event->status != QS_OK)) {
        event->effect = call->may_have_run ? QS_EFFECT_UNKNOWN : QS_EFFECT_NONE;
        channel->stats.failures++;
    } else if (call->arguments.flags & QS_HEDGED) {
        adapt_hedge_delay(call);
    }
    set_waiting(call, false);
    list_remove(&call->link);
    error_text_replace(&call->detail, NULL);
    free(call->spare);
    free(call);
    channel_drop(channel);
}

/* Copies what the program may reuse once the call has started. */
static struct routed_call *call_new(qs_channel *channel, const struct call_plan *plan)
{
    const qs_call_arguments *given = plan->arguments;
    size_t range_count = given->attachment_count + given->reply_attachment_count;
    struct routed_call *call = malloc(sizeof(*call) + range_count * sizeof(qs_range) +
                                      given->body_size + plan->head.name_size + 1);

    if (UNLIKELY(!call))
        return NULL;
    memset(call, 0, offsetof(struct routed_call, answer));
    call->channel = channel;
    call->main.call = call->hedge.call = call;
    call->paid_tries = 1;
    call->detail = NULL;
    qs_range *reply_ranges = call->ranges + given->attachment_count;
    char *body = (char *)(call->ranges + range_count);
    copy_bytes(call->ranges, given->attachment, given->attachment_count * sizeof(qs_range));
    copy_bytes(reply_ranges, given->reply_attachment,
               given->reply_attachment_count * sizeof(qs_range));
    copy_bytes(body, given->body, given->body_size);
    copy_bytes(body + given->body_size, given->method, plan->head.name_size + 1);
    call->arguments = *given;
    call->arguments.attachment = call->ranges;
    call->arguments.reply_attachment = reply_ranges;
    call->arguments.body = body;
    call->arguments.method = body + given->body_size;
    call->plan = *plan;
    call->plan.arguments = &call->arguments;
    return call;
}

qs_status qs_channel_call(qs_channel *channel, const qs_call_arguments *arguments,
                          const qs_op_options *options, qs_op *op)
{
    qs_call_arguments room;
    qs_op_options whole;
    struct call_plan plan;

    if (UNLIKELY(!channel))
        return fail_null("the channel");
    qs_worker *worker = channel->worker;
    qs_status status = call_prepare(worker, arguments, options, &room, &plan, &whole);
    if (UNLIKELY(status != QS_OK))
        return status;
    struct routed_call *call = call_new(channel, &plan);
    if (UNLIKELY(!call))
        return fail_with(QS_NO_RESOURCES);
    call->fails_fast = whole.flags & QS_FAIL_FAST;
    whole.flags &= QS_AFTER_STREAM;
    status = qs_task(worker, QS_ANY_PEER, finish, call, &whole, &call->task);
    if (UNLIKELY(status != QS_OK)) {
        free(call);
        return status;
    }
    call->plan.deadline_ns = qs_deadline_ns(worker, call->task);
    list_append(&channel->calls.running, &call->link);
    channel->uses++;
    channel->stats.calls++;
    channel->calls.budget =
        min_u64(channel->calls.budget + channel->options.retry_percent, MAX_BUDGET);
    send_call(call, NULL);
    if (UNLIKELY(channel->ticker.period_ns != CHECK_PERIOD_NS))
        channel_wake(channel);
    if (UNLIKELY(call->arguments.flags & QS_HEDGED) && can_be_hedged(call))
        qs_timer(worker,
                 &QS_OP_OPTIONS(.timeout_ns = channel->calls.hedge_ns, .user = call,
                                .callback = hedge_is_due, .task = call->task),
                 NULL);
    if (op)
        *op = call->task;
    return QS_OK;
}

qs_status qs_channel_call_wait(qs_channel *channel, const qs_call_arguments *arguments,
                               const qs_op_options *options, qs_event *event)
{
    qs_op op;
    qs_status status = qs_channel_call(channel, arguments, options, &op);

    if (status == QS_OK)
        return qs_await(channel->worker, op, event);
    if (event)
        *event = call_refusal(status, (qs_peer){0});
    return status;
}

void calls_init(qs_channel *channel)
{
    LISTS_INIT(&channel->calls.running, &channel->calls.waiting);
    channel->calls.budget = FIRST_BUDGET;
    channel->calls.hedge_ns =
        channel->options.hedge_ns ? channel->options.hedge_ns : FIRST_HEDGE_NS;
}
