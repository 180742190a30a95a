/*
 * Shared memory. Each channel is a segment with a ring and a table of guards for each side, and a
 * local socket that passes descriptors, rings the bell and tells of the peer's death. The peer can
 * write anywhere in the segment, so nothing read from it is trusted.
 */
#ifndef TRANSPORT_SHM_SHM_H
#define TRANSPORT_SHM_SHM_H

#include "transport/context.h"
#include "transport/shm/copy.h"

#include <stdalign.h>
#include <stdatomic.h>

#define SHM_LINE_BYTES 64
/* Processors fetch lines in pairs, so words that different sides write are two lines apart. */
#define SHM_APART_BYTES 128
#define SHM_RING_BYTES (256 * KIB)
/* The chunks of its pool that one side can share at a time. A pool of 16 TiB has under 40. */
#define SHM_CHUNK_SLOTS 128

enum shm_wake_reason {
    SHM_WAKE_ON_INPUT = 1 << 0,
    SHM_WAKE_ON_ROOM = 1 << 1
};

/* What one side writes. */
struct shm_side {
    alignas(SHM_APART_BYTES) _Atomic uint64_t consumed; /* Of the other side's ring. */
    alignas(SHM_APART_BYTES) _Atomic uint32_t asleep;   /* Cleared by whoever rings the bell. */
    _Atomic uint32_t has_left; /* Set before a side that lives on closes its socket. */
    /* Counts its notices about memory, and has the number of the one that filled each slot. */
    alignas(SHM_APART_BYTES) _Atomic uint64_t memory_notices;
    _Atomic uint64_t chunks[SHM_CHUNK_SLOTS];
    alignas(SHM_APART_BYTES) _Atomic uint64_t guards[CHANNEL_MAX_EXPOSURES];
    alignas(SHM_APART_BYTES) uint8_t ring[SHM_RING_BYTES];
};

struct shm_segment {
    uint64_t cookie; /* Random. Finding it in a process shows that it is still the peer. */
    struct shm_side sides[2];
};

enum shm_notice_kind {
    SHM_NOTICE_SEGMENT = 1, /* With the segment's descriptor. */
    SHM_NOTICE_MEMORY,      /* Before the first exposure, with the segment's address. */
    SHM_NOTICE_BELL,
    SHM_NOTICE_CHUNK /* What a slot now has, with its descriptor. A size of zero empties it. */
};

/* A message on the socket. */
struct shm_notice {
    uint32_t kind;
    uint32_t version;
    uint64_t slot;
    uint64_t address;
    uint64_t size;
};

/* The chunks of this side's pool that the peer has been given. */
struct shm_shared {
    struct link link; /* In the context's sharers, once it has any. */
    const struct region **slots;
    uint32_t count; /* Of the slots that have ever been used. */
    uint64_t notices;
};

/* A chunk of the peer's pool, as this side maps it. */
struct shm_chunk {
    uint64_t address; /* The peer's. */
    uint64_t size;    /* Zero for an empty slot. */
    uint64_t notice;
    char *bytes;
};

/* What this side knows of the peer's memory. */
struct shm_mapped {
    uint64_t segment_address; /* Zero until the peer has told it. */
    struct shm_chunk *slots;
    uint32_t count;
    uint64_t notices;
    struct timer idle_timer;
    bool was_read;
};

struct shm_channel {
    struct channel channel;
    struct shm_side *mine; /* NULL unless the channel carries bytes. */
    struct shm_side *theirs;
    uint64_t produced;
    uint64_t produce_limit;
    uint64_t consumed;
    uint64_t published;
    uint32_t room_wanted;      /* Zero if it waits for none. */
    uint32_t polls_unanswered; /* Since it last wrote. */
    uint32_t kept_bytes;       /* The size of the last record from shm_write_kept(). */
    bool is_answering;         /* It has read since it last wrote. */
    bool expects_two_lines;
    bool streaming; /* The last poll found a record. */
    struct copier copier;

    struct shm_segment *segment;
    struct watch watch;
    int fd; /* -1 once stopped. */
    int socket_error;
    uint32_t other_version; /* The peer's, if the error is -EPROTONOSUPPORT. */
    pid_t process;
    bool connecting;

    /* Direct access, as the owner. */
    struct shm_shared shared;
    uint64_t generation;
    uint32_t guards_used; /* Those from here on have never been, so their pages are untouched. */
    uint32_t free_guard_count;
    uint16_t *free_guards; /* It has room for all that have been used. */
    /* Direct access, as the reader. */
    struct shm_mapped mapped;

    bool process_is_unreadable;
};

static inline struct shm_channel *shm_of(struct channel *channel)
{
    return CONTAINER_OF(channel, struct shm_channel, channel);
}

/* control.c */
int shm_notify(struct shm_channel *shm, struct shm_notice notice, int fd);
void shm_ring_bell(struct shm_channel *shm);
/* Makes no upcall. Returns 0, or -errno once the socket is of no more use. */
int shm_take_notices(struct shm_channel *shm);
void shm_lose(struct shm_channel *shm, qs_status status, const char *why);

/* ring_write.c */
size_t shm_write(struct channel *channel, const struct iovec *parts, size_t count);
bool shm_can_keep(struct channel *channel, size_t size);
uint64_t shm_write_kept(struct channel *channel, struct iovec head, struct iovec payload);
void shm_finish_kept(struct channel *channel);
bool shm_read_kept(struct channel *channel, uint64_t place, struct iovec payload);

/* ring_read.c */
bool shm_poll(struct channel *channel);
void shm_arm(struct channel *channel, bool armed);

/* chunks.c */
/* Tells the peer what it needs to read the segments. False if it cannot be told at all. */
bool shm_share(struct shm_channel *shm, const struct segment *segments, uint32_t count);
/* Takes a notice about memory. Returns 0 or -errno. The caller closes the descriptor. */
int shm_take_memory(struct shm_channel *shm, const struct shm_notice *notice, int fd);
/* Copies from the peer's chunks. Returns false, part way, if some of it is in none. */
bool shm_copy_mapped(struct shm_channel *shm, const struct request *request);
bool shm_is_mapped(struct shm_channel *shm, uint64_t address);
void shm_leave_memory(struct shm_channel *shm);

/* direct.c */
enum expose_result shm_expose(struct channel *channel, struct exposure *exposure);
struct remote_key shm_key(const struct exposure *exposure, uint32_t segment);
bool shm_conceal(struct channel *channel, struct exposure *exposure, qs_status reason);
void shm_conceal_all(struct shm_channel *shm);

bool shm_key_is_dead(const struct channel *channel, uint64_t key);
bool shm_stream_is_faster(struct channel *channel, uint64_t address);
enum post_result shm_post(struct channel *channel, struct request *request, qs_status *reason);

#endif
