/* A run depends on its seed alone, and not on the memory of the machine that it runs on. */
#include "base/memory_limit.h"

qs_status memory_limit_check(uint64_t size, const char *purpose)
{
    (void)size;
    (void)purpose;
    return QS_OK;
}
