/*
 * Verbs: one reliable connection for each channel, set up through rdma_cm. A channel has one
 * completion queue of its own, with room for all that it can post, so no queue can overrun, no
 * completion outlives its channel, and there is one thing to arm.
 */
#ifndef TRANSPORT_VERBS_VERBS_H
#define TRANSPORT_VERBS_VERBS_H

#include "base/map.h"
#include "transport/context.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#define VERBS_BUFFER_BYTES 4352 /* A 4 KiB message with its frame and a header of the user's. */
#define VERBS_SEND_BUFFERS 4
#define VERBS_SLICE_BYTES (256 * KIB)
/* Drivers round a queue up to a power of two after adding a slot, so 32 would cost as much as 63.
 */
#define VERBS_SEND_DEPTH 31
#define VERBS_WORK_RING 32
#define VERBS_CHAIN 16
#define VERBS_TAIL_BYTES 8
/* Receives kept for messages that only return credit. Two is the most that can be under way. */
#define VERBS_SPARE_RECEIVES 2
/* Receives posted only when stopping, so that there is always one to flush. */
#define VERBS_MARKER_RECEIVES 1
/* What a call to the driver is counted as, against the bytes that one poll may pin. */
#define VERBS_CALL_COST_BYTES (128 * KIB)
#define VERBS_MIN_DEPTH 4
#define VERBS_MAX_DEPTH 1024

/* A host to which larger packets were lost. */
struct narrow_path {
    struct map_entry entry;
    struct link link; /* In the driver, oldest first. */
    uint64_t until_ns;
    enum ibv_mtu mtu;
};

/* One worker's use of rdma_cm. */
struct verbs_driver {
    qs_worker *worker;
    struct rdma_event_channel *events;
    struct watch watch;
    struct list devices;
    struct map narrow_paths; /* See path.c. */
    struct list narrow_paths_by_age;
    uint32_t references;
};

/* What an rdma_cm id's context points to. The event has been acknowledged already. */
struct cm_owner {
    void (*event)(struct cm_owner *owner, const struct rdma_cm_event *event);
};

struct verbs_device {
    struct verbs_driver *driver;
    struct link link; /* In the driver until the device is removed, which holds a reference. */
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_comp_channel *completions;
    struct watch watch;
    /* An id that keeps the context open, and hears of removal, while no channel does. */
    struct rdma_cm_id *anchor;
    struct cm_owner anchor_owner;
    /* A page that any connection may write and read, to check its path. Nothing else uses it. */
    void *scratch;
    struct ibv_mr *scratch_key;
    struct list pins;
    struct list spare_stages;
    struct thread_job job;
    uint32_t references;
    uint8_t reads_issued;
    uint8_t reads_served;
    bool windows;
    bool checks_reads;   /* See tail.c. */
    bool counts_packets; /* It has been seen to. See packets.c. */
};

/* Registered memory through which a channel copies for local memory that is not. */
struct stage {
    struct link link;
    struct verbs_device *device;
    struct ibv_mr *key;
    struct thread_job job;
    uint8_t *bytes;
    uint64_t size;
    uint64_t taken;
    uint64_t returned;
};

enum verbs_state {
    VERBS_RESOLVING, /* No queue pair yet. */
    VERBS_CONNECTING,
    VERBS_CHECKING, /* Connected, and trying the path with full packets. */
    VERBS_OPEN,
    VERBS_LINGERING,  /* Stopped; its last sends may finish. */
    VERBS_FLUSHING,   /* In the error state, waiting for both queues to flush. */
    VERBS_DESTROYING, /* A helper thread has the queue pair. */
    VERBS_QUIET,
    VERBS_STATES
};

enum work_kind {
    WORK_PLAIN,  /* Nothing to do when it ends. */
    WORK_BUFFER, /* A send from one of the channel's buffers. */
    WORK_REQUEST,
    WORK_INVALIDATE
};

/* One entry of the send queue. */
struct work {
    uint8_t kind;  /* An enum work_kind. */
    bool has_more; /* The next entry is the rest of the same request. */
    uint32_t size;
    uint64_t token;
    uint64_t stage_end; /* Zero unless it goes through the stage. */
    void *staged;
    void *tail_to; /* NULL unless the last bytes of a read come by way of its tail. */
    union {
        void *copy_to; /* For a staged read. */
        struct verbs_exposure *exposure;
    };
};

/* A channel's counts of packets, as struct packet_counts describes them. */
struct verbs_packets {
    uint32_t next;                      /* The number of the next packet to be sent. */
    uint32_t first_of[VERBS_WORK_RING]; /* That of each work's first packet. */
    uint32_t first_dropped; /* That of the first work that was never posted, or PACKETS_UNKNOWN. */
    uint32_t acknowledged;
    uint32_t first_sequence; /* What the NIC expected at the start, or PACKETS_UNKNOWN. */
    uint32_t carried_out;
};

/* A channel's send queue. Work is numbered from zero, and its number is its wr_id. */
struct verbs_sends {
    uint64_t prepared;
    uint64_t retired;
    uint64_t buffers_taken;
    uint64_t buffers_returned;
    uint32_t unsignalled;
    uint32_t chained;
    bool awaited; /* The chain has work whose end someone waits for. */
    bool post_failed;
    struct work works[VERBS_WORK_RING];
    struct ibv_send_wr chain[VERBS_CHAIN];
    struct ibv_sge chain_parts[VERBS_CHAIN][2];
};

/* The memory that a channel lets its peer reach. */
struct verbs_exports {
    struct list all;         /* Each may be in one of the next four too. */
    struct list to_register; /* Waiting for their turn with a helper thread. */
    struct list registering; /* With one. */
    struct list waiting;     /* For room in the send queue. */
    struct list to_deregister;
    struct list windows; /* Free ones. */
    uint32_t registering_count;
    uint32_t deregistering; /* Exposures that a helper thread has for that. */
};

struct verbs_channel {
    struct channel channel;
    enum verbs_state state;
    struct verbs_driver *driver;
    struct verbs_device *device;
    struct cm_owner cm_owner;
    struct rdma_cm_id *id;
    struct ibv_qp *queue_pair;
    struct ibv_cq *completions;
    uint8_t *buffers; /* The receive buffers, the send buffers and the tails. */
    struct ibv_mr *buffers_key;
    uint32_t depth;
    uint32_t inline_bytes;
    enum ibv_mtu mtu; /* The same at both ends, once they are connected. */

    uint32_t credits; /* Receives that the peer has ready for data. */
    uint32_t owed;    /* Receives posted again here that the peer has not heard of. */
    bool wants_room;

    struct verbs_sends sends;
    bool receives_flushed; /* So no more of the other side's packets can land. */
    struct verbs_packets packets;
    uint64_t seal; /* With its number, what each tail holds until its read ends. */
    struct stage *stage;

    struct verbs_exports exports;

    struct timer timer;
    struct thread_job job;
    bool destroyed;
};

static inline struct verbs_channel *verbs_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct verbs_channel, channel);
}

static inline size_t verbs_buffers_size(const struct verbs_channel *verbs)
{
    return (size_t)(verbs->depth + VERBS_SEND_BUFFERS) * VERBS_BUFFER_BYTES +
           (size_t)VERBS_WORK_RING * VERBS_TAIL_BYTES;
}

static inline uint32_t verbs_mtu_bytes(enum ibv_mtu mtu)
{
    return UINT32_C(128) << mtu;
}

/* How many sequence numbers a SEND, WRITE or READ takes. */
static inline uint32_t verbs_packets_for(const struct verbs_channel *verbs, size_t size)
{
    return size == 0 ? 1 : (uint32_t)(size - 1) / verbs_mtu_bytes(verbs->mtu) + 1;
}

/* driver.c */
qs_status verbs_driver_get(qs_worker *worker, struct verbs_driver **driver,
                           struct failure *failure);
/* Forgets the narrow paths that are old at this time. */
void verbs_paths_forget(struct verbs_driver *driver, uint64_t now_ns);
void verbs_driver_put(struct verbs_driver *driver);
qs_status verbs_fail_no_device(struct failure *failure);

/* device.c: each returns or takes a reference. */
qs_status verbs_device_get(struct verbs_driver *driver, struct rdma_cm_id *id,
                           struct verbs_device **device, struct failure *failure);
void verbs_device_put(struct verbs_device *device);
/* Lets the device go once its channels have. A later channel opens it afresh. */
void verbs_device_retire(struct verbs_device *device);
bool verbs_windows_are_sound(struct ibv_pd *domain, const struct ibv_device_attr *attributes);

/* pin.c */
/* Whether this much may be pinned on the worker's thread. If so, it counts as done. */
bool verbs_may_pin_now(qs_worker *worker, uint64_t size);
/* The region's local key; NULL while it is being made, or if the device refuses. */
struct ibv_mr *verbs_region_key(struct verbs_device *device, struct region *region);

struct stage *verbs_stage_take(struct verbs_device *device);
void verbs_stage_give(struct stage *stage);
/* Freeing a device's pins and stages: first on the worker's thread, then on a helper. */
void verbs_pins_unlink(struct verbs_device *device);
void verbs_pins_destroy(struct verbs_device *device);

/* connect.c */
qs_status verbs_connect(qs_worker *worker, const struct endpoint *endpoint,
                        struct channel **channel, struct failure *failure);
void verbs_accept(struct verbs_driver *driver, const struct rdma_cm_event *request);

/* queue_pair.c: each returns 0 or an errno value. */
int verbs_queues_create(struct verbs_channel *verbs);
/* Readies the queue pair, perhaps lowering its MTU. Only the accepting side passes its limits. */
int verbs_queues_start(struct verbs_channel *verbs, const struct rdma_conn_param *limits);

/* path.c */
/* The largest MTU that has not failed lately on the way to the channel's host. */
enum ibv_mtu verbs_path_mtu(struct verbs_channel *verbs);
/* Tries the path, if the other side has a scratch page. connected() or lost() follows. */
void verbs_path_check(struct verbs_channel *verbs, uint64_t scratch_address, uint32_t scratch_key);
/* The poll of a channel that is checking its path. */
bool verbs_path_poll(struct verbs_channel *verbs);

/* packets.c */
/* Call when the queue pair is ready, before the other side may send. */
void verbs_packets_start(struct verbs_channel *verbs);
/* Whether the device can say how much of a write landed. The channel must have had a message. */
bool verbs_device_counts_packets(struct verbs_channel *verbs);
/* The work with this number was prepared, and neither it nor any after it will be posted. */
void verbs_packets_drop(struct verbs_channel *verbs, uint64_t work);
/* Call as the channel stops, while `retired` still counts only work that succeeded. */
void verbs_packets_stop(struct verbs_channel *verbs);
/* Reads the final count, on a helper thread. It is unknown if packets might still land. */
void verbs_packets_finish(struct verbs_channel *verbs, bool has_stopped);
uint32_t verbs_next_packet(const struct channel *channel);
struct packet_counts verbs_count_packets(const struct channel *channel);

/* listen.c */
qs_status verbs_listen(qs_worker *worker, struct endpoint *endpoint, struct listener **listener,
                       struct failure *failure);
void verbs_unlisten(struct listener *listener);

/* survey.c */
qs_status verbs_check(struct failure *failure);

/* queue.c */
/* Whether the channel is open and has room for work, with `reserve` entries to spare. */
bool verbs_has_room(const struct verbs_channel *verbs, unsigned reserve);
/* Adds work to the chain, for the caller to fill in before anything else happens to the channel. */
struct ibv_send_wr *verbs_prepare(struct verbs_channel *verbs, enum ibv_wr_opcode opcode,
                                  uint32_t packets, struct work work);
void verbs_commit(struct channel *channel);
/* Posts work that moves nothing and completes after all before it. */
void verbs_post_marker(struct verbs_channel *verbs);
int verbs_post_receives(struct verbs_channel *verbs, const uint32_t *indexes, unsigned count);
/* Posts a receive that has no buffer, and is there only to be flushed. */
void verbs_post_receive_marker(struct verbs_channel *verbs);
/* Takes what is left in the completion queue, on a helper thread. */
void verbs_drain(struct verbs_channel *verbs);
bool verbs_poll(struct channel *channel);
void verbs_arm(struct channel *channel, bool armed);
void verbs_lose(struct verbs_channel *verbs, qs_status status, const char *why);

/* send.c */
size_t verbs_write(struct channel *channel, const struct iovec *parts, size_t count);
void verbs_return_credit(struct verbs_channel *verbs);
bool verbs_probe(struct channel *channel);
bool verbs_has_delivered(struct channel *channel);
enum post_result verbs_post(struct channel *channel, const struct request *request,
                            qs_status *reason);

/* tail.c */
/* How many of a read's bytes must go in a read of their own before the rest; mostly none. */
uint32_t verbs_tail_split(uint32_t size);
/* Gives the read that was prepared last a tail, if it is long enough. */
void verbs_tail_add(struct verbs_channel *verbs, struct ibv_send_wr *read, char *destination);
/* Puts the tail of work number @p number in its place. Returns false if it never came. */
bool verbs_tail_take(struct verbs_channel *verbs, uint64_t number, void *to);

/* expose.c and keys.c */
/* Set in a key, above the device's 32 bits, if writes must go through the stream. */
#define VERBS_KEY_NO_WRITES (UINT64_C(1) << 32)

void verbs_exposures_init(struct verbs_channel *verbs);
enum expose_result verbs_expose(struct channel *channel, struct exposure *exposure);
uint64_t verbs_key(const struct exposure *exposure, const struct segment *segment);
bool verbs_conceal(struct channel *channel, struct exposure *exposure, qs_status reason);
void verbs_exposure_invalidated(struct verbs_exposure *exposure);
void verbs_exposures_resume(struct verbs_channel *verbs);
/* Teardown, in order. All but the first run on a helper, and two may fail and be called again. */
void verbs_exposures_disown(struct verbs_channel *verbs);
bool verbs_exposures_free_windows(struct verbs_channel *verbs);
bool verbs_exposures_deregister(struct verbs_channel *verbs);
void verbs_exposures_free(struct verbs_channel *verbs);

/* stop.c */
enum verbs_step {
    VERBS_STEP_FORWARD, /* What the state waited for has come, or the wait is over. */
    VERBS_STEP_LINGER,
    VERBS_STEP_STOP,
    VERBS_STEPS
};

void verbs_step(struct verbs_channel *verbs, enum verbs_step step);
void verbs_stop(struct channel *channel, bool linger);
/* Goes on if a stopping channel has nothing left to wait for. */
void verbs_settle(struct verbs_channel *verbs);
void verbs_release(struct channel *channel);

/* Whether a destroy call left nothing behind. A removed device gives EIO, and has stopped. */
static inline bool verbs_is_gone(int result)
{
    return result == 0 || result == EIO;
}

#endif
