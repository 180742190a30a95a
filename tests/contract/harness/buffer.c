#include "buffer.h"

#include "gpu.h"
#include "ledger.h"
#include "variant.h"

enum {
    /* A prime, so that bytes misplaced by any number of pages or slices do not match. */
    PATTERN_BYTES = 65521,
    GUARD_BYTES = 67,
    GUARD_SEED = 60000,
    MAX_BUFFERS = 64
};

struct allocation {
    struct buffer buffer;
    enum memory memory;
    qs_region region;
};

struct job {
    struct buffer buffer;
    enum memory memory;
    size_t seed;
    bool filling;
    bool matches;
    qs_status status;
};

static uint8_t pattern[PATTERN_BYTES];
static PER_SIDE struct allocation allocations[MAX_BUFFERS];

void make_pattern(void)
{
    uint64_t state = 1;

    for (size_t i = 0; i < PATTERN_BYTES; i++) {
        pattern[i] = (uint8_t)random_below(&state, 256);
    }
}

struct buffer nothing(struct side *side)
{
    return (struct buffer){side};
}

struct buffer part(struct buffer buffer, size_t offset, size_t size)
{
    assert_true(offset + size <= buffer.size);
    return (struct buffer){buffer.side, buffer.address + offset, size};
}

struct buffer scattered(struct buffer buffer, size_t pieces)
{
    buffer.pieces = pieces;
    return buffer;
}

struct buffer repeated(struct buffer buffer, size_t repeats)
{
    buffer.repeats = repeats;
    return buffer;
}

struct buffer endless(struct buffer buffer)
{
    return repeated(buffer, scaled(16384, 2048));
}

size_t range_count(struct buffer buffer)
{
    return buffer.pieces + buffer.repeats > 0 ? buffer.pieces + buffer.repeats : 1;
}

qs_range range_at(struct buffer buffer, size_t index)
{
    if (buffer.pieces == 0) {
        return (qs_range){buffer.address, buffer.size};
    }
    size_t start = buffer.size * index / buffer.pieces;
    size_t end = buffer.size * (index + 1) / buffer.pieces;
    return (qs_range){buffer.address + (buffer.size - end), end - start};
}

qs_range *list_ranges(struct buffer buffer)
{
    qs_range *ranges = calloc(range_count(buffer), sizeof *ranges);

    assert_non_null(ranges);
    for (size_t i = 0; i < range_count(buffer); i++) {
        ranges[i] = range_at(buffer, i);
    }
    return ranges;
}

static void store(uint8_t *bytes, const uint8_t *wanted, size_t size)
{
    if (is_on_gpu(bytes)) {
        gpu_copy(bytes, wanted, size);
    } else {
        memcpy(bytes, wanted, size);
    }
}

static bool equals(const uint8_t *bytes, const uint8_t *wanted, size_t size)
{
    static PER_SIDE uint8_t copy[PATTERN_BYTES];

    if (is_on_gpu(bytes)) {
        gpu_copy(copy, bytes, size);
        bytes = copy;
    }
    return memcmp(bytes, wanted, size) == 0;
}

static void apply_pattern_to_range(struct job *job, qs_range range)
{
    for (size_t done = 0; done < range.size;) {
        uint8_t *bytes = (uint8_t *)range.address + done;
        size_t start = job->seed % PATTERN_BYTES;
        size_t left = range.size - done;
        size_t size = left < PATTERN_BYTES - start ? left : PATTERN_BYTES - start;

        if (job->filling) {
            store(bytes, pattern + start, size);
        } else if (!equals(bytes, pattern + start, size)) {
            job->matches = false;
        }
        done += size;
        job->seed += size;
    }
}

static void apply_pattern(void *argument)
{
    struct job *job = argument;
    struct buffer once = repeated(job->buffer, 0);

    for (size_t i = 0; i < range_count(once); i++) {
        apply_pattern_to_range(job, range_at(once, i));
    }
}

void fill(struct buffer buffer, size_t seed)
{
    struct job job = {buffer, .seed = seed, .filling = true};
    RUN(buffer.side, apply_pattern, &job);
}

bool holds(struct buffer buffer, size_t seed)
{
    struct job job = {buffer, .seed = seed, .matches = true};
    RUN(buffer.side, apply_pattern, &job);
    return job.matches;
}

/* A one-sided write raises no event at its target, so this cannot sleep on the worker. */
void await_first_bytes(struct buffer buffer)
{
    uint64_t limit_ns = qs_now_ns() + HANG_GUARD_NS;

    while (holds(part(buffer, 0, 64), CANARY)) {
        assert_true(qs_now_ns() < limit_ns);
    }
}

static struct allocation *find_allocation(const uint8_t *address)
{
    for (size_t i = 0; i < MAX_BUFFERS; i++) {
        if (allocations[i].buffer.address == address) {
            return &allocations[i];
        }
    }
    FAIL("The test has too many buffers, or releases one that it does not have.");
}

static struct buffer guard_before(struct buffer buffer)
{
    return (struct buffer){self, buffer.address - GUARD_BYTES, GUARD_BYTES};
}

static struct buffer guard_after(struct buffer buffer)
{
    return (struct buffer){self, buffer.address + buffer.size, GUARD_BYTES};
}

static void new_buffer_step(void *argument)
{
    struct job *job = argument;
    struct allocation *allocation = find_allocation(NULL);
    size_t guarded_size = GUARD_BYTES + job->buffer.size + GUARD_BYTES;
    void *base = NULL;

    if (variant.uses_gpu && job->memory < HEAP && job->buffer.size > 0) {
        job->memory = GPU;
    } else if (job->memory == HOST_POOL) {
        job->memory = POOL;
    }
    if (job->memory == GPU) {
        base = gpu_alloc(guarded_size);
    } else if (job->memory == POOL) {
        assert_status(qs_alloc(worker, guarded_size, &base), QS_OK);
    } else {
        base = malloc(guarded_size);
    }
    assert_non_null(base);
    job->buffer.address = (uint8_t *)base + GUARD_BYTES;
    *allocation = (struct allocation){job->buffer, job->memory};
    fill(guard_before(job->buffer), GUARD_SEED);
    fill(job->buffer, job->seed);
    fill(guard_after(job->buffer), GUARD_SEED);
    if (job->memory == REGISTERED || job->memory == GPU) {
        assert_status(qs_register(worker, job->buffer.address, job->buffer.size,
                                  &QS_REGION_OPTIONS(.kind = job->memory == GPU ? QS_MEMORY_CUDA
                                                                                : QS_MEMORY_HOST),
                                  &allocation->region),
                      QS_OK);
    }
}

struct buffer new_buffer(struct side *side, enum memory memory, size_t size, size_t seed)
{
    struct job job = {{side, NULL, size}, memory, seed};
    RUN(side, new_buffer_step, &job);
    return job.buffer;
}

static qs_status release_allocation(struct allocation *allocation)
{
    uint8_t *base = guard_before(allocation->buffer).address;
    qs_status status = QS_OK;

    if (allocation->memory != POOL || worker != NULL) {
        assert_true(holds(guard_before(allocation->buffer), GUARD_SEED));
        assert_true(holds(guard_after(allocation->buffer), GUARD_SEED));
    }
    if (worker != NULL && allocation->memory != HEAP) {
        status = allocation->memory == POOL ? qs_free(worker, base)
                                            : qs_deregister(worker, allocation->region);
    }
    if (status == QS_OK) {
        if (allocation->memory != POOL) {
            (allocation->memory == GPU ? gpu_free : free)(base);
        }
        allocation->buffer.address = NULL;
    }
    return status;
}

static void release_step(void *argument)
{
    struct job *job = argument;
    job->status = release_allocation(find_allocation(job->buffer.address));
}

qs_status release(struct buffer buffer)
{
    struct job job = {buffer};
    RUN(buffer.side, release_step, &job);
    return job.status;
}

void release_all(void)
{
    for (size_t i = 0; i < MAX_BUFFERS; i++) {
        if (allocations[i].buffer.address != NULL) {
            assert_status(release_allocation(&allocations[i]), QS_OK);
        }
    }
}
