/* The operations of an open client. A long range becomes several requests, one after another. */
#include "base/sized.h"
#include "services/volume/client/client.h"

#include <quiesce/memory.h>

static const enum volume_action actions[] = {
    [QS_VOLUME_READ] = VOLUME_READ,       [QS_VOLUME_WRITE] = VOLUME_WRITE,
    [QS_VOLUME_TRIM] = VOLUME_TRIM,       [QS_VOLUME_ZERO] = VOLUME_ZERO,
    [QS_VOLUME_FLUSH] = VOLUME_FLUSH,     [QS_VOLUME_CACHE] = VOLUME_CACHE,
    [QS_VOLUME_EXTENTS] = VOLUME_EXTENTS, [QS_VOLUME_REFRESH] = VOLUME_DESCRIBE,
};

static void answered(struct request *request, const struct failure *failure);

/* Whether only the writer may do it. The response to these is the server's epoch. */
static bool is_writers(enum volume_action action)
{
    return volume_rules[action].is_change || action == VOLUME_FLUSH;
}

static bool has_no_range(enum volume_action action)
{
    return action == VOLUME_FLUSH || action == VOLUME_DESCRIBE;
}

static size_t response_bytes_of(const qs_volume_io *io)
{
    if (io->action == QS_VOLUME_REFRESH)
        return VOLUME_DESCRIPTION_BYTES;
    if (io->action == QS_VOLUME_EXTENTS)
        return min_u64(io->capacity, QS_VOLUME_MAX_EXTENTS) * VOLUME_EXTENT_BYTES;
    return is_writers(actions[io->action]) ? VOLUME_EPOCH_BYTES : 0;
}

/* `result` counts the bytes that are done. */
static void send_next(struct operation *operation)
{
    const qs_volume_io *io = &operation->io;
    enum volume_action action = actions[io->action];
    struct request *request = &operation->request;
    uint64_t size = min_u64(io->size - operation->result, volume_rules[action].max_bytes);

    operation_renew_deadline(operation);
    operation_prepare(operation, action, response_bytes_of(io), answered);
    request->message.offset = io->offset + operation->result;
    request->message.size = size;
    request->message.flags = io->flags;
    if (action == VOLUME_READ || action == VOLUME_WRITE) {
        const qs_range bytes = {(char *)io->buffer + operation->result, size};
        bool is_response =
            action == VOLUME_READ && size <= VOLUME_SHORT_READ_BYTES &&
            qs_memory_kind_of(request->route->worker, bytes.address, size) == QS_MEMORY_HOST;

        *(is_response ? &request->response : &request->data) = bytes;
    }
    operation->before = operation->client->account;
    request_start(request);
}

static const struct failure *take_extents(struct operation *operation, struct failure *room)
{
    qs_volume_extent *extents = operation->io.buffer;
    uint64_t count = operation->request.response_size / VOLUME_EXTENT_BYTES;
    uint64_t offset = operation->io.offset;
    uint64_t end = offset + operation->io.size;

    if (count == 0 || operation->request.response_size % VOLUME_EXTENT_BYTES != 0)
        return request_blame_server(room, "gave a reply of the wrong size");
    for (uint64_t i = 0; i < count; i++) {
        extents[i] = volume_extent_decode(offset, operation->response + i * VOLUME_EXTENT_BYTES);
        if (extents[i].size == 0 || extents[i].size > end - offset)
            return request_blame_server(room, "gave an extent outside the range");
        offset += extents[i].size;
    }
    operation->result = count;
    return NULL;
}

/* The size only grows, since the replies to two refreshes can come in either order. */
static void take_refresh(struct operation *operation)
{
    const struct volume_description fresh = volume_description_decode(operation->response);
    struct volume_description *known = &operation->client->description;

    operation->result = known->size = max_u64(known->size, fresh.size);
    memcpy(known->writer, fresh.writer, sizeof(known->writer));
}

static void take_progress(struct operation *operation)
{
    const struct volume_request *message = &operation->request.message;
    struct failure failure;

    if (is_writers(message->action) &&
        durability_note(&operation->client->account, &operation->before, message,
                        volume_epoch_decode(operation->response), &failure) != QS_OK) {
        operation_end(operation, &failure);
        return;
    }
    operation->result += message->size;
    if (operation->result < operation->io.size)
        send_next(operation);
    else
        operation_end(operation, NULL);
}

static COLD void take_failure(struct operation *operation, const struct failure *failure)
{
    qs_volume_client *client = operation->client;

    if (failure->status == QS_FENCED && client->term != VOLUME_NO_TERM)
        client->fence = *failure;
    if (operation->io.action == QS_VOLUME_FLUSH &&
        (failure->status == QS_IO_ERROR || failure->status == QS_NO_SPACE))
        durability_note_failed_sync(&client->account);
    operation_end(operation, failure);
}

static void answered(struct request *request, const struct failure *failure)
{
    struct operation *operation = operation_of(request);
    struct failure room;

    if (UNLIKELY(failure)) {
        take_failure(operation, failure);
    } else if (request->message.action == VOLUME_EXTENTS) {
        operation_end(operation, take_extents(operation, &room));
    } else if (request->message.action == VOLUME_DESCRIBE) {
        take_refresh(operation);
        operation_end(operation, NULL);
    } else {
        take_progress(operation);
    }
}

static qs_status check_fields(const qs_volume_io *io)
{
    if (UNLIKELY(io->action < QS_VOLUME_READ || io->action >= COUNT_OF(actions)))
        return FAIL(QS_INVALID, "the action is %u; give a qs_volume_action", io->action);
    enum volume_action action = actions[io->action];
    bool maps = action == VOLUME_EXTENTS;
    bool has_buffer = maps || action == VOLUME_READ || action == VOLUME_WRITE;

    if (UNLIKELY(has_buffer && !io->buffer && io->size > 0))
        return FAIL(QS_INVALID, "the buffer is NULL; pass one of the size given");
    if (UNLIKELY(maps && io->capacity == 0))
        return FAIL(QS_INVALID, "there is no room for an extent; give a capacity of at least 1");
    if (UNLIKELY((!has_buffer && io->buffer) || (!maps && io->capacity) ||
                 (has_no_range(action) && (io->offset || io->size))))
        return FAIL(QS_INVALID, "qs_volume_io sets a field that its action does not use; clear it");
    return QS_OK;
}

/* The whole range is checked first, so that one which reaches past the end changes nothing. */
static qs_status check_allowed(const qs_volume_client *client, const qs_volume_io *io)
{
    enum volume_action action = actions[io->action];
    const struct volume_request whole = {action, client->description.size, io->offset, io->size,
                                         io->flags};
    struct failure failure;

    if (UNLIKELY(!client->is_open))
        return FAIL(QS_STALE, "the volume's client is not open; wait for its open to succeed");
    if (UNLIKELY(volume_request_check(&whole, &failure) != QS_OK))
        return fail_as(&failure);
    if (UNLIKELY(volume_rules[action].is_change && (client->flags & QS_VOLUME_READ_ONLY)))
        return FAIL(QS_READ_ONLY, "cannot %s: this client is read-only; open it for writing",
                    volume_rules[action].verb);
    if (UNLIKELY(client->fence.status != QS_OK && is_writers(action)))
        return fail_as(&client->fence);
    return QS_OK;
}

qs_status qs_volume_client_start(qs_volume_client *client, const qs_volume_io *io,
                                 const qs_op_options *options, qs_op *op)
{
    struct operation *operation = NULL;
    qs_volume_io room;

    if (UNLIKELY(!client || !io))
        return fail_null(client ? "the qs_volume_io" : "the client");
    qs_status status = SIZED_VIEW(io, room, "qs_volume_io");
    if (LIKELY(status == QS_OK))
        status = check_fields(io);
    if (LIKELY(status == QS_OK))
        status = check_allowed(client, io);
    if (LIKELY(status == QS_OK))
        status = operation_new(client, options, response_bytes_of(io), &operation);
    if (UNLIKELY(status != QS_OK))
        return status;
    operation->io = *io;
    if (op)
        *op = operation->request.task;
    if (LIKELY(io->size > 0) || has_no_range(actions[io->action]))
        send_next(operation);
    else
        operation_end(operation, NULL);
    return QS_OK;
}
