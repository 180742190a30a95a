/* A grant's layout: the size of each of its arrays, and of their pages. A lane keeps a few. */
#include "access/private.h"

#define MAX_LAYOUTS 64

static size_t entries_size(uint64_t count)
{
    return count <= QS_MAX_ARRAYS ? count * WIRE_ARRAY_BYTES : 0;
}

static struct layout *lookup(const struct lane *lane, const struct token *token)
{
    LIST_FOR_EACH (layout, &traffic_of(lane)->layouts.list, struct layout, link) {
        if (memcmp(&layout->token, token, sizeof(*token)) == 0)
            return layout;
    }
    return NULL;
}

static void drop(struct lane *lane, struct layout *layout)
{
    traffic_of(lane)->layouts.count--;
    list_remove(&layout->link);
    recycler_give(&lane->worker->recycler, layout->entries, entries_size(layout->count));
    recycler_give(&lane->worker->recycler, layout, sizeof(*layout));
}

static void ask(struct lane *lane, const struct token *token)
{
    struct lane_layouts *own = &traffic_of(lane)->layouts;

    LIST_FOR_EACH (old, &own->list, struct layout, link) {
        if (own->count == MAX_LAYOUTS && old->status != QS_AGAIN)
            drop(lane, old);
    }
    if (own->count == MAX_LAYOUTS)
        return;
    struct layout *layout = recycler_take(&lane->worker->recycler, sizeof(*layout));
    if (!layout) {
        lane_fail(lane, OUT_OF_MEMORY);
        return;
    }
    *layout = (struct layout){.token = *token, .status = QS_AGAIN};
    list_append(&own->list, &layout->link);
    own->count++;
    own->asked++;
    lane_send(lane, &(struct frame){.type = FRAME_ASK_LAYOUT, .token = *token});
}

const struct layout *layout_find(struct lane *lane, const struct token *token)
{
    struct layout *layout = lookup(lane, token);

    if (layout)
        list_move_to_end(&traffic_of(lane)->layouts.list, &layout->link);
    else
        ask(lane, token);
    return layout && layout->status != QS_AGAIN ? layout : NULL;
}

bool take_layout(struct lane *lane, const struct frame *frame, const uint8_t *payload)
{
    struct layout *layout = lookup(lane, &frame->layout.token);

    if (!layout || layout->status != QS_AGAIN ||
        frame->payload_size != entries_size(frame->layout.count)) {
        lane_violation(lane, "a layout that fits no question");
        return false;
    }
    layout->count = frame->layout.count;
    if (frame->payload_size > 0 &&
        !(layout->entries = recycler_take(&lane->worker->recycler, frame->payload_size))) {
        lane_fail(lane, OUT_OF_MEMORY);
        return false;
    }
    copy_bytes(layout->entries, payload, frame->payload_size);
    layout->status =
        frame->status == QS_OK || frame->status == QS_EXPIRED || frame->status == QS_DENIED
            ? frame->status
            : QS_REVOKED;
    traffic_of(lane)->layouts.asked--;
    return true;
}

void take_ask_layout(struct lane *lane, const struct token *token)
{
    struct op *grant = NULL;
    qs_status status = grant_find(lane_peer(lane), token, &grant);
    uint64_t count = status == QS_OK ? op_bytes(grant)->count : 0;
    uint8_t *entry = lane_send(lane, &(struct frame){.type = FRAME_LAYOUT,
                                                     .status = status,
                                                     .payload_size = (uint32_t)entries_size(count),
                                                     .layout = {*token, count}});

    for (size_t i = 0; entry && i < entries_size(count) / WIRE_ARRAY_BYTES;
         i++, entry += WIRE_ARRAY_BYTES) {
        const struct segment *array = &op_bytes(grant)->segments[i];

        wire_store(entry, array->size);
        wire_store(entry + 8, array->shape ? array->shape->page_bytes : 1);
    }
}

void layouts_drop_all(struct lane *lane)
{
    LIST_DRAIN (layout, &traffic_of(lane)->layouts.list, struct layout, link)
        drop(lane, layout);
}
