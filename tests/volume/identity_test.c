/** @file A client uses only the volume that it opened, wherever that goes. */
#include "rig.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <quiesce/rpc.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define HOST_NAME "volume.test"

static _Atomic(const char *) named_host;

/** The test's name service. */
/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved. */
__attribute__((visibility("default"))) int getaddrinfo(const char *host, const char *service,
                                                       const struct addrinfo *hints,
                                                       struct addrinfo **found)
{
    __typeof__(getaddrinfo) *real = (__typeof__(real))dlsym(RTLD_NEXT, "getaddrinfo");
    bool is_named = host && strcmp(host, HOST_NAME) == 0;
    const char *target = named_host;

    if (is_named && (!target || (hints->ai_flags & AI_NUMERICHOST)))
        return EAI_NONAME;
    return real(is_named ? target : host, service, hints, found);
}

static const char *aside(void)
{
    static char path[sizeof(rig.image) + 8];

    snprintf(path, sizeof(path), "%s.aside", rig.image);
    return path;
}

static void make_image(void)
{
    int fd = open(rig.image, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

    assert_int_equal(ftruncate(fd, IMAGE_BYTES), 0);
    close(fd);
}

static void put_another_image_in_its_place(void)
{
    assert_int_equal(rename(rig.image, aside()), 0);
    make_image();
}

/** The client may time out before it gets as far as the server. */
#define assert_refused(call)                                                                       \
    do {                                                                                           \
        qs_status status = QS_TIMED_OUT;                                                           \
        WAIT_UNTIL((status = (call)) != QS_TIMED_OUT);                                             \
        assert_error(status, QS_STALE, "has the volume");                                          \
    } while (0)

static void no_request_reaches_another_image_of_the_same_size(void **state)
{
    qs_volume *client = hasty_client();
    char byte = 0;

    (void)state;
    assert_int_equal(stop_server(), 0);
    put_another_image_in_its_place();
    unlink(aside());
    start_server(0);
    int syncs = disk->syncs;
    assert_refused(write_block(client, 'A', 0, 0));
    assert_refused(qs_volume_read(client, 0, &byte, 1, 0));
    assert_refused(qs_volume_zero(client, 0, 1, 0));
    assert_refused(qs_volume_trim(client, 0, 1, 0));
    assert_refused(qs_volume_flush(client, 0));
    assert_int_equal(disk->writes, 0);
    assert_int_equal(disk->syncs, syncs);
}

/** File systems give the new file the inode number of the old one, perhaps in the same tick. */
static void image_that_is_made_again_has_a_new_id(void **state)
{
    qs_volume_info before = info_of(rig.client);

    (void)state;
    for (int i = 0; i < 4; i++) {
        qs_volume_info info = QS_INIT(qs_volume_info);
        qs_volume_server *server = NULL;
        assert_int_equal(unlink(rig.image), 0);
        make_image();
        assert_int_equal(
            qs_volume_server_open(rig.image,
                                  &QS_VOLUME_SERVER_OPTIONS(.flags = QS_VOLUME_READ_ONLY), &server),
            0);
        assert_int_equal(qs_volume_server_query(server, &info), 0);
        assert_int_equal(qs_volume_server_close(server), 0);
        assert_int_equal(info.size, IMAGE_BYTES);
        assert_string_not_equal(info.id, before.id);
        before = info;
    }
}

static void same_path_on_another_machine_is_another_image(void **state)
{
    qs_volume *client = hasty_client();

    (void)state;
    assert_int_equal(stop_server(), 0);
    disk->is_elsewhere = true;
    start_server(QS_VOLUME_READ_ONLY);
    assert_refused(qs_volume_read(client, 0, (char[1]){0}, 1, 0));
}

static void id_outlives_a_rename_and_a_reboot_and_changes_no_byte(void **state)
{
    char name[sizeof(rig.image)];

    (void)state;
    assert_int_equal(stop_server(), 0);
    snprintf(name, sizeof(name), "%.240s.renamed", rig.image);
    assert_int_equal(rename(rig.image, name), 0);
    memcpy(rig.image, name, sizeof(name));
    disk->has_rebooted = true;
    start_server(QS_VOLUME_READ_ONLY);
    assert_int_equal(read_block(0), 0);
    assert_string_equal(info_of(hasty_client()).id, info_of(rig.client).id);
    assert_int_equal(stored_byte(0, IMAGE_BYTES), 0);
}

static void moved_image_keeps_the_id_that_is_stated_and_not_unflushed_writes(void **state)
{
    qs_volume *client = NULL;

    (void)state;
    assert_int_equal(write_block(rig.client, 'A', 0, 0), 0);
    assert_int_equal(stop_server(), 0);
    put_another_image_in_its_place();
    unlink(aside());
    memcpy(disk->id, info_of(rig.client).id, sizeof(disk->id));
    start_server(0);
    assert_int_equal(write_block(rig.client, 'B', 0, 0), 0);
    assert_error(qs_volume_flush(rig.client, 0), QS_IO_ERROR, "moved");
    assert_int_equal(qs_volume_flush(rig.client, 0), 0);

    assert_int_equal(qs_volume_open(disk->address, &QS_VOLUME_OPTIONS(.id = disk->id), &client), 0);
    qs_volume_close(client);
    const qs_volume_options other = QS_VOLUME_OPTIONS(.id = "other", .timeout_ns = 200 * QS_MS);
    WAIT_UNTIL(qs_volume_open(disk->address, &other, &client) == QS_NOT_FOUND);
    assert_non_null(strstr(qs_last_error(), disk->id));
}

static int write_a(void)
{
    return write_block(rig.client, 'A', 0, 0);
}

/** Starts a write, and returns once the wrong server has refused it. */
static struct background_call *write_to_the_wrong_server(void)
{
    uint64_t retries = info_of(rig.client).retries;
    struct background_call *write = start_in_background(write_a);

    WAIT_UNTIL(write->is_done || info_of(rig.client).retries >= retries + 3);
    assert_false(write->is_done);
    assert_int_equal(disk->writes, 0);
    return write;
}

static void request_waits_out_another_volume_for_its_own(void **state)
{
    (void)state;
    assert_int_equal(stop_server(), 0);
    put_another_image_in_its_place();
    start_server(0);
    struct background_call *write = write_to_the_wrong_server();

    assert_int_equal(stop_server(), 0);
    assert_int_equal(rename(aside(), rig.image), 0);
    start_server(0);
    assert_int_equal(finish_background(write), 0);
    assert_int_equal(stored_byte(0, BLOCK_BYTES), 'A');
}

/** Opens the client by a name that leads to 127.0.0.1, and stops the server. */
static void open_by_name(void)
{
    char address[QS_ADDRESS_BYTES];

    qs_volume_close(rig.client);
    assert_int_equal(stop_server(), 0);
    snprintf(disk->address, sizeof(disk->address), "tcp://127.0.0.1:0");
    start_server(0);
    snprintf(address, sizeof(address), "tcp://" HOST_NAME "%s", strrchr(disk->address, ':'));
    named_host = "127.0.0.1";
    assert_int_equal(
        qs_volume_open(address, &QS_VOLUME_OPTIONS(.timeout_ns = HANG_GUARD_NS), &rig.client), 0);
    assert_int_equal(stop_server(), 0);
}

static void move_the_name_and_finish(struct background_call *write)
{
    strrchr(disk->address, ':')[-1] = '2';
    start_server(0);
    named_host = "127.0.0.2";
    assert_int_equal(finish_background(write), 0);
    assert_int_equal(stored_byte(0, BLOCK_BYTES), 'A');
    assert_int_equal(disk->writes, 1);
}

static void client_follows_the_name_while_another_volume_has_the_old_address(void **state)
{
    (void)state;
    open_by_name();
    put_another_image_in_its_place();
    start_server(0);
    const pid_t other = rig.server;
    struct background_call *write = write_to_the_wrong_server();

    assert_int_equal(rename(aside(), rig.image), 0);
    move_the_name_and_finish(write);
    kill(other, SIGTERM);
    assert_int_equal(exit_status_of(other), 0);
}

static void client_follows_the_name_while_another_service_has_the_old_address(void **state)
{
    qs_runner *other = NULL;
    qs_worker *worker = NULL;
    qs_server *calls = NULL;

    (void)state;
    open_by_name();
    assert_status(qs_runner_open(NULL, &other), QS_OK);
    assert_status(qs_runner_enter(other, &worker), QS_OK);
    assert_status(qs_server_open(worker, NULL, &calls), QS_OK);
    assert_status(qs_listen(worker, disk->address, NULL), QS_OK);
    qs_runner_leave(other);
    struct background_call *write = write_to_the_wrong_server();

    /* For a while the name leads nowhere. */
    uint64_t retries = info_of(rig.client).retries;
    named_host = NULL;
    WAIT_UNTIL(write->is_done || info_of(rig.client).retries >= retries + 4);
    move_the_name_and_finish(write);
    qs_runner_free(other);
}

static void forked_child_keeps_no_lock_on_the_image(void **state)
{
    const qs_volume_server_options hurried = QS_VOLUME_SERVER_OPTIONS(.lock_timeout_ns = 1);
    qs_volume_server *server = NULL;
    int status = 0;

    (void)state;
    assert_int_equal(stop_server(), 0);
    assert_int_equal(qs_volume_server_open(rig.image, NULL, &server), 0);
    pid_t child = fork();
    if (child == 0)
        _exit(raise(SIGSTOP));
    assert_int_equal(waitpid(child, &status, WUNTRACED), child);
    assert_int_equal(qs_volume_server_close(server), 0);
    qs_status reopened = qs_volume_server_open(rig.image, &hurried, &server);
    kill(child, SIGKILL);
    assert_int_equal(exit_status_of(child), -SIGKILL);
    assert_int_equal(reopened, 0);
    assert_int_equal(qs_volume_server_close(server), 0);
}

int run_identity_tests(void)
{
    const struct CMUnitTest identity[] = {
        SHARED_RIG_TEST(no_request_reaches_another_image_of_the_same_size),
        RIG_TEST(image_that_is_made_again_has_a_new_id),
        SHARED_RIG_TEST(same_path_on_another_machine_is_another_image),
        RIG_TEST(id_outlives_a_rename_and_a_reboot_and_changes_no_byte),
        SHARED_RIG_TEST(moved_image_keeps_the_id_that_is_stated_and_not_unflushed_writes),
        RIG_TEST(request_waits_out_another_volume_for_its_own),
        RIG_TEST(client_follows_the_name_while_another_volume_has_the_old_address),
        RIG_TEST(client_follows_the_name_while_another_service_has_the_old_address),
        RIG_TEST(forked_child_keeps_no_lock_on_the_image),
    };

    return cmocka_run_group_tests(identity, NULL, NULL);
}
