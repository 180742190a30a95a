/*
 * A transport moves bytes between two workers. Its *channel* is an ordered stream that copies what
 * it is given, and perhaps gives direct access to the other side's memory. It knows nothing of
 * frames, and reports through the channel_handlers.
 */
#ifndef TRANSPORT_TRANSPORT_H
#define TRANSPORT_TRANSPORT_H

#include "memory/gpu.h"
#include "wire/address.h"

/* In one write, one sink or one side of a request. */
#define CHANNEL_MAX_PARTS 258
#define CHANNEL_MAX_EXPOSURES 65536
#define CHANNEL_MAX_KEPT_BYTES (64 * KIB + 512)

/*
 * A word of the owner's that holds `value` for as long as an exposure lasts. Its keys outlive it,
 * so what a peer reads with them counts only if the word is the same afterwards.
 */
struct guard {
    uint64_t address;
    uint64_t key;
    uint64_t value; /* Zero if there is no guard. */
};

/* Memory that the other end of one channel may reach directly. */
struct exposure {
    const struct segment *segments;
    uint32_t count;
    unsigned access;
    bool prefers_stream; /* To having any memory registered for it. */
    bool is_on_gpu;      /* Some of it. */
    /*
     * Set for a conceal() whose holder may still have the keys. If it is still set once the memory
     * is out of reach, the transport keeps the keys from reuse until another conceal() without it.
     */
    bool is_held;
    /* The rest are the transport's. */
    bool awaits_path; /* Its concealment waits behind other work for the other end. */
    struct guard guard;
    union {
        uint64_t key;
        void *state;
    };
};

/* How the other end names one segment of an exposure. */
struct remote_key {
    uint64_t address;
    uint64_t key;
};

enum expose_result {
    EXPOSE_DONE,
    EXPOSE_PENDING,    /* exposed() follows, unless it is concealed first. */
    EXPOSE_UNAVAILABLE /* The bytes must go through the stream. */
};

/* One direct read or write. Its two sides are of one size, and have one key each. */
struct request {
    uint64_t token;
    struct parts local;
    struct region *region; /* With a NIC, that of all the local parts. May be NULL. */
    struct parts remote;   /* With a NIC, one part. */
    uint64_t key;
    uint32_t size;
    bool write;
    bool is_cold; /* Its bytes will not be in the processor's cache when they are next used. */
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
    POST_PENDING,    /* The local memory is in use until posted() or quiet(). */
    POST_FULL,       /* writable() or lost() follows. */
    POST_REFUSED,    /* The key is dead. A reason of QS_AGAIN means: ask the owner. */
    POST_UNAVAILABLE /* The bytes must go through the stream. */
};

struct channel {
    const struct transport *transport;
    qs_worker *worker;
    void *owner;
    struct endpoint remote;
    /* NULL, or an unused word in shared memory, beside where the next output will go. */
    volatile uint64_t *next_output;
};

struct listener {
    void (*unlisten)(struct listener *listener);
    /* NULL, or lists the address of each NIC's port that it covers, and returns their number. */
    unsigned (*list_ports)(struct listener *listener, union ip_address *ports, unsigned capacity);
    struct link link; /* Its owner's. */
};

/* A connection that one worker has accepted and another is to serve. Meanwhile it has no worker. */
struct handover {
    /* Call once, on the new worker's thread. It closes one that is not wanted, and frees this. */
    void (*finish)(struct handover *handover, qs_worker *worker, bool is_wanted);
    struct link link; /* The dispatcher's. */
};

/* What makes a worker pass on every connection that it accepts, and serve none itself. */
struct dispatcher {
    /*
     * Queues it for the worker of the dialer's choice, which gets it only after this poll. Refuses
     * as QS_AGAIN if too many wait for that worker, and as QS_CLOSED if it has closed.
     */
    qs_status (*take)(struct dispatcher *dispatcher, uint64_t choice, struct handover *handover,
                      struct failure *failure);
};

/* What a dialer reports when its connection is refused as QS_CLOSED. */
#define FAILURE_OF_CLOSED_CHOICE(name)                                                             \
    FAILURE(QS_PEER_CLOSED,                                                                        \
            "the chosen worker at %s has closed; choose another, or restart the server", name)

/* A function that is NULL has nothing to do on that transport. */
struct transport {
    qs_transport kind;
    uint8_t rank; /* Traffic takes the highest that is up. */
    uint32_t eager_bytes;
    uint32_t pool_eager_bytes; /* Less, if peers fetch from a pool that they map at little cost. */
    uint32_t batch_bytes; /* How much of the log waits for the next poll before it leaves anyway. */
    uint32_t slice_bytes;
    uint32_t window_slices; /* How many full slices keep one channel busy. */
    uint16_t request_parts; /* The most that are worth listing on the local side of a request. */
    bool direct_writes;
    /*
     * Its keys are a NIC's. A dead one costs the channel if it is used, so the holder is told. A
     * channel is narrow unless it is asked to be wide.
     */
    bool has_nic;

    /* Whether this process can use the transport at all. */
    qs_status (*check)(struct failure *failure);
    /* Stores the real port in the endpoint. */
    qs_status (*listen)(qs_worker *worker, struct endpoint *endpoint, struct listener **listener,
                        struct failure *failure);
    /* Calls no handler itself. connected() or lost() follows. */
    qs_status (*connect)(qs_worker *worker, const struct endpoint *endpoint,
                         struct channel **channel, struct failure *failure);
    /*
     * These move an accepted channel that has only read so far to another worker. move_in() returns
     * 0 or -errno, and after either the channel is that worker's. A transport without them hands
     * its connections over before it reports them.
     */
    void (*move_out)(struct channel *channel);
    int (*move_in)(struct channel *channel, qs_worker *worker);
    /* Frees the transport's own state, once its listeners and channels are gone. */
    void (*shut_down)(qs_worker *worker);

    /* Copies out as many bytes as it can. After a short count, writable() or lost() follows.
     */
    size_t (*write)(struct channel *channel, const struct iovec *parts, size_t count);
    /*
     * For a channel whose output stays readable until the peer has taken it, and so needs no other
     * copy. Whether write_kept() can take this many bytes now. If not, writable() or lost()
     * follows.
     */
    bool (*can_keep)(struct channel *channel, size_t size);
    /* Writes a head and a payload as one piece, and returns where the payload is kept. */
    uint64_t (*write_kept)(struct channel *channel, struct iovec head, struct iovec payload);
    /* Follows a run of write_kept(). Until then a peer that is falling asleep may miss them. */
    void (*finish_kept)(struct channel *channel);
    /* Copies a payload back. Returns false if it is gone, which means that the peer has taken it.
     */
    bool (*read_kept)(struct channel *channel, uint64_t place, struct iovec payload);
    /* Does a bounded amount of work, and returns whether there was any. */
    bool (*poll)(struct channel *channel);
    /*
     * While armed, signal() announces anything that comes after the next poll. A transport with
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
     * report of their own. quiet() follows, perhaps within the call. With `linger`, bytes
     * already written get a short time to leave.
     */
    void (*stop)(struct channel *channel, bool linger);
    /* Frees a quiet channel. Never called from a handler. */
    void (*release)(struct channel *channel);

    enum expose_result (*expose)(struct channel *channel, struct exposure *exposure);
    struct remote_key (*key)(const struct exposure *exposure, uint32_t segment);
    /* Returns true if the memory is out of reach now; otherwise concealed() follows. */
    bool (*conceal)(struct channel *channel, struct exposure *exposure, qs_status reason);
    /* For a holder that is not told of a concealment: whether a key of the other side's is dead. */
    bool (*key_is_dead)(const struct channel *channel, uint64_t key);
    /* May lower the request's size, to what it has taken. */
    enum post_result (*post)(struct channel *channel, struct request *request, qs_status *reason);
    /* Whether, just now, the other side could send what it has at this address faster than post().
     */
    bool (*stream_is_faster)(struct channel *channel, uint64_t address);
    /* Whether a request's local parts may be in this region of a GPU's. */
    bool (*reaches)(struct channel *channel, struct region *region);
    /* Reads a guard of the other side's, and guard_read() follows. False if it has no room. */
    bool (*read_guard)(struct channel *channel, uint64_t token, const struct guard *guard);
    /* False if the channel's NIC is on another NUMA node than the region, which may be NULL. */
    bool (*is_near)(const struct channel *channel, const struct region *region);
    /* Starts the requests posted since the last call. */
    void (*commit)(struct channel *channel);
    /* With direct writes: the number of the first packet of the request that is posted next. */
    uint32_t (*next_packet)(const struct channel *channel);
    /* With direct writes: the final counts of a channel that is quiet. */
    struct packet_counts (*count_packets)(const struct channel *channel);
};

/*
 * What transports report. Any of these may stop the channel, but none releases it, so a transport
 * checks its own state after each and can rely on its own memory.
 */
struct channel_handlers {
    /* A listener has a new channel. If this returns false, the transport disposes of it. */
    bool (*accepted)(struct channel *channel);
    void (*connected)(struct channel *channel);
    /* The channel has something for a poll. */
    void (*signal)(struct channel *channel);
    void (*writable)(struct channel *channel);
    /* QS_PEER_CLOSED means that the other end refused or closed it, rather than fell silent. */
    void (*lost)(struct channel *channel, const struct failure *failure);
    /* The process at the other end has certainly died. lost() follows. */
    void (*died)(struct channel *channel);
    /* The channel has stopped, and nothing reaches any memory through it. */
    void (*quiet)(struct channel *channel);
    /*
     * The next bytes of the stream. Returns false if more are better left for the next poll, by
     * when the application will have posted more receives.
     */
    bool (*input)(struct channel *channel, const uint8_t *bytes, size_t size);
    /* Where the next bytes may be put with no copy. Returns the number of parts, perhaps zero. */
    size_t (*sink)(struct channel *channel, struct iovec *parts, size_t capacity, size_t *size);
    /* Some bytes were put there. */
    void (*sunk)(struct channel *channel, size_t size);
    void (*exposed)(struct channel *channel, struct exposure *exposure, bool available);
    void (*concealed)(struct channel *channel, struct exposure *exposure);
    /* A request has ended. After a failure its memory stays in use until quiet(). */
    void (*posted)(struct channel *channel, uint64_t token, qs_status status);
    /* QS_OK if its exposure lasts. Otherwise why it ended, or QS_AGAIN for "ask the owner". */
    void (*guard_read)(struct channel *channel, uint64_t token, qs_status status);
};

qs_status transports_open(qs_worker *worker, const struct channel_handlers *handlers);
/* Has each free its own state. No listener or channel may be left. */
void transports_shut_down(qs_worker *worker);
void transports_close(qs_worker *worker);
const struct transport *transport_of(qs_transport kind);
void transports_set_dispatcher(qs_worker *worker, struct dispatcher *dispatcher);
/* NULL for a worker that serves the connections that it accepts. */
struct dispatcher *transports_dispatcher(const qs_worker *worker);
/* Tells the transports that register memory of a region, and of its end. */
void transports_attach(qs_worker *worker, struct region *region);
void transports_detach(qs_worker *worker, struct region *region);
/* Lets them pin as much on this thread as they ever do at once. */
void transports_renew_pin_budget(qs_worker *worker);

#endif
