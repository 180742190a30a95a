/*
 * Verbs: one reliable connection for each channel, set up through rdma_cm. A channel has one
 * completion queue of its own, with room for all that it can post, so no queue can overrun, no
 * completion outlives its channel, and there is one thing to arm. A *narrow* channel costs little
 * while it is idle, and a *wide* one has the buffers and the depth to fill a fast link.
 */
#ifndef TRANSPORT_VERBS_VERBS_H
#define TRANSPORT_VERBS_VERBS_H

#include "base/bytes.h"
#include "base/map.h"
#include "transport/context.h"

#include <errno.h>
#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#define VERBS_SLICE_BYTES (256 * KIB)
/* Of local memory, in one work request. */
#define VERBS_MAX_PIECES 8
/* Any side's receive buffers hold this much. */
#define VERBS_LEAST_RECEIVE_BYTES 256

#define VERBS_TAIL_BYTES 8
/* Receives kept for messages that only return credit. Two is the most that can be under way. */
#define VERBS_SPARE_RECEIVES 2
/* Receives posted only when stopping, so that there is always one to flush. */
#define VERBS_MARKER_RECEIVES 1
/* What a call to the driver is counted as, against the bytes that the worker's thread may pin. */
#define VERBS_CALL_COST_BYTES (128 * KIB)
#define VERBS_MIN_DEPTH 4
#define VERBS_MAX_DEPTH 1024
/* All that a connection request can carry. */
#define VERBS_PRIVATE_DATA_BYTES 56

/* A host to which larger packets were lost. */
struct narrow_path {
    struct map_entry entry;
    struct link link; /* In the driver, oldest first. */
    uint64_t until_ns;
    enum ibv_mtu mtu;
};

/* What an rdma_cm id's context points to. The event has been acknowledged already. */
struct cm_owner {
    void (*event)(struct cm_owner *owner, const struct rdma_cm_event *event);
};

/*
 * This machine's RDMA ports, with an address of each. Looking at a port makes rdma_cm open its
 * device, which holds up the device's removal. So an id stays bound there, to hear of that.
 */
struct verbs_ports {
    struct os_interface_address addresses[2 * QS_MAX_LANES];
    struct rdma_cm_id *ids[2 * QS_MAX_LANES]; /* NULL once the device has gone. */
    struct cm_owner owner;
    unsigned count;
    uint64_t until_ns; /* When they are looked for again. */
};

/* One worker's use of rdma_cm. */
struct verbs_driver {
    qs_worker *worker;
    struct rdma_event_channel *events;
    struct watch watch;
    struct list devices;
    struct map narrow_paths; /* See path.c. */
    struct list narrow_paths_by_age;
    struct verbs_ports ports;
    uint32_t wide_count; /* Of its channels. */
    uint32_t references;
};

/* What a device can do. */
struct verbs_abilities {
    uint8_t reads_issued;
    uint8_t reads_served;
    uint8_t pieces;
    uint8_t read_pieces;
    uint32_t inline_bytes; /* It has refused any more. */
    bool windows;
    bool checks_reads;   /* See tail.c. */
    bool counts_packets; /* It has been seen to. See packets.c. */
    int node;            /* The NUMA node that it is nearest to, or -1. */
};

/* See guard.c. */
struct verbs_guards {
    struct list pages;
    struct list free; /* Longest unused first. */
    uint64_t serial;
};

struct verbs_device {
    struct verbs_driver *driver;
    struct link link; /* In the driver until the device is removed, which holds a reference. */
    /*
     * The worker's own. The one that rdma_cm opens is shared by the whole process, and with a
     * forked child, so nobody could read its events.
     */
    struct ibv_context *context;
    struct ibv_pd *domain;
    struct ibv_comp_channel *completions;
    struct watch completions_watch;
    struct watch events_watch;
    struct list channels;
    /* An id that keeps rdma_cm's context open, and hears of removal, while no channel does. */
    struct rdma_cm_id *anchor;
    struct cm_owner anchor_owner;
    /* A page that any connection may write and read, to check its path and flush its writes. */
    void *scratch;
    struct ibv_mr *scratch_key;
    struct list pins;
    struct list spare_stages; /* Last used first. */
    struct timer stage_timer;
    struct verbs_guards guards;
    uint64_t next_alias;  /* See keys.c. */
    uint64_t next_vector; /* For completion queues. */
    struct thread_job job;
    uint32_t references;
    struct verbs_abilities can;
};

/* What registering needs to know of a region. It is a copy, since a helper may outlast that. */
struct verbs_backing {
    bool is_on_gpu;
    int dma_buf; /* Or -1. */
    uintptr_t first_page;
};

/* Registered memory through which a channel copies for local memory that is not. */
struct verbs_stage {
    struct link link;
    struct verbs_device *device;
    struct ibv_mr *key;
    struct thread_job job;
    uint8_t *bytes;
    uint64_t size;
    uint64_t taken;
    uint64_t returned;
    uint64_t spare_since_ns;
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
    WORK_BIND,   /* Nor for this, unless it fails. */
    WORK_BUFFER, /* A send from the channel's ring. */
    WORK_REQUEST,
    WORK_GUARD,
    WORK_INVALIDATE
};

/* One entry of the send queue. */
struct work {
    uint8_t kind;  /* An enum work_kind. */
    bool has_more; /* The next entry is the rest of the same request. */
    uint32_t size;
    uint32_t first_packet;
    uint64_t token;
    uint64_t stage_end; /* Zero unless it goes through the stage. */
    void *staged;
    void *tail_to; /* NULL unless the last bytes of a read come by way of its tail. */
    union {
        void *copy_to; /* For a staged read. */
        struct verbs_exposure *exposure;
        uint64_t guard_value;
    };
};

/* The sizes of a channel's queues and buffers. */
struct verbs_shape {
    bool is_wide;
    uint32_t receives;
    uint32_t receive_bytes;
    uint32_t ring_bytes; /* For sends that are not inline. */
    uint32_t depth;      /* Of the send queue. It is one less than a power of two. */
    uint32_t chain;      /* The most work requests for one doorbell. */
    uint32_t signal_every;
    uint32_t inline_bytes;
    uint32_t pieces;
};

/* What the other side has said of itself. */
struct verbs_remote {
    uint32_t receive_bytes;
    uint32_t scratch_key;
    uint64_t scratch_address;
};

/* A channel's counts of packets, as struct packet_counts describes them. */
struct verbs_packets {
    uint32_t next; /* The number of the next packet to be sent. */

    uint32_t first_dropped; /* That of the first work that was never posted, or PACKETS_UNKNOWN. */
    uint32_t acknowledged;
    uint32_t first_sequence; /* What the NIC expected at the start, or PACKETS_UNKNOWN. */
    uint32_t carried_out;
    bool receives_flushed; /* So no more of the other side's can land. */
};

/* A channel's send queue. Work is numbered from zero, and its number is its wr_id. */
struct verbs_sends {
    uint64_t prepared;
    uint64_t retired;
    uint64_t ring_taken; /* In bytes. */
    uint64_t ring_returned;
    /* Since the last work that was signalled: */
    uint32_t unsignalled;
    uint32_t unsignalled_ring_bytes;
    uint64_t unsignalled_request_bytes;
    bool awaited;    /* Someone waits for the end of some of it. */
    bool has_writes; /* So it must end with a flush. */
    bool post_failed;
    uint32_t chained;
    struct work *works;
    struct ibv_send_wr *chain;
    struct ibv_sge *chain_parts;
};

/* The memory that a channel lets its peer reach. */
struct verbs_exports {
    struct list all;         /* Each may be in one of the next five too. */
    struct list to_register; /* Waiting for their turn with a helper thread. */
    struct list registering; /* With one. */
    struct list waiting;     /* For room in the send queue. */
    struct list to_deregister;
    struct list guarded;
    struct list windows; /* Free ones. */
    bool has_had_windows;
    uint32_t registering_count;
    uint32_t deregistering; /* Exposures that a helper thread has for that. */
};

struct verbs_channel {
    struct channel channel;
    enum verbs_state state;
    struct verbs_driver *driver;
    struct verbs_device *device;
    struct link link; /* In the device's channels. */
    struct cm_owner cm_owner;
    struct rdma_cm_id *id;
    struct ibv_qp *queue_pair;
    struct ibv_cq *completions;
    struct ibv_mr *buffers_key;
    uint8_t *buffers; /* The receive buffers, the ring and the tails. */
    struct verbs_shape shape;
    struct verbs_remote remote;
    enum ibv_mtu mtu; /* The same at both ends, once they are connected. */
    uint32_t credits; /* Receives that the peer has ready for data. */
    uint32_t owed;    /* Receives posted again here that the peer has not heard of. */
    bool wants_room;

    struct verbs_sends sends;

    struct verbs_packets packets;
    uint64_t seal; /* With its number, what each tail holds until its read ends. */
    struct verbs_stage *stage;

    struct verbs_exports exports;

    struct timer timer;
    struct thread_job job;
    bool destroyed;
};

static inline struct verbs_channel *verbs_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct verbs_channel, channel);
}

static inline uint8_t *verbs_ring(const struct verbs_channel *verbs)
{
    return verbs->buffers + (size_t)verbs->shape.receives * verbs->shape.receive_bytes;
}

/* Eight bytes of registered memory that belong to one work while it is in the send queue. */
static inline uint8_t *verbs_tail_of(const struct verbs_channel *verbs, uint64_t number)
{
    return verbs_ring(verbs) + verbs->shape.ring_bytes +
           (number & verbs->shape.depth) * VERBS_TAIL_BYTES;
}

static inline size_t verbs_buffers_size(const struct verbs_channel *verbs)
{
    const struct verbs_shape *shape = &verbs->shape;

    return (size_t)shape->receives * shape->receive_bytes + shape->ring_bytes +
           (size_t)(shape->depth + 1) * VERBS_TAIL_BYTES;
}

static inline struct work *verbs_work(const struct verbs_channel *verbs, uint64_t number)
{
    return &verbs->sends.works[number & verbs->shape.depth];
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

static inline void verbs_lose(struct verbs_channel *verbs, qs_status status, const char *why)
{
    if (verbs->state <= VERBS_OPEN)
        REPORT(&verbs->channel, lost,
               FAILURE(status, "lost rdma://%s: %s; check the other side and the network",
                       verbs->channel.remote.name, why));
}

/* driver.c */
qs_status verbs_driver_get(qs_worker *worker, struct verbs_driver **driver,
                           struct failure *failure);
/* Forgets the narrow paths that are old at this time. */
void verbs_paths_forget(struct verbs_driver *driver, uint64_t now_ns);
void verbs_driver_put(struct verbs_driver *driver);
/* Call while errno is still that of listing the devices, or of opening rdma_cm. */
qs_status verbs_fail_no_device(struct failure *failure);

/* device.c: each returns or takes a reference. */
qs_status verbs_device_get(struct verbs_driver *driver, struct rdma_cm_id *id,
                           struct verbs_device **device, struct failure *failure);
void verbs_device_put(struct verbs_device *device);
/* Lets the device go once its channels have. A later channel opens it afresh. */
void verbs_device_retire(struct verbs_device *device);
bool verbs_windows_are_sound(struct ibv_pd *domain, const struct ibv_device_attr *attributes);

/* events.c: the device's watches. */
void verbs_take_signals(struct watch *watch, unsigned readiness);
void verbs_take_events(struct watch *watch, unsigned readiness);

/* ports.c */
const struct verbs_ports *verbs_ports_of(struct verbs_driver *driver);
void verbs_ports_forget(struct verbs_ports *ports);
/* The address to connect from. Returns false to leave that to the route. */
bool verbs_choose_source(struct verbs_driver *driver, const struct endpoint *endpoint,
                         union ip_address *source);
/* Refuses an id whose device runs iWARP, and says why. */
qs_status verbs_check_protocol(const struct rdma_cm_id *id, struct failure *failure);
bool verbs_any_device_is_iwarp(void);

/* guard.c */
struct guard_slot;
/* NULL if there is no memory for one. */
struct guard_slot *verbs_guard_take(struct verbs_device *device, struct guard *guard);
/* From this call on, no read of the exposure's memory counts. */
void verbs_guard_end(struct verbs_device *device, struct guard_slot *slot, qs_status reason);
/* What a guard that should have this value says, as guard_read() reports it. */
qs_status verbs_guard_status(uint64_t found, uint64_t value);
void verbs_guards_destroy(struct verbs_device *device);

/* pin.c */
/* Whether this much may be pinned on the worker's thread. If so, it counts as done. */
bool verbs_may_pin_now(qs_worker *worker, uint64_t size);
/* The region may be NULL. */
struct verbs_backing verbs_backing_of(const struct region *region);
/* Peers call the range's start `alias`. */
struct ibv_mr *verbs_register(struct ibv_pd *domain, struct verbs_backing backing, qs_range range,
                              uint64_t alias, unsigned access);
/* The region's local key; NULL while it is being made, or if the device refuses. */
struct ibv_mr *verbs_region_key(struct verbs_device *device, struct region *region);
/* The same, for a region that windows can be bound to. */
struct ibv_mr *verbs_region_key_for_windows(struct verbs_device *device, struct region *region);

bool verbs_is_near(const struct channel *channel, const struct region *region);
/* Freeing a device's pins: first on the worker's thread, then on a helper. */
void verbs_pins_unlink(struct verbs_device *device);
void verbs_pins_destroy(struct verbs_device *device);

/* stage.c */
struct verbs_stage *verbs_stage_take(struct verbs_device *device);
void verbs_stage_give(struct verbs_stage *stage);
void verbs_stages_destroy(struct verbs_device *device);

/* connect.c */
qs_status verbs_connect(qs_worker *worker, const struct endpoint *endpoint,
                        struct channel **channel, struct failure *failure);
void verbs_accept(struct verbs_driver *driver, const struct rdma_cm_event *request);
/* Rejects a request and destroys its id. The reason is QS_AGAIN, QS_CLOSED, or QS_OK for none. */
void verbs_turn_away(struct rdma_cm_id *id, qs_status reason);
/* Which of the workers that share the address a connection request asks for. */
uint64_t verbs_choice_of(const struct rdma_cm_event *request);

/* handover.c: in place of verbs_accept(), for a worker that has a dispatcher. */
void verbs_hand_over(qs_worker *worker, const struct rdma_cm_event *request);

/* queue_pair.c */
/* A channel that has its shape and nothing else. NULL if out of memory. */
struct verbs_channel *verbs_channel_new(const qs_worker *worker, bool is_wide);
/* Each of these returns 0 or an errno value. */
int verbs_queues_create(struct verbs_channel *verbs);
/* Readies the queue pair, perhaps lowering its MTU. Only the accepting side passes its limits. */
int verbs_queues_start(struct verbs_channel *verbs, const struct rdma_conn_param *limits);

/* path.c */
/* The largest MTU that has not failed lately on the way to the channel's host. */
enum ibv_mtu verbs_path_mtu(struct verbs_channel *verbs);
/* Tries the path, if the other side has a scratch page. connected() or lost() follows. */
void verbs_path_check(struct verbs_channel *verbs);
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
/* Entries that requests and probes leave free, so that they cannot starve what matters more. */
static inline unsigned verbs_reserve_from_requests(const struct verbs_channel *verbs)
{
    return verbs->shape.depth / 3;
}

/* Whether the channel is open and has room for work, with `reserve` entries to spare. */
bool verbs_has_room(const struct verbs_channel *verbs, unsigned reserve);
/*
 * Adds work to the chain. The caller sets every field that its opcode uses, before anything else
 * happens to the channel.
 */
struct ibv_send_wr *verbs_prepare(struct verbs_channel *verbs, enum ibv_wr_opcode opcode,
                                  uint32_t packets, struct work work);
/* Has the last work signal its end, after a flush if there were writes. */
void verbs_end_run(struct verbs_channel *verbs);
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

/* send.c */
size_t verbs_write(struct channel *channel, const struct iovec *parts, size_t count);
void verbs_return_credit(struct verbs_channel *verbs);
bool verbs_probe(struct channel *channel);
bool verbs_has_delivered(struct channel *channel);

/* request.c */
enum post_result verbs_post(struct channel *channel, struct request *request, qs_status *reason);
bool verbs_reaches(struct channel *channel, struct region *region);
bool verbs_read_guard(struct channel *channel, uint64_t token, const struct guard *guard);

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
struct remote_key verbs_key(const struct exposure *exposure, uint32_t segment);
bool verbs_conceal(struct channel *channel, struct exposure *exposure, qs_status reason);
void verbs_exposure_invalidated(struct verbs_exposure *exposure);
void verbs_exposures_resume(struct verbs_channel *verbs);
/* Teardown, in order. All but the first run on a helper, and two may fail and be called again. */
void verbs_exposures_disown(struct verbs_channel *verbs);
bool verbs_exposures_free_windows(struct verbs_channel *verbs);
bool verbs_exposures_deregister(struct verbs_channel *verbs);
void verbs_exposures_free(struct verbs_channel *verbs);
/* On the worker's thread, once the channel is quiet. */
void verbs_exposures_end_guards(struct verbs_channel *verbs);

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
