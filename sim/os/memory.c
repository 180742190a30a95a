#include "os/memory.h"

#include "os/pages.h"

#include <errno.h>

struct mapping {
    struct link link;
    struct sim_pages *pages;
};

struct shared_file {
    struct sim_file file;
    struct sim_pages *pages;
};

static void close_shared(struct sim_file *file)
{
    struct shared_file *shared = CONTAINER_OF(file, struct shared_file, file);

    sim_pages_drop(shared->pages);
    sim_free(shared);
}

static const struct sim_file_kind shared_kind = {"a shared-memory file", close_shared};

struct sim_pages *sim_pages_of_fd(int fd)
{
    struct sim_file *file = sim_file_of(fd, &shared_kind);
    struct sim_pages *pages = CONTAINER_OF(file, struct shared_file, file)->pages;

    pages->references++;
    return pages;
}

int sim_pages_to_fd(struct sim_pages *pages)
{
    struct shared_file *shared = sim_alloc(sizeof(*shared));

    shared->pages = pages;
    return sim_file_install(&shared->file, &shared_kind);
}

/* Takes over a reference. */
static void *map(struct sim_pages *pages)
{
    struct mapping *mapping = sim_alloc(sizeof(*mapping));

    mapping->pages = pages;
    list_prepend(&sim_caller()->mappings, &mapping->link);
    return pages->address;
}

static void unmap(struct mapping *mapping)
{
    sim_pages_drop(mapping->pages);
    list_remove(&mapping->link);
    sim_free(mapping);
}

static struct mapping *mapping_around(const void *address, size_t size)
{
    LIST_FOR_EACH (mapping, &sim_caller()->mappings, struct mapping, link) {
        const struct sim_pages *pages = mapping->pages;
        if (span_fits((uintptr_t)address - (uintptr_t)pages->address, size, pages->size))
            return mapping;
    }
    sim_fail("%zu bytes are given back that are not mapped", size);
}

void sim_mappings_release(struct sim_process *process)
{
    LIST_FOR_EACH (mapping, &process->mappings, struct mapping, link)
        unmap(mapping);
}

void *os_map_private(size_t size)
{
    sim_preempt();
    if (size == 0 || sim_call_fails("fault: mapping pages fails"))
        return NULL;
    struct sim_pages *pages = sim_pages_take(size, false);
    return pages ? map(pages) : NULL;
}

int os_shared_create(size_t size, enum os_sharing sharing, void **address)
{
    (void)sharing;
    sim_preempt();
    if (sim_call_fails("fault: creating shared memory fails"))
        return -EMFILE;
    struct sim_pages *pages = sim_pages_take(size, true);
    if (!pages)
        return -ENOMEM;
    *address = map(pages);
    pages->references++;
    return sim_pages_to_fd(pages);
}

void *os_reserve(size_t size)
{
    sim_preempt();
    struct sim_pages *pages =
        sim_call_fails("fault: mapping pages fails") ? NULL : sim_pages_take(size, false);
    return pages ? map(pages) : NULL;
}

/* The mapping of the reserved addresses stands for that of the file. */
int os_place(void *address, size_t size, int *fd)
{
    sim_preempt();
    struct sim_pages *reserved = mapping_around(address, size)->pages;
    if (sim_call_fails(fd ? "fault: creating shared memory fails" : "fault: mapping pages fails"))
        return -ENOMEM;
    if (fd)
        *fd = sim_pages_to_fd(sim_pages_within(reserved, address, size));
    return 0;
}

/* A peer that goes on using its mapping of them finds zeros, or the next chunk's bytes. */
void os_displace(void *address, size_t size)
{
    sim_preempt();
    mapping_around(address, size);
    sim_pages_clear(address, size);
}

int os_shared_map(int fd, size_t size, enum os_sharing sharing, void **address)
{
    (void)sharing;
    sim_preempt();
    if (fd < 0)
        return -EPROTO;
    if (sim_call_fails("fault: mapping shared memory fails"))
        return -ENOMEM;
    struct sim_pages *pages = sim_pages_of_fd(fd);
    if (pages->size != size) {
        sim_pages_drop(pages);
        return -EPROTO;
    }
    *address = map(pages);
    return 0;
}

void os_unmap(void *address, size_t size)
{
    if (!address)
        return;
    sim_preempt();
    LIST_FOR_EACH (mapping, &sim_caller()->mappings, struct mapping, link) {
        if (mapping->pages->address == address && mapping->pages->size == size) {
            unmap(mapping);
            return;
        }
    }
    sim_fail("%zu bytes are unmapped that are not one whole mapping", size);
}

void os_release_pages(void *address, size_t size)
{
    sim_preempt();
    if (!mapping_around(address, size)->pages->shared)
        memset(address, 0, size);
}

bool os_process_is_running(pid_t process)
{
    return sim_process_lives(process);
}

/* Returns how much it copied before the process died. */
static size_t copy_in_pieces(pid_t process, char *to, const char *from, size_t size)
{
    size_t piece_bytes = max_u64(size / (1 + sim_random_below(4)), 64);
    size_t done = 0;

    while (done < size && sim_process_lives(process)) {
        size_t piece = min_u64(piece_bytes, size - done);
        sim_copy_unchecked(to + done, from + done, piece);
        done += piece;
        sim_preempt();
        sim_process_is_copied(process);
    }
    return done;
}

ssize_t os_read_process(pid_t process, const struct iovec *local, size_t local_count,
                        const struct iovec *remote, size_t remote_count)
{
    const struct iovec *const local_end = local + local_count;
    const struct iovec *const remote_end = remote + remote_count;
    size_t copied = 0;

    sim_preempt();
    if (!sim_process_lives(process)) {
        sim_note("reached: a read of a dead process");
        return -ESRCH;
    }
    if (sim_traits.process_reads_denied) {
        sim_note("fault: reading a process is denied");
        return -EPERM;
    }
    for (size_t to = 0, from = 0; local < local_end && remote < remote_end;) {
        size_t run = min_u64(local->iov_len - to, remote->iov_len - from);

        copied += copy_in_pieces(process, (char *)local->iov_base + to,
                                 (const char *)remote->iov_base + from, run);
        to = to + run < local->iov_len ? to + run : 0;
        from = from + run < remote->iov_len ? from + run : 0;
        local += to == 0;
        remote += from == 0;
    }
    sim_count("reached: a read of another process");
    sim_trace("reads %zu bytes of process id %d", copied, (int)process);
    return (ssize_t)copied;
}

void os_use_huge_pages(void *address, size_t size)
{
    (void)address, (void)size;
}

int os_prefer_node(void *address, size_t size, unsigned node)
{
    (void)address, (void)size;
    return (int)node == sim_traits.memory_node ? 0 : -EINVAL;
}

void sim_set_memory_node(int node)
{
    sim_traits.memory_node = node;
}

int os_memory_node(const void *address)
{
    (void)address;
    return sim_traits.memory_node;
}
