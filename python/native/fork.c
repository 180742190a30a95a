/*
 * What a forked child has of its parent's pools. The library leaves a pool out of a child, but
 * views and arrays hold plain addresses, which must go on giving their bytes.
 *
 * So the child gets a private mapping of each chunk's file at the same address. That costs no time
 * and no memory, and the child's writes stay its own. It would show the parent's later writes, so
 * buffers are copied too, as long as that is cheap. The parent does not reuse the others while the
 * child lives.
 */
#include "native.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sys/mman.h>

#define MAX_COPIED_BYTES ((size_t)64 << 20)

/* A child that maps buffers which were not copied. */
struct child {
    LIST_ENTRY(child) link;
    uint64_t fork_number;
    int fd; /* A pipe whose other end only it and its children have, or -1 if none could be made. */
};

/* A chunk of a pool, for as long as Python has buffers in it. */
struct chunk {
    LIST_ENTRY(chunk) link;
    const struct engine *engine;
    qs_pool_info info;
    size_t buffer_count;
    char *mapping; /* During a fork: the child's, until it moves into place. May be MAP_FAILED. */
};

unsigned fork_count;

/* These are under the bells' lock, which is held across a fork. */
static TAILQ_HEAD(, buffer) buffers = TAILQ_HEAD_INITIALIZER(buffers);
static LIST_HEAD(, child) children;
static uint64_t fork_number;
static LIST_HEAD(, chunk) chunks;
static int childs_end = -1; /* Of the pipe, during a fork. */
static bool misses_a_child; /* There was no memory to note it. */

static struct chunk *find_chunk(const struct engine *engine, const qs_pool_info *info)
{
    struct chunk *chunk = LIST_FIRST(&chunks);

    while (chunk && (chunk->engine != engine || chunk->info.address != info->address))
        chunk = LIST_NEXT(chunk, link);
    if (!chunk && (chunk = malloc(sizeof(*chunk)))) {
        *chunk = (struct chunk){.engine = engine, .info = *info};
        LIST_INSERT_HEAD(&chunks, chunk, link);
    }
    return chunk;
}

bool fork_add_buffer(struct buffer *buffer, const qs_pool_info *chunk)
{
    bells_lock();
    buffer->chunk = find_chunk(buffer->engine, chunk);
    if (buffer->chunk) {
        buffer->chunk->buffer_count++;
        TAILQ_INSERT_TAIL(&buffers, buffer, link);
    }
    bells_unlock();
    return buffer->chunk != NULL;
}

void fork_remove_buffer(struct buffer *buffer)
{
    struct chunk *chunk = buffer->chunk;

    if (!chunk)
        return;
    bells_lock();
    TAILQ_REMOVE(&buffers, buffer, link);
    if (--chunk->buffer_count == 0) {
        if (engine_is_inherited(buffer->engine))
            munmap(chunk->info.address, chunk->info.size);
        LIST_REMOVE(chunk, link);
        free(chunk);
    }
    bells_unlock();
}

static void forget_child(struct child *child)
{
    LIST_REMOVE(child, link);
    close(child->fd);
    free(child);
}

static void forget_ended_children(void)
{
    for (struct child *child = LIST_FIRST(&children), *next = NULL; child; child = next) {
        next = LIST_NEXT(child, link);
        if (poll(&(struct pollfd){.fd = child->fd}, 1, 0) > 0)
            forget_child(child);
    }
}

bool fork_has_child_among(struct forks forks)
{
    if (forks.last == 0)
        return false;
    bells_lock();
    forget_ended_children();
    const struct child *child = LIST_FIRST(&children);
    while (child && (child->fork_number < forks.first || child->fork_number > forks.last))
        child = LIST_NEXT(child, link);
    bool has_child = child || misses_a_child;
    bells_unlock();
    return has_child;
}

static void watch_next_child(void)
{
    struct child *child = malloc(sizeof(*child));
    int ends[2] = {-1, -1};

    misses_a_child |= !child;
    if (!child)
        return;
    childs_end = pipe2(ends, O_CLOEXEC) == 0 ? ends[1] : -1;
    *child = (struct child){.fork_number = fork_number, .fd = ends[0]};
    LIST_INSERT_HEAD(&children, child, link);
}

/*
 * The child inherits the pool's own mapping, which keeps the addresses for it, and which is all it
 * needs if the pool has no file. The private mapping is made here since the child has no
 * descriptor.
 */
static void map_chunk(struct chunk *chunk)
{
    const qs_pool_info *info = &chunk->info;

    chunk->mapping = MAP_FAILED;
    if (engine_is_inherited(chunk->engine))
        return;
    madvise(info->address, info->size, MADV_DOFORK);
    chunk->mapping =
        mmap(NULL, info->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, info->fd, 0);
}

/* A write makes the kernel copy a page of a private mapping. */
static void copy_pages(const struct buffer *buffer)
{
    const struct chunk *chunk = buffer->chunk;
    volatile char *bytes = chunk->mapping + (buffer->address - (char *)chunk->info.address);

    for (size_t offset = 0; offset < buffer->size; offset += POOL_PAGE_BYTES)
        bytes[offset] = bytes[offset];
}

static void before_fork(void)
{
    size_t copies_left = MAX_COPIED_BYTES;
    bool shares = false;
    struct buffer *buffer = NULL;

    bells_lock();
    forget_ended_children();
    fork_number++;
    for (struct chunk *chunk = LIST_FIRST(&chunks); chunk; chunk = LIST_NEXT(chunk, link))
        map_chunk(chunk);
    TAILQ_FOREACH(buffer, &buffers, link)
    {
        size_t size = (buffer->size + POOL_PAGE_BYTES - 1) / POOL_PAGE_BYTES * POOL_PAGE_BYTES;

        if (engine_is_inherited(buffer->engine) || buffer->chunk->info.fd < 0)
            continue;
        if (size <= copies_left && buffer->chunk->mapping != MAP_FAILED) {
            copies_left -= size;
            copy_pages(buffer);
        } else {
            buffer->shared = (struct forks){
                buffer->shared.last ? buffer->shared.first : fork_number, fork_number};
            shares = true;
        }
    }
    if (shares)
        watch_next_child();
}

static void after_fork_in_parent(void)
{
    for (const struct chunk *chunk = LIST_FIRST(&chunks); chunk; chunk = LIST_NEXT(chunk, link)) {
        if (!engine_is_inherited(chunk->engine))
            madvise(chunk->info.address, chunk->info.size, MADV_DONTFORK);
        if (chunk->mapping != MAP_FAILED)
            munmap(chunk->mapping, chunk->info.size);
    }
    if (childs_end >= 0)
        close(childs_end);
    childs_end = -1;
    bells_unlock();
}

static void after_fork_in_child(void)
{
    fork_count++;
    for (const struct chunk *chunk = LIST_FIRST(&chunks); chunk; chunk = LIST_NEXT(chunk, link)) {
        if (chunk->mapping != MAP_FAILED)
            mremap(chunk->mapping, chunk->info.size, chunk->info.size,
                   MREMAP_MAYMOVE | MREMAP_FIXED, chunk->info.address);
    }
    childs_end = -1; /* It stays open for life. */
    for (struct child *child = LIST_FIRST(&children), *next = NULL; child; child = next) {
        next = LIST_NEXT(child, link);
        forget_child(child);
    }
    bells_close_inherited();
    log_reset();
    bells_unlock();
}

bool fork_watch(void)
{
    static bool is_watching;

    if (!is_watching)
        is_watching = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
    return is_watching;
}
