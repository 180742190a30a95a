#include "variant.h"

#include <unistd.h>

struct variant variant;

const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value != NULL && value[0] != '\0' ? value : NULL;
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
    fresh_address_at(variant.client_host != NULL ? variant.client_host : variant.host, address);
}
