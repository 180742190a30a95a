/* A worker's options: their defaults and limits. */
#include "os/memory.h"
#include "worker/worker.h"

#define ALL_FLAGS                                                                                  \
    (QS_NO_AUTH | QS_NO_POOL_MAPPING | QS_NO_PROCESS_READ | QS_NO_WINDOWS | QS_EVICT_UNMATCHED |   \
     QS_ALWAYS_FAIL_FAST)
#define A_YEAR_NS (QS_SECOND * 3600 * 24 * 365)

struct setting {
    const char *name;
    size_t offset;
    size_t size;
    uint64_t usual; /* Zero leaves the choice to each transport. */
    uint64_t least;
    uint64_t most;
};

#define FIELD(name) #name, offsetof(qs_worker_options, name), sizeof(((qs_worker_options *)0)->name)

static const struct setting settings[] = {
    {FIELD(timeout_ns), 30 * QS_SECOND, 1, QS_FOREVER},
    {FIELD(peer_timeout_ns), 30 * QS_SECOND, 1, QS_FOREVER},
    {FIELD(lane_timeout_ns), QS_SECOND, QS_MS, A_YEAR_NS},
    {FIELD(fence_grace_ns), 10 * QS_MS, 1, A_YEAR_NS},
    {FIELD(spin_ns), 20 * QS_US, 1, QS_FOREVER},
    {FIELD(pool_bytes), GIB, 1, 16 * KIB *GIB},
    {FIELD(pool_step_bytes), 4 * MIB, 1, 16 * KIB *GIB},
    {FIELD(max_operations), 1 << 16, 1, 1 << 22},
    {FIELD(max_peers), 1 << 14, 1, 1 << 20},
    {FIELD(peer_unexpected_bytes), 4 * MIB, CREDIT_FLOOR_BYTES, QS_MAX_SIZE},
    {FIELD(unexpected_bytes), 64 * MIB, 1, QS_MAX_SIZE},
    {FIELD(peer_unexpected_count), 1 << 14, CREDIT_FLOOR_COUNT, 1 << 22},
    {FIELD(unexpected_count), 1 << 18, 1, 1 << 22},
    {FIELD(eager_bytes), 0, 1, WIRE_MAX_EAGER_BYTES},
    {FIELD(slice_bytes), 0, 64, WIRE_MAX_SLICE_BYTES},
    {FIELD(replay_bytes), MIB, 256, GIB},
    {FIELD(queue_depth), 64, 4, 1024},
    {FIELD(linger_ns), 30 * QS_SECOND, 1, QS_FOREVER},
    {FIELD(encryption), 0, QS_ENCRYPTION_ON, QS_ENCRYPTION_OFF},
    {FIELD(numa_node), 0, 1, OS_MAX_NODES},
};

static qs_status apply(const struct setting *setting, qs_worker_options *options)
{
    void *field = (char *)options + setting->offset;
    bool wide = setting->size == sizeof(uint64_t);
    uint64_t value = wide ? *(uint64_t *)field : *(uint32_t *)field;

    if (value != 0 && (value < setting->least || value > setting->most))
        return FAIL(QS_INVALID, "%s is %llu; give from %llu to %llu, or 0 for the default",
                    setting->name, (unsigned long long)value, (unsigned long long)setting->least,
                    (unsigned long long)setting->most);
    if (value == 0 && wide)
        *(uint64_t *)field = setting->usual;
    else if (value == 0)
        *(uint32_t *)field = (uint32_t)setting->usual;
    return QS_OK;
}

qs_status settings_read(const qs_worker_options *given, qs_worker_options *options)
{
    qs_status status = sized_read(options, sizeof(*options), given, "qs_worker_options");

    for (size_t i = 0; i < COUNT_OF(settings) && status == QS_OK; i++)
        status = apply(&settings[i], options);
    if (status != QS_OK)
        return status;
    if (options->reserved)
        return fail_reserved("qs_worker_options");
    if (options->flags & ~(uint32_t)ALL_FLAGS)
        return FAIL(QS_INVALID, "the worker flags 0x%x are unknown; clear them",
                    options->flags & ~(uint32_t)ALL_FLAGS);
    options->pool_bytes = round_up(options->pool_bytes, OS_PAGE_BYTES);
    return QS_OK;
}
