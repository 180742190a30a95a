/* A grant's portable form: a mark with the version and access, token, size and lifetime. */
#ifndef WIRE_TICKET_H
#define WIRE_TICKET_H

#include "wire/frame.h"

#include <quiesce/access.h>

struct ticket {
    struct token token;
    uint64_t size;
    uint64_t lifetime_ns;
    unsigned access;
};

#define KNOWN_ACCESS ((unsigned)(QS_ACCESS_READ | QS_ACCESS_WRITE))

static inline bool access_is_valid(uint64_t access)
{
    return access != 0 && (access & ~(uint64_t)KNOWN_ACCESS) == 0;
}

void ticket_encode(const struct ticket *ticket, uint8_t bytes[QS_GRANT_BYTES]);
/* False if the bytes are not a grant. Kinds of access from a later version are left out. */
bool ticket_decode(const uint8_t bytes[QS_GRANT_BYTES], struct ticket *ticket);

#endif
