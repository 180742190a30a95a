/* One round of a put. A block becomes visible only after a read of its last byte has succeeded. */
#include "services/cache/node/listing.h"
#include "services/cache/node/put.h"
#include "services/cache/node/tier.h"

#include <stdlib.h>

/* Beyond one block, a client's unfinished blocks take at most this part of what is not held. */
#define WINDOW_DIVISOR 4

/* Whether a block fits beside the amount, with the limits divided as given. */
static bool fits(struct amount amount, uint64_t size, struct amount limit, uint64_t divisor)
{
    amount_add(&amount, size);
    return amount.bytes <= limit.bytes / divisor && amount.blocks <= limit.blocks / divisor;
}

/* While this holds, the put waits for the disk rather than evict a block that it lacks. */
static bool waits_for_disk(const struct put *put)
{
    return tier_takes_blocks(put->server->tier) &&
           qs_now_ns() < tier_waits_until_ns(put->began_ns, put->deadline_ns, put->cursor.offset);
}

static qs_status make_block(struct put *put, const struct key_reader *keys, bool spares_warm,
                            struct block **block)
{
    struct block *made = block_new(&keys->key, keys->size);
    qs_status status = made ? node_give_memory(put->server, made, spares_warm) : QS_NO_RESOURCES;

    if (status == QS_OK)
        *block = made;
    else
        free(made);
    return status;
}

/* Leases may never stop ending, so a put waits for no more of them than it found. */
static bool awaits_memory(const struct put *put, bool uses_disk)
{
    const qs_cache_server *server = put->server;

    return (server->leases.ending > 0 && server->leases.ended < put->awaited_leases) ||
           (uses_disk && tier_pinned(server->tier).blocks > 0);
}

/*
 * Memory that a released lease, another put or the disk is about to give back is no reason to
 * refuse. Returns STATUS_OPEN to wait.
 */
static qs_status reserve(struct put *put, const struct key_reader *keys, struct block **block)
{
    qs_cache_server *server = put->server;
    struct account *account = put->account;
    const struct store *store = &server->store;
    const struct amount reserved = server->puts.reserved;
    bool uses_disk = waits_for_disk(put);
    const struct amount unheld = {store->arena.size - store->stats.held_bytes,
                                  store->max_blocks - store->pinned_count};
    const struct amount unleased = {unheld.bytes + reserved.bytes, unheld.blocks + reserved.blocks};

    if (store_room(keys->size) > store->arena.size)
        return QS_TOO_BIG;
    /* With a disk, a batch loses nothing by evicting its own blocks. */
    if (!fits(uses_disk ? (struct amount){0} : put->kept, keys->size, unleased, 1))
        return awaits_memory(put, uses_disk) ? STATUS_OPEN : QS_AGAIN;
    if (account->reserved.blocks > 0 &&
        !fits(account->reserved, keys->size, unheld, WINDOW_DIVISOR))
        return STATUS_OPEN;
    qs_status status = make_block(put, keys, uses_disk, block);
    if (status == QS_BUSY)
        return STATUS_OPEN;
    if (status != QS_AGAIN || (!awaits_memory(put, uses_disk) && reserved.blocks == 0))
        return status;
    account->is_starved = account->reserved.blocks == 0;
    return STATUS_OPEN;
}

static void note_stored(struct put *put, size_t index, struct block *block, qs_status status)
{
    answer_set(put->answer, index, status, block->size);
    put->has_indexed |=
        listing_note_block(put->server->listing, block, put->header.flags & CALL_HAS_COPIES);
}

/* A block that is there already counts as used, so that the rest of its batch does not evict it. */
static void keep_existing(struct put *put, size_t index, struct block *block)
{
    if (is_linked(&block->link)) {
        amount_add(&put->kept, block->size);
        store_place(&put->server->store, block, NULL);
    }
    note_stored(put, index, block, QS_EXISTS);
}

/* Deals with the block at the cursor, whose key has been read. Returns false if it must wait. */
static bool take_block(struct put *put, const struct key_reader *keys)
{
    qs_cache_server *server = put->server;
    struct block *block = node_find(server, &keys->key);

    /* The put replaces a block that the disk cannot give back just now. */
    if (block && !tier_can_give(server->tier, block) &&
        store_room(keys->size) <= server->store.arena.size &&
        tier_forget(server->tier, block) == QS_OK) {
        store_remove(&server->store, block);
    } else if (block) {
        keep_existing(put, put->cursor.index, block);
        return true;
    }
    qs_status status = reserve(put, keys, &block);
    if (status != QS_OK) {
        answer_set(put->answer, put->cursor.index, status, 0);
        return status != STATUS_OPEN;
    }
    put->arrivals[put->count++] = (struct arrival){block, put->cursor.offset, put->cursor.index};
    amount_add(&put->kept, keys->size);
    amount_add(&put->account->reserved, keys->size);
    amount_add(&put->server->puts.reserved, keys->size);
    return true;
}

bool round_reserve(struct put *put)
{
    struct cursor *cursor = &put->cursor;
    uint64_t before = put->account->reserved.bytes;

    put->round = *cursor;
    put->count = put->settled = put->next = 0;
    put->block_offset = put->run_offset = 0;
    put->account->is_starved = false;
    while (cursor->index < put->header.count && put->count < STEP_PIECES &&
           put->account->reserved.bytes - before < STEP_BYTES) {
        struct key_reader keys = cursor->keys;

        key_reader_next(&keys);
        if (answer_status(put->answer, cursor->index) == STATUS_OPEN && !take_block(put, &keys))
            return put->count > 0;
        *cursor = (struct cursor){keys, cursor->index + 1, cursor->offset + keys.size};
    }
    return true;
}

static qs_piece next_piece(struct put *put, uint64_t most)
{
    const struct arrival *arrival = &put->arrivals[put->next];
    const struct run *run = put->block_offset == 0 ? arrival->block->runs : put->run;
    qs_piece piece = {&put->source, arrival->offset + put->block_offset,
                      run->address + put->run_offset,
                      min_u64(most, min_u64(run->size - put->run_offset,
                                            arrival->block->size - put->block_offset))};

    put->block_offset += piece.size;
    put->run_offset += piece.size;
    put->run = put->run_offset < run->size ? run : run->next;
    if (put->run != run)
        put->run_offset = 0;
    if (put->block_offset == arrival->block->size) {
        put->block_offset = put->run_offset = 0;
        put->next++;
    }
    return piece;
}

qs_status round_read(struct put *put, qs_callback callback)
{
    qs_cache_server *server = put->server;
    qs_piece pieces[STEP_PIECES];
    size_t count = 0;

    for (uint64_t left = STEP_BYTES; left > 0 && count < STEP_PIECES && put->next < put->count;
         count++) {
        pieces[count] = next_piece(put, left);
        left -= pieces[count].size;
    }
    return qs_readv(server->worker, put->account->peer, pieces, count,
                    &QS_OP_OPTIONS(.user = put, .callback = callback, .task = server->task),
                    &put->read);
}

static void unreserve(struct put *put, struct block *block)
{
    amount_remove(&put->account->reserved, block->size);
    amount_remove(&put->server->puts.reserved, block->size);
    store_unpin(&put->server->store, block);
}

void round_settle(struct put *put)
{
    for (; put->settled < put->next; put->settled++) {
        const struct arrival *arrival = &put->arrivals[put->settled];
        struct block *kept = store_publish(&put->server->store, arrival->block);

        put->server->store.stats.puts += kept == arrival->block;
        put->server->store.stats.put_bytes += kept == arrival->block ? kept->size : 0;
        note_stored(put, arrival->index, kept, kept == arrival->block ? QS_OK : QS_EXISTS);
        unreserve(put, arrival->block);
    }
}

void round_abandon(struct put *put)
{
    for (; put->settled < put->count; put->settled++) {
        amount_remove(&put->kept, put->arrivals[put->settled].block->size);
        unreserve(put, put->arrivals[put->settled].block);
    }
    put->cursor = put->round;
}
