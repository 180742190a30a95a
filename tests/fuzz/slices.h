/* Apart from the script, because the library's header and the scene's use the same names. */
#ifndef FUZZ_SLICES_H
#define FUZZ_SLICES_H

#include "link/lane.h"

struct slice_name {
    uint64_t handle;
    uint64_t size;
};

/* The lane's oldest read or write that has no answer, or zeros. */
struct slice_name oldest_slice(const struct lane *lane, bool is_write);

#endif
