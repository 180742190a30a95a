/*
 * Judging a channel's servers, and picking one. A server gets calls only once it has answered a
 * ping, and no call is spent on finding out whether one is back.
 *
 *   DOWN --answers a ping--> UP <--a moment later-- BUSY <--refuses a call-- UP
 *   UP --answers neither a call nor a ping--> SILENT --answers either--> UP
 *   any --a call or a ping finds it gone or draining--> DOWN
 */
#include "services/rpc/channel/channel.h"

#include <stdio.h>
#include <stdlib.h>

/* A pick looks at this many servers that are up, so its cost does not grow with the channel. */
#define CHOICES 8
#define BUSY_NS (100 * QS_MS)
#define SILENT_AFTER_NS (2 * CHECK_PERIOD_NS)
#define STUCK_AFTER_NS (400 * QS_MS)
#define LONGEST_ROUND_NS (2 * QS_SECOND)
#define IDLE_PING_NS QS_SECOND
#define LONGEST_PAUSE_NS (500 * QS_MS)
/* A server that closes can drop a ping, so a silent one gets another after this long. */
#define PING_TIMEOUT_NS (2 * QS_SECOND)
#define DOWN_AFTER_NS (30 * QS_SECOND)

static void log_change(const struct member *member, qs_log_level level, const char *change,
                       const char *cause)
{
    char line[QS_TEXT_BYTES];

    (void)snprintf(line, sizeof(line), "the server %s %s%s", member->address, change, cause);
    qs_log(member->channel->worker, level, line);
}

static void note_answer(struct member *member)
{
    member->has_answered = true;
    member->silent_ns = 0;
    member->has_missed = false;
    if (UNLIKELY(member->state == QS_SERVER_SILENT))
        member->state = QS_SERVER_UP;
}

static void mark_down(struct member *member, qs_status status, const char *text)
{
    if (member->state != QS_SERVER_DOWN) {
        log_change(member, status == QS_DRAINING ? QS_LOG_INFO : QS_LOG_WARNING,
                   "gets no calls: ", text);
        member->pause_ns = member->due_ns = 0;
    }
    member->state = QS_SERVER_DOWN;
    member->has_missed = false;
    if (status == QS_DRAINING)
        note_answer(member);
    member->failure = status;
    member->name->is_doubted = true;
    error_text_replace(&member->failure_text, error_text_new(text));
}

void members_step_round(qs_channel *channel)
{
    if (--channel->members.round_left == 0)
        calls_release(channel, true);
}

static void note_failed_ping(struct member *member, qs_status status, const char *text)
{
    mark_down(member, status, text);
    member->pause_ns = min_u64(2 * member->pause_ns + CHECK_PERIOD_NS / 2, LONGEST_PAUSE_NS);
    member->due_ns = qs_now_ns() + member->pause_ns;
}

static bool ping(struct member *member);

static void ping_ended(qs_worker *worker, const qs_event *event)
{
    struct member *member = event->user;
    qs_channel *channel = member->channel;

    (void)worker;
    member->ping.id = 0;
    if (channel->is_closed)
        return;
    if (event->status == QS_TIMED_OUT && member->state != QS_SERVER_DOWN &&
        member->silent_ns < DOWN_AFTER_NS) {
        ping(member);
    } else if (event->status != QS_OK) {
        note_failed_ping(member, event->status, event->detail);
    } else if (!member->is_retired) {
        if (member->state == QS_SERVER_DOWN && member->failure != QS_OK)
            log_change(member, QS_LOG_INFO, "is up", "");
        if (member->state == QS_SERVER_DOWN)
            member->state = QS_SERVER_UP;
        member->failure = QS_OK;
    }
    if (event->status == QS_OK)
        note_answer(member);
    if (member->is_in_round) {
        member->is_in_round = false;
        members_step_round(channel);
    } else if (channel->members.round_left == 0) {
        calls_release(channel, false);
    }
}

static qs_status connect(struct member *member)
{
    const qs_channel *channel = member->channel;
    const qs_op_options part = channel_part(channel, ignore_completion, NULL);

    return channel->options.connections == 1
               ? qs_connect(channel->worker, member->address, &part, &member->peer, NULL)
               : qs_connect_worker(channel->worker, member->address, member->number, &part,
                                   &member->peer, NULL);
}

/* Returns whether a ping is under way. A peer whose first connection failed has been freed. */
static bool ping(struct member *member)
{
    static const qs_call_arguments nothing;
    static const struct call_plan plan = {.arguments = &nothing, .patience = PATIENCE_FULL};
    qs_worker *worker = member->channel->worker;
    qs_op_options part = channel_part(member->channel, ping_ended, member);

    if (member->ping.id != 0)
        return true;
    part.flags = QS_RECONNECT | QS_FAIL_FAST;
    part.timeout_ns = PING_TIMEOUT_NS;
    qs_status status =
        member->peer.id ? call_start(worker, member->peer, &plan, &part, &member->ping) : QS_STALE;
    if (status == QS_STALE && (status = connect(member)) == QS_OK)
        status = call_start(worker, member->peer, &plan, &part, &member->ping);
    if (status != QS_OK)
        note_failed_ping(member, status, qs_last_error());
    return status == QS_OK;
}

static void join_round(struct member *member)
{
    member->is_in_round = !member->is_retired && ping(member);
    member->channel->members.round_left += member->is_in_round;
}

void members_start_round(qs_channel *channel)
{
    struct members *members = &channel->members;

    if (members->round_left > 0)
        return;
    members->round_ns = 0;
    for (uint32_t i = 0; i < members->count; i++)
        join_round(members->all[i]);
}

void members_add(qs_channel *channel, struct name *name, const char *address)
{
    struct members *members = &channel->members;
    uint32_t count = channel->options.connections;
    size_t size = strlen(address) + 1;

    if (members->count + count > QS_MAX_SERVERS) {
        qs_log(channel->worker, QS_LOG_WARNING, "limit reached: a channel leaves out some servers");
        return;
    }
    struct member **all = realloc(members->all, (members->count + count) * sizeof(struct member *));
    if (!all)
        return;
    members->all = all;
    for (uint32_t i = 0; i < count; i++) {
        struct member *member = calloc(1, sizeof(*member) + size);

        if (!member)
            return;
        *member = (struct member){.channel = channel,
                                  .name = name,
                                  .place = members->count,
                                  .number = members->first_number + i,
                                  .state = QS_SERVER_DOWN};
        memcpy(member->address, address, size);
        members->all[members->count++] = member;
        if (members->round_left > 0)
            join_round(member);
        else
            ping(member);
    }
}

void member_retire(struct member *member)
{
    member->is_retired = true;
    member->state = QS_SERVER_DOWN;
    if (member->ping.id != 0)
        qs_cancel(member->channel->worker, member->ping);
}

static bool is_better(const struct member *member, const struct member *best)
{
    return !best || member->state < best->state ||
           (member->state == best->state && member->in_flight < best->in_flight);
}

/* Among equals the first wins, and the next pick starts behind it. */
struct member *members_pick(const qs_channel *channel, const struct member *avoided,
                            bool *has_other)
{
    const struct members *members = &channel->members;
    struct member *best = NULL;
    uint32_t at = members->count > 0 ? members->cursor % members->count : 0;
    unsigned up_count = 0;

    for (uint32_t left = members->count; left > 0 && up_count < CHOICES; left--) {
        struct member *member = members->all[at];

        at = at + 1 == members->count ? 0 : at + 1;
        if (member->state == QS_SERVER_DOWN || member == avoided)
            continue;
        up_count += member->state == QS_SERVER_UP;
        if (is_better(member, best))
            best = member;
    }
    *has_other = up_count > 1;
    return best;
}

void member_note_try(struct member *member)
{
    member->in_flight++;
    member->tries++;
    member->channel->members.cursor = member->place + 1;
}

/* Trying again cannot help until someone changes a key, an address or a version. */
static bool is_lasting(qs_status status)
{
    return status == QS_REFUSED || status == QS_INCOMPATIBLE || status == QS_NO_ADDRESS ||
           status == QS_BAD_ADDRESS || status == QS_NO_DEVICE;
}

static bool is_absence(qs_status status)
{
    return is_lasting(status) || status == QS_DRAINING || status == QS_UNREACHABLE ||
           status == QS_PEER_CLOSED || status == QS_PEER_RESTARTED || status == QS_DISCARDED ||
           status == QS_WITHDRAWN || status == QS_EVICTED || status == QS_BROKEN ||
           status == QS_CLOSED || status == QS_STALE;
}

bool member_note_result(struct member *member, const qs_event *event)
{
    qs_status status = event->status;

    if (UNLIKELY(status != QS_OK) && is_absence(status)) {
        mark_down(member, status, event->detail);
        return true;
    }
    if (UNLIKELY(status == QS_CANCELLED || status == QS_TIMED_OUT))
        member->has_missed = true;
    else
        note_answer(member);
    if (UNLIKELY(status == QS_NO_METHOD))
        ping(member); /* Its worker may have only a cache node left. */
    if (UNLIKELY(status == QS_OVERLOADED || status == QS_NO_METHOD) &&
        member->state != QS_SERVER_DOWN) {
        member->state = QS_SERVER_BUSY;
        member->busy_until_ns = qs_now_ns() + BUSY_NS;
    }
    return false;
}

/* A server that holds calls for long gives no answers either, so it is judged only by a ping. */
static void check_silence(struct member *member, uint64_t period_ns)
{
    member->silent_ns += member->ping.id != 0 ? period_ns : 0;
    ping(member);
    if (member->silent_ns >= SILENT_AFTER_NS && member->state < QS_SERVER_SILENT) {
        member->state = QS_SERVER_SILENT;
        log_change(member, QS_LOG_INFO, "does not answer", "");
    }
}

static void check_member(struct member *member, uint64_t now_ns, uint64_t period_ns)
{
    bool is_down = member->state == QS_SERVER_DOWN;
    bool owes_answer = member->in_flight > 0 || member->has_missed || member->ping.id != 0;

    if (member->state == QS_SERVER_BUSY && now_ns >= member->busy_until_ns)
        member->state = QS_SERVER_UP;
    if (member->has_answered && !is_down)
        member->due_ns = now_ns + IDLE_PING_NS;
    if (!member->has_answered && owes_answer)
        check_silence(member, period_ns);
    else if (now_ns >= member->due_ns)
        ping(member);
    member->has_answered = false;
}

/* Returns whether the peer is closed now. */
static bool disconnect(const struct member *member)
{
    qs_op_options part = channel_part(member->channel, ignore_completion, NULL);

    part.flags = QS_FORCE;
    qs_status status =
        member->peer.id ? qs_close(member->channel->worker, member->peer, &part, NULL) : QS_OK;
    return status == QS_OK || status == QS_STALE;
}

static void member_free(struct member *member)
{
    error_text_replace(&member->failure_text, NULL);
    free(member);
}

bool member_is_stuck(const struct member *member)
{
    return member->silent_ns >= STUCK_AFTER_NS;
}

/* A server that has not answered by now counts as tried. */
static void stop_waiting_for_pings(qs_channel *channel)
{
    struct members *members = &channel->members;

    members->round_left++;
    for (uint32_t i = 0; i < members->count; i++) {
        members->round_left -= members->all[i]->is_in_round;
        members->all[i]->is_in_round = false;
    }
    members_step_round(channel);
}

bool members_check(qs_channel *channel, uint64_t now_ns, uint64_t period_ns)
{
    struct members *members = &channel->members;
    bool some_are_stuck = false;
    uint32_t kept = 0;

    for (uint32_t i = 0; i < members->count; i++) {
        struct member *member = members->all[i];

        if (!member->is_retired || member->in_flight > 0) {
            check_member(member, now_ns, period_ns);
        } else if (member->ping.id == 0 && disconnect(member)) {
            member_free(member);
            continue;
        }
        some_are_stuck |= member_is_stuck(member) && member->in_flight > 0;
        member->place = kept;
        members->all[kept++] = member;
    }
    members->count = kept;
    members->round_ns += period_ns;
    if (members->round_left > 0 && members->round_ns >= LONGEST_ROUND_NS)
        stop_waiting_for_pings(channel);
    return some_are_stuck;
}

void members_explain(const qs_channel *channel, struct failure *failure)
{
    const struct member *example = NULL;
    bool all_last = true;

    for (uint32_t i = 0; i < channel->members.count; i++) {
        const struct member *member = channel->members.all[i];

        all_last &= member->is_retired || is_lasting(member->failure);
        if (!member->is_retired && member->failure != QS_OK && !example)
            example = member;
    }
    if (example)
        failure_format(failure, all_last ? example->failure : QS_UNREACHABLE,
                       "no server of the channel is up; at %s: %s", example->address,
                       error_text_of(example->failure_text));
    else
        failure_format(failure, QS_UNREACHABLE,
                       "no server of the channel has answered; check its addresses, and that they "
                       "serve calls");
}

void members_disconnect(qs_channel *channel)
{
    for (uint32_t i = 0; i < channel->members.count; i++)
        disconnect(channel->members.all[i]);
}

void members_free(struct members *members)
{
    for (uint32_t i = 0; i < members->count; i++)
        member_free(members->all[i]);
    free(members->all);
}
