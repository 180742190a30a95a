/* A shared-memory channel's socket, set-up and end. */
#include "os/clock.h"
#include "os/memory.h"
#include "transport/acceptor.h"
#include "transport/shm/shm.h"
#include "wire/frame.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#define SOCKET_NAME_BYTES (ADDRESS_MAX_NAME_BYTES + 16)
#define NOTICES_PER_POLL 8

static const char *socket_name(const struct endpoint *endpoint, char name[SOCKET_NAME_BYTES])
{
    (void)snprintf(name, SOCKET_NAME_BYTES, "quiesce/%s", endpoint->name);
    return name;
}

void shm_lose(struct shm_channel *shm, qs_status status, const char *why)
{
    REPORT(&shm->channel, lost,
           FAILURE(status, "process %d, a peer on shared memory, %s; see its log for why",
                   (int)shm->process, why));
}

int shm_notify(struct shm_channel *shm, struct shm_notice notice, int fd)
{
    notice.version = WIRE_VERSION;
    return os_send_fds(shm->fd, &notice, sizeof(notice), (int[]){fd, -1});
}

COLD void shm_ring_bell(struct shm_channel *shm)
{
    if (atomic_exchange(&shm->theirs->asleep, 0) != 0)
        shm_notify(shm, (struct shm_notice){.kind = SHM_NOTICE_BELL}, -1);
}

static void use_segment(struct shm_channel *shm, struct shm_segment *segment, int side)
{
    shm->segment = segment;
    shm->mine = &segment->sides[side];
    shm->theirs = &segment->sides[1 - side];
    shm->produce_limit = SHM_RING_BYTES;
}

/* A listener answers with its own version, so that the dialer can name both too. */
static int refuse_version(struct shm_channel *shm, uint32_t version)
{
    shm->other_version = version;
    if (!shm->segment)
        (void)shm_notify(shm, (struct shm_notice){.kind = SHM_NOTICE_SEGMENT}, -1);
    return -EPROTONOSUPPORT;
}

/* A kind from a later version is ignored. The caller closes the descriptor. */
static int take_notice(struct shm_channel *shm, const struct shm_notice *notice, int fd)
{
    void *segment = NULL;

    if (notice->kind == SHM_NOTICE_SEGMENT && notice->version != WIRE_VERSION)
        return refuse_version(shm, notice->version);

    if (notice->kind == SHM_NOTICE_SEGMENT && !shm->segment) {
        int error = os_shared_map(fd, sizeof(struct shm_segment), OS_PEERS_WRITE, &segment);
        if (!error)
            use_segment(shm, segment, 1);
        return error;
    }
    if (notice->kind == SHM_NOTICE_MEMORY || notice->kind == SHM_NOTICE_CHUNK)
        return shm->segment ? shm_take_memory(shm, notice, fd) : -EPROTO;
    return notice->kind == SHM_NOTICE_SEGMENT ? -EPROTO : 0;
}

int shm_take_notices(struct shm_channel *shm)
{
    for (int i = 0; i < NOTICES_PER_POLL && !shm->socket_error; i++) {
        struct shm_notice notice;
        int fds[OS_MAX_PASSED_FDS];
        ssize_t size = os_receive_fds(shm->fd, &notice, sizeof(notice), fds);

        if (size == -EAGAIN)
            break;
        if (size == sizeof(notice))
            shm->socket_error = take_notice(shm, &notice, fds[0]);
        else
            shm->socket_error = size < 0 ? (int)size : (size == 0 ? -ECONNRESET : -EPROTO);
        os_close(fds[0]);
        os_close(fds[1]);
    }
    return shm->socket_error;
}

static void lose_other_end(struct shm_channel *shm)
{
    /* The word tells of a process in another container, and the check of a socket that was cut. */
    bool has_died =
        shm->theirs && !atomic_load(&shm->theirs->has_left) && !os_process_is_running(shm->process);

    if (has_died)
        REPORT(&shm->channel, died);
    shm_lose(shm, QS_PEER_CLOSED, has_died ? "has exited" : "has closed its end");
}

static void ready(struct watch *watch, unsigned readiness)
{
    struct shm_channel *shm = CONTAINER_OF(watch, struct shm_channel, watch);

    (void)readiness;
    if (shm->fd < 0)
        return;
    if (shm->connecting) {
        shm->connecting = false;
        os_poller_change(shm->channel.worker->poller, shm->fd, OS_READABLE, watch);
        REPORT(&shm->channel, connected);
        return;
    }
    int error = shm_take_notices(shm);
    REPORT(&shm->channel, signal);
    if (!error)
        return;
    /* What the peer put in the ring before it went still counts. */
    for (size_t i = 0; i <= SHM_RING_BYTES / SHM_LINE_BYTES && shm_poll(&shm->channel); i++)
        continue;
    if (error == -ECONNRESET)
        lose_other_end(shm);
    else if (error == -EPROTONOSUPPORT)
        REPORT(&shm->channel, lost,
               FAILURE(QS_INCOMPATIBLE,
                       "process %d shares memory by protocol version %u and this side "
                       "version %d; upgrade the older",
                       (int)shm->process, shm->other_version, WIRE_VERSION));
    else
        REPORT(&shm->channel, lost,
               FAILURE_OF_ERRNO(-error, "share memory with process %d", shm->process));
}

static void close_socket(struct shm_channel *shm)
{
    os_poller_remove(shm->channel.worker->poller, shm->fd);
    os_socket_close(shm->fd);
    shm->fd = -1;
}

static void shm_stop(struct channel *channel, bool linger)
{
    struct shm_channel *shm = shm_of(channel);

    (void)linger; /* The ring outlives this side. */
    if (shm->mine) {
        shm_conceal_all(shm);
        atomic_store(&shm->mine->has_left, 1);
    }
    shm->mine = NULL;
    close_socket(shm);
    REPORT(channel, quiet);
}

static void shm_release(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);

    if (shm->fd >= 0)
        close_socket(shm);
    shm_leave_memory(shm);
    free(shm->free_guards);
    os_unmap(shm->segment, sizeof(struct shm_segment));
    free(shm);
}

/* A stranger may have sent notices of its chunks, and so be counted among the mapped pools. */
static void shm_move_out(struct channel *channel)
{
    struct shm_channel *shm = shm_of(channel);

    os_poller_remove(channel->worker->poller, shm->fd);
    channel->worker->transports->mapped_pools -= shm->mapped.count > 0;
}

static int shm_move_in(struct channel *channel, qs_worker *worker)
{
    struct shm_channel *shm = shm_of(channel);

    channel->worker = worker;
    worker->transports->mapped_pools += shm->mapped.count > 0;
    shm->process_is_unreadable = worker->options.flags & QS_NO_PROCESS_READ;
    return os_poller_add(worker->poller, shm->fd, OS_READABLE, &shm->watch);
}

/* Takes over the socket. Returns 0 or -errno. */
static int open_channel(qs_worker *worker, int fd, pid_t process, const struct endpoint *remote,
                        unsigned readiness, struct shm_channel **opened)
{
    struct shm_channel *shm = malloc(sizeof(*shm));

    if (!shm) {
        os_socket_close(fd);
        return -ENOMEM;
    }
    *shm = (struct shm_channel){
        .channel = {&shm_transport, worker, NULL, *remote},
        .watch.ready = ready,
        .fd = fd,
        .process = process,
        .process_is_unreadable = worker->options.flags & QS_NO_PROCESS_READ,
    };
    int error = os_poller_add(worker->poller, fd, readiness, &shm->watch);
    if (error)
        shm_release(&shm->channel);
    else
        *opened = shm;
    return error;
}

static int offer_segment(struct shm_channel *shm)
{
    void *segment = NULL;
    int fd = os_shared_create(sizeof(struct shm_segment), OS_PEERS_WRITE, &segment);

    if (fd < 0)
        return fd;
    use_segment(shm, segment, 0);
    int error = os_random(&shm->segment->cookie, sizeof(shm->segment->cookie));
    if (!error)
        error = shm_notify(shm, (struct shm_notice){.kind = SHM_NOTICE_SEGMENT}, fd);
    os_close(fd);
    return error;
}

static qs_status shm_connect(qs_worker *worker, const struct endpoint *endpoint,
                             struct channel **channel, struct failure *failure)
{
    char text[SOCKET_NAME_BYTES];
    struct shm_channel *shm = NULL;
    pid_t process = 0;
    int fd = os_local_connect(socket_name(endpoint, text), &process);
    int error = fd < 0 ? fd : open_channel(worker, fd, process, endpoint, OS_WRITABLE, &shm);

    if (!error) {
        shm->connecting = true;
        error = offer_segment(shm);
        if (!error) {
            *channel = &shm->channel;
            return QS_OK;
        }
        shm_release(&shm->channel);
    }
    if (error == -EPERM)
        return FAIL_INTO(failure, QS_UNREACHABLE,
                         "%s belongs to another user; run both sides as one user, or use tcp://",
                         endpoint_format(endpoint, text));
    return FAIL_ERRNO_INTO(failure, -error, "connect to %s", endpoint_format(endpoint, text));
}

static int accept_one(qs_worker *worker, int listening_fd)
{
    struct endpoint remote = {.transport = QS_TRANSPORT_SHM};
    struct shm_channel *shm = NULL;
    pid_t process = 0;
    int fd = os_local_accept(listening_fd, &process);

    if (fd < 0)
        return fd;
    (void)snprintf(remote.name, sizeof(remote.name), "process-%d", (int)process);
    int error = open_channel(worker, fd, process, &remote, OS_READABLE, &shm);
    if (!error && !REPORT(&shm->channel, accepted))
        shm_release(&shm->channel);
    return error;
}

static qs_status shm_listen(qs_worker *worker, struct endpoint *endpoint,
                            struct listener **listener, struct failure *failure)
{
    char name[SOCKET_NAME_BYTES];

    return acceptor_open(worker, endpoint, os_local_listen(socket_name(endpoint, name)), accept_one,
                         listener, failure);
}

static qs_status shm_check(struct failure *failure)
{
    void *page = NULL;
    int fd = os_shared_create(OS_PAGE_BYTES, OS_PEERS_WRITE, &page);

    if (fd < 0)
        return FAIL_ERRNO_INTO(failure, -fd, "create shared memory");
    os_unmap(page, OS_PAGE_BYTES);
    os_close(fd);
    return QS_OK;
}

const struct transport shm_transport = {
    .kind = QS_TRANSPORT_SHM,
    .rank = 2,
    .eager_bytes = 64 * KIB + 256,
    .pool_eager_bytes = 16 * KIB + 256,
    .batch_bytes = 8 * KIB,
    .slice_bytes = 1 * MIB,
    .window_slices = 2,
    .request_parts = CHANNEL_MAX_PARTS,
    .check = shm_check,
    .listen = shm_listen,
    .connect = shm_connect,
    .move_out = shm_move_out,
    .move_in = shm_move_in,
    .write = shm_write,
    .can_keep = shm_can_keep,
    .write_kept = shm_write_kept,
    .finish_kept = shm_finish_kept,
    .read_kept = shm_read_kept,
    .poll = shm_poll,
    .arm = shm_arm,
    .stop = shm_stop,
    .release = shm_release,
    .expose = shm_expose,
    .key = shm_key,
    .conceal = shm_conceal,
    .key_is_dead = shm_key_is_dead,
    .post = shm_post,
    .stream_is_faster = shm_stream_is_faster,
};
