#include "pair.h"

#include "gpu.h"
#include "ledger.h"
#include "service.h"
#include "variant.h"

#include <dirent.h>
#include <unistd.h>

#define ROUND_TRIP_TAG UINT64_C(0x726F756E64)

char server_address[QS_ADDRESS_BYTES];

static PER_SIDE int descriptors_before_worker;

/* librdmacm keeps each device open until exit, with one more descriptor for the device's events. */
static int count_descriptors(void)
{
    DIR *folder = opendir("/proc/self/fd");
    int count = 0;

    if (folder == NULL) {
        FAIL("Cannot list this process's descriptors.");
    }
    for (struct dirent *entry; (entry = readdir(folder)) != NULL;) {
        char target[64] = "";
        bool is_device = readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0 &&
                         strstr(target, "/infiniband/uverbs") != NULL;
        count += is_device ? -1 : 1;
    }
    closedir(folder);
    return count;
}

static void open_step(void *argument)
{
    qs_worker_options *options = argument;

    assert_null(worker);
    ledger_reset();
    set_polling(self, true);
    if (variant.uses_gpu) {
        gpu_start();
    }
    descriptors_before_worker = count_descriptors();
    options->flags |= variant.worker_flags;
    if (variant.has_key && options->key == NULL && options->key_file == NULL) {
        options->key = "the key of every side";
        options->key_size = strlen(options->key);
    }
    if (in_guest() && options->pool_step_bytes == 0) {
        options->pool_step_bytes = 256 * KIB; /* Pinning is slow under emulation. */
    }
    assert_status(qs_worker_open(options, &worker), QS_OK);
}

void open_worker(struct side *side, qs_worker_options options)
{
    RUN(side, open_step, &options);
}

static void listen_step(void *address)
{
    char bound[QS_ADDRESS_BYTES];

    if (qs_listen(worker, address, bound) != QS_OK) {
        FAIL("%s", qs_last_error());
    }
    memcpy(address, bound, sizeof bound);
}

void open_server(qs_worker_options options)
{
    fresh_address(server_address);
    open_worker(server, options);
    RUN(server, listen_step, &server_address);
}

void reopen_server(void)
{
    open_worker(server, QS_WORKER_OPTIONS());
    RUN(server, listen_step, &server_address);
}

struct op start_connect(struct side *side, uint64_t timeout_ns)
{
    struct request request = {QS_EVENT_CONNECT, nothing(side), .timeout_ns = timeout_ns};

    assert_non_null(memccpy(request.address, server_address, '\0', sizeof request.address));
    return start(request);
}

qs_peer join(struct side *side, qs_worker_options options)
{
    open_worker(side, options);
    expect(start_connect(side, 0), QS_OK);
    return await_notice(server, QS_EVENT_PEER_UP).event.peer;
}

void connect_pair_with(qs_worker_options options)
{
    open_server(options);
    join(client, options);
}

static void pass_message(struct side *from, struct side *to)
{
    struct op send = start_send(nothing(from), .tag = ROUND_TRIP_TAG);

    expect(start_recv(nothing(to), .tag = ROUND_TRIP_TAG), QS_OK);
    expect(send, QS_OK);
}

void round_trip(void)
{
    pass_message(client, server);
    pass_message(server, client);
}

static void stats_step(void *result)
{
    assert_status(qs_worker_query(worker, result), QS_OK);
}

qs_worker_stats stats(struct side *side)
{
    qs_worker_stats result = {.struct_size = sizeof result};
    RUN(side, stats_step, &result);
    return result;
}

struct stat_range {
    size_t offset;
    uint64_t least;
    uint64_t most;
    const char *name;
};

static void await_stat_step(void *argument)
{
    const struct stat_range *range = argument;
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    for (;;) {
        qs_worker_stats now = stats(self);
        uint64_t value;

        memcpy(&value, (char *)&now + range->offset, sizeof value);
        if (value >= range->least && value <= range->most) {
            return;
        }
        wait_once(limit_ns, range->name);
    }
}

void await_stat_at(struct side *side, size_t offset, uint64_t least, uint64_t most,
                   const char *name)
{
    struct stat_range range = {offset, least, most, name};
    RUN(side, await_stat_step, &range);
}

void forget_closed_worker(void)
{
    worker = NULL;
    service = NULL;
    /* NVIDIA's driver opens more of its own as it goes. */
    if (!variant.uses_gpu) {
        assert_int_equal(count_descriptors(), descriptors_before_worker);
    }
}

static void close_abruptly_step(void *unused)
{
    (void)unused;
    assert_status(qs_worker_close(worker), QS_OK);
    forget_closed_worker();
}

void close_worker_abruptly(struct side *side)
{
    run_step(side, close_abruptly_step, NULL, 0);
}

static void close_peers(void)
{
    for (qs_peer peer; ledger_take_peer(&peer);) {
        qs_op op;
        void *entry = ledger_prepare(QS_EVENT_CLOSE, 0);
        qs_status status =
            qs_close(worker, peer, &QS_OP_OPTIONS(.flags = QS_FORCE, .user = entry), &op);

        if (status != QS_STALE) {
            assert_status(status, QS_OK);
            ledger_commit(op);
        }
    }
}

static void return_to_baseline(void)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    poll_once();
    for (close_peers(); ledger_pending_count() > 0; close_peers()) {
        wait_once(limit_ns, "the last completions");
    }
    if (service != NULL) {
        await_idle_service(self);
        close_service(self);
    }
    release_all();
    await_stat(self, peers, 0, 0);
    /* A client that left in mid-handshake may go unnoticed until that times out. */
    qs_worker_stop(worker);
    await_stat(self, lanes, 0, 0);

    qs_worker_stats left = stats(self);
    assert_int_equal(left.operations, 0);
    assert_int_equal(left.unexpected_count, 0);
    assert_int_equal(left.unexpected_bytes, 0);
    assert_int_equal(left.pool_used_bytes, 0);
}

static void close_step(void *unused)
{
    (void)unused;
    if (worker != NULL) {
        return_to_baseline();
        close_worker_abruptly(self);
    }
    release_all();
}

void close_worker(struct side *side)
{
    if (is_running(side)) {
        run_step(side, close_step, NULL, 0);
    }
}
