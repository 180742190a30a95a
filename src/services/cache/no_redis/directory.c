/* Takes the place of src/services/cache/redis/ in a build without hiredis or OpenSSL. */
#include "services/cache/directory.h"

#define NO_DIRECTORY                                                                               \
    "this build of the library has no directory; install hiredis and OpenSSL 3, and build it "     \
    "again"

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

qs_status directory_open(qs_worker *worker, qs_op owner, const struct directory_options *options,
                         struct directory **directory)
{
    (void)worker, (void)owner, (void)options, (void)directory;
    return FAIL(QS_NO_ADDRESS, NO_DIRECTORY);
}

void directory_close(struct directory *directory)
{
    (void)directory;
}

qs_status directory_find(struct directory *directory, struct roster_version known,
                         const uint64_t *digests, size_t count, struct directory_answer **answer,
                         const qs_op_options *options, struct failure *failure)
{
    (void)directory, (void)known, (void)digests, (void)count, (void)answer, (void)options;
    return FAIL_INTO(failure, QS_NO_ADDRESS, NO_DIRECTORY);
}

qs_status directory_update(struct directory *directory, const struct directory_update *update,
                           struct directory_answer **answer, const qs_op_options *options,
                           struct failure *failure)
{
    (void)directory, (void)update, (void)answer, (void)options;
    return FAIL_INTO(failure, QS_NO_ADDRESS, NO_DIRECTORY);
}
