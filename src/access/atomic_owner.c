/*
 * Carrying out a peer's ATOMIC frame. The log hands each over once, and it is applied and answered
 * on the spot. So it takes no hold on the grant, and cannot outlast a revocation.
 */
#include "access/arithmetic.h"
#include "access/private.h"

#define PARTS_AT_ONCE 64

/* Checks that the bytes are whole aligned elements, and with `lists` changes them. */
static bool visit_part(struct iovec part, struct formula formula, struct operands *lists)
{
    if (UNLIKELY(((uintptr_t)part.iov_base | part.iov_len) & (formula.element_bytes - 1U)))
        return false;
    if (lists)
        formula_apply(formula, part.iov_base, part.iov_len, lists);
    return true;
}

static NOINLINE bool visit_parts(const struct op *grant, struct piece run, struct formula formula,
                                 struct operands *lists)
{
    struct iovec items[PARTS_AT_ONCE];

    for (uint64_t done = 0; done < run.size;) {
        struct parts parts = {items, PARTS_AT_ONCE};

        op_list_parts(grant, run.offset + done, run.size - done, &parts);
        for (const struct iovec *part = items; part < items + parts.count; part++) {
            if (!visit_part(*part, formula, lists))
                return false;
        }
        done += parts.size;
    }
    return true;
}

/* The same for a run of the grant. Most lie in a first segment that is one range. */
static bool visit(const struct op *grant, struct piece run, struct formula formula,
                  struct operands *lists)
{
    const struct segment *first = op_bytes(grant)->segments;

    if (LIKELY(run.size > 0 && !first->shape && run.offset + run.size <= first->size))
        return visit_part((struct iovec){first->address + run.offset, run.size}, formula, lists);
    return visit_parts(grant, run, formula, lists);
}

static qs_status check_target(const struct op *grant, struct piece run, struct formula formula,
                              bool fetches, uint8_t *reason)
{
    unsigned access = (fetches ? QS_ACCESS_READ : 0U) |
                      (formula.function != QS_ATOMIC_LOAD ? QS_ACCESS_WRITE : 0U);

    if (UNLIKELY((grant_access(grant) & access) != access))
        return QS_DENIED;
    if (UNLIKELY(!span_fits(run.offset, run.size, op_bytes(grant)->size)))
        return QS_OUT_OF_RANGE;
    *reason = grant->flags & OP_ON_GPU ? FRAME_ON_GPU : 0;
    return LIKELY(*reason == 0 && visit(grant, run, formula, NULL)) ? QS_OK : QS_INVALID;
}

/*
 * After a whole window of frames, the sender must have had the answer to the first in order to send
 * another. Taking that as an acknowledgement keeps at most two windows of answers in the log,
 * whatever the sender does. Returns false if that answer has not even left.
 */
static bool move_window(struct peer *peer)
{
    struct atomics_served *served = &access_of(peer)->atomics_served;

    if (LIKELY(served->frames < WIRE_ATOMIC_WINDOW_FRAMES &&
               served->bytes < WIRE_ATOMIC_WINDOW_BYTES))
        return true;
    served->frames = served->bytes = 0;
    return association_acknowledge(peer, served->first_answer_end);
}

static void count_answer(struct peer *peer, uint32_t size)
{
    struct atomics_served *served = &access_of(peer)->atomics_served;

    if (served->frames++ == 0)
        served->first_answer_end = peer->association.log.end;
    served->bytes += size;
}

/* The first answer of a poll leaves at once, and the rest together at its end. */
static void send_answer(struct peer *peer)
{
    struct atomics_served *served = &access_of(peer)->atomics_served;
    bool is_first = served->round != peer->worker->round;

    served->round = peer->worker->round;
    if (is_first)
        log_write_now(peer);
    else
        log_kick(peer, QS_MORE);
}

void take_atomic(struct lane *lane, const struct atomic_fields *fields, const uint8_t *payload,
                 uint32_t payload_size)
{
    struct peer *peer = lane_peer(lane);
    const struct atomic_order order = atomic_order_decode(fields->order);
    const struct formula formula = {order.function, order.type,
                                    (uint8_t)qs_atomic_size(order.function, order.type)};
    const struct piece run = {fields->offset, order.size};
    unsigned inputs = formula_inputs(formula);
    struct op *grant = NULL;
    uint8_t reason = 0;

    /* A token with no secret would name an offer. */
    if (UNLIKELY(fields->token.secret[0] == 0 || formula.element_bytes == 0 ||
                 order.size > WIRE_MAX_ATOMIC_BYTES || payload_size != inputs * order.size)) {
        lane_violation(lane, "a malformed atomic operation");
        return;
    }
    if (UNLIKELY(!move_window(peer))) {
        lane_violation(lane, "atomic operations beyond its limits");
        return;
    }
    qs_status status = grant_find(peer, &fields->token, &grant);
    if (LIKELY(status == QS_OK))
        status = check_target(grant, run, formula, order.fetches, &reason);
    size_t result_size = status == QS_OK && order.fetches ? order.size : 0;
    /* With no room for the answer the association ends, and nothing has been done. */
    uint8_t *result = association_log(
        peer, frame_header(FRAME_ATOMIC_REPLY, reason, status, FRAME_HEADER_BYTES + result_size));
    if (UNLIKELY(!result))
        return;
    count_answer(peer, order.size);
    if (LIKELY(status == QS_OK))
        visit(grant, run, formula,
              &(struct operands){inputs > 0 ? payload : NULL,
                                 inputs > 1 ? payload + order.size : NULL,
                                 order.fetches ? result : NULL});
    send_answer(peer);
}
