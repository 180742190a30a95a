#include "services/volume/protocol.h"

#include "base/bytes.h"

#include <inttypes.h>

#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

#define METHOD(name) "qs.volume.3." name

/* The errors for a range past the end are those of NBD. */
const struct volume_rule volume_rules[VOLUME_ACTIONS] = {
    [VOLUME_DESCRIBE] = {METHOD("describe"), "open", 0, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_CLAIM] = {METHOD("claim"), "claim", 0, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_RELEASE] = {METHOD("release"), "release", 0, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_READ] = {METHOD("read"), "read", VOLUME_MAX_DATA_BYTES, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_WRITE] = {METHOD("write"), "write", VOLUME_MAX_DATA_BYTES, QS_VOLUME_WRITE_THROUGH,
                      QS_NO_SPACE, true},
    [VOLUME_TRIM] = {METHOD("trim"), "trim", VOLUME_MAX_ERASE_BYTES, QS_VOLUME_WRITE_THROUGH,
                     QS_OUT_OF_RANGE, true},
    [VOLUME_ZERO] = {METHOD("zero"), "zero", VOLUME_MAX_ERASE_BYTES,
                     QS_VOLUME_WRITE_THROUGH | QS_VOLUME_MAY_TRIM, QS_NO_SPACE, true},
    [VOLUME_FLUSH] = {METHOD("flush"), "flush", 0, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_CACHE] = {METHOD("cache"), "cache", VOLUME_MAX_CACHE_BYTES, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_EXTENTS] = {METHOD("extents"), "map", UINT64_MAX, 0, QS_OUT_OF_RANGE, false},
};

static void decode_text(char *text, size_t room, const uint8_t *bytes)
{
    memset(text, 0, room);
    for (size_t i = 0; i < room - 1 && bytes[i]; i++)
        text[i] = (char)(bytes[i] >= ' ' && bytes[i] <= '~' ? bytes[i] : '?');
}

qs_status volume_id_read(char id[QS_VOLUME_ID_BYTES], const char *given)
{
    size_t length = strspn(given, ID_CHARACTERS);

    if (length == 0 || length >= QS_VOLUME_ID_BYTES || given[length])
        return FAIL(QS_INVALID,
                    "'%.80s' cannot be a volume's id; give 1 to %d letters, digits, dots, dashes "
                    "and underscores",
                    given, QS_VOLUME_ID_BYTES - 1);
    decode_text(id, QS_VOLUME_ID_BYTES, (const uint8_t *)given);
    return QS_OK;
}

void volume_epoch_encode(struct volume_epoch epoch, uint8_t *bytes)
{
    wire_store(bytes, epoch.number);
    wire_store(bytes + 8, epoch.flags);
}

struct volume_epoch volume_epoch_decode(const uint8_t *bytes)
{
    return (struct volume_epoch){wire_load(bytes), wire_load(bytes + 8)};
}

void volume_request_encode(const struct volume_request *request, uint8_t *bytes)
{
    wire_store(bytes, request->volume_size);
    wire_store(bytes + 8, request->offset);
    wire_store(bytes + 16, request->size);
    wire_store(bytes + 24, request->flags);
    wire_store(bytes + 32, request->term);
    memcpy(bytes + 40, request->id, QS_VOLUME_ID_BYTES);
}

void volume_request_decode(enum volume_action action, const uint8_t *bytes,
                           struct volume_request *request)
{
    request->action = action;
    request->volume_size = wire_load(bytes);
    request->offset = wire_load(bytes + 8);
    request->size = wire_load(bytes + 16);
    request->flags = wire_load(bytes + 24);
    request->term = wire_load(bytes + 32);
    decode_text(request->id, sizeof(request->id), bytes + 40);
}

void volume_claimant_encode(const struct volume_claimant *claimant, uint8_t *bytes)
{
    wire_store(bytes, claimant->number);
    memcpy(bytes + 8, claimant->name, QS_VOLUME_WRITER_BYTES);
}

struct volume_claimant volume_claimant_decode(const uint8_t *bytes)
{
    struct volume_claimant claimant = {.number = wire_load(bytes)};

    decode_text(claimant.name, sizeof(claimant.name), bytes + 8);
    return claimant;
}

void volume_description_encode(const struct volume_description *description, uint8_t *bytes)
{
    wire_store(bytes, description->size);
    wire_store(bytes + 8, description->flags);
    volume_epoch_encode(description->epoch, bytes + 16);
    wire_store(bytes + 32, description->term);
    memcpy(bytes + 40, description->id, QS_VOLUME_ID_BYTES);
    memcpy(bytes + 40 + QS_VOLUME_ID_BYTES, description->writer, QS_VOLUME_WRITER_BYTES);
}

struct volume_description volume_description_decode(const uint8_t *bytes)
{
    struct volume_description description = {
        .size = wire_load(bytes),
        .flags = (uint32_t)wire_load(bytes + 8),
        .epoch = volume_epoch_decode(bytes + 16),
        .term = wire_load(bytes + 32),
    };

    decode_text(description.id, sizeof(description.id), bytes + 40);
    decode_text(description.writer, sizeof(description.writer), bytes + 40 + QS_VOLUME_ID_BYTES);
    return description;
}

void volume_extent_encode(uint64_t size, uint64_t flags, uint8_t *bytes)
{
    wire_store(bytes, size);
    wire_store(bytes + 8, flags);
}

qs_volume_extent volume_extent_decode(uint64_t offset, const uint8_t *bytes)
{
    return (qs_volume_extent){offset, wire_load(bytes), wire_load(bytes + 8) & QS_VOLUME_HOLE};
}

qs_status volume_request_check(const struct volume_request *request, struct failure *failure)
{
    const struct volume_rule *rule = &volume_rules[request->action];

    if (request->flags & ~rule->flags)
        return FAIL_INTO(failure, QS_INVALID,
                         "cannot %s with the flags 0x%" PRIx64 "; leave them out", rule->verb,
                         request->flags & ~rule->flags);
    if (!span_fits(request->offset, request->size, request->volume_size))
        return FAIL_INTO(failure, rule->past_end_status,
                         "cannot %s %" PRIu64 " bytes at offset %" PRIu64
                         ": the volume has %" PRIu64 " bytes; stay within it",
                         rule->verb, request->size, request->offset, request->volume_size);
    return QS_OK;
}

uint32_t volume_code_of_status(qs_status status)
{
    switch (status) {
    case QS_INVALID:
    case QS_NO_SPACE:
    case QS_READ_ONLY:
    case QS_NO_RESOURCES:
    case QS_STALE:
    case QS_NOT_FOUND:
    case QS_TIMED_OUT:
    case QS_OUT_OF_RANGE:
    case QS_AGAIN:
    case QS_BUSY:
    case QS_FENCED:
        return (uint32_t)-status;
    default:
        return -QS_IO_ERROR;
    }
}
