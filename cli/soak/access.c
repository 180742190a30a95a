/**
 * @file Grants, the control messages that offer them, and reads and writes. Every write to a grant
 * brings the same byte to the same place, so its owner can check it however many failed or landed
 * in part. A holder reads back what it wrote, and keeps using a grant until it is told that the
 * grant has ended.
 */
#include "common/rng.h"
#include "soak/exchange.h"

#include <endian.h>
#include <inttypes.h>

#define MAX_GRANT_LIFE_NS QS_SECOND
#define MAX_CALM_GRANT_LIFE_NS (4 * QS_SECOND)

static qs_status start_grant(struct exchange *exchange, struct task *task, qs_op_options *options)
{
    uint64_t *rng = &exchange->rng;
    qs_peer holder = rng_one_in(rng, 8) ? QS_ANY_PEER : exchange->peer;

    task->number = rng_next(rng);
    task->is_write = rng_one_in(rng, 2);
    task->is_offered = false;
    task->size = rng_spread(rng, MAX_PAYLOAD_BYTES, 6);
    arena_lend(&task->loan, task->size, rng);
    loan_fill(&task->loan, pattern_of(task->number));
    options->timeout_ns = exchange->is_calm ? rng_spread(rng, MAX_CALM_GRANT_LIFE_NS, 2)
                                            : rng_spread(rng, MAX_GRANT_LIFE_NS, 7);
    if (rng_one_in(rng, 2)) {
        task->stop_at_ns = qs_now_ns() + rng_below(rng, options->timeout_ns);
    }
    return qs_grant(exchange->worker, holder, task->loan.ranges, task->loan.count,
                    QS_ACCESS_READ | (task->is_write ? QS_ACCESS_WRITE : 0), options, &task->op);
}

static size_t finish_grant(struct exchange *exchange, struct task *task, const qs_event *event)
{
    (void)exchange;
    tally[COUNT_REVOKED] += event->status == QS_REVOKED;
    tally[COUNT_EXPIRED] += event->status == QS_EXPIRED;
    if (!loan_holds(&task->loan, task->size, pattern_of(task->number),
                    pattern_of(task->is_write ? ~task->number : task->number))) {
        tally_find(COUNT_CORRUPT, 1, "a %s grant of %zu bytes holds bytes that nobody wrote",
                   task->is_write ? "writable" : "read-only", task->size);
    }
    return task->size;
}

static qs_status start_offer(struct exchange *exchange, struct task *task, qs_op_options *options)
{
    for (size_t index = 0; index < EXCHANGE_TASKS; index++) {
        struct task *grant = &exchange->tasks[index];
        if (grant->role != &grant_role || !grant->op.id || grant->is_offered) {
            continue;
        }
        grant->is_offered = true;
        if (qs_grant_export(exchange->worker, grant->op, task->control.grant) == QS_OK) {
            control_seal(&task->control, grant->number);
            return qs_send(exchange->worker, exchange->peer, TAG_CONTROL, &task->control,
                           sizeof task->control, options, &task->op);
        }
    }
    return QS_AGAIN;
}

static size_t finish_offer(struct exchange *exchange, struct task *task, const qs_event *event)
{
    (void)exchange;
    (void)task;
    (void)event;
    return 0;
}

static qs_status start_listen(struct exchange *exchange, struct task *task, qs_op_options *options)
{
    return qs_recv(exchange->worker, exchange->peer, TAG_CONTROL, &task->control,
                   sizeof task->control, options, &task->op);
}

static size_t finish_listen(struct exchange *exchange, struct task *task, const qs_event *event)
{
    struct offer offer = {.key = le64toh(task->control.key)};

    if (event->status != QS_OK || !control_check(&task->control, event->size)) {
        return 0;
    }
    exchange->heard_ns = qs_now_ns();
    if (exchange->is_client) {
        control_adopt_findings(&task->control);
    }
    if (qs_grant_import(task->control.grant, QS_GRANT_BYTES, &offer.remote) == QS_OK &&
        offer.remote.size <= MAX_PAYLOAD_BYTES) {
        exchange->offers[exchange->offers_taken++ % HELD_OFFERS] = offer;
    }
    return 0;
}

static void drop_offer(struct exchange *exchange, uint64_t key)
{
    for (size_t index = 0; index < HELD_OFFERS; index++) {
        if (exchange->offers[index].key == key) {
            exchange->offers[index] = (struct offer){0};
        }
    }
}

static bool plan_access(struct exchange *exchange, struct task *task)
{
    uint64_t *rng = &exchange->rng;

    task->offer = exchange->offers[rng_below(rng, HELD_OFFERS)];
    uint64_t granted_bytes = task->offer.remote.size;
    if (!granted_bytes) {
        return false;
    }
    task->is_write = task->offer.remote.access & QS_ACCESS_WRITE;
    task->size = rng_spread(rng, granted_bytes, 10);
    task->offset = rng_below(rng, granted_bytes - task->size + 1);
    return true;
}

/** What the task's stretch of the grant holds once the task has succeeded. */
static const uint8_t *expected_bytes(const struct task *task)
{
    bool is_written = task->offer.remote.access & QS_ACCESS_WRITE;

    return pattern_of(is_written ? ~task->offer.key : task->offer.key) + task->offset;
}

static qs_status start_access(struct exchange *exchange, struct task *task, qs_op_options *options)
{
    qs_piece pieces[MAX_LOAN_RANGES];

    if (task->read_back) {
        task->read_back = task->is_write = false;
    } else if (!plan_access(exchange, task)) {
        return QS_AGAIN;
    }
    arena_lend(&task->loan, task->size, &exchange->rng);
    if (task->is_write) {
        loan_fill(&task->loan, expected_bytes(task));
    }
    uint64_t offset = task->offset;
    for (size_t index = 0; index < task->loan.count; index++) {
        const qs_range *range = &task->loan.ranges[index];
        pieces[index] = (qs_piece){&task->offer.remote, offset, range->address, range->size};
        offset += range->size;
    }
    qs_status status = (task->is_write ? qs_writev : qs_readv)(
        exchange->worker, exchange->peer, pieces, task->loan.count, options, &task->op);
    if (status != QS_OK) {
        drop_offer(exchange, task->offer.key);
    }
    return status;
}

static size_t finish_access(struct exchange *exchange, struct task *task, const qs_event *event)
{
    const uint8_t *pattern = expected_bytes(task);

    tally_outcome(event->status);
    if (event->status == QS_OK) {
        tally[task->is_write ? COUNT_WRITES : COUNT_READS]++;
        task->read_back = task->is_write;
        if (!loan_holds(&task->loan, task->size, pattern, pattern)) {
            tally_find(COUNT_CORRUPT, 1, "a %s of %zu bytes at %" PRIu64 " left the wrong bytes",
                       task->is_write ? "write" : "read", task->size, task->offset);
        }
    } else if (event->status != QS_TIMED_OUT && event->status != QS_CANCELLED) {
        drop_offer(exchange, task->offer.key);
    }
    return task->size;
}

const struct role grant_role = {start_grant, finish_grant, qs_revoke, .needs_buffer = true};
const struct role offer_role = {start_offer, finish_offer, qs_cancel, .needs_buffer = false};
const struct role listen_role = {start_listen, finish_listen, qs_cancel, .needs_buffer = false};
const struct role access_role = {start_access, finish_access, qs_cancel, .needs_buffer = true};
