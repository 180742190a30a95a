/*
 * The inside of the simulated NIC. A reliable connection is modelled packet by packet: a requester
 * numbers them and goes back after a loss, and a responder takes them in order.
 */
#ifndef SIM_VERBS_MODEL_H
#define SIM_VERBS_MODEL_H

#include "cuda/gpu.h"
#include "verbs/nic.h"

#include <errno.h>
#include <infiniband/verbs.h>

/* The most that the library asks for. Devices say that they take more. */
#define NIC_MAX_PIECES 8
#define NIC_COMPLETION_VECTORS 8
#define NIC_MAX_QUEUE_DEPTH 16384
#define NIC_MAX_READS 128
#define NIC_RETRY_FOR_EVER 7

enum nic_windows {
    WINDOWS_NONE,
    WINDOWS_SOUND, /* A local invalidate waits for no earlier work, only for a packet in placing. */
    WINDOWS_UNCHECKED /* Bounds are not checked, and a second invalidate is fatal. */
};

struct nic_traits {
    const char *name;
    uint32_t vendor;
    uint32_t inline_bytes;
    bool refuses_without_errno; /* A queue pair with more inline bytes than that. */
    uint8_t pieces;
    uint8_t read_pieces;
    uint8_t reads; /* In flight on one queue pair. */
    enum nic_windows windows;
    bool claims_windows;
    bool counts_packets;
    bool places_out_of_order;
};

/* One stay of a device in its host. A device that returns is another. */
struct nic_device {
    struct ibv_device verbs;
    unsigned host;
    unsigned link;
    const struct nic_traits *traits;
    enum sim_driver_fault driver;
    bool removed;
    bool cut;
    uint64_t response_delay_ns;
    struct list queue_pairs;
    struct list shared_contexts;
    struct list opened_contexts;
    uint64_t port_free_ns; /* In a timed world: when it will have sent all that it has. */
    struct nic_key_slot *keys;
    uint32_t key_capacity;
    uint32_t keys_used;  /* The highest index so far. */
    uint32_t free_index; /* The head of a chain of free slots, or zero. */
};

/* What a process makes. Its memory outlives it, so that a later use can be named. */
struct nic_object {
    struct sim_resource resource;
    struct sim_process *process;
    struct nic_context *context; /* NULL for what belongs to no device. */
    unsigned users;              /* Objects that must go first. */
    bool alive;
};

struct nic_context {
    struct ibv_context verbs;
    struct nic_device *device;
    struct nic_object object;
    bool closed;
    struct link link;   /* Among the device's shared or opened ones. */
    struct list events; /* Asynchronous ones. */
    /* For the one that rdma_cm shares among a process's ids. */
    bool is_shared;
    unsigned process_number;
    unsigned heir_number; /* Of a forked child that has it too, or zero. */
    unsigned ids;
};

struct nic_domain {
    struct ibv_pd verbs;
    struct nic_object object;
};

/* What a key opens: a region, or a window. */
struct nic_key {
    struct nic_object object;
    struct nic_domain *domain;
    struct nic_key *region;            /* Itself for a region; NULL for an unbound window. */
    struct nic_queue_pair *queue_pair; /* That a window is bound through. */
    struct gpu_model *gpu;             /* Set for a region of a GPU's memory. */
    uint8_t *start;
    uint64_t address; /* What work requests call the start. */
    uint64_t size;
    unsigned access;
    uint32_t value;
    uint32_t binds;
    union {
        struct ibv_mr region_verbs;
        struct ibv_mw window_verbs;
    };
};

struct nic_completion {
    struct ibv_wc verbs;
    struct nic_queue_pair *queue_pair;
    uint64_t frees_through; /* Polling it frees the send queue up to here. Zero for a receive. */
};

struct nic_completion_queue {
    struct ibv_cq verbs;
    struct nic_object object;
    struct nic_completion *ring;
    uint64_t added;
    uint64_t taken;
    struct link in_channel; /* While it has events waiting. */
    unsigned events_waiting;
    unsigned events_unacknowledged;
    bool armed;
    bool polled_empty;
};

/* A SEND, WRITE or READ, as each of its packets describes it. */
struct nic_message {
    enum ibv_wr_opcode opcode;
    uint64_t first_sequence;
    uint64_t end_sequence;
    uint64_t remote_address;
    uint32_t remote_key;
    uint32_t size;
    uint32_t packet_bytes;
    uint32_t rotation; /* Which part of the bytes the first packet has. */
    __be32 immediate;
};

struct nic_work {
    uint64_t id;
    struct nic_message message; /* Work on a window has no packets. */
    struct ibv_sge local[NIC_MAX_PIECES];
    unsigned local_count;
    uint64_t ready_ns; /* In a timed world: when its doorbell rings. */
    uint8_t *inline_bytes;
    struct nic_key *window;
    struct nic_key *window_region;
    uint32_t window_name; /* A bind finds the window by the key that its caller last recorded. */
    struct ibv_mw_bind_info binding;
    enum ibv_wc_status status; /* A failure is reported when the work is the oldest. */
    bool signalled;
    bool executed;
};

struct nic_receive {
    uint64_t id;
    struct ibv_sge local;
};

enum nic_packet_kind {
    PACKET_REQUEST,
    PACKET_READ_DATA,
    /* Each of these acknowledges all before its sequence number. */
    PACKET_ACK,
    PACKET_OUT_OF_SEQUENCE,
    PACKET_NOT_READY,
    PACKET_REFUSAL
};

struct nic_packet {
    struct link link;
    enum nic_packet_kind kind;
    const struct nic_queue_pair *source;
    uint64_t arrival_ns;
    uint64_t sequence;
    struct nic_message message;
    enum ibv_wc_status refusal;
    uint32_t size;
    uint8_t bytes[];
};

/* Memory that has passed the access checks. */
struct nic_access {
    unsigned count;
    struct nic_piece {
        uint8_t *bytes;
        uint32_t size;
        const struct nic_key *region;
    } pieces[NIC_MAX_PIECES];
};

enum nic_verdict {
    VERDICT_DONE,
    VERDICT_AGAIN, /* The packet has more work for the engine. */
    VERDICT_PLACE  /* Its bytes go to the inbox's target. */
};

/* Packets under way to one of a queue pair's two engines, which takes them in order. */
struct nic_inbox {
    struct nic_queue_pair *queue_pair;
    enum nic_verdict (*take)(struct nic_queue_pair *queue_pair, struct nic_packet *packet);
    void (*placed)(struct nic_queue_pair *queue_pair, const struct nic_packet *packet);
    struct list packets;
    struct timer task;
    struct nic_access target;
    bool placing; /* The first packet is past every check. */
};

/* What connecting settles. */
struct nic_connection {
    struct nic_queue_pair *peer;
    enum ibv_mtu mtu;
    uint32_t first_sequence; /* What ibv_query_qp() calls the first packet to arrive. */
    uint8_t ack_timeout;
    uint8_t retries;
    uint8_t not_ready_retries;
    uint8_t reads; /* That it may have in flight. */
};

struct nic_queue_pair {
    struct ibv_qp verbs;
    struct nic_object object;
    struct nic_device *device;
    struct link in_device;
    struct ibv_qp_cap limits;
    struct nic_connection connection;
    enum ibv_qp_state state;
    bool signal_all;
    bool stop_ignored; /* A stuck driver was asked for the error state. */
    struct timer flush_task;

    /* The requester. Work is counted from zero: freed <= completed <= cursor <= posted. */
    struct nic_work *works;
    uint64_t freed;
    uint64_t completed;
    uint64_t cursor;
    uint64_t posted;
    uint64_t acknowledged_sequence;
    uint64_t next_sequence;
    uint64_t sent_sequence; /* Going back does not lower it. */
    uint64_t posted_sequence;
    unsigned retries_used;
    unsigned not_ready_retries_used;
    bool went_back;
    struct timer send_task;
    struct timer retry_task;
    struct timer not_ready_task;
    struct nic_inbox responses;

    /* The responder. */
    struct nic_receive *receives;
    uint64_t receives_posted;
    uint64_t receives_completed;
    uint64_t expected_sequence;
    uint64_t landed_sequence; /* One more than that, if a packet landed as it was stopping. */
    bool gap_reported;
    struct nic_inbox requests;
    struct list unplaced; /* Packets of WRITEs that are acknowledged, and not in memory yet. */
    struct timer place_task;
};

#define NIC_OF(pointer, type) CONTAINER_OF(pointer, struct type, verbs)

static inline struct nic_work *nic_work_at(const struct nic_queue_pair *queue_pair, uint64_t number)
{
    return &queue_pair->works[number % queue_pair->limits.max_send_wr];
}

static inline bool nic_is_soft(const struct nic_device *device)
{
    return device->traits->windows == WINDOWS_UNCHECKED;
}

static inline uint32_t nic_mtu_bytes(enum ibv_mtu mtu)
{
    return UINT32_C(128) << mtu;
}

/* profile.c */
const struct nic_traits *nic_traits_of(enum sim_profile profile);

/* nic.c */
extern struct sim_nic_abuses nic_abuses;
extern struct sim_nic_costs nic_costs; /* All zero unless they are timed. */
struct sim_nic_usage *nic_usage_of(const struct nic_device *device);
uint64_t nic_placement_delay_ns(const struct nic_device *device);
bool nic_is_protected(const void *address, size_t size);
/* Whether the host always fails this step. If so it is counted. */
bool nic_host_refuses(unsigned host, const char *step, const char *count_name);
/* Zeroed memory that lasts until sim_nics_close(). */
void *nic_keep(size_t size);
/* A number for the trace that nothing else in the world has. */
uint32_t nic_next_number(void);
/* Gives it such a number, by which it is found even after it is destroyed. */
uint32_t nic_number_queue_pair(struct nic_queue_pair *queue_pair);
struct nic_queue_pair *nic_queue_pair_numbered(uint32_t number);
unsigned nic_current_host(void);
enum sim_counting nic_host_counting(unsigned host);
enum ibv_mtu nic_host_mtu(unsigned host);
/* Whether the connection request that has just come is to be rejected as stale. */
bool nic_host_finds_stale(unsigned host);
/* Whether both ports, and the path between them, carry a packet with this much data. */
bool nic_packet_fits(unsigned from_host, unsigned to_host, uint32_t size);
/* As sim_path(), for RDMA. */
struct sim_path nic_path(unsigned from_host, unsigned to_host, unsigned link);
bool nic_host_has_driver(unsigned host);
/* NULL if there is none just now. */
struct nic_device *nic_device_at(unsigned host, unsigned link);
/* Whether a set-up step fails this time, with errno set if so. */
#define NIC_STEP_FAILS(step) nic_step_fails(step, "fault: " step " fails")
bool nic_step_fails(const char *step, const char *count_name);

/* context.c */
void nic_object_add(struct nic_object *object, struct nic_context *context, const char *name,
                    void (*release)(struct sim_resource *resource));
void nic_object_remove(struct sim_resource *resource);
/* Fails the run unless the call may use the object. */
void nic_object_check(const struct nic_object *object, const char *call);
/* Starts a call on the object: time passes, and then it is checked. */
void nic_enter(const struct nic_object *object, const char *call);
/* Starts a call that makes something. False, with errno set, if the device is gone. */
bool nic_enter_context(struct ibv_context *context, const char *call);
/* Ends a destroy call: EBUSY if it is in use, or else it goes, with EIO if its device has. */
int nic_object_destroy(struct nic_object *object);
/* The current process's context for its rdma_cm ids. A removed one closes with its last id. */
struct nic_context *nic_context_share(struct nic_device *device);
void nic_context_unshare(struct nic_context *context);

/* events.c */
void nic_events_open(struct nic_context *context);
void nic_events_close(struct nic_context *context);
/* The queue pair is NULL for an event about the port. */
void nic_raise(struct nic_context *context, enum ibv_event_type type, struct ibv_qp *queue_pair);
/* Drops the unread events of a queue pair that is being destroyed. */
void nic_events_drop(struct nic_context *context, const struct ibv_qp *queue_pair);

/* memory.c */
struct ibv_mw *nic_alloc_window(struct ibv_pd *domain, enum ibv_mw_type type);
int nic_dealloc_window(struct ibv_mw *window);
enum ibv_wc_status nic_bind_window(struct nic_queue_pair *queue_pair, const struct nic_work *work);
enum ibv_wc_status nic_invalidate_window(struct nic_queue_pair *queue_pair, uint32_t value);
/* Each gives the start of the memory, or false if the key does not allow the access. */
bool nic_access_local(const struct nic_queue_pair *queue_pair, const struct ibv_sge *parts,
                      unsigned count, unsigned rights, struct nic_access *access);
bool nic_access_remote(const struct nic_queue_pair *queue_pair, const struct nic_message *message,
                       unsigned rights, struct nic_access *access);

/* completion.c */
void nic_complete(struct ibv_cq *queue, const struct nic_completion *completion);
void nic_completions_purge(struct ibv_cq *queue, const struct nic_queue_pair *queue_pair);
int nic_poll(struct ibv_cq *queue, int capacity, struct ibv_wc *completions);
int nic_arm(struct ibv_cq *queue, int solicited_only);

/* queue_pair.c */
struct ibv_qp *nic_queue_pair_create(struct ibv_pd *domain, struct ibv_qp_init_attr *attributes);
/* Asks the driver for the error state. */
void nic_queue_pair_stop(struct nic_queue_pair *queue_pair);
/* The NIC enters the error state itself. */
void nic_queue_pair_fail(struct nic_queue_pair *queue_pair);
/* Ends every task, so that it touches no memory again. */
void nic_queue_pair_halt(struct nic_queue_pair *queue_pair);
void nic_flush_soon(struct nic_queue_pair *queue_pair);
/* Each completes the oldest in its queue. The message is NULL unless the receive succeeded. */
void nic_complete_work(struct nic_queue_pair *queue_pair, enum ibv_wc_status status);
void nic_complete_receive(struct nic_queue_pair *queue_pair, enum ibv_wc_status status,
                          const struct nic_message *message);

/* qp_state.c */
/* Takes one step from RESET towards RTS. Returns 0 or an errno value. */
int nic_queue_pair_advance(struct nic_queue_pair *queue_pair, const struct ibv_qp_attr *attributes);

/* post.c */
int nic_post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **refused);
int nic_post_receive(struct ibv_qp *verbs, struct ibv_recv_wr *request,
                     struct ibv_recv_wr **refused);

/* wire.c */
/* How long an engine of the device takes until its next packet. */
uint64_t nic_packet_time_ns(const struct nic_device *device);

/* Where a packet's bytes lie in its message. */
uint32_t nic_packet_offset(const struct nic_packet *packet);
/* Sends the header, and if there is a source for its message, its part of that as it is now. */
void nic_transmit(const struct nic_queue_pair *from, const struct nic_packet *header,
                  const struct nic_access *source);
/* Puts the bytes of all acknowledged WRITEs in memory. */
void nic_place_writes(struct nic_queue_pair *queue_pair);

/* Waits out a packet that is being placed, as a call that blocks does. */
void nic_inbox_settle(struct nic_inbox *inbox);
void nic_inbox_close(struct nic_inbox *inbox);

/* requester.c */
void nic_requester_open(struct nic_queue_pair *queue_pair);
void nic_requester_wake(struct nic_queue_pair *queue_pair);
void nic_requester_stop(struct nic_queue_pair *queue_pair);

/* responder.c */
void nic_responder_open(struct nic_queue_pair *queue_pair);

/* cm_id.c */
void nic_cm_open(void);
void nic_cm_remove_device(const struct nic_device *device);

#endif
