/*
 * Keeping two nodes from listing one address. A node first claims the address, in a key that holds
 * its identity and lives as long as its listing.
 *
 * A node that was killed leaves its claim behind. Its successor waits for that to lapse, unless it
 * can tell that the owner is dead: an identity names the machine and network namespace, and its
 * owner keeps a local socket of that name bound there for as long as it lives.
 */
#include "base/private_fd.h"
#include "services/cache/redis/redis.h"

#include <quiesce/system.h>

#include <errno.h>
#include <sodium.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

/* Redis counts in whole milliseconds, and its clock drifts from this one. */
#define CLOCK_SLACK_NS (10 * QS_MS)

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

/* BOOT/NAMESPACE/RANDOM. Without /proc the host is unknown, and matches no other node's. */
static qs_status make_identity(struct claim *claim, struct failure *failure)
{
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    char boot[37] = "";
    struct stat network = {0};
    unsigned long long random = 0;

    bool knows_host =
        file && fgets(boot, sizeof(boot), file) && stat("/proc/thread-self/ns/net", &network) == 0;
    if (file)
        (void)fclose(file);
    randombytes_buf(&random, sizeof(random));
    (void)snprintf(claim->identity, sizeof(claim->identity), "%s/%llx/%016llx", boot,
                   knows_host ? (unsigned long long)network.st_ino : random, random);
    claim->liveness_socket = bind_name(claim->identity);
    return claim->liveness_socket >= 0
               ? QS_OK
               : failure_format_errno(failure, errno, "make a socket")->status;
}

bool claim_is_own(const struct claim *claim, const redisReply *owner)
{
    return owner->type == REDIS_REPLY_STRING && strcmp(owner->str, claim->identity) == 0;
}

/*
 * Whether the owner was a node on this host that has died. A node that lost its claim never takes
 * it back this way, so that two nodes cannot take turns.
 */
static bool is_dead_predecessor(const struct claim *claim, const redisReply *owner)
{
    size_t host_size = (size_t)(strrchr(claim->identity, '/') + 1 - claim->identity);

    if (claim->was_won || owner->type != REDIS_REPLY_STRING ||
        owner->len >= sizeof(claim->identity) ||
        strncmp(owner->str, claim->identity, host_size) != 0)
        return false;
    int fd = bind_name(owner->str);
    private_fd_close(fd);
    return fd >= 0;
}

/* The other node is alive if its claim now ends later than when it was first seen. */
static qs_status yield_to_rival(struct claim *claim, const char *address, uint64_t asked_ns,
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

qs_status claim_address(struct connection *connection, const struct listing_update *update)
{
    struct claim *claim = &connection->claim;
    unsigned long long lifetime_ms = update->lifetime_ns / QS_MS;
    redisReply *results = NULL;
    uint64_t asked_ns = qs_now_ns();
    qs_status status =
        claim->liveness_socket < 0 ? make_identity(claim, &connection->failure) : QS_OK;

    if (status != QS_OK)
        return status;
    connection_send(connection, "MULTI");
    connection_send(connection, "SET " CLAIM_PREFIX "%s %s NX PX %llu", update->address,
                    claim->identity, lifetime_ms);
    connection_send(connection, "GET " CLAIM_PREFIX "%s", update->address);
    connection_send(connection, "PTTL " CLAIM_PREFIX "%s", update->address);
    status = connection_commit(connection, 3, &results);
    if (status != QS_OK)
        return status;
    if (is_dead_predecessor(claim, results->element[1])) {
        connection_send(connection, "SET " CLAIM_PREFIX "%s %s PX %llu", update->address,
                        claim->identity, lifetime_ms);
        status = connection_take(connection, REDIS_REPLY_STATUS, NULL);
    } else if (!claim_is_own(claim, results->element[1])) {
        status = yield_to_rival(claim, update->address, asked_ns, results->element[2]->integer,
                                &connection->failure);
    }
    freeReplyObject(results);
    if (status == QS_OK) {
        claim->was_won = true;
        claim->rival_lapses_ns = 0;
    }
    return status;
}

qs_status claim_withdraw(struct connection *connection, const char *address)
{
    redisReply *owners = NULL;

    connection_send(connection, "MGET " CLAIM_PREFIX "%s", address);
    qs_status status = connection_take(connection, REDIS_REPLY_ARRAY, &owners);
    if (status != QS_OK)
        return status;
    if (owners->elements == 1 && claim_is_own(&connection->claim, owners->element[0])) {
        connection_send(connection, "UNLINK " CLAIM_PREFIX "%s", address);
        status = connection_take(connection, REDIS_REPLY_INTEGER, NULL);
    }
    freeReplyObject(owners);
    return status;
}
