/*
 * What a forked child has of its parent's pools. The library leaves a pool out of a child, but
 * views and arrays hold plain addresses, which must go on giving their bytes.
 *
 * So the child gets a private mapping of the pool's file at the same address. That costs no time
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

unsigned fork_count;

/* These are under the bells' lock, which is held across a fork. */
static TAILQ_HEAD(, buffer) buffers = TAILQ_HEAD_INITIALIZER(buffers);
static LIST_HEAD(, child) children;
static uint64_t fork_number;
static struct engine *forking_engines; /* Those with buffers, during a fork. */
static int childs_end = -1;            /* Of the pipe, the same. */
static bool misses_a_child;            /* There was no memory to note it. */

void fork_add_buffer(struct buffer *buffer)
{
    bells_lock();
    TAILQ_INSERT_TAIL(&buffers, buffer, link);
    bells_unlock();
}

void fork_remove_buffer(struct buffer *buffer)
{
    struct engine *engine = buffer->engine;

    bells_lock();
    TAILQ_REMOVE(&buffers, buffer, link);
    if (engine_is_inherited(engine) && --engine->buffer_count == 0)
        munmap(engine->span.start, engine->span.size);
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

/* Makes the engine's span take in the buffer, which starts on a page. */
static void extend_span(struct engine *engine, const struct buffer *buffer)
{
    struct span *span = &engine->span;
    char *end = buffer->address + (buffer->size > 0 ? buffer->size : 1);

    if (span->fork_number != fork_number) {
        *span = (struct span){buffer->address, .fork_number = fork_number, .next = forking_engines};
        forking_engines = engine;
    }
    if (end < span->start + span->size)
        end = span->start + span->size;
    if (buffer->address < span->start)
        span->start = buffer->address;
    span->size = (size_t)(end - span->start);
}

/*
 * The child inherits the pool's own mapping, which keeps the addresses for it, and which is all it
 * needs if the pool has no file. The private mapping is made here since the child has no
 * descriptor.
 */
static void map_span(struct engine *engine)
{
    struct span *span = &engine->span;
    size_t into_page = (uintptr_t)span->start % (size_t)getpagesize();

    span->start -= into_page;
    span->size += into_page;
    madvise(span->start, span->size, MADV_DOFORK);
    span->mapping = mmap(NULL, span->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                         engine->pool.fd, span->start - (char *)engine->pool.address);
}

/* A write makes the kernel copy a page of a private mapping. */
static void copy_pages(const struct buffer *buffer)
{
    const struct span *span = &buffer->engine->span;
    volatile char *bytes = span->mapping + (buffer->address - span->start);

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
    forking_engines = NULL;
    TAILQ_FOREACH(buffer, &buffers, link)
    {
        if (!engine_is_inherited(buffer->engine))
            extend_span(buffer->engine, buffer);
    }
    for (struct engine *engine = forking_engines; engine; engine = engine->span.next)
        map_span(engine);
    TAILQ_FOREACH(buffer, &buffers, link)
    {
        size_t size = (buffer->size + POOL_PAGE_BYTES - 1) / POOL_PAGE_BYTES * POOL_PAGE_BYTES;

        if (engine_is_inherited(buffer->engine) || buffer->engine->pool.fd < 0)
            continue;
        if (size <= copies_left && buffer->engine->span.mapping != MAP_FAILED) {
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
    for (const struct engine *engine = forking_engines; engine; engine = engine->span.next) {
        madvise(engine->span.start, engine->span.size, MADV_DONTFORK);
        if (engine->span.mapping != MAP_FAILED)
            munmap(engine->span.mapping, engine->span.size);
    }
    if (childs_end >= 0)
        close(childs_end);
    childs_end = -1;
    bells_unlock();
}

static void after_fork_in_child(void)
{
    fork_count++;
    for (const struct engine *engine = forking_engines; engine; engine = engine->span.next) {
        const struct span *span = &engine->span;

        if (span->mapping != MAP_FAILED)
            mremap(span->mapping, span->size, span->size, MREMAP_MAYMOVE | MREMAP_FIXED,
                   span->start);
    }
    childs_end = -1; /* It stays open for life. */
    for (struct child *child = LIST_FIRST(&children), *next = NULL; child; child = next) {
        next = LIST_NEXT(child, link);
        forget_child(child);
    }
    bells_close_inherited();
    bells_unlock();
}

bool fork_watch(void)
{
    static bool is_watching;

    if (!is_watching)
        is_watching = pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child) == 0;
    return is_watching;
}
