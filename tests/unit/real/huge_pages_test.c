/* Public memory is in huge pages, for its owner and for a peer that maps it. */
#include "fixture.h"
#include "os/memory.h"
#include "os/poller.h"

#include <linux/mman.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define PUBLIC_BYTES (2 * OS_HUGE_PAGE_BYTES)

/* How much of the mapping that starts at this address is mapped as huge pages. */
static uint64_t huge_bytes_at(const void *address)
{
    static const char field[] = "ShmemPmdMapped:";
    char line[512];
    char start[32];
    bool is_within = false;
    FILE *mappings = fopen("/proc/self/smaps", "re");

    assert_non_null(mappings);
    (void)snprintf(start, sizeof(start), "%llx-", (unsigned long long)(uintptr_t)address);
    while (fgets(line, sizeof(line), mappings) &&
           !(is_within && strncmp(line, field, strlen(field)) == 0))
        is_within |= strncmp(line, start, strlen(start)) == 0;
    assert_int_equal(fclose(mappings), 0);
    assert_true(is_within);
    return KIB * strtoull(line + strlen(field), NULL, 10);
}

static bool kernel_gives_huge_shared_pages(void)
{
    void *pages = NULL;
    int fd = os_shared_create(OS_HUGE_PAGE_BYTES, OS_PEERS_READ, &pages);

    assert_true(fd >= 0);
    *(char *)pages = 1;
    bool gives = madvise(pages, OS_HUGE_PAGE_BYTES, MADV_COLLAPSE) == 0;
    os_unmap(pages, OS_HUGE_PAGE_BYTES);
    os_close(fd);
    return gives;
}

UNIT_TEST(public_memory_is_in_huge_pages_for_its_owner_and_for_peers)
{
    qs_pool_info chunk = QS_INIT(qs_pool_info);
    qs_worker *worker = NULL;
    void *one_page = NULL;
    void *buffer = NULL;
    void *theirs = NULL;

    if (!kernel_gives_huge_shared_pages())
        skip();
    assert_int_equal(qs_worker_open(NULL, &worker), QS_OK);
    /* This leaves the pool's next free address off the start of a huge page. */
    assert_int_equal(qs_alloc_public(worker, 1, &one_page), QS_OK);
    assert_int_equal(qs_alloc_public(worker, PUBLIC_BYTES, &buffer), QS_OK);
    assert_int_equal(qs_pool_query(worker, buffer, &chunk), QS_OK);
    assert_int_equal(os_shared_map(chunk.fd, chunk.size, OS_PEERS_READ, &theirs), 0);
    for (size_t offset = 0; offset < PUBLIC_BYTES; offset += OS_PAGE_BYTES) {
        ((char *)buffer)[offset] = 7;
        assert_int_equal(((char *)theirs)[offset], 7);
    }
    assert_int_equal(huge_bytes_at(buffer), PUBLIC_BYTES);
    assert_int_equal(huge_bytes_at(theirs), PUBLIC_BYTES);
    os_unmap(theirs, chunk.size);
    assert_int_equal(qs_worker_close(worker), QS_OK);
}

UNIT_TEST(public_memory_still_fits_where_it_cannot_start_at_a_huge_page)
{
    qs_worker *worker = NULL;
    void *one_page = NULL;
    void *rest = NULL;

    assert_int_equal(
        qs_worker_open(&QS_WORKER_OPTIONS(.pool_bytes = OS_PAGE_BYTES + PUBLIC_BYTES), &worker),
        QS_OK);
    assert_int_equal(qs_alloc_public(worker, 1, &one_page), QS_OK);
    assert_int_equal(qs_alloc_public(worker, PUBLIC_BYTES, &rest), QS_OK);
    assert_ptr_equal(rest, (char *)one_page + OS_PAGE_BYTES);
    assert_int_equal(qs_worker_close(worker), QS_OK);
}
