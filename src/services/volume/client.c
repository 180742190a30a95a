/* A client's public calls, which check their arguments and cut long ranges into requests. */
#include "services/volume/client.h"

#include "base/sized.h"

#include <quiesce/peer.h>
#include <quiesce/system.h>
#include <stdlib.h>

#define DEFAULT_TIMEOUT_NS (30 * QS_SECOND)

static uint64_t next_deadline_ns(const qs_volume *volume)
{
    return add_saturating(qs_now_ns(), volume->timeout_ns);
}

static qs_status connect_to(qs_volume *volume, const qs_worker_options *options)
{
    uint64_t deadline_ns = next_deadline_ns(volume);
    qs_worker *worker = NULL;
    qs_op op;
    qs_status status = qs_runner_open(&QS_RUNNER_OPTIONS(.worker = options), &volume->runner);

    if (status == QS_OK)
        status = qs_runner_enter(volume->runner, &worker);
    if (status != QS_OK)
        return status;
    status = qs_connect(worker, volume->address, &QS_OP_OPTIONS(.deadline_ns = deadline_ns),
                        &volume->server, &op);
    if (status == QS_OK)
        status = qs_runner_await(volume->runner, op, NULL);
    qs_runner_leave(volume->runner);
    if (status != QS_OK)
        return status;
    return request_run(volume, &(struct volume_request){VOLUME_DESCRIBE}, NULL, deadline_ns);
}

qs_status qs_volume_open(const char *address, const qs_volume_options *given, qs_volume **result)
{
    qs_volume_options options;

    if (!address || !result)
        return FAIL(QS_INVALID, "the address or the place for the volume is NULL; pass both");
    *result = NULL;
    if (sized_read(&options, sizeof(options), given, "qs_volume_options") != QS_OK)
        return QS_INVALID;
    if (options.reserved)
        return fail_reserved("qs_volume_options");
    qs_volume *volume = malloc(sizeof(*volume));
    if (!volume)
        return fail_with(QS_NO_RESOURCES);
    *volume =
        (qs_volume){.timeout_ns = options.timeout_ns ? options.timeout_ns : DEFAULT_TIMEOUT_NS};
    volume->address = strdup(address);
    qs_status status = options.id ? volume_id_read(volume->description.id, options.id) : QS_OK;
    if (status == QS_OK)
        status = volume->address ? connect_to(volume, options.worker) : fail_with(QS_NO_RESOURCES);
    if (status != QS_OK)
        qs_volume_close(volume);
    else
        *result = volume;
    return status;
}

void qs_volume_close(qs_volume *volume)
{
    if (!volume)
        return;
    volume_free_runner(volume->runner);
    free(volume->address);
    free(volume);
}

static qs_status fail_no_volume(void)
{
    return FAIL(QS_INVALID, "the volume is NULL; pass one from qs_volume_open()");
}

qs_status qs_volume_query(qs_volume *volume, qs_volume_info *given)
{
    qs_peer_info peer = QS_INIT(qs_peer_info);
    qs_worker *worker = NULL;

    if (!volume)
        return fail_no_volume();
    if (qs_runner_enter(volume->runner, &worker) != QS_OK)
        return QS_CLOSED;
    qs_peer_query(worker, volume->server, &peer);
    qs_volume_info info = {
        .flags = volume->description.flags & (QS_VOLUME_READ_ONLY | QS_VOLUME_TEMPORARY_ID),
        .size = volume->description.size,
        .transport = peer.transport,
        .lanes = peer.lanes,
        .lane_failures = volume->earlier_lane_failures + peer.lane_failures,
        .requests = volume->requests,
        .retries = volume->retries,
    };
    memcpy(info.id, volume->description.id, sizeof(info.id));
    qs_runner_leave(volume->runner);
    return sized_write(given, &info, sizeof(info), "qs_volume_info");
}

/* The whole range is checked first, so that a call which reaches past the end changes nothing. */
static qs_status perform(qs_volume *volume, enum volume_action action, char *data, uint64_t size,
                         uint64_t offset, uint32_t flags)
{
    if (!volume)
        return fail_no_volume();
    if (!data && size > 0 && (action == VOLUME_READ || action == VOLUME_WRITE))
        return FAIL(QS_INVALID, "the buffer is NULL; pass one of the size given");
    struct volume_request request = {action, volume->description.size, offset, size, flags};
    struct failure failure;
    qs_status status = QS_OK;

    if (volume_request_check(&request, &failure) != QS_OK)
        return fail_as(&failure);
    if (action == VOLUME_FLUSH)
        return request_run(volume, &request, NULL, next_deadline_ns(volume));
    for (uint64_t done = 0; status == QS_OK && done < size; done += request.size) {
        request.offset = offset + done;
        request.size = min_u64(size - done, volume_rules[action].max_bytes);
        status = request_run(volume, &request, data ? data + done : NULL, next_deadline_ns(volume));
    }
    return status;
}

qs_status qs_volume_read(qs_volume *volume, uint64_t offset, void *destination, size_t size,
                         uint32_t flags)
{
    return perform(volume, VOLUME_READ, destination, size, offset, flags);
}

qs_status qs_volume_write(qs_volume *volume, uint64_t offset, const void *source, size_t size,
                          uint32_t flags)
{
    return perform(volume, VOLUME_WRITE, (char *)source, size, offset, flags);
}

qs_status qs_volume_trim(qs_volume *volume, uint64_t offset, uint64_t size, uint32_t flags)
{
    return perform(volume, VOLUME_TRIM, NULL, size, offset, flags);
}

qs_status qs_volume_zero(qs_volume *volume, uint64_t offset, uint64_t size, uint32_t flags)
{
    return perform(volume, VOLUME_ZERO, NULL, size, offset, flags);
}

qs_status qs_volume_flush(qs_volume *volume, uint32_t flags)
{
    return perform(volume, VOLUME_FLUSH, NULL, 0, 0, flags);
}
