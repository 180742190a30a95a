/* The pool's buffers. */
#include "memory/private.h"

#include <stdlib.h>

struct chunk {
    struct region region;
    struct link link;
    struct run border; /* No buffer crosses it. */
};

struct buffer {
    struct extent extent;
    struct run *run;
    struct link link;
};

static size_t page_map_size(const struct pool *pool)
{
    return pool->area.size / OS_PAGE_BYTES * sizeof(struct extent *);
}

qs_status pool_open(qs_worker *worker)
{
    struct pool *pool = &worker->memory->pool;
    uint64_t size = worker->options.pool_bytes;
    void *address = NULL;
    int fd = worker->options.flags & QS_NO_POOL_MAPPING
                 ? -1
                 : os_shared_create(size, OS_PEERS_READ, &address);

    /* A pool that cannot be shared still works: peers read it as they do the heap. */
    pool->area =
        (struct pool_area){fd < 0 ? os_map_private(size) : address, size, fd < 0 ? -1 : fd};
    pool->pages = os_map_private(page_map_size(pool));
    LISTS_INIT(&pool->chunks, &pool->buffers);
    arena_init(&pool->arena);
    if (!pool->area.address || !pool->pages)
        return FAIL(QS_NO_RESOURCES,
                    "cannot reserve %llu bytes of addresses for the pool; lower pool_bytes, or "
                    "raise the limit on them (ulimit -v)",
                    (unsigned long long)size);
    return QS_OK;
}

const struct pool_area *pool_area(const qs_worker *worker)
{
    return &worker->memory->pool.area;
}

uint64_t pool_used_bytes(const qs_worker *worker)
{
    return worker->memory->pool.used_bytes;
}

static void map_pages(struct pool *pool, const struct extent *extent, struct extent *value)
{
    struct extent **page =
        pool->pages + (uint64_t)(extent->address - pool->area.address) / OS_PAGE_BYTES;

    for (uint64_t i = 0; i < extent->size / OS_PAGE_BYTES; i++)
        page[i] = value;
}

static void free_buffer(struct pool *pool, struct buffer *buffer)
{
    pool->used_bytes -= buffer->extent.size;
    arena_give(&pool->arena, buffer->run);
    list_remove(&buffer->link);
    free(buffer);
}

static void remove_empty_chunks(struct memory *memory)
{
    LIST_FOR_EACH (chunk, &memory->pool.chunks, struct chunk, link) {
        if (!arena_remove(&memory->pool.arena, &chunk->border))
            continue;
        memory->handlers->region_closing(&chunk->region);
        list_remove(&chunk->link);
        free(chunk);
    }
}

void pool_empty(qs_worker *worker)
{
    LIST_FOR_EACH (buffer, &worker->memory->pool.buffers, struct buffer, link)
        free_buffer(&worker->memory->pool, buffer);
    remove_empty_chunks(worker->memory);
}

void pool_close(struct pool *pool)
{
    os_unmap(pool->pages, page_map_size(pool));
    os_unmap(pool->area.address, pool->area.size);
    os_close(pool->area.fd);
}

static qs_status add_chunk(qs_worker *worker, struct link *before, char *address, uint64_t size)
{
    struct chunk *chunk = calloc(1, sizeof(*chunk));

    if (!chunk || arena_add(&worker->memory->pool.arena, address, size, &chunk->border) != QS_OK) {
        free(chunk);
        return QS_NO_RESOURCES;
    }
    region_open(&chunk->region, worker, address, size);
    link_before(before, &chunk->link);
    return QS_OK;
}

/*
 * Growing by half each time keeps chunks, and so keys, few. Buffers of one size fill them exactly.
 */
static qs_status grow(qs_worker *worker, uint64_t size)
{
    struct pool *pool = &worker->memory->pool;
    uint64_t step = max_u64(worker->options.pool_step_bytes, pool->arena.size / 2);
    uint64_t wanted = (step + size - 1) / size * size;
    char *gap = pool->area.address;

    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see a freed chunk leave the list. */
    LIST_FOR_EACH (chunk, &pool->chunks, struct chunk, link) {
        uint64_t room = (uint64_t)(chunk->region.address - gap);
        if (room >= size)
            return add_chunk(worker, &chunk->link, gap, min_u64(wanted, room));
        gap = chunk->region.address + chunk->region.size;
    }
    uint64_t room = pool->area.size - (uint64_t)(gap - pool->area.address);
    return room >= size ? add_chunk(worker, &pool->chunks.ends, gap, min_u64(wanted, room))
                        : QS_AGAIN;
}

static qs_status take_run(qs_worker *worker, uint64_t size, struct run **run)
{
    qs_status status = arena_take_whole(&worker->memory->pool.arena, size, run);

    if (status != QS_AGAIN)
        return status;
    status = grow(worker, size);
    if (status == QS_AGAIN) {
        remove_empty_chunks(worker->memory);
        status = grow(worker, size);
    }
    return status == QS_OK ? arena_take_whole(&worker->memory->pool.arena, size, run) : status;
}

qs_status qs_alloc(qs_worker *worker, size_t size, void **buffer)
{
    if (!worker || !buffer)
        return fail_null(worker ? "the place for the buffer" : "the worker");
    struct pool *pool = &worker->memory->pool;
    if (size > pool->area.size)
        return FAIL(QS_TOO_BIG, "%zu bytes can never fit in a pool of %llu; raise pool_bytes", size,
                    (unsigned long long)pool->area.size);
    size = round_up(max_u64(size, 1), OS_PAGE_BYTES);
    struct buffer *taken = calloc(1, sizeof(*taken));
    qs_status status = taken ? take_run(worker, size, &taken->run) : QS_NO_RESOURCES;
    if (status != QS_OK) {
        free(taken);
        return status == QS_AGAIN ? FAIL(QS_AGAIN,
                                         "the pool has no room for %zu bytes now; free buffers, or "
                                         "raise pool_bytes",
                                         size)
                                  : fail_with(status);
    }
    *buffer = taken->run->address;
    LIST_FOR_EACH (chunk, &pool->chunks, struct chunk, link) {
        if (chunk->region.address <= taken->run->address)
            taken->extent = (struct extent){*buffer, size, 0, &chunk->region};
    }
    map_pages(pool, &taken->extent, &taken->extent);
    list_append(&pool->buffers, &taken->link);
    pool->used_bytes += size;
    return QS_OK;
}

qs_status qs_free(qs_worker *worker, void *buffer)
{
    if (!worker)
        return fail_null("the worker");
    if (!buffer)
        return QS_OK;
    struct pool *pool = &worker->memory->pool;
    uint64_t offset = (uintptr_t)buffer - (uintptr_t)pool->area.address;
    struct extent *extent = offset < pool->area.size ? pool->pages[offset / OS_PAGE_BYTES] : NULL;
    if (!extent || extent->address != buffer)
        return FAIL(QS_INVALID, "that is not a live buffer of this worker's pool; free each result "
                                "of qs_alloc() once");
    if (extent->uses > 0)
        return fail_with(QS_BUSY);
    map_pages(pool, extent, NULL);
    free_buffer(pool, CONTAINER_OF(extent, struct buffer, extent));
    return QS_OK;
}

qs_status qs_pool_query(const qs_worker *worker, qs_pool_info *info)
{
    if (!worker)
        return fail_null("the worker");
    const struct pool_area *area = pool_area(worker);
    qs_pool_info full = {.fd = area->fd, .address = area->address, .size = area->size};

    return sized_write(info, &full, sizeof(full), "qs_pool_info");
}
