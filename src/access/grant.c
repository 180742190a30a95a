/*
 * Grants, as their owner sees them. A grant's room holds its terms. An *offer*,
 * which is a long send that waits to be fetched, is a grant too: one peer's, for reading, with no
 * secret.
 */
#include "access/private.h"
#include "wire/ticket.h"

struct terms {
    unsigned access;
    uint64_t secret[2]; /* Of its token. It could be worked out again, at some cost. */
};

static struct terms *terms_of(const struct op *op)
{
    return OP_ROOM(op, struct terms);
}

static uint64_t *expired_entry(qs_worker *worker, uint64_t handle)
{
    return &worker->accesses->expired_grants[(handle + (handle >> HANDLE_INDEX_BITS) * 61) %
                                             EXPIRED_GRANTS_KEPT];
}

void grant_ending(struct op *op)
{
    op->effect = QS_EFFECT_UNKNOWN;
    if (op->status == QS_EXPIRED)
        *expired_entry(op->worker, op->slot.handle) = op->slot.handle;
}

qs_status grant_refusal(const struct op *op)
{
    if (op->completion.kind == QS_EVENT_SEND)
        return QS_WITHDRAWN;
    return op->status == QS_EXPIRED ? QS_EXPIRED : QS_REVOKED;
}

unsigned grant_access(const struct op *op)
{
    return op->completion.kind == QS_EVENT_SEND ? QS_ACCESS_READ : terms_of(op)->access;
}

qs_status grant_find(const struct peer *peer, const struct token *token, struct op **found)
{
    qs_worker *worker = peer->worker;
    struct op *op = table_find(&worker->ops.table, token->handle);

    *found = op;
    if (token->secret[0] == 0)
        return op && op->state == OP_RUNNING && op->stage == STAGE_OFFERED && op_peer(op) == peer
                   ? QS_OK
                   : QS_WITHDRAWN;
    if (LIKELY(op && op->stage == STAGE_GRANTED)
            ? !secrets_equal(terms_of(op)->secret, token->secret)
            : !secrets_equal(secrets_token(worker, token->handle).secret, token->secret))
        return QS_DENIED;
    if (!op)
        return *expired_entry(worker, token->handle) == token->handle ? QS_EXPIRED : QS_REVOKED;
    if (op->state != OP_RUNNING)
        return grant_refusal(op);
    if (op_peer(op) && op_peer(op) != peer)
        return QS_DENIED;
    return worker->now_ns < op->deadline_ns ? QS_OK : QS_EXPIRED;
}

/* The memory of a new grant. It is arrays unless there are none. */
struct granted {
    const qs_range *ranges;
    const qs_array *arrays;
    size_t count;
    uint32_t access;
};

static qs_status start(qs_worker *worker, qs_peer peer, struct granted granted,
                       const qs_op_options *options, qs_op *grant)
{
    uint32_t access = granted.access;
    qs_op_options room;
    struct peer *holder = NULL;
    struct op *op = NULL;
    qs_status status = op_read_options(worker, &options, &room, 0);

    if (status == QS_OK && !access_is_valid(access))
        status = FAIL(QS_INVALID, "the access is 0x%x; use QS_ACCESS_READ, QS_ACCESS_WRITE or both",
                      access);
    if (status == QS_OK)
        status = op_new_on_peer(worker, QS_EVENT_GRANT, peer, options, &holder, &op);
    if (status != QS_OK)
        return status;
    status = granted.arrays
                 ? op_set_arrays(op, granted.arrays, granted.count, access & QS_ACCESS_WRITE)
                 : op_set_ranges(op, granted.ranges, granted.count);
    if (status == QS_OK)
        status = op_follow_stream(op, options);
    if (status != QS_OK)
        return op_abandon(op, status);
    op_commit(op, holder, grant);
    op_enter(op, STAGE_GRANTED);
    const struct token token = secrets_token(worker, op->slot.handle);
    *terms_of(op) = (struct terms){access, {token.secret[0], token.secret[1]}};
    op->size = op_bytes(op)->size;
    uint64_t lifetime_ns = options->timeout_ns ? options->timeout_ns : QS_FOREVER;
    op_set_deadline(op, min_u64(options->deadline_ns ? options->deadline_ns : QS_FOREVER,
                                add_saturating(os_now_ns(), lifetime_ns)));
    if (holder) {
        transports_renew_pin_budget(worker); /* This is the caller's time, not a poll's. */
        exports_push(op, &token, 0);
    }
    return QS_OK;
}

qs_status qs_grant(qs_worker *worker, qs_peer peer, const qs_range *ranges, size_t count,
                   uint32_t access, const qs_op_options *options, qs_op *grant)
{
    return start(worker, peer, (struct granted){ranges, NULL, count, access}, options, grant);
}

qs_status qs_grant_arrays(qs_worker *worker, qs_peer peer, const qs_array *arrays, size_t count,
                          uint32_t access, const qs_op_options *options, qs_op *grant)
{
    return start(worker, peer, (struct granted){NULL, arrays, count, access}, options, grant);
}

static qs_status find_own(qs_worker *worker, qs_op handle, struct op **op)
{
    if (!worker)
        return fail_null("the worker");
    if (op_find(worker, handle, op) != QS_OK)
        return FAIL(QS_STALE, "that grant has ended already; stop using its handle");
    if ((*op)->completion.kind != QS_EVENT_GRANT)
        return FAIL(QS_INVALID, "that operation is not a grant; pass a handle from qs_grant()");
    return QS_OK;
}

static qs_status find_live(qs_worker *worker, qs_op handle, struct op **op)
{
    qs_status status = find_own(worker, handle, op);

    if (status != QS_OK)
        return status;
    worker_touch(worker);
    if ((*op)->state == OP_RUNNING && os_now_ns() >= (*op)->deadline_ns)
        op_end(*op, QS_EXPIRED);
    return (*op)->state == OP_RUNNING ? QS_OK : fail_with(grant_refusal(*op));
}

qs_status qs_grant_export(qs_worker *worker, qs_op grant, uint8_t bytes[QS_GRANT_BYTES])
{
    struct op *op = NULL;
    qs_status status = bytes ? find_live(worker, grant, &op) : fail_null("the place for the bytes");

    if (status != QS_OK)
        return status;
    uint64_t left_ns = op->deadline_ns - min_u64(op->deadline_ns, os_now_ns());
    ticket_encode(&(struct ticket){secrets_token(worker, grant.id), op_bytes(op)->size,
                                   op->deadline_ns == QS_FOREVER ? QS_FOREVER : left_ns,
                                   grant_access(op)},
                  bytes);
    return QS_OK;
}

qs_status qs_grant_renew(qs_worker *worker, qs_op grant, uint64_t lifetime_ns)
{
    struct op *op = NULL;
    qs_status status = find_live(worker, grant, &op);

    if (status == QS_OK && lifetime_ns == 0)
        status = FAIL(QS_INVALID, "the lifetime is zero; give one, or revoke the grant");
    if (status == QS_OK)
        op_set_deadline(op, add_saturating(os_now_ns(), lifetime_ns));
    return status;
}

qs_status qs_revoke(qs_worker *worker, qs_op grant)
{
    struct op *op = NULL;
    qs_status status = find_own(worker, grant, &op);

    return status == QS_OK ? qs_cancel(worker, grant) : status;
}
