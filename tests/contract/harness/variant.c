#include "variant.h"

#include "remote.h"

#include <unistd.h>

struct variant variant;

static const struct variant variants[] = {
    {"shm", QS_TRANSPORT_SHM, 0},
    {"shm-ring", QS_TRANSPORT_SHM, QS_NO_POOL_MAPPING | QS_NO_PROCESS_READ},
    {"tcp", QS_TRANSPORT_TCP, 0, "127.0.0.1"},
    {"rdma", QS_TRANSPORT_RDMA, QS_NO_AUTH},
    {"rdma-windows", QS_TRANSPORT_RDMA, QS_NO_AUTH, .hides_vendor = true},
};

const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : NULL;
}

static bool find_device(void)
{
    variant.host = setting("QUIESCE_TEST_RDMA_HOST");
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
    print_error("There is no variant '%s'. Choose from " VARIANT_NAMES ".\n", name);
    return false;
}

bool in_guest(void)
{
    return variant.server_link != NULL;
}

bool sees_deaths(void)
{
    return variant.transport == QS_TRANSPORT_SHM;
}

qs_status restart_status(void)
{
    return sees_deaths() ? QS_UNREACHABLE : QS_PEER_RESTARTED;
}

size_t scaled(size_t native, size_t emulated)
{
    return in_guest() ? emulated : native;
}

size_t large_size(void)
{
    return scaled(3 * MIB, 300 * KIB) + 5;
}

static void fresh_address_at(const char *host, char address[QS_ADDRESS_BYTES])
{
    static unsigned serial;

    if (variant.transport == QS_TRANSPORT_SHM) {
        (void)snprintf(address, QS_ADDRESS_BYTES, "shm://contract-%d-%u", getpid(), serial++);
    } else {
        (void)snprintf(address, QS_ADDRESS_BYTES, "%s://%s:0", qs_transport_name(variant.transport),
                       host);
    }
}

void fresh_address(char address[QS_ADDRESS_BYTES])
{
    fresh_address_at(variant.host, address);
}

void fresh_client_address(char address[QS_ADDRESS_BYTES])
{
    fresh_address_at(is_across_hosts() ? variant.client_host : variant.host, address);
}
