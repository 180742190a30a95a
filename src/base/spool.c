#include "base/spool.h"

/* A quiet peer needs only a small block; a busy one gets blocks that fill a system call. */
#define FIRST_BLOCK_BYTES (2 * KIB)
#define LATER_BLOCK_BYTES (32 * KIB)

NOINLINE bool spool_grow(struct spool *spool, struct recycler *recycler, size_t size)
{
    size_t least = spool->tail ? LATER_BLOCK_BYTES : FIRST_BLOCK_BYTES;
    size_t room = recycler_room(max_u64(sizeof(struct spool_block) + size, least));
    struct spool_block *block = recycler_take(recycler, room);

    if (!block)
        return false;
    *block =
        (struct spool_block){.position = spool->end, .capacity = (uint32_t)(room - sizeof(*block))};
    if (spool->tail)
        spool->tail->next = block;
    else
        spool->head = spool->cursor = block;
    spool->tail = block;
    return true;
}

void spool_seek(struct spool *spool, uint64_t position)
{
    assert(position <= spool->end);
    assert(position >= (spool->head ? spool->head->position : spool->end));
    spool->sent = position;
    spool->cursor = spool->head;
    while (spool->cursor && spool->cursor->position + spool->cursor->used < position)
        spool->cursor = spool->cursor->next;
}

void spool_trim(struct spool *spool, struct recycler *recycler, uint64_t position)
{
    position = min_u64(position, spool->sent);
    while (spool->head && spool->head->position + spool->head->used <= position) {
        struct spool_block *block = spool->head;

        spool->head = block->next;
        if (spool->cursor == block)
            spool->cursor = block->next;
        if (spool->tail == block)
            spool->tail = NULL;
        recycler_give(recycler, block, sizeof(*block) + block->capacity);
    }
}

void spool_clear(struct spool *spool, struct recycler *recycler)
{
    spool->sent = spool->end;
    spool_trim(spool, recycler, spool->end);
    *spool = (struct spool){0};
}
