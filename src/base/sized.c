#include "base/sized.h"

#define SIZED_MIN_BYTES 8
#define SIZED_MAX_BYTES 4096

static qs_status size_of(const void *given, const char *name, uint32_t *size)
{
    memcpy(size, given, sizeof(*size));
    if (*size < SIZED_MIN_BYTES || *size > SIZED_MAX_BYTES || *size % 4 != 0)
        return FAIL(QS_INVALID, "%s has a struct_size of %u; set it to sizeof(%s)", name, *size,
                    name);
    return QS_OK;
}

qs_status sized_read(void *full, size_t full_size, const void *given, const char *name)
{
    uint32_t size = 0;

    memset(full, 0, full_size);
    if (!given)
        return QS_OK;
    if (size_of(given, name, &size) != QS_OK)
        return QS_INVALID;
    for (size_t i = full_size; i < size; i++) {
        if (((const char *)given)[i] != 0)
            return FAIL(QS_INVALID, "%s sets a field that this version lacks; upgrade the library",
                        name);
    }
    memcpy(full, given, min_u64(size, full_size));
    return QS_OK;
}

qs_status sized_write(void *given, const void *full, size_t full_size, const char *name)
{
    uint32_t size = 0;

    if (!given)
        return FAIL(QS_INVALID, "the %s is NULL; pass one to fill", name);
    if (size_of(given, name, &size) != QS_OK)
        return QS_INVALID;
    memset(given, 0, size);
    memcpy(given, full, min_u64(size, full_size));
    memcpy(given, &size, sizeof(size));
    return QS_OK;
}
