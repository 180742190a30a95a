/*
 * Starting atomic operations, and taking their answers. Each is cut into ATOMIC frames, which go
 * through the log and so arrive once and in order. The answers come back in that order too.
 *
 * An operation's memory is only copied, here, while it runs, so it takes no hold. But a frame whose
 * operation has ended is an *orphan*, which may still be applied. Like a stray write, it holds back
 * other changes to its owner until it is answered.
 */
#include "access/arithmetic.h"
#include "access/private.h"
#include "base/ranges.h"
#include "memory/gpu.h"

#include <stdlib.h>

/* What an atomic operation has in its room. */
struct atomic {
    struct target target;
    struct formula formula;
    struct operands lists;
    uint64_t issued, answered; /* Of its `size`. */
    uint32_t frames;           /* Unanswered. */
    uint64_t values[2];        /* The lists of one that acts on a single word. */
};

/* A peer's unanswered frames, oldest first. It has this from its first in an association. */
struct atomic_window {
    uint32_t first;
    uint32_t count;
    uint32_t bytes;
    uint32_t orphans;
    struct strays *strays; /* For those. */
    struct {
        uint64_t handle;
        uint32_t size;
    } frames[WIRE_ATOMIC_WINDOW_FRAMES];
};

static struct atomic *atomic_of(const struct op *op)
{
    return OP_ROOM(op, struct atomic);
}

static COLD bool open_window(struct peer *peer)
{
    struct atomic_window *window = malloc(sizeof(*window));
    struct strays *strays = window ? strays_new_for_log(peer) : NULL;

    if (!strays) {
        free(window);
        return false;
    }
    memset(window, 0, offsetof(struct atomic_window, frames));
    window->strays = strays;
    access_of(peer)->atomic_window = window;
    return true;
}

static void log_frame(struct op *op, struct atomic_window *window)
{
    struct atomic *atomic = atomic_of(op);
    uint64_t chosen = op->worker->options.slice_bytes & ~(uint64_t)(sizeof(uint64_t) - 1);
    uint32_t size = (uint32_t)min_u64(op->size - atomic->issued,
                                      min_u64(chosen ? chosen : UINT64_MAX, WIRE_MAX_ATOMIC_BYTES));
    unsigned inputs = formula_inputs(atomic->formula);
    const struct atomic_order order = {size, atomic->formula.function, atomic->formula.type,
                                       atomic->lists.result != NULL};
    uint8_t *fields = association_log(
        op_peer(op), frame_header(FRAME_ATOMIC, 0, QS_OK,
                                  FRAME_HEADER_BYTES + ATOMIC_FIELDS_BYTES + inputs * size));

    if (UNLIKELY(!fields))
        return;
    uint8_t *payload = fields + ATOMIC_FIELDS_BYTES;
    atomic_fields_encode((struct atomic_fields){atomic->target.token,
                                                atomic->target.offset + atomic->issued,
                                                atomic_order_encode(order)},
                         fields);
    if (inputs > 0)
        copy_bytes(payload, atomic->lists.operand + atomic->issued, size);
    if (inputs > 1)
        copy_bytes(payload + size, atomic->lists.compare + atomic->issued, size);
    uint32_t last = (window->first + window->count++) % WIRE_ATOMIC_WINDOW_FRAMES;
    window->frames[last].handle = op->slot.handle;
    window->frames[last].size = size;
    window->bytes += size;
    if (atomic->formula.function != QS_ATOMIC_LOAD)
        op->effect = QS_EFFECT_UNKNOWN;
    atomic->frames++;
    atomic->issued += size;
    if (atomic->issued == op->size)
        list_remove(&op->completion.link);
}

/* Returns whether it logged any. */
static bool log_waiting(struct peer *peer)
{
    struct access_peer *own = access_of(peer);
    bool has_logged = false;

    LIST_DRAIN (op, &own->atomics, struct op, completion.link) {
        if (UNLIKELY(!peer->primary || peer->ending.doomed || !log_has_room(peer) ||
                     strays_hold_back(peer)))
            break;
        if (UNLIKELY((!own->atomic_window && !open_window(peer)) ||
                     !strays_prepare(peer->primary))) {
            op_end(op, QS_NO_RESOURCES);
            continue;
        }
        if (UNLIKELY(own->atomic_window->count == WIRE_ATOMIC_WINDOW_FRAMES ||
                     own->atomic_window->bytes >= WIRE_ATOMIC_WINDOW_BYTES))
            break;
        log_frame(op, own->atomic_window);
        has_logged = true;
    }
    return has_logged;
}

void atomics_issue(struct peer *peer)
{
    if (UNLIKELY(!list_empty(&access_of(peer)->atomics)) && log_waiting(peer))
        lane_flush_soon(peer->primary);
}

static COLD void fail_atomic(struct op *op, struct atomic_reply reply)
{
    /* The frames that are still unanswered have the same token, and so the same fate. */
    bool refuses_all = reply.status != QS_INVALID && reply.status != QS_OUT_OF_RANGE;

    if (atomic_of(op)->answered == 0 && (atomic_of(op)->frames == 0 || refuses_all))
        op->effect = QS_EFFECT_NONE;
    if (reply.status != QS_INVALID)
        op_end(op, reply.status);
    else if (reply.flags & FRAME_ON_GPU)
        op_fail(op,
                FAILURE(QS_INVALID, "the grant has a GPU's memory, on which no operation can be "
                                    "atomic; grant host memory for that"));
    else
        op_fail(op, FAILURE(QS_INVALID,
                            "the target at offset %llu is not aligned to %u bytes in its owner's "
                            "memory; check the offset, and where the grant's ranges start",
                            (unsigned long long)atomic_of(op)->target.offset,
                            atomic_of(op)->formula.element_bytes));
}

static bool is_valid_reply(struct atomic_reply reply, const struct op *op, uint32_t size)
{
    if (LIKELY(reply.status == QS_OK))
        return !op || reply.payload_size == (atomic_of(op)->lists.result ? size : 0);
    return reply.status == QS_REVOKED || reply.status == QS_EXPIRED || reply.status == QS_DENIED ||
           reply.status == QS_OUT_OF_RANGE || reply.status == QS_INVALID;
}

void take_atomic_reply(struct lane *lane, struct atomic_reply reply, const uint8_t *payload)
{
    struct peer *peer = lane_peer(lane);
    struct atomic_window *window = access_of(peer)->atomic_window;
    bool is_expected = window && window->count > 0;
    uint32_t size = is_expected ? window->frames[window->first].size : 0;
    struct op *op = is_expected
                        ? table_find(&peer->worker->ops.table, window->frames[window->first].handle)
                        : NULL;

    op = op && op->state == OP_RUNNING ? op : NULL;
    if (UNLIKELY(!is_expected || !is_valid_reply(reply, op, size))) {
        lane_violation(lane, "an answer that no atomic operation asked for");
        return;
    }
    window->first = (window->first + 1) % WIRE_ATOMIC_WINDOW_FRAMES;
    window->count--;
    window->bytes -= size;
    if (UNLIKELY(!list_empty(&access_of(peer)->atomics)) || UNLIKELY(!op))
        peer_serve_soon(peer);
    if (UNLIKELY(!op)) {
        strays_set_for_log(window->strays, --window->orphans > 0);
        return;
    }
    struct atomic *atomic = atomic_of(op);
    atomic->frames--;
    if (UNLIKELY(reply.status != QS_OK)) {
        fail_atomic(op, reply);
        return;
    }
    if (atomic->lists.result)
        copy_bytes(atomic->lists.result + atomic->answered, payload, size);
    atomic->answered += size;
    if (atomic->answered == op->size)
        op_succeed(op);
}

void atomic_ending(struct op *op)
{
    struct atomic_window *window = access_of(op_peer(op))->atomic_window;

    if (atomic_of(op)->frames == 0)
        return;
    window->orphans += atomic_of(op)->frames;
    strays_set_for_log(window->strays, true);
}

bool atomics_have_orphans(const struct peer *peer)
{
    return access_of(peer)->atomic_window && access_of(peer)->atomic_window->orphans > 0;
}

/* The owner may yet read frames from its end of the lane, and then apply them. */
void atomics_leave_lane(struct lane *lane)
{
    const struct atomic_window *window =
        lane->set ? access_of(lane_peer(lane))->atomic_window : NULL;

    if (window && window->count > 0 && peer_lane_of(lane)->has_carried_log && strays_prepare(lane))
        strays_note_unanswered(lane);
}

void atomics_end_association(struct peer *peer)
{
    struct atomic_window *window = access_of(peer)->atomic_window;

    access_of(peer)->atomics_served = (struct atomics_served){0};
    if (!window)
        return;
    /* The window will be gone when these lanes are released, though some are quiet already. */
    LIST_FOR_EACH (lane, &peer->lanes.all, struct lane, link)
        atomics_leave_lane(lane);
    strays_free_for_log(window->strays);
    free(window);
    access_of(peer)->atomic_window = NULL;
}

static qs_status add_list(struct op *op, const void *list, const char *name)
{
    if (!list)
        return fail_null(name);
    if (UNLIKELY(!cpu_may_touch(op->worker, list, op->size)))
        return FAIL(QS_INVALID, "%s must be host memory; copy it there", name);
    return op_add_segment(op, (void *)list, op->size);
}

/* They are its memory, so that a buffer of the pool cannot be freed under it. */
static qs_status add_lists(struct op *op)
{
    const struct atomic *atomic = atomic_of(op);
    unsigned inputs = formula_inputs(atomic->formula);
    bool has_result = atomic->lists.result || inputs == 0;
    qs_status status = op_reserve_segments(op, inputs + has_result, 0);

    if (status == QS_OK && inputs > 0)
        status = add_list(op, atomic->lists.operand, "the operand");
    if (status == QS_OK && inputs > 1)
        status = add_list(op, atomic->lists.compare, "what to compare");
    if (status == QS_OK && has_result)
        status = add_list(op, atomic->lists.result, "the place for the result");
    return status;
}

/* The first after a poll leaves at once, as a send does. */
static void send_logged(struct peer *peer)
{
    if (lane_take_first_turn(peer->primary))
        log_write_now(peer);
    else
        log_kick(peer, 0);
}

/* With no lists, it acts on one word with these values. */
static qs_status start(qs_worker *worker, qs_peer owner, const qs_piece *piece,
                       struct formula formula, const struct operands *lists,
                       const uint64_t values[2], const qs_op_options *options, qs_op *handle)
{
    qs_op_options room;
    struct peer *peer = NULL;
    struct op *op = NULL;
    uint64_t now_ns = 0;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (LIKELY(status == QS_OK))
        status = remote_check(piece,
                              (!lists || lists->result ? QS_ACCESS_READ : 0U) |
                                  (formula.function != QS_ATOMIC_LOAD ? QS_ACCESS_WRITE : 0U),
                              &now_ns);
    if (LIKELY(status == QS_OK))
        status = op_new_on_peer(worker, QS_EVENT_ATOMIC, owner, options, &peer, &op);
    if (UNLIKELY(status != QS_OK))
        return status;
    lane_claim_output(peer->primary);
    struct atomic *atomic = atomic_of(op);
    /* One by one, since clearing the whole first would take as long as the rest of the call. */
    atomic->target = remote_target(piece->remote, piece->offset);
    atomic->formula = formula;
    atomic->issued = atomic->answered = atomic->frames = 0;
    atomic->values[0] = values[0];
    atomic->values[1] = values[1];
    atomic->lists = lists
                        ? *lists
                        : (struct operands){(uint8_t *)atomic->values,
                                            (uint8_t *)(atomic->values + 1), (uint8_t *)&op->data};
    op->size = piece->size;
    if (lists && op->size > 0 && (status = add_lists(op)) != QS_OK)
        return op_abandon(op, status);
    op_commit(op, peer, handle);
    if (UNLIKELY(op->size == 0)) {
        op_succeed(op);
        return QS_OK;
    }
    op_enter(op, STAGE_ATOMIC);
    list_append(&access_of(peer)->atomics, &op->completion.link);
    if (log_waiting(peer))
        send_logged(peer);
    op_start_deadline(op);
    return QS_OK;
}

static HOT_PATH NOINLINE qs_status start_on_word(qs_worker *worker, qs_peer peer,
                                                 const qs_piece *piece, qs_atomic_function function,
                                                 const uint64_t values[2],
                                                 const qs_op_options *options, qs_op *op)
{
    return start(worker, peer, piece,
                 (struct formula){(uint8_t)function, QS_UINT64, sizeof(uint64_t)}, NULL, values,
                 options, op);
}

qs_status qs_fetch_add(qs_worker *worker, qs_peer peer, const qs_remote *remote, uint64_t offset,
                       uint64_t value, const qs_op_options *options, qs_op *op)
{
    return start_on_word(worker, peer, &(qs_piece){remote, offset, .size = sizeof(value)},
                         QS_ATOMIC_SUM, (uint64_t[2]){value}, options, op);
}

qs_status qs_swap(qs_worker *worker, qs_peer peer, const qs_remote *remote, uint64_t offset,
                  uint64_t value, const qs_op_options *options, qs_op *op)
{
    return start_on_word(worker, peer, &(qs_piece){remote, offset, .size = sizeof(value)},
                         QS_ATOMIC_STORE, (uint64_t[2]){value}, options, op);
}

qs_status qs_compare_swap(qs_worker *worker, qs_peer peer, const qs_remote *remote, uint64_t offset,
                          uint64_t expected, uint64_t value, const qs_op_options *options,
                          qs_op *op)
{
    return start_on_word(worker, peer, &(qs_piece){remote, offset, .size = sizeof(value)},
                         QS_ATOMIC_STORE_IF_EQUAL, (uint64_t[2]){value, expected}, options, op);
}

qs_status qs_atomic(qs_worker *worker, qs_peer peer, const qs_remote *remote, uint64_t offset,
                    const qs_atomic_arguments *arguments, const qs_op_options *options, qs_op *op)
{
    qs_atomic_arguments room;

    if (SIZED_VIEW(arguments, room, "qs_atomic_arguments") != QS_OK)
        return QS_INVALID;
    if (arguments->reserved)
        return fail_reserved("qs_atomic_arguments");
    size_t element_bytes = qs_atomic_size(arguments->function, arguments->type);
    if (element_bytes == 0)
        return FAIL(QS_INVALID, "there is no atomic function %u for the type %u; check both",
                    arguments->function, arguments->type);
    if (arguments->count > QS_MAX_SIZE / element_bytes)
        return fail_too_many_bytes();
    const struct formula formula = {(uint8_t)arguments->function, (uint8_t)arguments->type,
                                    (uint8_t)element_bytes};
    return start(worker, peer,
                 &(qs_piece){remote, offset, .size = arguments->count * element_bytes}, formula,
                 &(struct operands){arguments->operand, arguments->compare, arguments->result},
                 (uint64_t[2]){0}, options, op);
}
