/*
 * What a volume's client and server say to each other. Numbers are little-endian. The version is in
 * the methods' names, so a side that lacks it refuses the call.
 *
 * Each request names the volume that the client knows and the term of its claim, and each reply to
 * a change names the server's epoch. So a restart needs no new greeting, and none can be missed.
 *
 * A *term* is a random number that the server gives to one claim of the volume. Only changes that
 * carry the latest term are made.
 */
#ifndef SERVICES_VOLUME_PROTOCOL_H
#define SERVICES_VOLUME_PROTOCOL_H

#include "base/error.h"

#include <quiesce/volume.h>

#define VOLUME_REQUEST_BYTES (40 + QS_VOLUME_ID_BYTES)
#define VOLUME_CLAIMANT_BYTES (8 + QS_VOLUME_WRITER_BYTES)
#define VOLUME_MAX_BODY_BYTES (VOLUME_REQUEST_BYTES + VOLUME_CLAIMANT_BYTES)
#define VOLUME_EPOCH_BYTES 16
#define VOLUME_DESCRIPTION_BYTES                                                                   \
    (24 + VOLUME_EPOCH_BYTES + QS_VOLUME_ID_BYTES + QS_VOLUME_WRITER_BYTES)
#define VOLUME_EXTENT_BYTES 16
/* The most that one request moves, trims or zeroes, and has cached. */
#define VOLUME_MAX_DATA_BYTES (4 * MIB)
#define VOLUME_MAX_ERASE_BYTES (256 * MIB)
#define VOLUME_MAX_CACHE_BYTES (32 * MIB)
/* The data of a read up to this size may be the response, which is one message and not two. */
#define VOLUME_SHORT_READ_BYTES (8 * KIB)

#define VOLUME_NO_TERM 0

enum volume_action {
    VOLUME_DESCRIBE,
    VOLUME_CLAIM,
    VOLUME_RELEASE,
    VOLUME_READ,
    VOLUME_WRITE,
    VOLUME_TRIM,
    VOLUME_ZERO,
    VOLUME_FLUSH,
    VOLUME_CACHE,
    VOLUME_EXTENTS,
    VOLUME_ACTIONS
};

struct volume_rule {
    const char *method;
    const char *verb;
    uint64_t max_bytes;
    uint64_t flags; /* Those that it takes. */
    qs_status past_end_status;
    bool is_change; /* Its response is the epoch, as a flush's is. */
};

extern const struct volume_rule volume_rules[VOLUME_ACTIONS];

/* The body of every call. The data of a write or a long read is the attachment. */
struct volume_request {
    enum volume_action action; /* Travels as the method. */
    uint64_t volume_size;
    uint64_t offset;
    uint64_t size;
    uint64_t flags;
    uint64_t term; /* The client's. In a claim, the one that it takes over from, if any. */
    char id[QS_VOLUME_ID_BYTES]; /* Padded with zeroes. Empty only to describe any volume. */
};

/* Who claims the volume. It follows the request in the body of a claim. */
struct volume_claimant {
    uint64_t number; /* Random, so that the server can tell a retry from a rival. */
    char name[QS_VOLUME_WRITER_BYTES];
};

enum volume_epoch_flags {
    VOLUME_AFTER_FAILED_SYNC = 1 /* That is what ended the epoch before. */
};

/* While its number stays the same, a flush covers every change that has been acknowledged. */
struct volume_epoch {
    uint64_t number;
    uint64_t flags;
};

/* The response to a describe, a claim and a release. */
struct volume_description {
    uint64_t size;
    uint32_t flags;
    struct volume_epoch epoch;
    uint64_t term; /* Of the latest claim that has not been released. */
    char id[QS_VOLUME_ID_BYTES];
    char writer[QS_VOLUME_WRITER_BYTES]; /* That claimant's name, if it is connected. */
};

/* Whatever the peer sent, decoded text is a padded string that is safe to print. */
void volume_request_encode(const struct volume_request *request, uint8_t *bytes);
void volume_request_decode(enum volume_action action, const uint8_t *bytes,
                           struct volume_request *request);
void volume_claimant_encode(const struct volume_claimant *claimant, uint8_t *bytes);
struct volume_claimant volume_claimant_decode(const uint8_t *bytes);
void volume_description_encode(const struct volume_description *description, uint8_t *bytes);
struct volume_description volume_description_decode(const uint8_t *bytes);
void volume_epoch_encode(struct volume_epoch epoch, uint8_t *bytes);
struct volume_epoch volume_epoch_decode(const uint8_t *bytes);
/* An extent travels as its size and flags. It starts where the one before it ends. */
void volume_extent_encode(uint64_t size, uint64_t flags, uint8_t *bytes);
qs_volume_extent volume_extent_decode(uint64_t offset, const uint8_t *bytes);

/* Checks an id that a user gave, and copies it with its padding. */
qs_status volume_id_read(char id[QS_VOLUME_ID_BYTES], const char *given);

/* Checks the flags and the range. */
qs_status volume_request_check(const struct volume_request *request, struct failure *failure);

/* The code of a failed call. A status that a client is not told to expect becomes QS_IO_ERROR. */
uint32_t volume_code_of_status(qs_status status);

#endif
