/*
 * What a transport gives the core. A channel is the transport's half of a lane: an ordered stream
 * of bytes that copies what it is given, and perhaps direct access to the other side's memory.
 * Transports report back through upcalls.h.
 */
#ifndef TRANSPORT_TRANSPORT_H
#define TRANSPORT_TRANSPORT_H

#include "base/list.h"
#include "base/recycler.h"
#include "base/timer.h"
#include "os/helpers.h"
#include "os/poller.h"
#include "wire/address.h"

#include <quiesce/worker.h>

#define TRANSPORT_KINDS (QS_TRANSPORT_TCP + 1)
#define CHANNEL_MAX_PARTS 32
#define CHANNEL_MAX_EXPOSURES 65536
#define CHANNEL_MAX_KEPT_BYTES (32 * KIB + 512)
/* What one poll may pin on the worker's thread. The rest is left to the helpers. */
#define PIN_BUDGET_BYTES (4 * MIB)

/* What a worker lends to its transports. */
struct host {
    struct recycler recycler;
    struct timers timers;
    qs_worker_options options; /* With the defaults filled in. */
    struct os_poller *poller;
    struct os_helpers *helpers;
    uint32_t jobs;                  /* With the helpers now. */
    void *drivers[TRANSPORT_KINDS]; /* Each transport's own state, made on first use. */
    uint64_t pin_budget;
    uint32_t mapped_pools; /* Of peers on shared memory. */
    char *pool;
    uint64_t pool_size;
    int pool_fd; /* -1 if peers may not map the pool. */
};

/* For a job that no fence waits for. */
static inline void host_offload(struct host *host, struct os_job *job, os_job_function *run,
                                os_job_function *done)
{
    *job = (struct os_job){.run = run, .done = done, .can_wait = true};
    host->jobs++;
    os_helpers_submit(host->helpers, job);
}

static inline void host_offload_urgently(struct host *host, struct os_job *job,
                                         os_job_function *run, os_job_function *done)
{
    *job = (struct os_job){.run = run, .done = done};
    host->jobs++;
    os_helpers_submit(host->helpers, job);
}

/* The token of a descriptor in the host's poller. */
struct watch {
    void (*ready)(struct watch *watch, unsigned readiness);
};

/* Memory that is registered once: a chunk of the pool, or the caller's. */
struct region {
    char *address;
    uint64_t size;
    struct list pins; /* The transports' registrations of it. */
};

/* What the caller frees as one: a pool buffer or a region of its own. */
struct extent {
    char *address;
    uint64_t size;
    uint64_t uses;
    struct region *region;
};

/* One range of an operation's memory. It is never empty. */
struct segment {
    char *address;
    uint64_t size;
    uint64_t offset;       /* The bytes in the segments before it. */
    struct extent *extent; /* NULL for memory that is not registered. */
};

static inline struct region *segment_region(const struct segment *segment)
{
    return segment->extent ? segment->extent->region : NULL;
}

/* Memory that the other end of one channel may reach directly. */
struct exposure {
    const struct segment *segments;
    uint32_t count;
    unsigned access;
    union { /* The transport's. */
        uint64_t key;
        void *state;
    };
};

enum expose_result {
    EXPOSE_DONE,
    EXPOSE_PENDING,    /* on_exposed() follows, unless it is concealed first. */
    EXPOSE_UNAVAILABLE /* The bytes must go through the stream. */
};

/* One direct read or write. */
struct request {
    uint64_t token;
    char *local;
    struct region *region; /* Of the local memory, or NULL. */
    uint64_t remote;
    uint64_t key;
    uint32_t size;
    bool write;
};

/*
 * How far a channel got before it stopped. A NIC carries out requests in order, packet by packet,
 * and numbers the packets. So the target's count says exactly which bytes of a write have landed.
 * Counts start at zero with the channel, and wrap at PACKET_NUMBERS.
 */
#define PACKET_NUMBERS (UINT32_C(1) << 24)
#define PACKETS_UNKNOWN UINT32_MAX

struct packet_counts {
    uint32_t packet_bytes; /* In each packet of a write but its last. */
    uint32_t acknowledged; /* The other side has certainly carried out this many of ours, */
    uint32_t posted;       /* and at most this many. */
    uint32_t carried_out;  /* Of the other side's, here; or PACKETS_UNKNOWN. */
};

enum post_result {
    POST_DONE,
    POST_PENDING,    /* The local memory is in use until on_posted() or on_quiet(). */
    POST_FULL,       /* on_writable() or on_lost() follows. */
    POST_REFUSED,    /* The key is dead. A reason of QS_AGAIN means: ask the owner. */
    POST_UNAVAILABLE /* The bytes must go through the stream. */
};

struct channel {
    const struct transport *transport;
    struct host *host;
    void *owner;
    struct endpoint remote;
    /* NULL, or an unused word in shared memory, beside where the next output will go. */
    volatile uint64_t *next_output;
};

struct listener {
    const struct transport *transport;
    struct link link; /* The core's. */
};

/* A function that is NULL has nothing to do on that transport. */
struct transport {
    qs_transport kind;
    uint32_t eager_bytes;
    uint32_t pool_eager_bytes; /* Less, if peers fetch from a pool that they map at little cost. */
    uint32_t batch_bytes; /* How much of the log waits for the next poll before it leaves anyway. */
    uint32_t slice_bytes;
    uint32_t window_slices; /* How many full slices keep one channel busy. */
    bool direct_writes;
    /* Concealing is safe only once the holder has stopped, or else by stopping the channel. */
    bool holder_must_let_go;

    /* Whether this process can use the transport at all. */
    qs_status (*check)(void);
    /* Stores the real port in the endpoint. */
    qs_status (*listen)(struct host *host, struct endpoint *endpoint, struct listener **listener);
    void (*unlisten)(struct listener *listener);
    /* Makes no upcall itself. on_connected() or on_lost() follows. */
    qs_status (*connect)(struct host *host, const struct endpoint *endpoint,
                         struct channel **channel);
    /* Frees the transport's own state, once its listeners and channels are gone. */
    void (*shut_down)(struct host *host);

    /* Copies out as many bytes as it can. After a short count, on_writable() or on_lost() follows.
     */
    size_t (*write)(struct channel *channel, const struct iovec *parts, size_t count);
    /*
     * For a channel whose output stays readable until the peer has taken it, and so needs no other
     * copy. Whether write_kept() can take this many bytes now. If not, on_writable() or on_lost()
     * follows.
     */
    bool (*can_keep)(struct channel *channel, size_t size);
    /* Writes a head and a payload as one piece, and returns where the payload is kept. */
    uint64_t (*write_kept)(struct channel *channel, struct iovec head, struct iovec payload);
    /* Copies a payload back. Returns false if it is gone, which means that the peer has taken it.
     */
    bool (*read_kept)(struct channel *channel, uint64_t place, struct iovec payload);
    /* Does a bounded amount of work, and returns whether there was any. */
    bool (*poll)(struct channel *channel);
    /*
     * While armed, on_signal() announces anything that comes after the next poll. A transport with
     * no such function is always armed, and its polls are system calls.
     */
    void (*arm)(struct channel *channel, bool armed);
    /* Checks that the path is alive. Returns true if it needs some bytes written to find out. */
    bool (*probe)(struct channel *channel);
    /*
     * For a transport that a proxy can relay: a number for the connection's two ends, as this one
     * sees them. If the other end has the same, the kernels talk to each other directly.
     */
    uint64_t (*path)(const struct channel *channel);
    /* Whether all that was written is where the other end can read it, even once this one stops. */
    bool (*has_delivered)(struct channel *channel);
    /*
     * Ends all access to memory through this channel, and drops its exposures and requests with no
     * upcall of their own. on_quiet() follows, perhaps within the call. With `linger`, bytes
     * already written get a short time to leave.
     */
    void (*stop)(struct channel *channel, bool linger);
    /* Frees a quiet channel. Never called from an upcall. */
    void (*release)(struct channel *channel);

    enum expose_result (*expose)(struct channel *channel, struct exposure *exposure);
    uint64_t (*key)(const struct exposure *exposure, const struct segment *segment);
    /* Returns true if the memory is out of reach now; otherwise on_concealed() follows. */
    bool (*conceal)(struct channel *channel, struct exposure *exposure, qs_status reason);
    /* For a holder that is not told of a concealment: whether a key of the other side's is dead. */
    bool (*key_is_dead)(const struct channel *channel, uint64_t key);
    enum post_result (*post)(struct channel *channel, const struct request *request,
                             qs_status *reason);
    /* Starts the requests posted since the last call. */
    void (*commit)(struct channel *channel);
    /* With direct writes: the number of the first packet of the request that is posted next. */
    uint32_t (*next_packet)(const struct channel *channel);
    /* With direct writes: the final counts of a channel that is quiet. */
    struct packet_counts (*count_packets)(const struct channel *channel);

    void (*attach)(struct host *host, struct region *region);
    /* No operation uses the region any more. */
    void (*detach)(struct region *region);
};

extern const struct transport shm_transport;
extern const struct transport verbs_transport;
extern const struct transport tcp_transport;

static inline const struct transport *transport_of(qs_transport kind)
{
    if (kind == QS_TRANSPORT_SHM)
        return &shm_transport;
    return kind == QS_TRANSPORT_RDMA ? &verbs_transport : &tcp_transport;
}

#endif
