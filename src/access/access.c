/* Setting up this folder's parts of a worker, a peer and a lane, and routing its frames. */
#include "access/private.h"

#include <stdlib.h>

qs_status accesses_open(qs_worker *worker, const struct access_handlers *handlers, uint32_t salt)
{
    struct accesses *accesses = worker->accesses = calloc(1, sizeof(*accesses));

    if (!accesses)
        return fail_with(QS_NO_RESOURCES);
    accesses->handlers = handlers;
    table_init(&accesses->slices, HANDLE_SLICE, sizeof(struct slice), salt);
    strays_open(&accesses->strays, secrets_random(worker));
    return QS_OK;
}

void accesses_close(qs_worker *worker)
{
    if (!worker->accesses)
        return;
    strays_close(&worker->accesses->strays);
    table_destroy(&worker->accesses->slices);
    free(worker->accesses);
}

void access_peer_opened(struct peer *peer)
{
    struct access_peer *own = access_of(peer);

    own->held_writer = (struct map_entry){0};
    own->strays_seen = 0;
    own->has_guards_to_read = false;
    LISTS_INIT(&own->moving, &own->parked, &own->unstaged, &own->strays, &own->atomics);
    own->atomic_window = NULL;
    own->atomics_served = (struct atomics_served){0};
    own->staged_bytes = 0;
}

size_t access_lane_size(void)
{
    return sizeof(struct lane_traffic);
}

void access_lane_opened(struct lane *lane)
{
    struct lane_traffic *traffic = traffic_of(lane);
    uint64_t seed = secrets_random(lane->worker);

    LISTS_INIT(&traffic->slices, &traffic->export_list, &traffic->import_list, &traffic->out.jobs,
               &traffic->fence_askers, &traffic->unproven, &traffic->proving,
               &traffic->layouts.list, &traffic->served.unstaged, &traffic->served.copying);
    map_init(&traffic->exports, seed);
    map_init(&traffic->imports, seed);
}

void access_lane_quiet(struct lane *lane)
{
    receipt_send(lane);
    atomics_leave_lane(lane);
    bulk_out_drop(lane);
    bulk_in_drop(lane);
    served_drop_all(lane);
    layouts_drop_all(lane);
    slices_take_back(lane);
    exports_drop_all(lane);
    imports_drop_all(lane);
    map_destroy(&traffic_of(lane)->exports);
    map_destroy(&traffic_of(lane)->imports);
}

void access_lane_writable(struct lane *lane)
{
    traffic_of(lane)->full = false;
}

bool access_lane_is_busy(const struct lane *lane)
{
    return traffic_of(lane)->slice_count > 0 || traffic_of(lane)->imports_asked > 0 ||
           traffic_of(lane)->layouts.asked > 0;
}

bool access_lane_is_spare(const struct lane *lane)
{
    const struct lane_traffic *traffic = traffic_of(lane);

    return !access_lane_is_busy(lane) && traffic->export_count == 0 && traffic->served.count == 0 &&
           list_empty(&traffic->out.jobs);
}

size_t access_take_plain_atomic(struct lane *lane, const uint8_t *bytes, size_t at_hand)
{
    const size_t head_size = FRAME_HEADER_BYTES + ATOMIC_FIELDS_BYTES;
    uint64_t header = at_hand >= FRAME_HEADER_BYTES ? wire_load(bytes) : 0;
    uint32_t size = (uint32_t)(header >> 32);
    bool is_reply = (uint32_t)header == FRAME_ATOMIC_REPLY;

    if (!(is_reply || (uint32_t)header == FRAME_ATOMIC) ||
        size > min_u64(at_hand, WIRE_MAX_ATOMIC_BYTES) ||
        size < (is_reply ? FRAME_HEADER_BYTES : head_size) || !peer_log_comes_next(lane))
        return 0;
    peer_skip_messages(lane, size, 0);
    if (is_reply) {
        take_atomic_reply(lane, (struct atomic_reply){.payload_size = size - FRAME_HEADER_BYTES},
                          bytes + FRAME_HEADER_BYTES);
    } else {
        const struct atomic_fields fields = atomic_fields_decode(bytes + FRAME_HEADER_BYTES);

        take_atomic(lane, &fields, bytes + head_size, size - (uint32_t)head_size);
    }
    peer_note_use(lane_peer(lane));
    return size;
}

void access_take_frame(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    switch (frame->type) {
    case FRAME_ATOMIC:
        take_atomic(lane, &frame->atomic, payload, frame->payload_size);
        break;
    case FRAME_ATOMIC_REPLY:
        take_atomic_reply(
            lane, (struct atomic_reply){frame->status, frame->flags, frame->payload_size}, payload);
        break;
    case FRAME_FENCE:
        take_fence(lane_peer(lane), frame->fence.lane);
        break;
    case FRAME_FENCED:
        take_fenced(lane_peer(lane), frame);
        break;
    case FRAME_ASK_KEYS:
        if (!served_defer_keys(lane, &frame->token))
            take_ask_keys(lane, &frame->token);
        break;
    case FRAME_ASK_LAYOUT:
        take_ask_layout(lane, &frame->token);
        break;
    case FRAME_LAYOUT:
        if (take_layout(lane, frame, payload))
            transfers_unpark(lane_peer(lane));
        break;
    case FRAME_PIECES:
        take_pieces(lane, frame, payload);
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
        take_read(lane, frame, payload);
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
