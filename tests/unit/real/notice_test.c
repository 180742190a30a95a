/* Notices from another version on the socket of a shared-memory lane. */
#include "fixture.h"
#include "os/socket.h"
#include "transport/shm/shm.h"
#include "wire/frame.h"

#include <stdio.h>
#include <unistd.h>

#define OTHER_VERSION 42
#define BOTH_VERSIONS "version 42 and this side version 2"
#define HANG_NS (30 * QS_SECOND)

#define POLL_UNTIL(worker, condition)                                                              \
    for (uint64_t until_ns = qs_now_ns() + HANG_NS; !(condition); qs_wait(worker, NULL, 0, QS_MS)) \
    assert_true(qs_now_ns() < until_ns)

static char warning[QS_TEXT_BYTES];

static void keep_warning(void *user, qs_log_level level, const char *line)
{
    (void)user;
    if (level == QS_LOG_WARNING)
        (void)snprintf(warning, sizeof(warning), "%s", line);
}

static const char *own_name(const char *prefix)
{
    static char name[64];

    (void)snprintf(name, sizeof(name), "%snotices-%d", prefix, (int)getpid());
    return name;
}

/* Returns a socket that is connected to a new worker. */
static int connect_to_worker(qs_worker **worker)
{
    pid_t process = 0;

    warning[0] = '\0';
    assert_int_equal(qs_worker_open(&QS_WORKER_OPTIONS(.log = keep_warning), worker), QS_OK);
    assert_int_equal(qs_listen(*worker, own_name("shm://"), NULL), QS_OK);
    return os_local_connect(own_name("quiesce/"), &process);
}

static void notify(int socket, uint32_t kind, uint32_t version, int fd)
{
    const struct shm_notice notice = {.kind = kind, .version = version};

    assert_int_equal(os_send_fds(socket, &notice, sizeof(notice), (int[]){fd, -1}), 0);
}

UNIT_TEST(notice_of_an_unknown_kind_is_ignored_and_its_descriptor_closed)
{
    qs_worker *worker = NULL;
    int socket = connect_to_worker(&worker);
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    notify(socket, SHM_NOTICE_CHUNK + 1, WIRE_VERSION, ends[1]);
    close(ends[1]);
    POLL_UNTIL(worker, is_readable(ends[0]));
    assert_string_equal(warning, "");
    assert_false(is_readable(socket));
    close(ends[0]);
    close(socket);
    assert_int_equal(qs_worker_close(worker), QS_OK);
}

UNIT_TEST(listener_refuses_a_segment_of_another_version_and_tells_its_own)
{
    qs_worker *worker = NULL;
    int socket = connect_to_worker(&worker);
    struct shm_notice answer;

    notify(socket, SHM_NOTICE_SEGMENT, OTHER_VERSION, -1);
    POLL_UNTIL(worker, warning[0]);
    assert_contains(warning, BOTH_VERSIONS);
    assert_int_equal(read(socket, &answer, sizeof(answer)), sizeof(answer));
    assert_true(answer.kind == SHM_NOTICE_SEGMENT && answer.version == WIRE_VERSION);
    close(socket);
    assert_int_equal(qs_worker_close(worker), QS_OK);
}

UNIT_TEST(dialer_names_the_version_of_a_listener_that_refuses_its_segment)
{
    int listener = os_local_listen(own_name("quiesce/"));
    qs_worker *worker = NULL;
    pid_t process = 0;
    qs_event event;
    qs_peer peer;
    qs_op connect;

    assert_int_equal(qs_worker_open(NULL, &worker), QS_OK);
    assert_int_equal(qs_connect(worker, own_name("shm://"), NULL, &peer, &connect), QS_OK);
    POLL_UNTIL(worker, is_readable(listener));
    int socket = os_local_accept(listener, &process);
    notify(socket, SHM_NOTICE_SEGMENT, OTHER_VERSION, -1);
    assert_int_equal(qs_await(worker, connect, &event), QS_INCOMPATIBLE);
    assert_contains(event.detail, BOTH_VERSIONS);
    close(socket);
    close(listener);
    assert_int_equal(qs_worker_close(worker), QS_OK);
}
