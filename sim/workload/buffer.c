/* Buffers, their patterns, and the canary that shows a late write or a late read. */
#include "workload/model.h"

#define GAP_BYTES 8
#define PATTERN_BITS 0x7f

static uint8_t pattern_byte(unsigned pattern, uint64_t offset)
{
    return (uint8_t)(((pattern * 2654435761U >> 9) + offset * (2 * pattern + 1) + (offset >> 7)) &
                     PATTERN_BITS);
}

static void take_memory(struct app *app, struct buffer *buffer, bool may_be_on_gpu)
{
    bool is_public = sim_one_in(3);
    qs_region_options options = QS_REGION_OPTIONS(.flags = is_public ? QS_REGION_PUBLIC : 0);
    void *base = NULL;

    buffer->kind = may_be_on_gpu && !run.timing && sim_gpu_of(app->process) && !sim_one_in(4)
                       ? MEMORY_GPU
                       : (enum memory_kind)sim_random_below(MEMORY_GPU);
    if (buffer->kind == MEMORY_POOL &&
        (is_public ? qs_alloc_public : qs_alloc)(app->worker, buffer->span, &base) != QS_OK)
        buffer->kind = MEMORY_HEAP;
    buffer->base = base ? base : sim_alloc(buffer->span);
    if (buffer->kind == MEMORY_GPU) {
        options.kind = QS_MEMORY_CUDA;
        options.flags |= sim_one_in(4) ? QS_REGION_STAGED : 0;
    }
    if (buffer->kind >= MEMORY_REGISTERED &&
        qs_register(app->worker,
                    buffer->kind == MEMORY_GPU ? gpu_address(buffer->base) : buffer->base,
                    buffer->span, &options, &buffer->region) != QS_OK)
        buffer->kind = MEMORY_HEAP;
    memset(buffer->base, CANARY, buffer->span);
    if (buffer->kind == MEMORY_GPU) {
        sim_count("reached: a buffer is on a GPU");
        buffer->base = gpu_address(buffer->base);
    }
}

static void open_ranges(struct app *app, struct buffer *buffer, size_t size, size_t count,
                        bool may_be_on_gpu, bool is_even)
{
    *buffer = (struct buffer){.span = size + (count + 1) * GAP_BYTES, .size = size, .count = count};
    take_memory(app, buffer, may_be_on_gpu);

    uint8_t *at = buffer->base;
    for (size_t i = 0; i < count; i++) {
        size_t part = i + 1 == count || is_even ? size / (count - i)
                                                : random_between(0, 2 * size / (count - i));

        buffer->ranges[i] = (qs_range){at + GAP_BYTES, part};
        at += GAP_BYTES + part;
        size -= part;
    }
}

void buffer_open(struct app *app, struct buffer *buffer, size_t size, size_t count)
{
    open_ranges(app, buffer, size, count, true, false);
}

void buffer_open_on_host(struct app *app, struct buffer *buffer, size_t size, size_t count)
{
    open_ranges(app, buffer, size, count, false, false);
}

void buffer_open_even(struct app *app, struct buffer *buffer, size_t size, size_t count)
{
    open_ranges(app, buffer, size, count, true, true);
}

void buffer_fill_late(struct buffer *buffer)
{
    struct gpu_model *gpu = sim_gpu_of(sim_current());
    uint8_t *span = sim_gpu_view(buffer->base);

    sim_count("reached: an operation waits for a stream");
    buffer->late_bytes = memcpy(sim_alloc(buffer->span), span, buffer->span);
    memset(span, CANARY, buffer->span);
    gpu_queue(&gpu->default_stream,
              (struct gpu_work){.to = span, .from = buffer->late_bytes, .size = buffer->span},
              random_scale(QS_US, QS_MS));
}

/* As a program does before it reuses what its own stream writes. */
static void await_late_bytes(struct app *app, struct buffer *buffer)
{
    if (buffer->late_bytes)
        gpu_drain(sim_gpu_of(app->process), &sim_gpu_of(app->process)->default_stream);
}

struct buffer buffer_around(const void *bytes, size_t size)
{
    return (struct buffer){.size = size, .count = 1, .ranges = {{(void *)bytes, size}}};
}

void buffer_fill(const struct buffer *buffer, unsigned pattern)
{
    uint64_t offset = 0;

    for (const qs_range *range = buffer->ranges; range < buffer->ranges + buffer->count; range++) {
        uint8_t *bytes = sim_gpu_view(range->address);

        for (size_t i = 0; i < range->size; i++)
            bytes[i] = pattern_byte(pattern, offset++);
    }
}

bool buffer_holds(const struct buffer *buffer, size_t start, size_t size, unsigned pattern,
                  uint64_t offset)
{
    unsigned differences = 0;

    for (const qs_range *range = buffer->ranges; size > 0; range++) {
        size_t skip = min_u64(start, range->size);
        size_t count = min_u64(size, range->size - skip);
        const uint8_t *bytes = (const uint8_t *)sim_gpu_view(range->address) + skip;

        for (size_t i = 0; i < count; i++)
            differences |= bytes[i] ^ pattern_byte(pattern, offset + i);
        start -= skip;
        size -= count;
        offset += count;
    }
    return differences == 0;
}

/* Moves to the next stretch of the run that lies in one range. Returns its size, or 0 at the end.
 */
static size_t next_stretch(const struct buffer *buffer, size_t *start, size_t *size,
                           uint8_t **bytes)
{
    const qs_range *range = buffer->ranges;
    size_t skip = *start;

    if (*size == 0)
        return 0;
    for (; skip >= range->size; range++)
        skip -= range->size;
    size_t count = min_u64(*size, range->size - skip);
    *bytes = (uint8_t *)sim_gpu_view(range->address) + skip;
    *start += count;
    *size -= count;
    return count;
}

void buffer_set(const struct buffer *buffer, size_t start, size_t size, uint8_t byte)
{
    uint8_t *bytes = NULL;

    for (size_t count = 0; (count = next_stretch(buffer, &start, &size, &bytes));)
        memset(bytes, byte, count);
}

size_t buffer_count(const struct buffer *buffer, size_t start, size_t size, uint8_t byte)
{
    uint8_t *bytes = NULL;
    size_t found = 0;

    for (size_t count = 0; (count = next_stretch(buffer, &start, &size, &bytes));) {
        for (size_t i = 0; i < count; i++)
            found += bytes[i] == byte;
    }
    return found;
}

size_t buffer_take(const struct buffer *buffer, size_t start, size_t size)
{
    uint8_t *bytes = NULL;
    size_t found = 0;

    for (size_t count = 0; (count = next_stretch(buffer, &start, &size, &bytes));) {
        for (size_t i = 0; i < count; i++) {
            found += bytes[i] <= PATTERN_BITS;
            bytes[i] = bytes[i] <= PATTERN_BITS ? TAKEN : bytes[i];
        }
    }
    return found;
}

static void check_canary(const struct buffer *buffer)
{
    const struct call *call = buffer->user;

    const uint8_t *span = sim_gpu_view(buffer->base);

    if (span[0] != CANARY || memcmp(span, span + 1, buffer->span - 1) != 0)
        broken(PROMISE_QUIET, "the memory of %s %u was written after its completion, or outside it",
               kind_name(call->kind), call_number(call));
}

void buffer_discard(struct buffer *buffer)
{
    if (buffer->kind != MEMORY_POOL)
        sim_free(gpu_backing(buffer->base));
    sim_free(buffer->late_bytes);
    buffer->base = buffer->late_bytes = NULL;
}

void buffer_close(struct app *app, struct buffer *buffer)
{
    qs_status status = QS_OK;

    if (!buffer->base)
        return;
    await_late_bytes(app, buffer);
    if (buffer->kind == MEMORY_POOL)
        status = qs_free(app->worker, buffer->base);
    else if (buffer->kind >= MEMORY_REGISTERED)
        status = qs_deregister(app->worker, buffer->region);
    if (status != QS_OK)
        broken(PROMISE_STALE, "memory that no operation uses could not be freed: %s",
               qs_status_name(status));
    buffer_discard(buffer);
}

static void release(struct app *app, struct buffer **place)
{
    if (*place && (*place)->base) {
        check_canary(*place);
        buffer_close(app, *place);
    }
    *place = NULL;
}

void buffer_reuse(const struct buffer *buffer)
{
    buffer_set(buffer, 0, buffer->size, CANARY);
}

void buffer_quarantine(struct app *app, struct buffer *buffer, const struct call *user)
{
    if (!buffer->base)
        return;
    struct buffer **place = &app->quarantine[app->quarantined++ % QUARANTINE_BUFFERS];
    buffer->user = user;
    await_late_bytes(app, buffer);
    buffer_reuse(buffer);
    release(app, place);
    *place = buffer;
}

void buffers_release_all(struct app *app)
{
    for (size_t i = 0; i < QUARANTINE_BUFFERS; i++)
        release(app, &app->quarantine[i]);
}
