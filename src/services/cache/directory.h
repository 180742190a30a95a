/*
 * The directory. It has the *roster* of a cache's nodes, and an *index* of the few blocks that lie
 * on a node other than their home (see placement.h). Both are hints, and a node's own answer
 * decides. Each directory request is an operation that takes the usual options. The implementation
 * is in src/services/cache/redis/.
 */
#ifndef SERVICES_CACHE_DIRECTORY_H
#define SERVICES_CACHE_DIRECTORY_H

#include "base/service.h"

#define DIRECTORY_SCHEME "redis://"
#define DIRECTORY_TLS_SCHEME "rediss://"
#define DIRECTORY_MAX_NODES 4096
#define DIRECTORY_HOST_BYTES 256
/* The index keeps the latest so many holders of a block. */
#define DIRECTORY_MAX_HOLDERS 8
/* How long an entry of the index lasts unless it is written again. */
#define DIRECTORY_INDEX_LIFETIME_NS (3600 * QS_SECOND)

struct directory;

struct directory_options {
    const char *address;
    const char *password_file; /* NULL for the environment's. The address's outranks both. */
    uint64_t timeout_ns;       /* For each exchange. */
};

enum member_state {
    MEMBER_SETTLED,
    MEMBER_NEW, /* Others may still hold its blocks without having indexed them. */
    /* It has ended, and may come back with the blocks on its disk. Any node may take its address.
     */
    MEMBER_AWAY
};

/* A node of the roster. */
struct member {
    const char *address;
    uint64_t id;          /* Follows from the address. The index names holders by it. */
    uint64_t incarnation; /* Differs each time that the node starts. */
    uint64_t memory_bytes;
    uint32_t worker_count;
    enum member_state state;
    uint64_t disk_id; /* Zero if it has no disk. */
    /* The directory sets these two. */
    uint8_t nearness; /* To the reader: 0 on another machine, and higher for a shorter way. */
    uint64_t joined;  /* The roster's count of changes when this incarnation was entered. */
};

struct roster_version {
    uint64_t epoch; /* Drawn anew when the directory has lost the roster. Zero if it has none. */
    uint64_t changes;
};

/* One block from malloc(), with the addresses. It leaves out nodes that the reader cannot reach,
 * and any that is away if its disk is back at another address. */
struct roster {
    struct roster_version version;
    size_t count;
    struct member members[]; /* In the order in which they joined. */
};

/* What a request came to. Its owner frees it, and before that its roster. */
struct directory_answer {
    struct roster *roster; /* NULL if the request knew this version. */
    /* QS_OK, or why some of the index was not read or written. The roster was, all the same. */
    struct failure trouble;

    /* For an update. */
    bool was_entered; /* The roster lacked this incarnation until now. */
    /* With `checks_index` and no trouble: a number that changes when the index has lost a part. */
    uint64_t index_epoch;

    /* For a lookup: the ids of digest i's holders are from ids[starts[i]] to ids[starts[i + 1]]. */
    const uint32_t *starts;
    const uint64_t *ids;
};

/* One step of a node's worker: a heartbeat, changes to the index, or both. */
struct directory_update {
    struct member self;
    struct roster_version known;
    /*
     * Unless it is zero, `self` is entered in the roster for this long. That fails as
     * qs_cache_server_listed() says if the node may not have its address.
     */
    uint64_t lifetime_ns;
    /*
     * Removes the members whose time is up. Only that or a newcomer to a full roster does, so a
     * directory that takes no writes keeps its roster.
     */
    bool prunes;
    bool withdraws; /* Removes `self` from the roster, if it is there, and does nothing else. */
    bool checks_index;
    /* Applied in order: `self` now holds each block, or no longer does. */
    const uint64_t *digests;
    const bool *is_present;
    size_t count;
};

qs_status directory_host(const char *address, char host[DIRECTORY_HOST_BYTES]);
/* Refuses a node's address that the directory's users cannot reach. It may look up a host. */
qs_status directory_check_node(const char *address, const char *node_address);

/* The directory's own operations are parts of `owner`. It blocks while it reads the password. */
qs_status directory_open(qs_worker *worker, qs_op owner, const struct directory_options *options,
                         struct directory **directory);
/* No request may be pending but one with no options, for which it blocks briefly. NULL is allowed.
 */
void directory_close(struct directory *directory);

/*
 * These two copy their arguments, and run in the order in which they were made. They fail only if
 * the roster could not be read or written. After a success, *answer is the caller's.
 */

/* Reads the roster unless it is `known`, and the holders of the digests, which may be none. */
qs_status directory_find(struct directory *directory, struct roster_version known,
                         const uint64_t *digests, size_t count, struct directory_answer **answer,
                         const qs_op_options *options, struct failure *failure);
/* `answer` may be NULL. With NULL for `options` too, it has no completion. */
qs_status directory_update(struct directory *directory, const struct directory_update *update,
                           struct directory_answer **answer, const qs_op_options *options,
                           struct failure *failure);

#endif
