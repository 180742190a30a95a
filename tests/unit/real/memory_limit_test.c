/* The API refuses a cache node that this machine cannot hold. tests/cli has the cgroups. */
#include "fixture.h"

#include <quiesce/cache.h>
#include <unistd.h>

UNIT_TEST(cache_node_of_all_the_machines_memory_is_refused)
{
    uint64_t size = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    qs_cache_server *node = NULL;
    qs_worker *worker = NULL;

    assert_int_equal(qs_worker_open(&QS_WORKER_OPTIONS(.pool_bytes = 2 * size), &worker), QS_OK);
    assert_fails(
        qs_cache_server_open(worker, &QS_CACHE_SERVER_OPTIONS(.memory_bytes = size), &node),
        QS_NO_RESOURCES, "does not fit; give it at most");
    assert_int_equal(qs_worker_close(worker), QS_OK);
}
