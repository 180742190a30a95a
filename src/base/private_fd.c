#include "base/private_fd.h"

#include "base/basics.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

/* Above any worker's limit on peers. The table's pages take memory only once they are used. */
#define MAX_DESCRIPTORS (1 << 24)
#define WORD_BITS 64

/* A fork is the one writer. Threads that make or close a descriptor are readers. */
static pthread_rwlock_t fork_lock = PTHREAD_RWLOCK_INITIALIZER;
static _Atomic uint64_t private_fds[MAX_DESCRIPTORS / WORD_BITS];
static atomic_int highest_fd;

static uint64_t bit_of(int fd)
{
    return UINT64_C(1) << fd % WORD_BITS;
}

static void before_fork(void)
{
    pthread_rwlock_wrlock(&fork_lock);
}

static void after_fork_in_parent(void)
{
    pthread_rwlock_unlock(&fork_lock);
}

static void after_fork_in_child(void)
{
    /* The child's thread has another id than the one that locked it, and so cannot unlock it. */
    pthread_rwlock_init(&fork_lock, NULL);
    for (int fd = 0; fd <= highest_fd; fd++) {
        if (private_fds[fd / WORD_BITS] & bit_of(fd))
            private_fd_close(fd);
    }
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

void private_fd_begin(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, watch_forks);
    pthread_rwlock_rdlock(&fork_lock);
}

int private_fd_adopt(int fd)
{
    int error = errno;

    if (fd >= 0 && fd < MAX_DESCRIPTORS) {
        private_fds[fd / WORD_BITS] |= bit_of(fd);
        for (int seen = highest_fd; seen < fd;)
            atomic_compare_exchange_weak(&highest_fd, &seen, fd);
    }
    pthread_rwlock_unlock(&fork_lock);
    errno = error;
    return fd;
}

void private_fd_disown(int fd)
{
    if (fd >= 0 && fd < MAX_DESCRIPTORS)
        private_fds[fd / WORD_BITS] &= ~bit_of(fd);
}

void private_fd_close(int fd)
{
    if (fd < 0)
        return;
    pthread_rwlock_rdlock(&fork_lock);
    private_fd_disown(fd);
    close(fd);
    pthread_rwlock_unlock(&fork_lock);
}
