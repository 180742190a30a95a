/*
 * Stored messages that have yet to meet the posted receives. Most leave at once. One stays if its
 * search would take more than a poll's share of work, and later messages of its space then wait
 * behind it, so that order is kept while deadlines and other spaces get their turn.
 *
 * No brief runs while there is a backlog in its space, since a message could go straight to it.
 */
#include "message/private.h"

/* For a message that has had to wait, beside its search. */
#define MESSAGE_STEPS 8
#define COPIED_BYTES_IN_STEP 64

static struct match_space *space_of(const struct message *message)
{
    return &message->peer->worker->messages->matcher.spaces[message->space];
}

static struct message *first_of(const struct match_space *space)
{
    return LIST_FIRST(&space->backlog, struct message, in_order);
}

void backlog_remove(struct message *message)
{
    struct match_space *space = space_of(message);
    struct peer *peer = message->peer;

    if (message == first_of(space))
        space->search = (struct search){0};
    list_remove(&message->in_order);
    message->in_backlog = false;
    space->backlog_count--;
    if (UNLIKELY(message->is_optional))
        peer->worker->messages->matcher.optional_bytes -=
            sizeof(*message) + message_payload_size(message);
    message->is_optional = false;
    if (--mail_of(peer)->backlog_count == 0 && UNLIKELY(peer->ending.awaits_backlog))
        peer_serve_soon(peer);
}

/* Takes the first message one step on, past a probe or out. False if its search is not over. */
static bool match_first(struct match_space *space)
{
    struct matcher *matcher = &space->worker->messages->matcher;
    struct message *message = first_of(space);
    struct match match = matcher_search_for(matcher, message);

    if (!match.is_settled)
        return false;
    if (message->is_optional &&
        !(match.op && receive_takes_bytes(match.op, message->offered, message->size))) {
        space->worker->stats.unwanted++;
        message_discard(message);
    } else if (match.op) {
        receive_meet_posted(match.op, message);
    } else {
        backlog_remove(message);
        matcher_queue(matcher, message);
    }
    return true;
}

static void go_on(struct timer *timer);

static void go_on_next_poll(struct match_space *space)
{
    qs_worker *worker = space->worker;

    if (space->backlog_count > 0 && !timer_is_set(&space->backlog_timer))
        timer_set(&worker->timers, &space->backlog_timer, worker->now_ns + 1, go_on);
}

static void work_off(struct match_space *space, unsigned free_turns)
{
    for (unsigned turn = 0; space->backlog_count > 0; turn++) {
        uint64_t steps =
            MESSAGE_STEPS + message_payload_size(first_of(space)) / COPIED_BYTES_IN_STEP;

        if ((turn >= free_turns && !match_spend(space, steps)) || !match_first(space))
            break;
    }
    go_on_next_poll(space);
}

static void go_on(struct timer *timer)
{
    work_off(CONTAINER_OF(timer, struct match_space, backlog_timer), 0);
}

static void join(struct match_space *space, struct link *place, struct message *message)
{
    qs_worker *worker = space->worker;

    ops_expand(worker);
    link_before(place, &message->in_order);
    message->in_backlog = true;
    space->backlog_count++;
    mail_of(message->peer)->backlog_count++;
    if (message == first_of(space))
        space->search = (struct search){0};
    if (UNLIKELY(message->is_optional))
        worker->messages->matcher.optional_bytes +=
            sizeof(*message) + message_payload_size(message);
}

void backlog_add(struct message *message)
{
    struct match_space *space = space_of(message);

    join(space, &space->backlog.ends, message);
    if (space->backlog_count == 1)
        work_off(space, MATCH_FREE_STEPS);
}

void backlog_put_back(struct message *message)
{
    struct match_space *space = space_of(message);
    struct link *place = &space->backlog.ends;

    if (space->backlog_count > 0 &&
        CONTAINER_OF(place->previous, struct message, in_order)->arrival > message->arrival) {
        do
            place = place->next;
        while (CONTAINER_OF(place, struct message, in_order)->arrival < message->arrival);
    }
    message->was_put_back = true;
    join(space, place, message);
    go_on_next_poll(space);
}

COLD void backlog_settle_put_back(struct match_space *space)
{
    if (!first_of(space)->was_put_back)
        return;
    worker_touch(space->worker);
    match_allow(space, UINT64_MAX);
    while (space->backlog_count > 0 && first_of(space)->was_put_back)
        match_first(space);
    match_allow(space, 0);
}
