#include "fixture.h"

#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#define HANG_MS 30000
#define WATCHED_DESCRIPTORS 256

static struct rlimit usual_descriptors;
static struct rlimit usual_file_size;
static unsigned open_at_start;
static int file;

static bool is_open(int fd)
{
    return fcntl(fd, F_GETFD) >= 0;
}

static unsigned count_open(void)
{
    unsigned count = 0;

    for (int fd = 0; fd < WATCHED_DESCRIPTORS; fd++)
        count += is_open(fd);
    return count;
}

int unit_set_up(void **state)
{
    (void)state;
    unsetenv("QUIESCE_KEY_FILE");
    open_at_start = count_open();
    file = memfd_create("test", MFD_CLOEXEC);
    return file < 0 || getrlimit(RLIMIT_NOFILE, &usual_descriptors) != 0 ||
           getrlimit(RLIMIT_FSIZE, &usual_file_size) != 0;
}

int unit_tear_down(void **state)
{
    (void)state;
    restore_limits();
    close(file);
    assert_int_equal(count_open(), open_at_start);
    return 0;
}

void allow_descriptors(unsigned count)
{
    int limit = 0;

    for (; count > 0; limit++)
        count -= !is_open(limit);
    while (is_open(limit))
        limit++;
    struct rlimit lower = {(rlim_t)limit, usual_descriptors.rlim_max};
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &lower), 0);
}

void limit_file_size(size_t size)
{
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, usual_file_size.rlim_max}), 0);
}

void restore_limits(void)
{
    assert_int_equal(setrlimit(RLIMIT_NOFILE, &usual_descriptors), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &usual_file_size), 0);
}

const char *write_file(const void *bytes, size_t size)
{
    static char path[32];

    assert_int_equal(ftruncate(file, 0), 0);
    assert_int_equal(pwrite(file, bytes, size, 0), size);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    return path;
}

void await_readable(int fd)
{
    assert_int_equal(poll(&(struct pollfd){fd, POLLIN}, 1, HANG_MS), 1);
}

bool is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN}, 1, 0) == 1;
}
