/*
 * The holder's side of a slice of GPU memory. Unless a NIC reaches that, a read arrives in a stage
 * and is then copied in, and a write is copied out and then issued. Each slice has its own copy, so
 * the GPU and the lanes work at the same time.
 */
#include "access/private.h"

bool staging_open(qs_worker *worker, struct slice *slice, const struct staging *from)
{
    slice->staging = recycler_take(&worker->recycler, sizeof(*slice->staging));
    if (!slice->staging)
        return false;
    slice->staging->stage = from && from->stage ? stage_share(from->stage) : NULL;
    slice->staging->stage_offset = from ? from->stage_offset : 0;
    return true;
}

void staging_close(qs_worker *worker, struct staging *staging)
{
    if (staging->stage)
        stage_drop(worker, staging->stage);
    recycler_give(&worker->recycler, staging, sizeof(*staging));
}

bool staging_add_stage(struct slice *slice, struct op *op)
{
    slice->staging->stage_offset = slice->offset;
    slice->staging->stage =
        stage_take(op->worker, slice->size, &access_of(op_peer(op))->staged_bytes);
    return slice->staging->stage != NULL;
}

/* The new slice takes over the staging. False if out of memory. */
static bool issue_again(struct op *op, struct staging *staging)
{
    struct slice *slice = slice_new(op, staging->offset, staging->copy.size);

    if (!slice)
        return false;
    slice->staging = staging;
    slice_queue(slice, op);
    return true;
}

static void copied(struct copy *copy, struct op *op, qs_status status)
{
    struct staging *staging = CONTAINER_OF(copy, struct staging, copy);

    peer_serve_soon(op_peer(op));
    if (status != QS_OK || op->state != OP_RUNNING)
        op_fail_copy(op, status);
    else if (copy->kind == COPY_IN)
        transfer_advance(op, staging->offset, copy->size);
    else if (copy->kind == COPY_NONE)
        transfer_hurry(op);
    else if (issue_again(op, staging))
        return;
    else
        op_end(op, QS_NO_RESOURCES);
    staging_close(op->worker, staging);
}

void staging_copy(struct slice *slice, struct op *op, enum copy_kind kind)
{
    struct staging *staging = slice->staging;

    staging->offset = slice->offset;
    staging->copy = (struct copy){kind, {slice->offset}, slice->size, slice_staged(slice), copied};
    slice->staging = NULL;
    copy_start(&staging->copy, op);
}
