/*
 * Keeping two nodes from listing one address. A node's record has its *identity*, and no other node
 * may replace the record until its time is up.
 *
 * A node that was killed leaves its record behind. Its successor waits for that to lapse, unless it
 * can tell that the owner is dead: an identity names the machine and network namespace, and its
 * owner keeps a local socket of that name bound there for as long as it lives.
 */
#ifndef SERVICES_CACHE_REDIS_CLAIM_H
#define SERVICES_CACHE_REDIS_CLAIM_H

#include "services/cache/redis/record.h"

struct claim {
    char identity[IDENTITY_BYTES]; /* BOOT/NAMESPACE/RANDOM. A reader has one too. */
    int liveness_socket;           /* A socket, or -1 before the first heartbeat. */
    bool was_won;                  /* At any time. */
    bool is_held;                  /* The last heartbeat that got an answer succeeded. */
    uint64_t rival_lapses_ns;      /* Zero unless another node's record has been seen. */
    uint64_t entry;                /* The ENTRY of its record that the node was last told of. */
};

void claim_open(struct claim *claim);
void claim_close(struct claim *claim);
/* Shows this host's other nodes that this one is alive. Call it before each heartbeat. */
qs_status claim_show_life(struct claim *claim, struct failure *failure);
/* Whether the identity is that of a node on this host that has died. */
bool claim_is_dead_predecessor(const struct claim *claim, const char *identity);
/* Fails because a heartbeat sent at `asked_ns` found another node's record, with time left. */
qs_status claim_yield(struct claim *claim, const char *address, uint64_t asked_ns,
                      long long left_ms, struct failure *failure);
/* The `nearness` of a record's node to this process. */
uint8_t claim_nearness(const struct claim *claim, const struct record *record);

#endif
