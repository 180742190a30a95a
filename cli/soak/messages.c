/**
 * @file
 * Sends and receives. A message's tag holds its sequence number, from which its size and bytes
 * follow. A failed send may or may not arrive, so gaps are allowed. To catch a real loss, each
 * message names an earlier one whose send succeeded.
 */
#include "common/rng.h"
#include "soak/exchange.h"

#include <inttypes.h>
#include <sys/param.h>

static uint64_t key_of(const struct exchange *exchange, bool from_client, uint64_t sequence)
{
    uint64_t state = exchange->key + 2 * sequence + from_client;

    return rng_next(&state);
}

static size_t size_of(uint64_t key)
{
    return rng_spread(&key, MAX_PAYLOAD_BYTES + 1, 16) - 1;
}

static qs_status start_send(struct exchange *exchange, struct task *task, qs_op_options *options)
{
    task->number = ++exchange->sends;
    uint64_t key = key_of(exchange, exchange->is_client, task->number);
    task->size = size_of(key);
    arena_lend(&task->loan, task->size, &exchange->rng);
    loan_fill(&task->loan, pattern_of(key));
    options->flags = QS_WITH_DATA | (rng_one_in(&exchange->rng, 4) ? QS_CONFIRM : 0);
    options->data = exchange->latest_success;
    return qs_sendv(exchange->worker, exchange->peer, TAG_TRAFFIC | task->number, task->loan.ranges,
                    task->loan.count, options, &task->op);
}

static size_t finish_send(struct exchange *exchange, struct task *task, const qs_event *event)
{
    const uint8_t *pattern = pattern_of(key_of(exchange, exchange->is_client, task->number));

    tally_outcome(event->status);
    if (event->status == QS_OK) {
        exchange->latest_success = MAX(exchange->latest_success, task->number);
    }
    if (!loan_holds(&task->loan, task->size, pattern, pattern)) {
        tally_find(COUNT_LATE_WRITES, 1, "a buffer changed while it was being sent");
    }
    return task->size;
}

static qs_status start_receive(struct exchange *exchange, struct task *task, qs_op_options *options)
{
    task->number = ++exchange->receives;
    task->size = MAX_PAYLOAD_BYTES;
    arena_lend(&task->loan, task->size, &exchange->rng);
    options->tag_ignore = SEQUENCE_MASK;
    return qs_recvv(exchange->worker, exchange->peer, TAG_TRAFFIC, task->loan.ranges,
                    task->loan.count, options, &task->op);
}

/** Completions come in any order, but earlier receives must have matched earlier messages. */
static void check_order(struct exchange *exchange, struct match match)
{
    struct match *place = &exchange->matches[match.sequence % REMEMBERED_MESSAGES];

    if (place->sequence == match.sequence) {
        tally_find(COUNT_DUPLICATES, 1, "message %" PRIu64 " arrived twice", match.sequence);
        return;
    }
    for (size_t index = 0; index < REMEMBERED_MESSAGES; index++) {
        const struct match *other = &exchange->matches[index];
        if ((other->receive < match.receive) != (other->sequence < match.sequence)) {
            tally_find(COUNT_CORRUPT, 1, "messages %" PRIu64 " and %" PRIu64 " changed places",
                       other->sequence, match.sequence);
            break;
        }
    }
    if (match.sequence > place->sequence) {
        *place = match;
    }
}

/**
 * Checks that message @p sequence arrived. Its send succeeded before the message that matched @p
 * receive was sent.
 */
static void check_arrived(const struct exchange *exchange, uint64_t receive, uint64_t sequence)
{
    for (size_t index = 0; index < EXCHANGE_TASKS; index++) {
        const struct task *task = &exchange->tasks[index];
        if (task->role == &receive_role && task->op.id && task->number < receive) {
            return; /* An earlier receive is still pending, and may have matched it. */
        }
    }
    if (exchange->matches[sequence % REMEMBERED_MESSAGES].sequence < sequence) {
        tally_find(COUNT_CORRUPT, 1, "message %" PRIu64 " was sent with success and skipped",
                   sequence);
    }
}

static size_t finish_receive(struct exchange *exchange, struct task *task, const qs_event *event)
{
    uint64_t sequence = event->tag & SEQUENCE_MASK;

    tally_outcome(event->status);
    if (event->status == QS_OK || event->effect == QS_EFFECT_CONSUMED) {
        check_order(exchange, (struct match){sequence, task->number});
    }
    if (event->status != QS_OK && event->status != QS_TRUNCATED) {
        return task->size;
    }
    uint64_t key = key_of(exchange, !exchange->is_client, sequence);
    const uint8_t *pattern = pattern_of(key);
    if (event->size != size_of(key) || !loan_holds(&task->loan, event->size, pattern, pattern)) {
        tally_find(COUNT_CORRUPT, 1, "message %" PRIu64 " of %" PRIu64 " bytes is not as sent",
                   sequence, event->size);
    }
    check_arrived(exchange, task->number, event->data);
    tally[COUNT_MESSAGES]++;
    exchange->heard_ns = qs_now_ns();
    return event->size;
}

const struct role send_role = {start_send, finish_send, qs_cancel, .needs_buffer = true};
const struct role receive_role = {start_receive, finish_receive, qs_cancel, .needs_buffer = true};
