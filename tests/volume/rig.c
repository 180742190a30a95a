#include "rig.h"

#include <fcntl.h>
#include <ftw.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define HASTY_TIMEOUT_NS (100 * QS_MS)
#define EMULATED_HASTY_TIMEOUT_NS (500 * QS_MS)

struct rig rig;
static qs_volume *hasty;
static int image_fd;
static int disk_fd;

void pause_or_give_up(uint64_t since_ns, const char *condition)
{
    if (qs_now_ns() - since_ns > HANG_GUARD_NS)
        FAIL("this never held: %s", condition);
    (void)poll(NULL, 0, 1);
}

static struct disk *map_disk(int fd)
{
    void *memory = mmap(NULL, sizeof(struct disk), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    assert_true(memory != MAP_FAILED);
    return memory;
}

static void listen_and_announce(qs_runner *runner)
{
    char bound[QS_ADDRESS_BYTES];
    qs_worker *worker = NULL;

    assert_status(qs_runner_enter(runner, &worker), QS_OK);
    /* The server before this one may have let go of its image and not yet of its address. */
    WAIT_UNTIL(qs_listen(worker, disk->address, bound) == QS_OK);
    qs_runner_leave(runner);
    memcpy(disk->address, bound, sizeof(bound));
    disk->listeners++;
}

int server_main(char **arguments)
{
    disk = map_disk(STDIN_FILENO);
    const qs_worker_options worker = QS_WORKER_OPTIONS(.flags = QS_NO_AUTH);
    const qs_volume_server_options options =
        QS_VOLUME_SERVER_OPTIONS(.flags = (uint32_t)strtoul(arguments[1], NULL, 10),
                                 .worker = &worker, .lock_timeout_ns = HANG_GUARD_NS,
                                 .id = disk->id[0] ? disk->id : NULL,
                                 .state_folder = disk->state_folder);
    qs_volume_server *server = NULL;
    sigset_t stop;
    int number = 0;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    qs_status status = qs_volume_server_open(arguments[0], &options, &server);
    if (status != QS_OK)
        return qs_status_errno(status);
    listen_and_announce(qs_volume_server_runner(server));
    sigwait(&stop, &number);
    return qs_status_errno(qs_volume_server_close(server));
}

void spawn_server(uint32_t flags)
{
    char flags_text[16];
    char *arguments[] = {"quiesce-volume-test", "serve", rig.image, flags_text, NULL};
    posix_spawn_file_actions_t actions;

    snprintf(flags_text, sizeof(flags_text), "%u", flags | rig.server_flags);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, disk_fd, STDIN_FILENO);
    assert_int_equal(posix_spawn(&rig.server, "/proc/self/exe", &actions, NULL, arguments, environ),
                     0);
    posix_spawn_file_actions_destroy(&actions);
}

void start_server(uint32_t flags)
{
    int before = disk->listeners;

    spawn_server(flags);
    WAIT_UNTIL(disk->listeners > before);
}

void pause_server(void)
{
    int status = 0;

    kill(rig.server, SIGSTOP);
    assert_int_equal(waitpid(rig.server, &status, WUNTRACED), rig.server);
    assert_true(WIFSTOPPED(status));
}

int exit_status_of(pid_t server)
{
    int status = 0;

    WAIT_UNTIL(waitpid(server, &status, WNOHANG) == server);
    if (server == rig.server)
        rig.server = 0;
    return WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status);
}

void kill_server(void)
{
    kill(rig.server, SIGKILL);
    assert_int_equal(exit_status_of(rig.server), -SIGKILL);
}

int stop_server(void)
{
    kill(rig.server, SIGTERM);
    return exit_status_of(rig.server);
}

void restart_server(uint32_t flags)
{
    assert_int_equal(stop_server(), 0);
    start_server(flags);
}

const char *record_path(void)
{
    static char path[128];

    snprintf(path, sizeof(path), "/dev/shm/quiesce-volume-%u-%s", (unsigned)geteuid(),
             info_of(rig.client).id);
    return path;
}

qs_volume *hasty_client(void)
{
    const qs_volume_options options =
        QS_VOLUME_OPTIONS(.timeout_ns = getenv("QUIESCE_TEST_CLIENT_LINK")
                                            ? EMULATED_HASTY_TIMEOUT_NS
                                            : HASTY_TIMEOUT_NS);

    WAIT_UNTIL(hasty || qs_volume_open(disk->address, &options, &hasty) == 0);
    return hasty;
}

static int set_up(uint32_t server_flags)
{
    const char *folder = getenv("TMPDIR");

    rig.server_flags = server_flags;
    snprintf(rig.image, sizeof(rig.image), "%s/quiesce-image-XXXXXX", folder ? folder : "/tmp");
    image_fd = mkostemp(rig.image, O_CLOEXEC);
    assert_int_equal(ftruncate(image_fd, IMAGE_BYTES), 0);
    disk_fd = memfd_create("disk", MFD_CLOEXEC);
    assert_int_equal(ftruncate(disk_fd, sizeof(struct disk)), 0);
    disk = map_disk(disk_fd);
    snprintf(disk->address, sizeof(disk->address), "%s", rig.first_address);
    snprintf(disk->state_folder, sizeof(disk->state_folder), "%.240s.state", rig.image);
    assert_int_equal(mkdir(disk->state_folder, 0700), 0);
    start_server(0);
    return qs_volume_open(disk->address, &QS_VOLUME_OPTIONS(.timeout_ns = HANG_GUARD_NS),
                          &rig.client);
}

int rig_set_up(void **state)
{
    (void)state;
    return set_up(0);
}

int rig_set_up_shared(void **state)
{
    (void)state;
    return set_up(QS_VOLUME_SHARED);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status;
    (void)kind;
    (void)place;
    return remove(path);
}

/** A server that ends cleanly has had its memory checked, in a sanitized build. */
int rig_tear_down(void **state)
{
    const char *record = record_path();
    int status = 0;

    (void)state;
    disk->stalled_byte = 0;
    disk->stalls_reads = false;
    disk->stalls_syncs = false;
    qs_volume_close(hasty);
    hasty = NULL;
    qs_volume_close(rig.client);
    unlink(rig.image);
    close(image_fd);
    close(disk_fd);
    if (rig.server) {
        kill(rig.server, SIGCONT);
        status = stop_server();
    }
    unlink(record);
    nftw(disk->state_folder, remove_entry, 2, FTW_DEPTH | FTW_PHYS);
    return status;
}

qs_volume_info info_of(qs_volume *client)
{
    qs_volume_info info = {.struct_size = sizeof(info)};

    assert_int_equal(qs_volume_query(client, &info), 0);
    return info;
}

int write_block(qs_volume *client, int byte, uint64_t offset, uint32_t flags)
{
    uint8_t block[BLOCK_BYTES];

    memset(block, byte, sizeof(block));
    return qs_volume_write(client, offset, block, sizeof(block), flags);
}

int read_block(uint64_t offset)
{
    uint8_t block[BLOCK_BYTES];

    return qs_volume_read(rig.client, offset, block, sizeof(block), 0) == 0
               ? common_byte(block, sizeof(block))
               : MIXED_BYTES;
}

int stored_byte(uint64_t offset, size_t size)
{
    static uint8_t bytes[IMAGE_BYTES];

    assert_int_equal(lseek(image_fd, (off_t)offset, SEEK_SET), offset);
    assert_int_equal(read(image_fd, bytes, size), size);
    return common_byte(bytes, size);
}

static void *run_in_background(void *argument)
{
    struct background_call *pending = argument;

    pending->error = pending->call();
    pending->is_done = true;
    return NULL;
}

struct background_call *start_in_background(int (*call)(void))
{
    uint64_t before = info_of(rig.client).requests;
    struct background_call *pending = calloc(1, sizeof(*pending));

    if (!pending)
        FAIL("out of memory");
    pending->call = call;
    assert_int_equal(pthread_create(&pending->thread, NULL, run_in_background, pending), 0);
    WAIT_UNTIL(info_of(rig.client).requests > before);
    return pending;
}

int finish_background(struct background_call *pending)
{
    pthread_join(pending->thread, NULL);
    int error = pending->error;

    free(pending);
    return error;
}
