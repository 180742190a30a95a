#include "services/cache/redis/claim.h"

#include "base/private_fd.h"
#include "services/cache/redis/reach.h"

#include "base/random.h"

#include <quiesce/system.h>

#include <errno.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* Redis counts in whole milliseconds, and its clock drifts from this one. */
#define CLOCK_SLACK_NS (10 * QS_MS)

/* Without /proc the machine or the namespace is unknown, and matches no other node's. */
void claim_open(struct claim *claim)
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    char boot[37] = "";
    struct stat network = {0};
    unsigned long long random = random_word();

    if (!file || !fgets(boot, sizeof(boot), file))
        (void)snprintf(boot, sizeof(boot), "%llx", random);
    if (file)
        (void)fclose(file);
    bool knows_network = stat("/proc/thread-self/ns/net", &network) == 0;
    *claim = (struct claim){.liveness_socket = -1};
    (void)snprintf(claim->identity, sizeof(claim->identity), "%s/%llx/%016llx", boot,
                   knows_network ? (unsigned long long)network.st_ino : random, random);
}

void claim_close(struct claim *claim)
{
    private_fd_close(claim->liveness_socket);
}

/* Returns the socket, or -1 with errno set. */
static int bind_name(const char *identity)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int fd = PRIVATE_FD(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));

    (void)snprintf(name.sun_path + 1, sizeof(name.sun_path) - 1, "quiesce-node/%s", identity);
    if (fd < 0 || bind(fd, (struct sockaddr *)&name, sizeof(name)) == 0)
        return fd;
    int error = errno;
    private_fd_close(fd);
    errno = error;
    return -1;
}

qs_status claim_show_life(struct claim *claim, struct failure *failure)
{
    if (claim->liveness_socket < 0)
        claim->liveness_socket = bind_name(claim->identity);
    return claim->liveness_socket >= 0 ? QS_OK : FAIL_ERRNO_INTO(failure, errno, "make a socket");
}

/* Whether the identity starts as the claim's own does, up to and with this slash of that. */
static bool agrees_up_to(const struct claim *claim, const char *slash, const char *identity)
{
    return strncmp(identity, claim->identity, (size_t)(slash + 1 - claim->identity)) == 0;
}

static bool shares_network(const struct claim *claim, const char *identity)
{
    return agrees_up_to(claim, strrchr(claim->identity, '/'), identity);
}

/* A node that lost its claim never takes it back this way, so that two nodes cannot take turns. */
bool claim_is_dead_predecessor(const struct claim *claim, const char *identity)
{
    if (claim->was_won || strlen(identity) >= IDENTITY_BYTES || !shares_network(claim, identity))
        return false;
    int fd = bind_name(identity);
    private_fd_close(fd);
    return fd >= 0;
}

/* The other node is alive if its record now lapses later than when it was first seen. */
qs_status claim_yield(struct claim *claim, const char *address, uint64_t asked_ns,
                      long long left_ms, struct failure *failure)
{
    uint64_t left_ns = min_u64(left_ms > 0 ? (uint64_t)left_ms : 0, UINT32_MAX) * QS_MS;

    if (claim->rival_lapses_ns == 0)
        claim->rival_lapses_ns = qs_now_ns() + left_ns + left_ns / 1024 + CLOCK_SLACK_NS;
    if (asked_ns + left_ns > claim->rival_lapses_ns)
        return FAIL_INTO(
            failure, QS_ADDRESS_IN_USE,
            "another node is listed at %s; give each node an address of its own, which the "
            "others can reach",
            address);
    return FAIL_INTO(failure, QS_AGAIN,
                     "an earlier node is still listed at %s; wait for its listing to lapse",
                     address);
}

uint8_t claim_nearness(const struct claim *claim, const struct record *record)
{
    if (!shares_network(claim, record->identity))
        return agrees_up_to(claim, strchr(claim->identity, '/'), record->identity) ? 1 : 0;
    return strncasecmp(record->member.address, SHM_SCHEME, strlen(SHM_SCHEME)) == 0 ? 3 : 2;
}
