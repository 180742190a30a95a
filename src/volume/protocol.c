#include "volume/protocol.h"

#include "base/bytes.h"

#include <inttypes.h>
#include <stdio.h>

/* The errors for a range past the end are those of NBD. */
const struct volume_rule volume_rules[VOLUME_ACTIONS] = {
    [VOLUME_DESCRIBE] = {"qs.volume.1.describe", "open", 0, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_READ] = {"qs.volume.1.read", "read", VOLUME_MAX_DATA_BYTES, 0, QS_OUT_OF_RANGE, false},
    [VOLUME_WRITE] = {"qs.volume.1.write", "write", VOLUME_MAX_DATA_BYTES, QS_VOLUME_WRITE_THROUGH,
                      QS_NO_SPACE, true},
    [VOLUME_TRIM] = {"qs.volume.1.trim", "trim", VOLUME_MAX_ERASE_BYTES, QS_VOLUME_WRITE_THROUGH,
                     QS_OUT_OF_RANGE, true},
    [VOLUME_ZERO] = {"qs.volume.1.zero", "zero", VOLUME_MAX_ERASE_BYTES,
                     QS_VOLUME_WRITE_THROUGH | QS_VOLUME_MAY_TRIM, QS_NO_SPACE, true},
    [VOLUME_FLUSH] = {"qs.volume.1.flush", "flush", 0, 0, QS_OUT_OF_RANGE, false},
};

void volume_request_encode(const struct volume_request *request, uint8_t *bytes)
{
    wire_store(bytes, request->volume_size);
    wire_store(bytes + 8, request->offset);
    wire_store(bytes + 16, request->size);
    wire_store(bytes + 24, request->flags);
}

struct volume_request volume_request_decode(enum volume_action action, const uint8_t *bytes)
{
    return (struct volume_request){
        .action = action,
        .volume_size = wire_load(bytes),
        .offset = wire_load(bytes + 8),
        .size = wire_load(bytes + 16),
        .flags = wire_load(bytes + 24),
    };
}

void volume_description_encode(const struct volume_description *description, uint8_t *bytes)
{
    wire_store(bytes, description->size);
    wire_store(bytes + 8, description->flags);
    memcpy(bytes + 16, description->boot_id, VOLUME_BOOT_ID_BYTES);
}

struct volume_description volume_description_decode(const uint8_t *bytes)
{
    struct volume_description description = {
        .size = wire_load(bytes),
        .flags = (uint32_t)wire_load(bytes + 8),
    };

    memcpy(description.boot_id, bytes + 16, VOLUME_BOOT_ID_BYTES);
    return description;
}

qs_status volume_request_check(const struct volume_request *request)
{
    const struct volume_rule *rule = &volume_rules[request->action];

    if (request->flags & ~rule->flags)
        return FAIL(QS_INVALID, "cannot %s with the flags 0x%" PRIx64 "; leave them out",
                    rule->verb, request->flags & ~rule->flags);
    if (!span_fits(request->offset, request->size, request->volume_size))
        return FAIL(rule->past_end_status,
                    "cannot %s %" PRIu64 " bytes at offset %" PRIu64 ": the volume has %" PRIu64
                    " bytes; stay within it",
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
