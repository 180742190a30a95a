/* The variants that run on this machine's own transports. */
#include "remote.h"
#include "variant.h"

const char variant_names[] = "shm, shm-ring, tcp, tls, rdma, rdma-windows";

static const struct variant variants[] = {
    {"shm", QS_TRANSPORT_SHM, 0},
    {"shm-ring", QS_TRANSPORT_SHM, QS_NO_POOL_MAPPING | QS_NO_PROCESS_READ},
    {"tcp", QS_TRANSPORT_TCP, 0, "127.0.0.1"},
    /* Loopback's own addresses are not encrypted. CMakeLists.txt gives it this one in a namespace.
     */
    {"tls", QS_TRANSPORT_TCP, 0, "192.0.2.1", .has_key = true},
    {"rdma", QS_TRANSPORT_RDMA, QS_NO_AUTH},
    {"rdma-windows", QS_TRANSPORT_RDMA, QS_NO_AUTH, .hides_vendor = true},
};

static bool find_device(void)
{
    variant.host = setting("QUIESCE_TEST_RDMA_HOST");
    variant.second_host = setting("QUIESCE_TEST_RDMA_HOST2");
    variant.server_link = setting("QUIESCE_TEST_SERVER_LINK");
    if (variant.host == NULL) {
        print_error("QUIESCE_TEST_RDMA_HOST is not set. Run this under tests/guest/with-verbs.\n");
    }
    return variant.host != NULL;
}

static bool find_hosts(void)
{
    variant.worker_flags |= QS_NO_AUTH;
    variant.client_host = setting("QUIESCE_TEST_CLIENT_HOST");
    if (variant.transport == QS_TRANSPORT_SHM || variant.client_host == NULL) {
        print_error("Two hosts need a network variant, and QUIESCE_TEST_CLIENT_HOST.\n");
        return false;
    }
    variant.host = setting("QUIESCE_TEST_RDMA_HOST");
    return (variant.transport == QS_TRANSPORT_TCP && variant.host != NULL) || find_device();
}

bool choose_variant(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(variants); i++) {
        if (strcmp(name, variants[i].name) == 0) {
            variant = variants[i];
            if (is_across_hosts()) {
                return find_hosts();
            }
            return variant.transport != QS_TRANSPORT_RDMA || find_device();
        }
    }
    print_error("There is no variant '%s'. Choose from %s.\n", name, variant_names);
    return false;
}
