/* The core's calls into the protocol, each passed to the file that deals with it. */
#include "protocol/protocol.h"

void protocol_open(qs_worker *worker, uint32_t salt)
{
    table_init(&worker->messages, HANDLE_MESSAGE, sizeof(struct message), salt);
    table_init(&worker->slices, HANDLE_SLICE, sizeof(struct slice), salt);
    matcher_open(worker, secrets_random(&worker->secrets));
    strays_open(&worker->strays, secrets_random(&worker->secrets));
}

void protocol_close(qs_worker *worker)
{
    matcher_close(&worker->matcher);
    strays_close(&worker->strays);
    table_destroy(&worker->slices);
    table_destroy(&worker->messages);
}

void protocol_post_receive(struct op *op, uint64_t tag, uint64_t tag_ignore)
{
    matcher_post(&op->worker->matcher, op, tag, tag_ignore);
}

void protocol_op_ending(struct op *op)
{
    if (op->stage == STAGE_POSTED)
        matcher_unpost(&op->worker->matcher, op);
    else if (op->stage == STAGE_OFFERED)
        send_withdraw(op);
    else if (op->stage == STAGE_MOVING)
        slices_drop_retries(op);
    else if (op->stage == STAGE_GRANTED)
        grant_ending(op);
}

NOINLINE void protocol_op_quiet(struct op *op)
{
    if (op->notice.kind == QS_EVENT_RECV)
        receive_finish(op);
}

void protocol_serve(struct peer *peer)
{
    send_waiting(peer);
    if (!list_empty(&peer->moving))
        transfers_issue(peer);
}

void protocol_association_ends(struct peer *peer)
{
    strays_disown(peer);
}

void protocol_lane_open(struct lane *lane)
{
    struct lane_traffic *traffic = &lane->traffic;
    uint64_t seed = secrets_random(&lane->worker->secrets);

    list_init(&traffic->slices);
    list_init(&traffic->binding_list);
    list_init(&traffic->view_list);
    list_init(&traffic->out.jobs);
    list_init(&traffic->fence_askers);
    map_init(&traffic->bindings, seed);
    map_init(&traffic->views, seed);
}

void protocol_lane_quiet(struct lane *lane)
{
    receipt_send(lane);
    bulk_drop_all(lane);
    slices_take_back(lane);
    bindings_drop_all(lane);
    views_drop_all(lane);
    map_destroy(&lane->traffic.bindings);
    map_destroy(&lane->traffic.views);
}

static NOINLINE void take_other(struct lane *lane, const struct frame *frame,
                                const uint8_t *payload)
{
    eviction_note_use(lane->peer);
    switch (frame->type) {
    case FRAME_WITHDRAW:
        take_withdraw(lane->peer, frame->handle);
        break;
    case FRAME_FINISH:
        take_finish(lane->peer, frame);
        break;
    case FRAME_FENCE:
        take_fence(lane->peer, frame->fence.lane);
        break;
    case FRAME_FENCED:
        take_fenced(lane->peer, frame);
        break;
    case FRAME_ASK_KEYS:
        take_ask_keys(lane, &frame->token);
        break;
    case FRAME_KEYS:
        take_keys(lane, frame, payload);
        break;
    case FRAME_REVOKE:
        take_revoke(lane, frame);
        break;
    case FRAME_REVOKED:
        take_revoked(lane, frame->handle);
        break;
    case FRAME_READ:
        take_read(lane, frame);
        break;
    case FRAME_READ_REPLY:
        take_read_reply(lane, frame);
        break;
    case FRAME_WRITE:
        take_write(lane, frame);
        break;
    default:
        assert(frame->type == FRAME_WRITE_REPLY);
        take_write_reply(lane, frame);
    }
}

void protocol_input(struct lane *lane, struct frame *frame, const uint8_t *payload)
{
    if (LIKELY(frame->type <= FRAME_OFFER))
        take_message(lane, frame, payload);
    else
        take_other(lane, frame, payload);
}
