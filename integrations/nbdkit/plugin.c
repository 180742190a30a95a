/** @file An nbdkit plugin that shows a Quiesce volume to any NBD client. */
#define NBDKIT_API_VERSION 2
#define THREAD_MODEL NBDKIT_THREAD_MODEL_PARALLEL

#include "command_line.h"

#include <errno.h>
#include <inttypes.h>
#include <nbdkit-plugin.h>
#include <poll.h>
#include <quiesce/system.h>
#include <quiesce/volume.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#define MIN_TIMEOUT_NS QS_MS
#define MAX_TIMEOUT_NS (QS_SECOND * 3600 * 24 * 365)
/* An nbdkit that has just been told to stop, as after --run, may still be closing its client. */
#define WRITER_PATIENCE_NS (500 * QS_MS)
#define WRITER_POLL_MS 5
#define EXTENTS_AT_ONCE 256

static const char *address;
static const char *id;
static const char *label;
static char *key_file;
static uint64_t timeout_ns;
static bool read_only;
static bool takes_over;

/* All connections share one client, so their writes have one order and any flush covers all. */
static qs_volume *volume;
static qs_volume_info info = {.struct_size = sizeof info}; /* As at the open. */

static int set_timeout(const char *text)
{
    if (qs_time_parse(text, &timeout_ns) != QS_OK || timeout_ns < MIN_TIMEOUT_NS ||
        timeout_ns > MAX_TIMEOUT_NS) {
        nbdkit_error("timeout= takes a time from 1 ms to a year, such as 250ms or 5s");
        return -1;
    }
    return 0;
}

/** The path is made absolute, since a daemon changes its folder. An empty one means no key. */
static int set_key_file(const char *path)
{
    free(key_file);
    key_file = *path ? nbdkit_absolute_path(path) : strdup("");
    return key_file ? 0 : -1;
}

static int set_switch(bool *is_on, const char *text)
{
    int result = nbdkit_parse_bool(text);

    *is_on = result == 1;
    return result < 0 ? -1 : 0;
}

static int configure(const char *key, const char *value)
{
    if (strcmp(key, "address") == 0) {
        address = nbdkit_strdup_intern(value);
        return address ? 0 : -1;
    }
    if (strcmp(key, "id") == 0) {
        id = nbdkit_strdup_intern(value);
        return id ? 0 : -1;
    }
    if (strcmp(key, "timeout") == 0) {
        return set_timeout(value);
    }
    if (strcmp(key, "key-file") == 0) {
        return set_key_file(value);
    }
    if (strcmp(key, "label") == 0) {
        label = nbdkit_strdup_intern(value);
        return label ? 0 : -1;
    }
    if (strcmp(key, "take-over") == 0) {
        return set_switch(&takes_over, value);
    }
    if (strcmp(key, "read-only") == 0) {
        return set_switch(&read_only, value);
    }
    nbdkit_error("'%s' is not a parameter; give address=, id=, timeout=, key-file=, label=, "
                 "take-over= or read-only=",
                 key);
    return -1;
}

static int finish_configuring(void)
{
    /* The library would read this only after the change of folder. */
    const char *inherited = secure_getenv("QUIESCE_KEY_FILE");

    if (!address) {
        nbdkit_error("address= is missing; give the one that 'quiesce volume serve' printed");
        return -1;
    }
    read_only |= command_line_says_read_only();
    if (read_only && takes_over) {
        nbdkit_error("a read-only client cannot take over; leave out one of the two");
        return -1;
    }
    return !key_file && inherited ? set_key_file(inherited) : 0;
}

static void log_line(void *user, qs_log_level level, const char *line)
{
    (void)user;
    nbdkit_debug("quiesce: %s%s", level == QS_LOG_WARNING ? "warning: " : "", line);
}

static int open_volume(uint64_t flags)
{
    const qs_worker_options worker = QS_WORKER_OPTIONS(.key_file = key_file, .log = log_line);
    const qs_volume_options options = QS_VOLUME_OPTIONS(.worker = &worker, .timeout_ns = timeout_ns,
                                                        .id = id, .flags = flags, .label = label);

    if (qs_volume_open(address, &options, &volume) != QS_OK ||
        qs_volume_query(volume, &info) != QS_OK) {
        nbdkit_error("%s", qs_last_error());
        return -1;
    }
    nbdkit_debug("quiesce: the volume is on %s, with the id %s", qs_transport_name(info.transport),
                 info.id);
    return 0;
}

static void close_volume(void)
{
    qs_volume_close(volume);
    volume = NULL;
}

static int check_no_writer(void)
{
    uint64_t deadline_ns = qs_now_ns() + WRITER_PATIENCE_NS;

    while (info.writer[0] && qs_now_ns() < deadline_ns) {
        (void)poll(NULL, 0, WRITER_POLL_MS);
        if (qs_volume_refresh(volume) != QS_OK || qs_volume_query(volume, &info) != QS_OK) {
            nbdkit_error("%s", qs_last_error());
            return -1;
        }
    }
    if (info.writer[0]) {
        nbdkit_error("the volume has a writer already: %s; stop that one, give -r to read beside "
                     "it or take-over=true to fence it, or serve the volume with --shared",
                     info.writer);
        return -1;
    }
    return 0;
}

/**
 * A client does not survive nbdkit's fork, but after that nobody would see why it cannot open. This
 * one is read-only, so it fences nobody if nbdkit then fails to start.
 */
static int try_volume(void)
{
    int result = open_volume(QS_VOLUME_READ_ONLY);

    if (result == 0 && !read_only && !takes_over) {
        result = check_no_writer();
    }
    close_volume();
    id = info.id; /* The client that serves must find the same volume. */
    return result;
}

/** Each NBD connection takes descriptors. Raised only now, the limit does not pass to --run. */
static int start_serving(void)
{
    struct rlimit files;

    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &files);
    }
    return open_volume(read_only ? QS_VOLUME_READ_ONLY : takes_over ? QS_VOLUME_TAKE_OVER : 0);
}

static void clean_up(void)
{
    if (volume && qs_volume_query(volume, &info) == QS_OK) {
        nbdkit_debug("quiesce: %" PRIu64 " requests, %" PRIu64 " retries, %" PRIu64
                     " lane failures",
                     info.requests, info.retries, info.lane_failures);
    }
    close_volume();
}

static void unload(void)
{
    free(key_file);
}

static void *open_connection(int is_read_only)
{
    (void)is_read_only;
    return volume;
}

/** nbdkit asks once for each connection. If the server cannot say, its requests will show why. */
static int64_t get_size(void *handle)
{
    qs_volume_info now = QS_INIT(qs_volume_info);

    if (qs_volume_refresh(handle) != QS_OK) {
        nbdkit_error("cannot learn whether the volume has grown: %s", qs_last_error());
    }
    return (int64_t)(qs_volume_query(handle, &now) == QS_OK ? now.size : info.size);
}

static int can_write(void *handle)
{
    (void)handle;
    return !(info.flags & QS_VOLUME_READ_ONLY);
}

static int can_multi_conn(void *handle)
{
    (void)handle;
    return 1;
}

static int can_fua(void *handle)
{
    (void)handle;
    return NBDKIT_FUA_NATIVE;
}

static int can_cache(void *handle)
{
    (void)handle;
    return NBDKIT_CACHE_NATIVE;
}

/** NBD has few errors, and nbdkit would send any other as EINVAL, which blames the request. */
static int outcome(qs_status status)
{
    int error = qs_status_errno(status);

    if (!error) {
        return 0;
    }
    bool is_in_nbd = error == EINVAL || error == ENOSPC || error == EROFS || error == ENOMEM ||
                     status == QS_FENCED;
    nbdkit_error("%s", qs_last_error());
    nbdkit_set_error(is_in_nbd ? error : EIO);
    return -1;
}

static uint32_t volume_flags(uint32_t flags)
{
    return (flags & NBDKIT_FLAG_FUA ? QS_VOLUME_WRITE_THROUGH : 0U) |
           (flags & NBDKIT_FLAG_MAY_TRIM ? QS_VOLUME_MAY_TRIM : 0U);
}

static int read_range(void *handle, void *buffer, uint32_t size, uint64_t offset, uint32_t flags)
{
    (void)flags;
    return outcome(qs_volume_read(handle, offset, buffer, size, 0));
}

static int write_range(void *handle, const void *buffer, uint32_t size, uint64_t offset,
                       uint32_t flags)
{
    return outcome(qs_volume_write(handle, offset, buffer, size, volume_flags(flags)));
}

static int trim_range(void *handle, uint32_t size, uint64_t offset, uint32_t flags)
{
    return outcome(qs_volume_trim(handle, offset, size, volume_flags(flags)));
}

static int zero_range(void *handle, uint32_t size, uint64_t offset, uint32_t flags)
{
    return outcome(qs_volume_zero(handle, offset, size, volume_flags(flags)));
}

static int flush(void *handle, uint32_t flags)
{
    (void)flags;
    return outcome(qs_volume_flush(handle, 0));
}

static int cache_range(void *handle, uint32_t size, uint64_t offset, uint32_t flags)
{
    (void)flags;
    return outcome(qs_volume_cache(handle, offset, size, 0));
}

/** NBD allows an answer that covers only the start of the range. */
static int map_range(void *handle, uint32_t size, uint64_t offset, uint32_t flags,
                     struct nbdkit_extents *map)
{
    qs_volume_extent extents[EXTENTS_AT_ONCE];
    size_t capacity = flags & NBDKIT_FLAG_REQ_ONE ? 1 : EXTENTS_AT_ONCE;
    size_t count = 0;
    int result = outcome(qs_volume_extents(handle, offset, size, extents, capacity, &count));

    for (size_t i = 0; result == 0 && i < count; i++) {
        bool is_hole = extents[i].flags & QS_VOLUME_HOLE;
        result = nbdkit_add_extent(map, extents[i].offset, extents[i].size,
                                   is_hole ? NBDKIT_EXTENT_HOLE | NBDKIT_EXTENT_ZERO : 0);
    }
    return result;
}

static struct nbdkit_plugin plugin = {
    .name = "quiesce",
    .longname = "Quiesce volume",
    .version = QUIESCE_VERSION,
    .description = "Reaches 'quiesce volume serve' over RDMA, shared memory or TCP.",
    .config = configure,
    .config_complete = finish_configuring,
    .config_help = "address=ADDRESS  (required) The address that the server printed.\n"
                   "id=ID            Use only the volume with this id. Default: the first found.\n"
                   "timeout=TIME     How long a request waits for the server. Default 30s.\n"
                   "key-file=FILE    The shared key. Default $QUIESCE_KEY_FILE.\n"
                   "label=TEXT       How clients that are refused see this one. Default nbdkit.\n"
                   "take-over=true   Fence the volume's writer, in place of being refused.\n"
                   "read-only=true   Attach beside the writer, as with -r.",
    .magic_config_key = "address",
    .get_ready = try_volume,
    .after_fork = start_serving,
    .cleanup = clean_up,
    .unload = unload,
    .open = open_connection,
    .get_size = get_size,
    .can_write = can_write,
    .can_multi_conn = can_multi_conn,
    .can_fua = can_fua,
    .can_cache = can_cache,
    .pread = read_range,
    .pwrite = write_range,
    .trim = trim_range,
    .zero = zero_range,
    .flush = flush,
    .cache = cache_range,
    .extents = map_range,
};

/* The macro defines this, and declares it nowhere. */
NBDKIT_DLL_PUBLIC struct nbdkit_plugin *plugin_init(void);

NBDKIT_REGISTER_PLUGIN(plugin)
