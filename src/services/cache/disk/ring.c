#include "services/cache/disk/ring.h"

#include "base/private_fd.h"

#include <errno.h>
#include <poll.h>

#define RETRY_MS 1

static qs_status refuse(int error, struct failure *failure)
{
    char cause[128];

    if (error == ENOMEM || error == EMFILE || error == ENFILE)
        return FAIL_ERRNO_INTO(failure, error, "set up io_uring for the disk");
    return FAIL_INTO(failure, QS_DENIED,
                     "cannot use io_uring, which the disk needs: %s; use Linux 5.6 or later, allow "
                     "io_uring in the container's seccomp profile, and set the sysctl "
                     "kernel.io_uring_disabled to 0",
                     strerror_r(error, cause, sizeof(cause)));
}

static void close_uring(struct io_uring *uring)
{
    private_fd_disown(uring->ring_fd);
    io_uring_queue_exit(uring);
}

/* Nothing is registered with it, since that would count against the limit on locked memory. */
static qs_status open_uring(struct io_uring *uring, struct failure *failure)
{
    private_fd_begin();
    int result = io_uring_queue_init(DISK_RING_REQUESTS, uring, 0);
    if (result == 0)
        (void)io_uring_ring_dontfork(uring);
    private_fd_adopt(result == 0 ? uring->ring_fd : -1);
    if (result != 0)
        return refuse(-result, failure);
    /* This feature came in the same kernel as plain reads and writes. */
    if (uring->features & IORING_FEAT_RW_CUR_POS)
        return QS_OK;
    close_uring(uring);
    return refuse(EOPNOTSUPP, failure);
}

qs_status disk_ring_open(struct disk_ring *ring, const struct disk_file *file, uint8_t *buffer,
                         struct failure *failure)
{
    *ring = (struct disk_ring){.file = file, .buffer = buffer};
    return open_uring(&ring->uring, failure);
}

void disk_ring_close(struct disk_ring *ring)
{
    close_uring(&ring->uring);
}

qs_status disk_ring_probe(struct failure *failure)
{
    struct io_uring uring;

    if (open_uring(&uring, failure) != QS_OK)
        return failure->status;
    /* A seccomp profile may allow the set-up and refuse the call that submits. */
    io_uring_prep_nop(io_uring_get_sqe(&uring));
    int result = io_uring_submit(&uring);
    close_uring(&uring);
    return result < 0 ? refuse(-result, failure) : QS_OK;
}

/* Queues what is left of a request. There is an entry for each request, so one is always free. */
static void prepare(struct disk_ring *ring, struct disk_request *request)
{
    if (ring->error)
        return;
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
    uint64_t moved = request->moved_bytes;

    io_uring_prep_rw(request->writes ? IORING_OP_WRITE : IORING_OP_READ, entry, ring->file->fd,
                     request->bytes + moved, (unsigned)(request->size - moved),
                     format_data_offset(&ring->file->layout, request->position) + moved);
    io_uring_sqe_set_data(entry, request);
}

static struct disk_request *oldest(struct disk_ring *ring)
{
    return ring->taken == ring->added ? NULL : &ring->requests[ring->taken % DISK_RING_REQUESTS];
}

struct disk_request *disk_ring_add(struct disk_ring *ring, bool writes, uint64_t position,
                                   uint64_t size)
{
    const struct disk_request *first = oldest(ring);
    uint64_t start = first ? ring->buffer_end : 0;

    if (start % DISK_RING_BYTES + size > DISK_RING_BYTES)
        start = round_up(start, DISK_RING_BYTES);
    if (first && (ring->added - ring->taken == DISK_RING_REQUESTS ||
                  start + size - first->buffer_start > DISK_RING_BYTES))
        return NULL;
    struct disk_request *request = &ring->requests[ring->added++ % DISK_RING_REQUESTS];
    *request = (struct disk_request){.position = position,
                                     .size = size,
                                     .bytes = ring->buffer + start % DISK_RING_BYTES,
                                     .writes = writes,
                                     .buffer_start = start};
    ring->buffer_end = start + size;
    prepare(ring, request);
    return request;
}

/* The kernel may move some of the pages and leave the rest. Anything less is the file's end. */
static void note_result(struct disk_ring *ring, struct disk_request *request, int result)
{
    if (result < 0)
        request->error = -result;
    else if (result == 0 || (uint64_t)result % FORMAT_PAGE_BYTES != 0)
        request->error = request->writes ? EIO : ENODATA;
    else
        request->moved_bytes += (uint64_t)result;
    request->has_ended = request->error || request->moved_bytes == request->size;
    if (!request->has_ended)
        prepare(ring, request);
}

static void reap(struct disk_ring *ring)
{
    struct io_uring_cqe *completion = NULL;

    while (io_uring_peek_cqe(&ring->uring, &completion) == 0) {
        note_result(ring, io_uring_cqe_get_data(completion), completion->res);
        io_uring_cqe_seen(&ring->uring, completion);
        atomic_store_explicit(&ring->progress_ns, qs_now_ns(), memory_order_relaxed);
    }
}

static void submit(struct disk_ring *ring, bool waits)
{
    int result = io_uring_submit_and_wait(&ring->uring, waits);

    if (result == -EAGAIN || result == -EBUSY || result == -ENOMEM)
        (void)poll(NULL, 0, RETRY_MS);
    else if (result < 0 && result != -EINTR)
        ring->error = -result;
    reap(ring);
}

const struct disk_request *disk_ring_take(struct disk_ring *ring)
{
    struct disk_request *request = oldest(ring);

    if (!request)
        return NULL;
    while (!ring->error && (!request->has_ended || io_uring_sq_ready(&ring->uring) > 0))
        submit(ring, !request->has_ended);
    if (ring->error)
        request->error = ring->error;
    ring->taken++;
    return request;
}
