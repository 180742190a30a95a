/* Which files a cache takes for its disk, and what it does to those that it refuses. */
#include "disk_rig.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static struct stat status_of(const struct rig *rig)
{
    struct stat status;

    assert_int_equal(stat(rig->path, &status), 0);
    return status;
}

static void assert_refused_untouched(struct rig *rig, qs_status refusal, const char *part)
{
    static uint8_t bytes[2][MIB];
    const struct timespec long_ago[2] = {{1000}, {1000}};

    assert_int_equal(chmod(rig->path, 0644), 0);
    assert_int_equal(utimensat(AT_FDCWD, rig->path, long_ago, 0), 0);
    size_t size = (size_t)status_of(rig).st_size;
    rig_read_file(rig, bytes[0], size, 0);
    assert_fails(rig_open(rig), refusal, part);
    struct stat after = status_of(rig);
    assert_int_equal(after.st_size, size);
    assert_int_equal(after.st_mode & ALLPERMS, 0644);
    assert_int_equal(after.st_mtime, 1000);
    rig_read_file(rig, bytes[1], size, 0);
    assert_memory_equal(bytes[0], bytes[1], size);
}

UNIT_TEST(disk_file_is_private_and_has_all_its_room)
{
    struct rig *rig = rig_new(MIB + 5);

    /* A new file, one of ours, and an empty one. */
    for (int i = 0; i < 3; i++) {
        rig_reopen(rig);
        struct stat status = status_of(rig);
        assert_int_equal(status.st_mode & ALLPERMS, 0600);
        assert_int_equal(status.st_size, MIB + 5);
        assert_true((uint64_t)status.st_blocks * 512 > MIB);
        assert_true(fcntl(rig->disk->file.fd, F_GETFL) & O_DIRECT);
        rig_close(rig);
        assert_int_equal(chmod(rig->path, 0666), 0);
        if (i == 1)
            assert_int_equal(truncate(rig->path, 0), 0);
    }
    rig_free(rig);
}

UNIT_TEST(disk_leaves_a_foreign_file_untouched)
{
    struct rig *rig = rig_new(MIB);

    rig_write_file(rig, "notes\n", 6, 0);
    assert_refused_untouched(rig, QS_INVALID, "not a cache's disk file");
    assert_int_equal(truncate(rig->path, 0), 0);
    assert_int_equal(truncate(rig->path, MIB), 0);
    assert_refused_untouched(rig, QS_INVALID, "not a cache's disk file");
    rig_free(rig);
}

UNIT_TEST(disk_leaves_a_later_version_untouched)
{
    struct rig *rig = rig_new_open(MIB);
    struct disk_layout layout = rig->disk->file.layout;
    uint8_t page[FORMAT_PAGE_BYTES];

    rig_close(rig);
    layout.version = 2;
    format_header_encode(&layout, page);
    rig_write_file(rig, page, sizeof(page), FORMAT_PAGE_BYTES);
    assert_refused_untouched(rig, QS_INCOMPATIBLE, "format version 2");
    /* Nor is it taken for a damaged one of ours when no copy is whole. */
    rig_flip_bit(rig, 100);
    rig_flip_bit(rig, FORMAT_PAGE_BYTES + 100);
    assert_refused_untouched(rig, QS_INCOMPATIBLE, "format version 2");
    rig_free(rig);
}

UNIT_TEST(disk_refuses_another_size_and_gives_its_own)
{
    struct rig *rig = rig_new_open(MIB);

    rig_close(rig);
    rig->file_bytes = 2 * MIB;
    assert_refused_untouched(rig, QS_INVALID, "size of 1048576 bytes");
    rig_free(rig);
}

UNIT_TEST(disk_refuses_the_file_of_another_user)
{
    struct rig *rig = rig_new_open(MIB);

    rig_close(rig);
    if (geteuid() == 0) {
        assert_int_equal(chown(rig->path, 1, 1), 0);
        assert_refused_untouched(rig, QS_DENIED, "belongs to user 1");
    }
    rig_free(rig);
    if (geteuid() != 0)
        skip();
}

UNIT_TEST(disk_refuses_what_is_not_a_regular_file)
{
    struct rig *rig = rig_new(MIB);

    assert_int_equal(mkfifo(rig->path, 0600), 0);
    assert_fails(rig_open(rig), QS_INVALID, "not a regular file");
    assert_int_equal(remove(rig->path), 0);
    assert_int_equal(mkdir(rig->path, 0700), 0);
    assert_fails(rig_open(rig), QS_INVALID, "not a regular file");
    assert_int_equal(remove(rig->path), 0);
    assert_int_equal(symlink("nothing", rig->path), 0);
    assert_fails(rig_open(rig), QS_INVALID, "link to nothing");
    assert_int_equal(remove(rig->path), 0);
    snprintf(rig->path, sizeof(rig->path), "%s/absent/blocks", rig->folder);
    assert_fails(rig_open(rig), QS_NOT_FOUND, "make its folder");
    rig_free(rig);
}

UNIT_TEST(disk_refuses_a_size_that_it_cannot_have_and_leaves_no_file)
{
    struct rig *rig = rig_new(DISK_LEAST_BYTES - 1);
    struct statvfs system;

    assert_fails(rig_open(rig), QS_INVALID, "from 1 MiB");
    rig->file_bytes = DISK_MOST_BYTES + 1;
    assert_fails(rig_open(rig), QS_INVALID, "to 1 PiB");
    assert_int_equal(statvfs(rig->folder, &system), 0);
    rig->file_bytes = 2 * system.f_blocks * system.f_frsize;
    assert_fails(rig_open(rig), QS_NO_SPACE, "there is room for");
    rig->file_bytes = 2 * MIB;
    limit_file_size(MIB);
    qs_status status = rig_open(rig);
    restore_limits();
    assert_fails(status, QS_NO_SPACE, "ulimit -f");
    assert_int_equal(access(rig->path, F_OK), -1);
    rig_free(rig);
}

UNIT_TEST(disk_is_locked_until_its_last_queue_closes)
{
    struct rig *rig = rig_new_open(MIB);

    disk_release(rig->disk);
    rig->disk = NULL;
    assert_fails(rig_open(rig), QS_BUSY, "is in use");
    rig_put(rig, 0, 1, 100);
    rig_reopen(rig);
    assert_int_equal(rig_get(rig, 0), QS_OK);
    rig_free(rig);
}

UNIT_TEST(disk_is_not_kept_by_a_forked_child)
{
    struct rig *rig = rig_new_open(MIB);
    int status = 0;
    pid_t child = fork();

    if (child == 0)
        _exit(fcntl(rig->disk->file.fd, F_GETFD) >= 0);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    rig_free(rig);
}

static qs_status refuse_entry(void *user, const struct key *key, uint64_t size,
                              const struct disk_place *place)
{
    (void)key;
    (void)size;
    (void)place;
    ++*(unsigned *)user;
    return QS_NO_RESOURCES;
}

UNIT_TEST(disk_stays_closed_if_a_visit_fails)
{
    struct rig *rig = rig_new_open(MIB);
    unsigned visits = 0;

    rig_put(rig, 0, 2, 100);
    rig_close(rig);
    assert_fails(disk_open(rig->path, MIB, refuse_entry, &visits, &rig->disk), QS_NO_RESOURCES,
                 "cannot load");
    assert_int_equal(visits, 1);
    rig_reopen(rig);
    assert_int_equal(rig->visits, 2);
    rig_free(rig);
}

static qs_status count_entry(void *user, const struct key *key, uint64_t size,
                             const struct disk_place *place)
{
    (void)key;
    (void)size;
    (void)place;
    ((struct rig *)user)->visits++;
    return QS_OK;
}

/* A system call fails while its fourth argument, which for a read is the offset, is in a range. */
struct hindered_open {
    struct rig *rig;
    unsigned system_call;
    int error;
    uint32_t first;
    uint32_t last;
    struct failure result;
};

#define FOURTH_ARGUMENT_LOW_HALF                                                                   \
    (offsetof(struct seccomp_data, args[3]) + (BYTE_ORDER == BIG_ENDIAN ? 4 : 0))

static void *open_under_filter(void *argument)
{
    struct hindered_open *attempt = argument;
    struct rig *rig = attempt->rig;
    struct sock_filter filter[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, attempt->system_call, 0, 4),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, FOURTH_ARGUMENT_LOW_HALF),
        BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, attempt->first, 0, 2),
        BPF_JUMP(BPF_JMP | BPF_JGT | BPF_K, attempt->last, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (unsigned)attempt->error),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };

    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){COUNT_OF(filter), filter}))
        failure_format(&attempt->result, QS_BROKEN, "cannot set a seccomp filter");
    else
        keep_refusal(&attempt->result,
                     disk_open(rig->path, rig->file_bytes, count_entry, rig, &rig->disk));
    return NULL;
}

/* Opens the file on a thread of its own, so that the seccomp filter ends with it. */
static qs_status open_hindered(struct hindered_open attempt)
{
    pthread_t thread;

    assert_int_equal(pthread_create(&thread, NULL, open_under_filter, &attempt), 0);
    assert_int_equal(pthread_join(thread, NULL), 0);
    return fail_as(&attempt.result);
}

static qs_status open_without(struct rig *rig, unsigned system_call, int error)
{
    return open_hindered((struct hindered_open){rig, system_call, error, 0, UINT32_MAX});
}

UNIT_TEST(disk_opens_past_a_journal_page_that_cannot_be_read)
{
    struct rig *rig = rig_new_open(MIB);
    struct hindered_open attempt = {rig, SYS_pread64, EIO, FORMAT_HEADER_BYTES, UINT32_MAX};

    rig_put(rig, 0, 2, 100);
    rig_reopen(rig);
    rig_put(rig, 2, 3, 100);
    rig_close(rig);
    rig->visits = 0;
    assert_fails(open_hindered(attempt), QS_IO_ERROR, "cannot read");
    attempt.last = attempt.first;
    assert_int_equal(open_hindered(attempt), QS_OK);
    assert_int_equal(rig->visits, 3);
    rig_free(rig);
}

UNIT_TEST(disk_names_what_the_system_refuses_and_leaves_no_file)
{
    struct rig *rig = rig_new(MIB);

    assert_fails(open_without(rig, SYS_io_uring_setup, EPERM), QS_DENIED, "seccomp profile");
    assert_fails(open_without(rig, SYS_io_uring_enter, ENOSYS), QS_DENIED, "seccomp profile");
    assert_fails(open_without(rig, SYS_io_uring_setup, ENOMEM), QS_NO_RESOURCES, "ulimit -l");
    assert_fails(open_without(rig, SYS_fcntl, EINVAL), QS_INVALID, "refuses O_DIRECT");
    assert_fails(open_without(rig, SYS_fallocate, ENOSPC), QS_NO_SPACE, "free some space");
    assert_fails(open_without(rig, SYS_fdatasync, EIO), QS_IO_ERROR, "kernel's log");
    assert_int_equal(access(rig->path, F_OK), -1);

    rig_write_file(rig, "", 0, 0);
    assert_fails(open_without(rig, SYS_fallocate, ENOSPC), QS_NO_SPACE, "free some space");
    assert_int_equal(status_of(rig).st_size, 0);
    assert_int_equal(open_without(rig, SYS_fallocate, EOPNOTSUPP), QS_OK);
    assert_int_equal(status_of(rig).st_size, MIB);
    assert_true((uint64_t)status_of(rig).st_blocks * 512 < MIB);
    rig_free(rig);
}
