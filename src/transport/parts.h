/* Reading a gather list as one run of bytes. */
#ifndef TRANSPORT_PARTS_H
#define TRANSPORT_PARTS_H

#include "base/basics.h"

#include <sys/uio.h>

struct parts_reader {
    const struct iovec *part;
    size_t offset; /* Within the part. */
};

static inline size_t parts_size(const struct iovec *parts, size_t count)
{
    size_t size = 0;

    for (size_t i = 0; i < count; i++)
        size += parts[i].iov_len;
    return size;
}

/* The present part must have that many bytes left. */
static inline void parts_skip(struct parts_reader *reader, size_t size)
{
    reader->offset += size;
    if (reader->offset == reader->part->iov_len)
        *reader = (struct parts_reader){reader->part + 1, 0};
}

/* The list must have that many bytes left. */
static inline void parts_read(struct parts_reader *reader, uint8_t *to, size_t size)
{
    while (size > 0) {
        size_t run = min_u64(size, reader->part->iov_len - reader->offset);

        copy_bytes(to, (const char *)reader->part->iov_base + reader->offset, run);
        to += run;
        size -= run;
        parts_skip(reader, run);
    }
}

#endif
