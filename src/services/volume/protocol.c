#include "services/volume/protocol.h"

#include "base/bytes.h"

#include <inttypes.h>
#include <stdio.h>

#define ID_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

/* The errors for a range past the end are those of NBD. */
const struct volume_rule volume_rules[VOLUME_ACTIONS] = {
    [VOLUME_DESCRIBE] = {"qs.volume.2.describe", "open", 0, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_READ] = {"qs.volume.2.read", "read", VOLUME_MAX_DATA_BYTES, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_WRITE] = {"qs.volume.2.write", "write", VOLUME_MAX_DATA_BYTES, QS_VOLUME_WRITE_THROUGH,
                      QS_NO_SPACE, true},
    [VOLUME_TRIM] = {"qs.volume.2.trim", "trim", VOLUME_MAX_ERASE_BYTES, QS_VOLUME_WRITE_THROUGH,
                     QS_OUT_OF_RANGE, true},
    [VOLUME_ZERO] = {"qs.volume.2.zero", "zero", VOLUME_MAX_ERASE_BYTES,
                     QS_VOLUME_WRITE_THROUGH | QS_VOLUME_MAY_TRIM, QS_NO_SPACE, true},
    [VOLUME_FLUSH] = {"qs.volume.2.flush", "flush", 0, 0, QS_OUT_OF_RANGE, false},
};

/* Whatever the peer sent, the result is a padded string that is safe to print. */
static void decode_id(char id[QS_VOLUME_ID_BYTES], const uint8_t *bytes)
{
    memset(id, 0, QS_VOLUME_ID_BYTES);
    for (size_t i = 0; i < QS_VOLUME_ID_BYTES - 1 && bytes[i]; i++)
        id[i] = (char)(bytes[i] > ' ' && bytes[i] <= '~' ? bytes[i] : '?');
}

qs_status volume_id_read(char id[QS_VOLUME_ID_BYTES], const char *given)
{
    size_t length = strspn(given, ID_CHARACTERS);

    if (length == 0 || length >= QS_VOLUME_ID_BYTES || given[length])
        return FAIL(QS_INVALID,
                    "'%.80s' cannot be a volume's id; give 1 to %d letters, digits, dots, dashes "
                    "and underscores",
                    given, QS_VOLUME_ID_BYTES - 1);
    decode_id(id, (const uint8_t *)given);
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
    memcpy(bytes + 32, request->id, QS_VOLUME_ID_BYTES);
}

struct volume_request volume_request_decode(enum volume_action action, const uint8_t *bytes)
{
    struct volume_request request = {
        .action = action,
        .volume_size = wire_load(bytes),
        .offset = wire_load(bytes + 8),
        .size = wire_load(bytes + 16),
        .flags = wire_load(bytes + 24),
    };

    decode_id(request.id, bytes + 32);
    return request;
}

void volume_description_encode(const struct volume_description *description, uint8_t *bytes)
{
    wire_store(bytes, description->size);
    wire_store(bytes + 8, description->flags);
    volume_epoch_encode(description->epoch, bytes + 16);
    memcpy(bytes + 32, description->id, QS_VOLUME_ID_BYTES);
}

struct volume_description volume_description_decode(const uint8_t *bytes)
{
    struct volume_description description = {
        .size = wire_load(bytes),
        .flags = (uint32_t)wire_load(bytes + 8),
        .epoch = volume_epoch_decode(bytes + 16),
    };

    decode_id(description.id, bytes + 32);
    return description;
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
        return (uint32_t)-status;
    default:
        return -QS_IO_ERROR;
    }
}

void volume_free_runner(qs_runner *runner)
{
    char text[QS_TEXT_BYTES];

    (void)snprintf(text, sizeof(text), "%s", qs_last_error());
    qs_runner_free(runner);
    set_error("%s", text);
}
