/* Starting one-sided reads and writes. */
#include "access/private.h"
#include "base/ranges.h"
#include "wire/ticket.h"

#define WRITE_FLAGS (QS_NOTIFY | QS_WITH_DATA | QS_CONFIRM)

qs_status qs_grant_import(const void *bytes, size_t size, qs_remote *remote)
{
    struct ticket ticket;

    if (!bytes || !remote)
        return fail_null(bytes ? "the place for the grant" : "the exported grant");
    if (size != QS_GRANT_BYTES || !ticket_decode(bytes, &ticket))
        return FAIL(QS_INVALID,
                    "these %zu bytes are not a grant of this protocol version; pass the %d that "
                    "qs_grant_export() wrote",
                    size, QS_GRANT_BYTES);
    *remote =
        (qs_remote){.size = ticket.size,
                    .expires_ns = add_saturating(os_now_ns(), ticket.lifetime_ns),
                    .access = ticket.access,
                    .token = {ticket.token.handle, ticket.token.secret[0], ticket.token.secret[1]}};
    return QS_OK;
}

qs_status remote_check(const qs_piece *piece, unsigned access, uint64_t *now_ns)
{
    const qs_remote *remote = piece->remote;

    if (!remote)
        return fail_null("a grant");
    if (piece->reserved || !are_zero(remote->reserved, COUNT_OF(remote->reserved)))
        return fail_reserved(piece->reserved ? "qs_piece" : "qs_remote");
    if (remote->token[1] == 0)
        return FAIL(QS_DENIED, "that is not a grant; fill it with qs_grant_import()");
    if (access & ~remote->access)
        return FAIL(QS_DENIED, "the grant does not allow %s; ask its owner for one that does",
                    access & ~remote->access & QS_ACCESS_READ ? "reading" : "writing");
    if (!span_fits(piece->offset, piece->size, remote->size))
        return FAIL(QS_OUT_OF_RANGE,
                    "%zu bytes at offset %llu reach past the grant's %llu; check both", piece->size,
                    (unsigned long long)piece->offset, (unsigned long long)remote->size);
    if (remote->expires_ns != QS_FOREVER && *now_ns == 0)
        *now_ns = os_now_ns();
    return *now_ns < remote->expires_ns ? QS_OK : fail_with(QS_EXPIRED);
}

static unsigned access_for(const struct op *op)
{
    return op->completion.kind == QS_EVENT_READ ? QS_ACCESS_READ : QS_ACCESS_WRITE;
}

struct target remote_target(const qs_remote *remote, uint64_t offset)
{
    return (struct target){{remote->token[0], {remote->token[1], remote->token[2]}}, offset};
}

static qs_status add_pieces(struct op *op, const qs_piece *pieces, size_t count)
{
    uint64_t now_ns = 0;

    if (count > QS_MAX_RANGES)
        return FAIL(QS_TOO_BIG, "the batch has %zu pieces; split it into batches of at most %d",
                    count, QS_MAX_RANGES);
    if (!pieces && count > 0)
        return fail_null("the list");
    qs_status status =
        op_reserve_segments(op, count, count > 1 ? count * sizeof(struct target) : 0);
    for (const qs_piece *piece = pieces; status == QS_OK && count > 0; piece++, count--) {
        status = piece->local || piece->size == 0 ? remote_check(piece, access_for(op), &now_ns)
                                                  : fail_null("a buffer");
        if (status == QS_OK && piece->size > QS_MAX_SIZE - op_bytes(op)->size)
            status = fail_too_many_bytes();
        if (status != QS_OK || piece->size == 0)
            continue;

        struct target *targets = op_bytes(op)->extras;
        *(targets ? &targets[op_bytes(op)->count] : &transfer_of(op)->target) =
            remote_target(piece->remote, piece->offset);
        status = op_add_segment(op, piece->local, piece->size);
    }
    return status;
}

static qs_status add_pages(struct op *op, const qs_remote *remote, const qs_pages *pages)
{
    uint64_t now_ns = 0;
    qs_status status = remote_check(&(qs_piece){remote}, access_for(op), &now_ns);

    if (status != QS_OK)
        return status;
    transfer_of(op)->target = remote_target(remote, 0);
    return paged_prepare(op, pages, remote->size);
}

/* What a call is to move: a batch of pieces, or pages of one grant. */
struct cargo {
    const qs_piece *pieces;
    size_t count;
    bool is_paged;
    const qs_remote *remote;
    const qs_pages *pages;
};

static qs_status start(qs_worker *worker, qs_event_kind kind, qs_peer owner,
                       const struct cargo *cargo, const qs_op_options *options, qs_op *handle)
{
    qs_op_options room;
    struct peer *peer = NULL;
    struct op *op = NULL;
    qs_status status =
        op_read_options(worker, &options, &room, kind == QS_EVENT_WRITE ? WRITE_FLAGS : 0);

    if (status == QS_OK && (options->flags & WRITE_FLAGS) && !(options->flags & QS_NOTIFY))
        status = FAIL(QS_INVALID, "these flags are about a write's notification; add QS_NOTIFY");
    /* A key that has died while the caller was away would cost its lane, so hear of that first. */
    if (status == QS_OK && (peer = peer_lookup(worker, owner.id)) && peer->primary &&
        peer->primary->transport->has_nic)
        worker_catch_up(worker);
    if (status == QS_OK)
        status = op_new_on_peer(worker, kind, owner, options, &peer, &op);
    if (status != QS_OK)
        return status;
    status = cargo->is_paged ? add_pages(op, cargo->remote, cargo->pages)
                             : add_pieces(op, cargo->pieces, cargo->count);
    if (status == QS_OK)
        status = op_follow_stream(op, options);
    if (status != QS_OK)
        return op_abandon(op, status);
    op->size = op_bytes(op)->size;
    op->tag = options->flags & QS_NOTIFY ? options->notify_tag : 0;
    op->data = options->flags & QS_WITH_DATA ? options->data : 0;
    op_commit(op, peer, handle);
    op_start_deadline(op);
    transfer_start(op, op->size, 0);
    if (peer->primary && !lane_has_sent_this_round(peer->primary)) {
        transfers_issue(peer);
        log_kick(peer, 0);
    }
    return QS_OK;
}

qs_status qs_readv(qs_worker *worker, qs_peer peer, const qs_piece *pieces, size_t count,
                   const qs_op_options *options, qs_op *op)
{
    return start(worker, QS_EVENT_READ, peer, &(struct cargo){pieces, count}, options, op);
}

qs_status qs_writev(qs_worker *worker, qs_peer peer, const qs_piece *pieces, size_t count,
                    const qs_op_options *options, qs_op *op)
{
    return start(worker, QS_EVENT_WRITE, peer, &(struct cargo){pieces, count}, options, op);
}

qs_status qs_read(qs_worker *worker, qs_peer peer, const qs_remote *remote, uint64_t offset,
                  void *destination, size_t size, const qs_op_options *options, qs_op *op)
{
    return qs_readv(worker, peer, &(qs_piece){remote, offset, destination, size}, 1, options, op);
}

qs_status qs_write(qs_worker *worker, qs_peer peer, const qs_remote *remote, uint64_t offset,
                   const void *source, size_t size, const qs_op_options *options, qs_op *op)
{
    return qs_writev(worker, peer, &(qs_piece){remote, offset, (void *)source, size}, 1, options,
                     op);
}

qs_status qs_read_pages(qs_worker *worker, qs_peer peer, const qs_remote *remote,
                        const qs_pages *pages, const qs_op_options *options, qs_op *op)
{
    return start(worker, QS_EVENT_READ, peer, &(struct cargo){.is_paged = true, remote, pages},
                 options, op);
}

qs_status qs_write_pages(qs_worker *worker, qs_peer peer, const qs_remote *remote,
                         const qs_pages *pages, const qs_op_options *options, qs_op *op)
{
    return start(worker, QS_EVENT_WRITE, peer, &(struct cargo){.is_paged = true, remote, pages},
                 options, op);
}
