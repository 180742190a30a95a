#include "services/volume/read_ring.h"

#include "base/private_fd.h"

#include <errno.h>
#include <poll.h>

/* The kernel gives room for twice as many completions. */
#define MAX_READS 256
#define RETRY_NS QS_MS

void read_ring_close(struct read_ring *ring)
{
    if (!ring->is_open)
        return;
    private_fd_disown(ring->uring.ring_fd);
    io_uring_queue_exit(&ring->uring);
    ring->is_open = false;
}

/* A seccomp profile may allow the set-up and refuse the call that submits. */
static int probe(struct io_uring *uring)
{
    /* This feature came in the same kernel as plain reads. */
    if (!(uring->features & IORING_FEAT_RW_CUR_POS))
        return EOPNOTSUPP;
    io_uring_prep_nop(io_uring_get_sqe(uring));
    int result = io_uring_submit_and_wait(uring, 1);
    if (result < 0)
        return -result;
    io_uring_cq_advance(uring, io_uring_cq_ready(uring));
    return 0;
}

int read_ring_open(struct read_ring *ring, qs_worker *worker, int image_fd,
                   read_ring_function *ended)
{
    *ring = (struct read_ring){.image_fd = image_fd, .ended = ended};
    private_fd_begin();
    int error = -io_uring_queue_init(MAX_READS, &ring->uring, 0);
    if (!error)
        (void)io_uring_ring_dontfork(&ring->uring);
    private_fd_adopt(error ? -1 : ring->uring.ring_fd);
    ring->is_open = !error;
    if (!error)
        error = probe(&ring->uring);
    if (error)
        read_ring_close(ring);
    else
        ring->worker = worker;
    return error;
}

/* Passes on the reads that have ended, unless the ring has stopped. */
static void reap(struct read_ring *ring)
{
    struct io_uring_cqe *completion = NULL;

    while (io_uring_peek_cqe(&ring->uring, &completion) == 0) {
        struct disk_job *job = io_uring_cqe_get_data(completion);
        int result = completion->res;

        io_uring_cqe_seen(&ring->uring, completion);
        ring->read_count -= job != NULL;
        if (job && ring->worker)
            ring->ended(job, result >= 0 && (uint64_t)result == job->size);
    }
}

static bool watch(struct read_ring *ring);

/* A callback's own slot is free again, so the next watch or timer needs no memory. */
static void became_readable(qs_worker *worker, const qs_event *event)
{
    struct read_ring *ring = event->user;

    (void)worker;
    ring->is_watched = false;
    if (!ring->worker)
        return;
    if (ring->read_count > 0)
        watch(ring);
    reap(ring);
}

static bool watch(struct read_ring *ring)
{
    qs_op_options options =
        QS_OP_OPTIONS(.timeout_ns = QS_FOREVER, .user = ring, .callback = became_readable);

    if (!ring->is_watched)
        ring->is_watched = qs_watch(ring->worker, ring->uring.ring_fd, &options, NULL) == QS_OK;
    options.timeout_ns = RETRY_NS;
    if (!ring->is_watched)
        ring->is_watched = qs_timer(ring->worker, &options, NULL) == QS_OK;
    return ring->is_watched;
}

bool read_ring_add(struct read_ring *ring, struct disk_job *job)
{
    if (!ring->worker || ring->read_count == MAX_READS || !watch(ring))
        return false;
    struct io_uring_sqe *entry = io_uring_get_sqe(&ring->uring);
    if (!entry)
        return false;
    io_uring_prep_read(entry, ring->image_fd, job->data, (unsigned)job->size, job->request.offset);
    io_uring_sqe_set_data(entry, job);
    (void)io_uring_submit(&ring->uring);
    if (io_uring_sq_ready(&ring->uring) == 0) {
        ring->read_count++;
        return true;
    }
    /* The kernel has not taken the entry, and will with the next, so it must do nothing then. */
    io_uring_prep_nop(entry);
    io_uring_sqe_set_data(entry, NULL);
    return false;
}

void read_ring_stop(struct read_ring *ring)
{
    ring->worker = NULL;
    while (ring->read_count > 0) {
        (void)poll(&(struct pollfd){.fd = ring->uring.ring_fd, .events = POLLIN}, 1, -1);
        reap(ring);
    }
}
