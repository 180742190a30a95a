/* The pool's buffers. */
#include "memory/private.h"

#include <errno.h>
#include <stdlib.h>

/* Empty chunks are kept up to this size or to that of the live buffers, so that few are remade. */
#define KEPT_IDLE_BYTES (64 * MIB)

struct chunk {
    struct region region;
    struct link link;
    struct run border; /* No buffer crosses it. */
    uint64_t buffer_count;
};

struct buffer {
    struct extent extent;
    struct run *run; /* NULL for a public one, which is a chunk of its own. */
    struct link link;
};

static size_t page_map_size(const struct pool *pool)
{
    return pool->area.size / OS_PAGE_BYTES * sizeof(struct extent *);
}

/* Returns 0 or -errno. Each new mapping needs this again. */
static int prefer_own_node(const qs_worker *worker, void *address, uint64_t size)
{
    uint64_t option = worker->options.numa_node;

    return option ? os_prefer_node(address, size, (unsigned)(option - QS_NUMA_NODE(0))) : 0;
}

qs_status pool_open(qs_worker *worker)
{
    struct pool *pool = &worker->memory->pool;
    uint64_t size = worker->options.pool_bytes;
    pool->area = (struct pool_area){os_reserve(size), size};

    pool->pages = os_map_private(page_map_size(pool));
    LISTS_INIT(&pool->chunks, &pool->buffers);
    arena_init(&pool->arena);
    if (!pool->area.address || !pool->pages)
        return FAIL(QS_NO_RESOURCES,
                    "cannot reserve %llu bytes of addresses for the pool; lower pool_bytes, or "
                    "raise the limit on them (ulimit -v)",
                    (unsigned long long)size);
    /* Any other error means that the kernel or a container allows no choice, which does no harm. */
    if (prefer_own_node(worker, pool->area.address, size) == -EINVAL)
        return FAIL(QS_INVALID,
                    "this process can have no memory on NUMA node %llu; give numa_node as "
                    "QS_NUMA_NODE() of one that its cpuset allows, or 0",
                    (unsigned long long)(worker->options.numa_node - QS_NUMA_NODE(0)));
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

static struct chunk *chunk_of(const struct extent *extent)
{
    return CONTAINER_OF(extent->region, struct chunk, region);
}

static void free_chunk(struct chunk *chunk)
{
    os_displace(chunk->region.address, chunk->region.size);
    os_close(chunk->region.fd);
    free(chunk);
}

/* It has no buffer. */
static void remove_chunk(struct memory *memory, struct chunk *chunk)
{
    if (!chunk->region.is_public)
        arena_remove(&memory->pool.arena, &chunk->border);
    memory->pool.idle_bytes -= chunk->region.size;
    memory->handlers->region_closing(memory->worker, &chunk->region);
    list_remove(&chunk->link);
    free_chunk(chunk);
}

static void free_buffer(struct memory *memory, struct buffer *buffer)
{
    struct chunk *chunk = chunk_of(&buffer->extent);

    memory->pool.used_bytes -= buffer->extent.size;
    if (--chunk->buffer_count == 0)
        memory->pool.idle_bytes += chunk->region.size;
    if (buffer->run)
        arena_give(&memory->pool.arena, buffer->run);
    else
        remove_chunk(memory, chunk);
    list_remove(&buffer->link);
    free(buffer);
}

/* Chunks grow with their addresses, so the first ones that fit in the size are kept. */
static void keep_idle_chunks_up_to(struct memory *memory, uint64_t size)
{
    if (memory->pool.idle_bytes <= size)
        return;
    LIST_FOR_EACH (chunk, &memory->pool.chunks, struct chunk, link) {
        if (chunk->buffer_count == 0 && chunk->region.size > size)
            remove_chunk(memory, chunk);
        else if (chunk->buffer_count == 0)
            size -= chunk->region.size;
    }
}

void pool_empty(qs_worker *worker)
{
    LIST_FOR_EACH (buffer, &worker->memory->pool.buffers, struct buffer, link)
        free_buffer(worker->memory, buffer);
    keep_idle_chunks_up_to(worker->memory, 0);
}

void pool_close(struct pool *pool)
{
    os_unmap(pool->pages, page_map_size(pool));
    os_unmap(pool->area.address, pool->area.size);
}

/* The first run of addresses that no chunk has and that fits the size, or else the last. */
static struct region find_gap(struct pool *pool, uint64_t size, struct link **before)
{
    char *start = pool->area.address;

    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see a freed chunk leave the list. */
    LIST_FOR_EACH (chunk, &pool->chunks, struct chunk, link) {
        *before = &chunk->link;
        if ((uint64_t)(chunk->region.address - start) >= size)
            return (struct region){start, (uint64_t)(chunk->region.address - start)};
        start = chunk->region.address + chunk->region.size;
    }
    *before = &pool->chunks.ends;
    return (struct region){start, pool->area.size - (uint64_t)(start - pool->area.address)};
}

/* A chunk can have huge pages only if it starts at one. The pool's addresses do. */
static char *start_for_huge_pages(const struct pool *pool, struct region gap, uint64_t size)
{
    uint64_t offset = (uint64_t)(gap.address - pool->area.address);
    uint64_t skip = round_up(offset, OS_HUGE_PAGE_BYTES) - offset;

    return size >= OS_HUGE_PAGE_BYTES && size + skip <= gap.size ? gap.address + skip : gap.address;
}

/* A chunk that cannot be shared still works: peers read it as they do the heap. */
static struct chunk *new_chunk(const qs_worker *worker, char *address, uint64_t size,
                               bool is_public)
{
    struct chunk *chunk = calloc(1, sizeof(*chunk));

    if (!chunk)
        return NULL;
    chunk->region =
        (struct region){address, size, .is_pool = true, .is_public = is_public, .fd = -1};
    if ((!(worker->options.flags & QS_NO_POOL_MAPPING) &&
         os_place(address, size, &chunk->region.fd) == 0) ||
        os_place(address, size, NULL) == 0)
        return chunk;
    free(chunk);
    return NULL;
}

/* Growing by half each time keeps chunks, and so keys, few. Buffers of one size fill them exactly.
 */
static qs_status grow(qs_worker *worker, uint64_t size, bool is_public, struct chunk **added)
{
    struct pool *pool = &worker->memory->pool;
    struct link *before = NULL;

    if (find_gap(pool, size, &before).size < size)
        keep_idle_chunks_up_to(worker->memory, 0);
    struct region gap = find_gap(pool, size, &before);
    uint64_t step =
        is_public ? size : max_u64(worker->options.pool_step_bytes, pool->arena.size / 2);
    if (gap.size < size)
        return QS_AGAIN;
    if (is_public)
        gap.address = start_for_huge_pages(pool, gap, size);
    gap.size = min_u64(gap.size, (step + size - 1) / size * size);
    struct chunk *chunk = *added = new_chunk(worker, gap.address, gap.size, is_public);
    if (!chunk)
        return QS_NO_RESOURCES;
    if (!is_public && arena_add(&pool->arena, gap.address, gap.size, &chunk->border) != QS_OK) {
        free_chunk(chunk);
        return QS_NO_RESOURCES;
    }
    pool->idle_bytes += gap.size;
    prefer_own_node(worker, gap.address, gap.size);
    if (is_public)
        os_use_huge_pages(gap.address, gap.size);
    region_open(&chunk->region, worker);
    link_before(before, &chunk->link);
    return QS_OK;
}

/* Finds the buffer its place. */
static qs_status place(qs_worker *worker, struct buffer *buffer, uint64_t size, bool is_public)
{
    struct pool *pool = &worker->memory->pool;
    struct chunk *added = NULL;
    qs_status status = is_public ? QS_AGAIN : arena_take_whole(&pool->arena, size, &buffer->run);

    if (status == QS_AGAIN) {
        status = grow(worker, size, is_public, &added);
        if (status == QS_OK && !is_public)
            status = arena_take_whole(&pool->arena, size, &buffer->run);
    }
    if (status != QS_OK)
        return status;
    char *address = is_public ? added->region.address : buffer->run->address;
    LIST_FOR_EACH (chunk, &pool->chunks, struct chunk, link) {
        if (chunk->region.address <= address)
            buffer->extent = (struct extent){address, size, 0, &chunk->region};
    }
    return QS_OK;
}

static qs_status allocate(qs_worker *worker, size_t size, bool is_public, void **buffer)
{
    if (!worker || !buffer)
        return fail_null(worker ? "the place for the buffer" : "the worker");
    struct pool *pool = &worker->memory->pool;
    if (size > pool->area.size)
        return FAIL(QS_TOO_BIG, "%zu bytes can never fit in a pool of %llu; raise pool_bytes", size,
                    (unsigned long long)pool->area.size);
    size = round_up(max_u64(size, 1), OS_PAGE_BYTES);

    struct buffer *taken = calloc(1, sizeof(*taken));
    qs_status status = taken ? place(worker, taken, size, is_public) : QS_NO_RESOURCES;
    if (status != QS_OK) {
        free(taken);
        worker_log(worker, QS_LOG_INFO, "limit reached: the pool cannot give %zu bytes", size);
        return status == QS_AGAIN ? FAIL(QS_AGAIN,
                                         "the pool has no room for %zu bytes now; free buffers, or "
                                         "raise pool_bytes",
                                         size)
                                  : fail_with(status);
    }
    *buffer = taken->extent.address;
    map_pages(pool, &taken->extent, &taken->extent);
    list_append(&pool->buffers, &taken->link);
    pool->used_bytes += size;
    if (chunk_of(&taken->extent)->buffer_count++ == 0)
        pool->idle_bytes -= taken->extent.region->size;
    return QS_OK;
}

qs_status qs_alloc(qs_worker *worker, size_t size, void **buffer)
{
    return allocate(worker, size, false, buffer);
}

qs_status qs_alloc_public(qs_worker *worker, size_t size, void **buffer)
{
    return allocate(worker, size, true, buffer);
}

static qs_status find_buffer(const qs_worker *worker, const void *buffer, struct extent **extent)
{
    const struct pool *pool = &worker->memory->pool;
    uint64_t offset = (uintptr_t)buffer - (uintptr_t)pool->area.address;

    *extent = offset < pool->area.size ? pool->pages[offset / OS_PAGE_BYTES] : NULL;
    if (*extent && (*extent)->address == buffer)
        return QS_OK;
    return FAIL(QS_INVALID, "that is not a live buffer of this worker's pool; free each result "
                            "of qs_alloc() once");
}

qs_status qs_free(qs_worker *worker, void *buffer)
{
    struct extent *extent = NULL;

    if (!worker)
        return fail_null("the worker");
    if (!buffer)
        return QS_OK;
    if (find_buffer(worker, buffer, &extent) != QS_OK)
        return QS_INVALID;
    if (extent->uses > 0)
        return fail_with(QS_BUSY);
    struct memory *memory = worker->memory;
    map_pages(&memory->pool, extent, NULL);
    free_buffer(memory, CONTAINER_OF(extent, struct buffer, extent));
    keep_idle_chunks_up_to(memory, max_u64(KEPT_IDLE_BYTES, memory->pool.used_bytes));
    return QS_OK;
}

qs_status qs_pool_query(const qs_worker *worker, const void *buffer, qs_pool_info *info)
{
    struct extent *extent = NULL;

    if (!worker)
        return fail_null("the worker");
    if (find_buffer(worker, buffer, &extent) != QS_OK)
        return QS_INVALID;
    const struct region *chunk = extent->region;
    qs_pool_info full = {.fd = chunk->fd, .address = chunk->address, .size = chunk->size};
    return sized_write(info, &full, sizeof(full), "qs_pool_info");
}
