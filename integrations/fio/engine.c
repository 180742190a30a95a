/** @file An external engine for fio. Each job is a volume's client, on the job's own thread. */
#include <config-host.h> /* fio's other headers depend on it. */

#include <fio.h>
#include <optgroup.h>
#include <quiesce/quiesce.h>

#define EVENTS_PER_POLL 16
/* The pool holds fio's buffers, and takes memory only as it is used. */
#define POOL_BYTES (UINT64_C(1) << 40)

struct settings {
    void *padding; /* fio takes an offset of zero for none. */
    char *address;
    char *id;
    char *key_file;
    char *timeout;
    unsigned takes_over;
};

#define SETTING(word, kind, field, text)                                                           \
    {                                                                                              \
        .name = (word), .lname = (word), .type = (kind), .off1 = offsetof(struct settings, field), \
        .help = (text), .category = FIO_OPT_C_ENGINE, .group = FIO_OPT_G_INVALID                   \
    }

static struct fio_option options[] = {
    SETTING("address", FIO_OPT_STR_STORE, address, "The address that the server printed"),
    SETTING("volume_id", FIO_OPT_STR_STORE, id, "Use only the volume with this id"),
    SETTING("key_file", FIO_OPT_STR_STORE, key_file, "The shared key (default $QUIESCE_KEY_FILE)"),
    SETTING("request_timeout", FIO_OPT_STR_STORE, timeout,
            "How long a request waits (default 30s)"),
    SETTING("take_over", FIO_OPT_BOOL, takes_over, "Fence the volume's writer"),
    {.name = NULL},
};

struct job {
    qs_worker *worker;
    qs_volume_client *client;
    qs_status last_failure;
    qs_event events[EVENTS_PER_POLL]; /* From the latest poll. */
    int event_count;
    int next_event;
    struct io_u *finished[]; /* What the latest get_events() found. */
};

/** Says why the last call of the library failed, and returns fio's value for a failure. */
static int fail(struct thread_data *td, qs_status status)
{
    log_err("quiesce: %s\n", qs_last_error());
    td_verror(td, qs_status_errno(status), "quiesce");
    return 1;
}

static void close_job(struct job *job)
{
    qs_op op;

    if (job->client && qs_volume_client_close(job->client, NULL, &op) == QS_OK) {
        qs_await(job->worker, op, NULL);
    }
    qs_worker_close(job->worker);
}

/** Close the job even if this fails. */
static int open_job(struct thread_data *td, struct job *job, uint64_t flags)
{
    const struct settings *settings = td->eo;
    qs_volume_options volume = QS_VOLUME_OPTIONS(.id = settings->id, .flags = flags);
    qs_op op;

    if (!settings->address) {
        log_err("quiesce: address= is missing; give the one that 'quiesce volume serve' printed\n");
        td_verror(td, EINVAL, "quiesce");
        return 1;
    }
    qs_status status =
        settings->timeout ? qs_time_parse(settings->timeout, &volume.timeout_ns) : QS_OK;
    if (status == QS_OK) {
        status = qs_worker_open(
            &QS_WORKER_OPTIONS(.pool_bytes = POOL_BYTES, .key_file = settings->key_file),
            &job->worker);
    }
    if (status == QS_OK) {
        status =
            qs_volume_client_open(job->worker, settings->address, &volume, NULL, &job->client, &op);
    }
    if (status == QS_OK) {
        status = qs_await(job->worker, op, NULL);
    }
    return status == QS_OK ? 0 : fail(td, status);
}

/** fio needs the size before it forks, which no worker survives. This client claims nothing. */
static int find_size(struct thread_data *td)
{
    qs_volume_info info = QS_INIT(qs_volume_info);
    struct job probe = {0};
    struct fio_file *file = NULL;
    unsigned index = 0;

    if (td->files_index == 0) {
        add_file(td, "quiesce", 0, 0);
        td->o.nr_files = 1;
    }
    int result = open_job(td, &probe, QS_VOLUME_READ_ONLY);
    if (result == 0) {
        qs_volume_client_query(probe.client, &info);
    }
    close_job(&probe);
    for_each_file(td, file, index)
    {
        file->real_file_size = info.size;
    }
    return result;
}

static int start_job(struct thread_data *td)
{
    const struct settings *settings = td->eo;
    struct job *job = calloc(1, sizeof(*job) + td->o.iodepth * sizeof(struct io_u *));
    bool writes = (td_write(td) || td_trim(td) || td->o.read_iolog_file) && !read_only;

    if (!job) {
        td_verror(td, ENOMEM, "quiesce");
        return 1;
    }
    td->io_ops_data = job;
    if (!writes) {
        return open_job(td, job, QS_VOLUME_READ_ONLY);
    }
    return open_job(td, job, settings->takes_over ? QS_VOLUME_TAKE_OVER : 0);
}

static void end_job(struct thread_data *td)
{
    if (td->io_ops_data) {
        close_job(td->io_ops_data);
        free(td->io_ops_data);
    }
}

/** Long transfers from the pool need no registration, and on shared memory only one copy. */
static int allocate_buffers(struct thread_data *td, size_t size)
{
    const struct job *job = td->io_ops_data;
    void *buffers = NULL;
    qs_status status = qs_alloc(job->worker, size, &buffers);

    td->orig_buffer = buffers;
    return status == QS_OK ? 0 : fail(td, status);
}

/** They go with the worker, once no operation can touch them. */
static void keep_buffers(struct thread_data *td)
{
    (void)td;
}

static qs_volume_io io_of(const struct thread_data *td, const struct io_u *unit)
{
    qs_volume_io io = QS_VOLUME_IO(.offset = unit->offset, .size = unit->xfer_buflen);

    if (ddir_sync(unit->ddir)) {
        return QS_VOLUME_IO(.action = QS_VOLUME_FLUSH);
    }
    if (unit->ddir == DDIR_READ || unit->ddir == DDIR_WRITE) {
        io.action = unit->ddir == DDIR_READ ? QS_VOLUME_READ : QS_VOLUME_WRITE;
        io.buffer = unit->xfer_buf;
    } else if (unit->ddir == DDIR_TRIM) {
        io.action = QS_VOLUME_TRIM;
    }
    if (unit->ddir != DDIR_READ && td->o.sync_io) {
        io.flags = QS_VOLUME_WRITE_THROUGH;
    }
    return io;
}

/** fio reports only an errno value. This adds the cause, once for a run of the same failure. */
static void note_failure(struct job *job, struct io_u *unit, qs_status status, const char *text)
{
    unit->error = qs_status_errno(status);
    if (status != job->last_failure) {
        log_err("quiesce: %s\n", text);
    }
    job->last_failure = status;
}

static enum fio_q_status queue(struct thread_data *td, struct io_u *unit)
{
    struct job *job = td->io_ops_data;
    const qs_volume_io io = io_of(td, unit);

    fio_ro_check(td, unit);
    qs_status status = qs_volume_client_start(job->client, &io, &QS_OP_OPTIONS(.user = unit), NULL);
    if (status == QS_OK) {
        return FIO_Q_QUEUED;
    }
    if (status == QS_AGAIN) {
        return FIO_Q_BUSY;
    }
    note_failure(job, unit, status, qs_last_error());
    return FIO_Q_COMPLETED;
}

static uint64_t deadline_of(const struct timespec *timeout)
{
    return timeout
               ? qs_now_ns() + (uint64_t)timeout->tv_sec * QS_SECOND + (uint64_t)timeout->tv_nsec
               : QS_FOREVER;
}

static uint64_t time_until(uint64_t deadline_ns)
{
    if (deadline_ns == QS_FOREVER) {
        return QS_FOREVER;
    }
    uint64_t now_ns = qs_now_ns();
    return deadline_ns > now_ns ? deadline_ns - now_ns : 0;
}

/** Returns the next request that the latest poll completed, or NULL. */
static struct io_u *take_completion(struct job *job)
{
    while (job->next_event < job->event_count) {
        const qs_event *event = &job->events[job->next_event++];

        if (event->op.id == 0) {
            continue; /* News of the peer. */
        }
        if (event->status != QS_OK) {
            note_failure(job, event->user, event->status, event->detail);
        }
        return event->user;
    }
    return NULL;
}

/**
 * By default fio takes one completion and then queues one request. Polling only when the last
 * poll's events are used up lets those requests leave together, in one system call on TCP.
 */
static int get_events(struct thread_data *td, unsigned least, unsigned most,
                      const struct timespec *timeout)
{
    struct job *job = td->io_ops_data;
    uint64_t deadline_ns = deadline_of(timeout);
    bool has_polled = false;
    unsigned found = 0;

    while (found < most && found < td->o.iodepth) {
        struct io_u *unit = take_completion(job);
        if (unit) {
            job->finished[found++] = unit;
            continue;
        }
        uint64_t wait_ns = found < least ? time_until(deadline_ns) : 0;
        if (wait_ns == 0 && (has_polled || found > 0)) {
            break;
        }
        job->next_event = 0;
        job->event_count = wait_ns > 0 ? qs_wait(job->worker, job->events, EVENTS_PER_POLL, wait_ns)
                                       : qs_poll(job->worker, job->events, EVENTS_PER_POLL);
        if (job->event_count < 0) {
            return -qs_status_errno((qs_status)job->event_count);
        }
        has_polled = true;
    }
    return (int)found;
}

static struct io_u *get_event(struct thread_data *td, int index)
{
    const struct job *job = td->io_ops_data;

    return job->finished[index];
}

static int do_nothing(struct thread_data *td, struct fio_file *file)
{
    (void)td;
    (void)file;
    return 0;
}

/* fio looks for this name. */
QS_API extern struct ioengine_ops ioengine;

struct ioengine_ops ioengine = {
    .name = "quiesce",
    .version = FIO_IOOPS_VERSION,
    .flags = FIO_DISKLESSIO | FIO_NOEXTEND | FIO_NODISKUTIL,
    .setup = find_size,
    .init = start_job,
    .cleanup = end_job,
    .iomem_alloc = allocate_buffers,
    .iomem_free = keep_buffers,
    .queue = queue,
    .getevents = get_events,
    .event = get_event,
    .open_file = do_nothing,
    .invalidate = do_nothing,
    .options = options,
    .option_struct_size = sizeof(struct settings),
};
