/* Public structs that begin with their size, so that callers may be older or newer than this. */
#ifndef BASE_SIZED_H
#define BASE_SIZED_H

#include "base/error.h"

/* Copies the caller's struct, or NULL, into a full one. Fields unknown here must be zero. */
qs_status sized_read(void *full, size_t full_size, const void *given, const char *name);

/* Copies as much of a full struct as the caller's has room for, and zeroes the rest. */
qs_status sized_write(void *given, const void *full, size_t full_size, const char *name);

#endif
