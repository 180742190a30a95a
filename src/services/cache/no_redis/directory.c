/* Takes the place of src/services/cache/redis/ in a build without hiredis. */
#include "services/cache/directory.h"

#define NO_DIRECTORY                                                                               \
    "this build of the library has no directory; install hiredis and build it again"

qs_status directory_host(const char *address, char host[DIRECTORY_HOST_BYTES])
{
    (void)address;
    host[0] = '\0';
    return FAIL(QS_NO_ADDRESS, NO_DIRECTORY);
}

qs_status directory_check_node(const char *address, const char *node_address)
{
    (void)address, (void)node_address;
    return FAIL(QS_NO_ADDRESS, NO_DIRECTORY);
}

qs_status directory_open(qs_worker *worker, qs_op owner, const char *address, uint64_t timeout_ns,
                         struct directory **directory)
{
    (void)worker, (void)owner, (void)address, (void)timeout_ns, (void)directory;
    return FAIL(QS_NO_ADDRESS, NO_DIRECTORY);
}

void directory_close(struct directory *directory)
{
    (void)directory;
}

qs_status directory_find(struct directory *directory, const uint64_t *digests, size_t count,
                         struct holders **holders, const qs_op_options *options,
                         struct failure *failure)
{
    (void)directory, (void)digests, (void)count, (void)holders, (void)options;
    return FAIL_INTO(failure, QS_NO_ADDRESS, NO_DIRECTORY);
}

qs_status directory_update(struct directory *directory, const struct listing_update *update,
                           const qs_op_options *options, struct failure *failure)
{
    (void)directory, (void)update, (void)options;
    return FAIL_INTO(failure, QS_NO_ADDRESS, NO_DIRECTORY);
}
