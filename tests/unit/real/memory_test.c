/* Pages and files. */
#include "fixture.h"
#include "os/memory.h"
#include "os/poller.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

UNIT_TEST(shared_pages_keep_their_size_and_their_access)
{
    void *mine = NULL;
    void *theirs = NULL;
    int fd = os_shared_create(OS_PAGE_BYTES, OS_PEERS_READ, &mine);

    assert_int_equal(ftruncate(fd, 0), -1);
    assert_int_equal(os_shared_map(fd, 2 * OS_PAGE_BYTES, OS_PEERS_READ, &theirs), -EPROTO);
    assert_int_equal(os_shared_map(fd, OS_PAGE_BYTES, OS_PEERS_WRITE, &theirs), -EPERM);
    assert_int_equal(os_shared_map(fd, OS_PAGE_BYTES, OS_PEERS_READ, &theirs), 0);
    *(char *)mine = 7;
    os_release_pages(mine, OS_PAGE_BYTES);
    assert_int_equal(*(char *)theirs, 7);
    os_unmap(mine, OS_PAGE_BYTES);
    os_unmap(theirs, OS_PAGE_BYTES);
    os_close(fd);
}

UNIT_TEST(a_file_that_can_shrink_is_not_mapped)
{
    static const char page[OS_PAGE_BYTES];
    void *address = NULL;
    int fd = open(write_file(page, sizeof(page)), O_RDWR);

    assert_int_equal(os_shared_map(fd, sizeof(page), OS_PEERS_READ, &address), -EPROTO);
    assert_int_equal(os_shared_map(-1, sizeof(page), OS_PEERS_READ, &address), -EPROTO);
    os_close(fd);
}

UNIT_TEST(pages_past_a_limit_are_an_error_and_not_a_signal)
{
    void *address = NULL;

    assert_null(os_map_private((size_t)1 << 62));
    assert_int_equal(os_shared_create((size_t)1 << 62, OS_PEERS_READ, &address), -ENOMEM);
    allow_descriptors(0);
    assert_int_equal(os_shared_create(OS_PAGE_BYTES, OS_PEERS_READ, &address), -EMFILE);
    limit_file_size(GIB);
    assert_int_equal(os_shared_create(2 * GIB, OS_PEERS_READ, &address), -EFBIG);
}

UNIT_TEST(reading_a_process_stops_at_memory_that_is_not_there)
{
    char *pages = os_map_private(2 * OS_PAGE_BYTES);
    char got[2] = {0};
    struct iovec local[] = {{got, 1}, {got + 1, 1}};
    struct iovec remote[] = {{pages, 1}, {pages + OS_PAGE_BYTES, 1}};

    pages[0] = 5;
    assert_int_equal(mprotect(pages + OS_PAGE_BYTES, OS_PAGE_BYTES, PROT_NONE), 0);
    assert_int_equal(os_read_process(getpid(), local, 2, remote, 2), 1);
    assert_int_equal(got[0], 5);
    assert_int_equal(os_read_process(getpid(), local + 1, 1, remote + 1, 1), -EFAULT);
    os_release_pages(pages, OS_PAGE_BYTES);
    assert_int_equal(pages[0], 0);
    os_unmap(pages, 2 * OS_PAGE_BYTES);
}

UNIT_TEST(file_is_read_up_to_the_limit_or_gives_its_error)
{
    const char *path = write_file("abcdef", 6);
    char bytes[16] = "";

    assert_int_equal(os_read_file(path, bytes, 4), 4);
    assert_string_equal(bytes, "abcd");
    assert_int_equal(os_read_file(path, bytes, sizeof(bytes)), 6);
    assert_int_equal(os_read_file(write_file("", 0), bytes, sizeof(bytes)), 0);
    assert_int_equal(os_read_file("/", bytes, sizeof(bytes)), -EISDIR);
    assert_int_equal(os_read_file("", bytes, sizeof(bytes)), -ENOENT);
}
