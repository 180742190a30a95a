/* Finding where in the peer's grants a run of a transfer's bytes lies. */
#include "access/private.h"

/* Pieces that touch are joined, but only so many are looked at for a list with little room. */
#define LEAST_STEPS 64

/* Returns false if there is no room. */
static bool add(struct piece_list *list, uint64_t offset, uint64_t size)
{
    struct piece *last = &list->items[list->count - (list->count > 0)];

    if (list->count > 0 && last->offset + last->size == offset)
        last->size += size;
    else if (list->count < list->capacity)
        list->items[list->count++] = (struct piece){offset, size};
    else
        return false;
    list->size += size;
    return true;
}

static void list_batch(const struct op *op, struct piece run, uint64_t steps,
                       struct piece_list *list)
{
    const struct segment *segment = op_segment_at(op, run.offset);
    const struct target *target =
        (const struct target *)op_bytes(op)->extras + (segment - op_bytes(op)->segments);

    for (uint64_t skip = run.offset - segment->offset; list->size < run.size && steps-- > 0;
         segment++, target++, skip = 0) {
        if (memcmp(&target->token, &list->token, sizeof(list->token)) != 0 ||
            !add(list, target->offset + skip, min_u64(run.size - list->size, segment->size - skip)))
            return;
    }
}

static void list_pages(const struct op *op, struct piece run, uint64_t steps,
                       struct piece_list *list)
{
    struct paged *paged = paged_of(op);
    const struct segment *segment = op_segment_at(op, run.offset);
    const uint64_t *offsets = paged_list(paged);
    const uint32_t *indexes = paged_list(paged);
    uint64_t page = (run.offset - segment->offset) / segment->shape->page_bytes;

    for (uint64_t skip = (run.offset - segment->offset) % segment->shape->page_bytes;
         list->size < run.size && steps-- > 0; skip = 0) {
        uint64_t page_bytes = segment->shape->page_bytes;
        uint64_t start = paged->arrays[segment - op_bytes(op)->segments].start +
                         (paged->has_offsets ? offsets[page] : indexes[page] * page_bytes);

        if (!add(list, start + skip, min_u64(run.size - list->size, page_bytes - skip)))
            return;
        if (++page == paged->page_count) {
            page = 0;
            segment++;
        }
    }
}

const struct token *pieces_token_at(const struct op *op, uint64_t offset)
{
    const struct target *targets = op_bytes(op)->extras;

    if (!targets || (op->flags & OP_PAGED))
        return &transfer_of(op)->target.token;
    return &targets[op_segment_at(op, offset) - op_bytes(op)->segments].token;
}

void pieces_list(const struct op *op, struct piece run, uint32_t capacity, struct piece_list *list)
{
    uint64_t steps = max_u64(LEAST_STEPS, UINT64_C(8) * capacity);

    list->token = *pieces_token_at(op, run.offset);
    list->capacity = capacity;
    list->count = 0;
    list->size = 0;
    if (op_bytes(op)->extras)
        (op->flags & OP_PAGED ? list_pages : list_batch)(op, run, steps, list);
    else
        add(list, transfer_of(op)->target.offset + run.offset, run.size);
}

void pieces_encode(const struct piece_list *list, uint8_t *bytes)
{
    for (uint32_t i = 0; i < list->count; i++, bytes += WIRE_PIECE_BYTES) {
        wire_store(bytes, list->items[i].offset);
        wire_store(bytes + 8, list->items[i].size);
    }
}
