/*
 * What a volume's client and server say to each other. Numbers are little-endian. The version is in
 * the methods' names, so a side that lacks it refuses the call.
 *
 * The server keeps nothing about a client. Each request names the volume that the client knows, and
 * each reply the server's epoch, so a restart needs no new greeting and none can be missed.
 */
#ifndef SERVICES_VOLUME_PROTOCOL_H
#define SERVICES_VOLUME_PROTOCOL_H

#include "base/error.h"

#include <quiesce/volume.h>

#define VOLUME_REQUEST_BYTES (32 + QS_VOLUME_ID_BYTES)
#define VOLUME_EPOCH_BYTES 16
#define VOLUME_DESCRIPTION_BYTES (16 + VOLUME_EPOCH_BYTES + QS_VOLUME_ID_BYTES)
/* The most that one request moves, and the most that it trims or zeroes. */
#define VOLUME_MAX_DATA_BYTES (4 * MIB)
#define VOLUME_MAX_ERASE_BYTES (256 * MIB)

enum volume_action {
    VOLUME_DESCRIBE,
    VOLUME_READ,
    VOLUME_WRITE,
    VOLUME_TRIM,
    VOLUME_ZERO,
    VOLUME_FLUSH,
    VOLUME_ACTIONS
};

struct volume_rule {
    const char *method;
    const char *verb;
    uint64_t max_bytes;
    uint64_t flags; /* Those that it takes. */
    qs_status past_end_status;
    bool is_change;
};

extern const struct volume_rule volume_rules[VOLUME_ACTIONS];

/* The body of every call. The data of a write or a read is the attachment. */
struct volume_request {
    enum volume_action action; /* Travels as the method. */
    uint64_t volume_size;
    uint64_t offset;
    uint64_t size;
    uint64_t flags;
    char id[QS_VOLUME_ID_BYTES]; /* Padded with zeroes. Empty only to describe any volume. */
};

enum volume_epoch_flags {
    VOLUME_AFTER_FAILED_SYNC = 1 /* That is what ended the epoch before. */
};

/* While its number stays the same, a flush covers every change that has been acknowledged. */
struct volume_epoch {
    uint64_t number;
    uint64_t flags;
};

/* The body of every reply but a read's. */
struct volume_description {
    uint64_t size;
    uint32_t flags;
    struct volume_epoch epoch;
    char id[QS_VOLUME_ID_BYTES];
};

void volume_request_encode(const struct volume_request *request, uint8_t *bytes);
struct volume_request volume_request_decode(enum volume_action action, const uint8_t *bytes);
void volume_description_encode(const struct volume_description *description, uint8_t *bytes);
struct volume_description volume_description_decode(const uint8_t *bytes);
void volume_epoch_encode(struct volume_epoch epoch, uint8_t *bytes);
struct volume_epoch volume_epoch_decode(const uint8_t *bytes);

/* Checks an id that a user gave, and copies it with its padding. */
qs_status volume_id_read(char id[QS_VOLUME_ID_BYTES], const char *given);

/* Checks the flags and the range. */
qs_status volume_request_check(const struct volume_request *request, struct failure *failure);

/* The code of a failed call. A status that a client is not told to expect becomes QS_IO_ERROR. */
uint32_t volume_code_of_status(qs_status status);

/* As qs_runner_free(), but the text of the failure that led to it stays. */
void volume_free_runner(qs_runner *runner);

#endif
