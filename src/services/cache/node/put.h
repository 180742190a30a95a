/*
 * A put at the node. It goes through its batch in rounds: it reserves memory for the next few
 * blocks, and reads them from the client's grant. So a slow client holds little at any time.
 */
#ifndef SERVICES_CACHE_PUT_H
#define SERVICES_CACHE_PUT_H

#include "services/cache/node/server.h"

/* The most in one read. A round ends with the block that reaches either. */
#define STEP_BYTES (8 * MIB)
#define STEP_PIECES 256
/* In an answer that is being filled in: the block has no result yet. */
#define STATUS_OPEN STATUS_DEFERRED

/* A place in the batch. */
struct cursor {
    struct key_reader keys;
    size_t index;
    uint64_t offset; /* In the client's grant. */
};

/* A block of this round. */
struct arrival {
    struct block *block;
    uint64_t offset;
    size_t index;
};

struct put {
    struct link link; /* In its account's `waiting`, `reading` or `ended`. */
    uint64_t number;  /* Among its account's puts. */
    qs_cache_server *server;
    struct account *account;
    qs_request request;
    struct call_header header;
    struct key_reader keys;
    qs_remote source;
    uint8_t *answer;
    uint64_t began_ns;
    uint64_t deadline_ns;
    bool has_indexed;        /* The directory must know of some of its blocks. */
    uint64_t began;          /* Its account's count of checks, when it came. */
    uint64_t awaited_leases; /* It waits for no lease's end once the node has seen this many. */
    struct amount kept;      /* Its blocks so far, which it must not evict. */
    struct cursor cursor;    /* Where the next round starts. */
    struct cursor round;     /* Where this one did. */
    qs_op read;
    qs_status interruption; /* Why the node cancelled that: QS_EXPIRED, or QS_AGAIN to yield. */
    size_t count;
    size_t settled; /* The arrivals before this one are whole. */
    /* Where the next read starts. */
    size_t next;
    const struct run *run;
    uint64_t run_offset;
    uint64_t block_offset;
    struct arrival arrivals[];
};

/* rounds.c */
/* Reserves the next round. Returns false if it has no block, and the put must wait for room. */
bool round_reserve(struct put *put);
/* Starts reading the round's next bytes. */
qs_status round_read(struct put *put, qs_callback callback);
/* That read has succeeded, so the blocks that it completed become visible. */
void round_settle(struct put *put);
/* Frees the blocks that are not whole. The next round starts with them again. */
void round_abandon(struct put *put);

/* puts.c */
/* Ends a put that has no read under way. Its open blocks get the status. */
void put_end(struct put *put, qs_status status);

/* stalls.c */
/* Checks on the account's client for as long as it has puts. */
qs_status stalls_watch(struct account *account, uint64_t lifetime_ns);

#endif
