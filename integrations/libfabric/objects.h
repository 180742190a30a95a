/*
 * The provider's objects. A domain's lock covers everything opened from it, workers included, and
 * the functions here that take such objects need it held.
 */
#ifndef OBJECTS_H
#define OBJECTS_H

#include "keys.h"
#include "lock.h"
#include "name.h"
#include "order.h"
#include "wait.h"

enum space {
    SPACE_MESSAGES,
    SPACE_TAGGED,
    SPACE_NOTICES, /* See notice.c. */
    SPACE_SELF     /* How an endpoint finds the far end of its link to itself. */
};

#define KEY_METHOD "libfabric.key"
#define RECENT_SENDERS 64

/* What a region's owner answers when asked for a key. Numbers are little-endian. */
struct key_answer {
    uint8_t grant[QS_GRANT_BYTES];
    uint64_t base; /* The RMA address of the first byte. */
    uint64_t wants_notices;
};

/* The payload of a notice. Numbers are little-endian. */
struct notice {
    uint64_t size;
    uint64_t flags;
};

/* What an endpoint can have a counter for. */
enum counted {
    COUNT_SEND,
    COUNT_RECEIVE,
    COUNT_READ,
    COUNT_WRITE,
    COUNT_REMOTE_READ,
    COUNT_REMOTE_WRITE,
    COUNTED_KINDS
};

/* A send, read, write or atomic operation, with all that it takes to start it later. */
struct outgoing {
    struct contact *target;
    enum kind kind;
    uint32_t space;
    uint64_t flags;
    uint64_t data;
    uint64_t key; /* Or a send's tag. */
    uint64_t address;
    uint64_t deadline_ns;
    qs_range ranges[MAX_IOV]; /* For an atomic operation, where a scattered result goes. */
    size_t count;
    qs_atomic_arguments atomic;
    bool must_ask; /* For the key, even if that is known. */
    bool has_asked;
    bool sends_notice;
    uint64_t earlier_sends; /* When it asked. */
    struct key_answer answer;
};

struct fabric {
    struct fid_fabric handle;
    atomic_uint users;
};

/* An operation, and then its entry in a completion queue, so that it never lacks room there. */
struct request {
    TAILQ_ENTRY(request) link;
    struct fi_cq_tagged_entry entry;
    fi_addr_t source;
    struct endpoint *endpoint;
    struct queue *queue; /* These two may be NULL. */
    struct counter *counter;
    struct requests *held_in; /* NULL unless it waits for its turn. */
    qs_op op;
    bool reports_success;
    bool is_cancelled;
    bool is_injected; /* The program has been told that its bytes have left. */
    int error;
    qs_status status;
    size_t overflow;
    void *error_data;
    size_t error_data_size;
    void *copy; /* Of bytes that are injected or scattered. */
    struct many {
        size_t finished; /* The bytes of the messages that have finished. */
        size_t end;      /* Where the furthest of those ends. */
        size_t least_room;
        bool is_released;
    } many;
    TAILQ_ENTRY(request) held_link;
    struct outgoing outgoing;
    struct notice notice;
};

struct domain {
    struct fid_domain handle;
    struct lock lock;
    LIST_HEAD(, endpoint) endpoints;
    struct requests spare_requests;
    size_t request_count; /* In use. */
    size_t copy_count;
    atomic_bool was_polled; /* By the program, since the pause began. It needs no lock. */
    bool is_armed;          /* The endpoints' workers are armed, and the pause watches them. */
    bool must_end_pause;
    qs_runner *runner;     /* The next two need it entered, and not the lock. */
    qs_worker *background; /* The runner's worker, which has no peers. */
    qs_op pause;           /* The task that the runner's thread waits for between its polls. */

    struct fabric *fabric;
    struct parameters parameters;
    bool takes_gpu_memory;
    bool pins_regions; /* The program leaves a region's pages in place until it closes that. */
    LIST_HEAD(, region) pinned_regions;
    bool has_basic_regions; /* The provider picks keys, and RMA addresses are virtual ones. */
    uint64_t last_key;
    void *regions; /* A tree, by key. */
    size_t region_count;
    size_t endpoint_count;
    size_t users; /* Queues, counters, poll sets and vectors. */
};

/* A completion queue. */
struct queue {
    struct fid_cq handle;
    struct domain *domain;
    struct requests entries;
    size_t entry_size;
    struct wait_object wait;
    bool is_signalled;
    bool has_overrun;
    unsigned waiters;
    unsigned users;
    void *lent_error_data;
};

/* An address vector. Addresses of both kinds are places in it, and a free one has no name. */
struct vector {
    struct fid_av handle;
    struct domain *domain;
    struct name *names;
    size_t count;
    size_t capacity;
    size_t first_free; /* No earlier place is free. */
    unsigned users;
};

/* A kept peer of one endpoint, and that peer's `user`. */
struct contact {
    LIST_ENTRY(contact) link;
    struct endpoint *endpoint;
    qs_peer peer;
    qs_peer sender;    /* The same, except for the endpoint itself, where it starts as zero. */
    fi_addr_t address; /* FI_ADDR_NOTAVAIL once it has left the vector. */
    size_t places;     /* How often it is in the vector. */
    struct order order;
    struct keys keys;
    /* It is wanted only for messages that are still here. It is `under_review` once one has gone.
     */
    bool has_leftovers;
    bool is_under_review;
    LIST_ENTRY(contact) review_link;
    bool is_closing;
};

struct direction {
    struct queue *queue;
    bool is_bound;         /* To a queue or a counter. */
    uint64_t flags;        /* For calls that take none. */
    uint64_t forced_flags; /* FI_COMPLETION, unless completion is selective. */
};

struct endpoint {
    struct fid_ep handle;
    LIST_ENTRY(endpoint) link;
    struct domain *domain;
    qs_worker *worker;
    uint64_t capabilities;
    struct direction transmit;
    struct direction receive;
    struct counter *counters[COUNTED_KINDS];
    struct order_rules order_rules;
    struct requests pending;
    struct contact **contacts; /* By address. */
    size_t contact_capacity;
    bool is_enabled;
    bool is_closing;
    atomic_bool is_watched; /* The domain's runner has a watch on the worker's descriptor. */
    bool lacks_contacts;    /* These two were refused for now, and are tried again at each poll. */
    bool lacks_notice_receive;

    struct vector *vector;
    LIST_HEAD(, contact) all_contacts;
    LIST_HEAD(, contact) under_review;
    size_t contacts_with_leftovers;
    struct contact *self;
    struct contact *recent_senders[RECENT_SENDERS];
    size_t least_multi_receive;
    struct name name;
};

/* One transfer, as every form of send, receive, read and write describes it. */
struct transfer {
    const struct iovec *iov;
    size_t count;
    fi_addr_t address;
    void *context;
    uint64_t kind; /* FI_MSG, FI_TAGGED, FI_READ or FI_WRITE. */
    uint64_t flags;
    uint64_t tag;
    uint64_t ignore;
    uint64_t data;
    struct fi_rma_iov remote;
};

/* A transfer's flag: it is one of the inject calls, whose success is never reported. */
#define SILENT (UINT64_C(1) << 63)

static inline uint32_t space_of(const struct transfer *transfer)
{
    return transfer->kind == FI_TAGGED ? SPACE_TAGGED : SPACE_MESSAGES;
}

/* All but its target and its ranges. */
static inline struct outgoing outgoing_of(const struct transfer *transfer, enum kind kind)
{
    return (struct outgoing){.kind = kind,
                             .space = space_of(transfer),
                             .flags = transfer->flags,
                             .data = transfer->data,
                             .key = kind == KIND_SEND ? transfer->tag : transfer->remote.key,
                             .address = transfer->remote.addr,
                             .count = transfer->count ? transfer->count : 1};
}

static inline bool outgoing_fetches(const struct outgoing *outgoing)
{
    return outgoing->kind == KIND_READ || outgoing->atomic.result;
}

static inline bool outgoing_changes(const struct outgoing *outgoing)
{
    return outgoing->kind != KIND_READ && outgoing->atomic.function != QS_ATOMIC_LOAD;
}

/* domain.c */
int domain_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **result,
                void *context);
void domain_lock(struct domain *domain);
/* The same, but never by bias, as lock_await() needs. */
void domain_lock_mutex(struct domain *domain);
void domain_unlock(struct domain *domain);
/* Polls every endpoint for the program. The runner's thread then does not poll for a while. */
void progress_make(struct domain *domain);
/* The same, kept out of a flattened caller that seldom needs it. */
void progress_make_aside(struct domain *domain);
/* Unlocks, sleeps briefly, locks and polls. A call that has to block loops on this. */
void progress_make_later(struct domain *domain);
/* Has the runner arm the workers again. Call it after any other poll, and for a new endpoint. */
void progress_rearm(struct domain *domain);
/* The program is about to sleep, so the runner's thread takes over at once. */
void progress_hand_over(struct domain *domain);

/* events.c */
int events_open(struct fid_fabric *fabric, struct fi_eq_attr *attributes, struct fid_eq **result,
                void *context);
int events_try_wait(struct fid *handle);

/* queue.c */
int queue_open(struct fid_domain *handle, struct fi_cq_attr *attributes, struct fid_cq **result,
               void *context);
bool queue_is_empty(const struct queue *queue);
void queue_add(struct queue *queue, struct request *request);
/* An entry was lost for want of memory. */
void queue_overrun(struct queue *queue);
/* Takes the lock itself. */
int queue_try_wait(struct fid *handle);

/* counter.c */
int counter_open(struct fid_domain *handle, struct fi_cntr_attr *attributes,
                 struct fid_cntr **result, void *context);
void counter_count(struct counter *counter, bool is_success);
/* A number that rises whenever the counter changes. */
uint64_t counter_changes(const struct counter *counter);
/* Puts the counter in an empty place, and keeps it from closing until it is detached from there. */
int counter_attach(struct counter **place, struct fid *handle, const struct domain *domain);
void counter_detach(struct counter **place);
/* Takes the lock itself. */
int counter_try_wait(struct fid *handle);

/* poll_set.c */
int poll_set_open(struct fid_domain *handle, struct fi_poll_attr *attributes,
                  struct fid_poll **result);

/* request.c */
/* A pending request, or NULL if memory is out. */
struct request *request_new(struct endpoint *endpoint, struct queue *queue, void *context,
                            uint64_t flags);
/* The same within the domain's limit, or NULL for "try again". */
struct request *request_begin(struct endpoint *endpoint, const struct direction *direction,
                              const struct transfer *transfer, uint64_t flags);
/* Memory that lasts as long as an outgoing request does, or NULL for "try again". */
void *request_make_room(struct request *request, size_t size);
/* With FI_INJECT, replaces the outgoing ranges with a copy. If that fails, the request is dropped.
 */
int request_copy_if_injected(struct request *request, size_t size);
/* Drops a request whose call fails, and returns that error. */
int request_refuse(struct request *request, int error);
/* Whether the CPU may copy them. If not, it logs why. */
bool ranges_are_host(const struct endpoint *endpoint, const qs_range *ranges, size_t count);
/* Copies their first bytes, and returns the place. */
void *ranges_gather(void *place, size_t size, const qs_range *ranges, size_t count);
/* Gives the call's result once the library has taken or refused the request's operation. */
int request_started(struct request *request, qs_status status);
void request_finish(struct request *request, qs_status status, const char *detail);
void request_fail(struct request *request, int error, const void *data, size_t size);
/* Ends a pending request with no entry and no count. */
void request_drop(struct request *request);
/* Frees a request that is in no list. */
void request_free(struct domain *domain, struct request *request);
/* Runs `start` under the lock, and polls if it says "try again", so that a retry can succeed. */
ssize_t transfer_start(struct fid_ep *handle, const struct transfer *transfer,
                       int (*start)(struct endpoint *, const struct transfer *));
/* Checks a transfer against the endpoint and the limits, and gives its ranges and size. */
int transfer_check(const struct endpoint *endpoint, const struct direction *direction,
                   const struct transfer *transfer, qs_range ranges[MAX_IOV], size_t *size);

/* vector.c */
int vector_open(struct fid_domain *handle, struct fi_av_attr *attributes, struct fid_av **result,
                void *context);

/* contact.c */
/* Finds or makes the contact for an address, or gives a negative error. */
int contact_find(struct endpoint *endpoint, fi_addr_t address, struct contact **contact);
/* The peer to receive from, for an address. */
int contact_find_sender(struct endpoint *endpoint, fi_addr_t address, qs_peer *sender);
/* The address of a sender, or else FI_ADDR_NOTAVAIL and its name. */
fi_addr_t contact_identify(struct endpoint *endpoint, qs_peer sender, struct name *name);
void contacts_add_all(struct endpoint *endpoint);
void contact_remove(struct endpoint *endpoint, fi_addr_t address);
void contact_went_down(struct endpoint *endpoint, qs_peer peer);
/* Call for each message that is received, while there are contacts with leftovers. */
void contact_note_received(struct endpoint *endpoint, qs_peer sender);
/* Closes those whose last message has gone. Call it when no event is left that could name them. */
void contacts_review(struct endpoint *endpoint);
/* Starts graceful closes. */
void contacts_close(struct endpoint *endpoint);
/* Whether a read, a write or a close of any peer is under way. */
bool contacts_are_busy(const struct endpoint *endpoint, bool counts_refusing);
void contacts_free(struct endpoint *endpoint);

/* endpoint.c */
int endpoint_open(struct fid_domain *handle, struct fi_info *info, struct fid_ep **result,
                  void *context);
void endpoint_poll(struct endpoint *endpoint);

/* send.c and receive.c. The first two take the lock themselves. */
ssize_t send_start(struct fid_ep *handle, const struct transfer *transfer);
ssize_t receive_start(struct fid_ep *handle, const struct transfer *transfer);
qs_status send_issue(struct request *request);
void receive_finish(struct request *request, const qs_event *event);
/* Reports a message that was matched, whose size the entry has already. */
void receive_finish_matched(struct request *request, const qs_event *event, qs_status status);

/* access.c. The first takes the lock itself. */
ssize_t access_start(struct fid_ep *handle, const struct transfer *transfer);
/* The key as it is known, or NULL if the request would have to ask for it. */
const struct known_key *access_find_key(const struct request *request);
/* Starts a read, a write or an atomic operation whose turn has come. */
qs_status access_issue(struct request *request);

/* atomic.c and atomic_calls.c */
extern struct fi_ops_atomic atomic_calls;
/* Copies the old values to where the program wants them, if they are not there. */
void atomic_deliver(const struct request *request);
int atomic_query(struct fid_domain *domain, enum fi_datatype type, enum fi_op function,
                 struct fi_atomic_attr *attributes, uint64_t flags);

/* notice.c */
qs_status notice_send(struct request *request, qs_callback done);
/* Posts the receive for the next notice, and so on until the endpoint closes. */
void notice_await(struct endpoint *endpoint);

/* region.c */
extern struct fi_ops_mr region_calls;
qs_status regions_serve(struct endpoint *endpoint);
/* Registers the domain's regions with the endpoint's worker. */
int regions_pin(const struct endpoint *endpoint);
/* For a worker that is closing, and so ends its registrations itself. */
void regions_forget_pins(const struct endpoint *endpoint);
/* Counts a peer's change to the region with this key, if that has a counter. */
void regions_count_change(const struct domain *domain, uint64_t key);

/* calls.c */
extern struct fi_ops_msg message_calls;
extern struct fi_ops_tagged tagged_calls;
extern struct fi_ops_rma access_calls;

#endif
