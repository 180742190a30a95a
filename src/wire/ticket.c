#include "wire/ticket.h"

#define MARK (UINT64_C(0x477351) | (uint64_t)WIRE_VERSION << 24) /* "QsG" and the version. */

void ticket_encode(const struct ticket *ticket, uint8_t bytes[QS_GRANT_BYTES])
{
    wire_store(bytes, MARK | (uint64_t)ticket->access << 32);
    wire_store(bytes + 8, ticket->token.handle);
    wire_store(bytes + 16, ticket->token.secret[0]);
    wire_store(bytes + 24, ticket->token.secret[1]);
    wire_store(bytes + 32, ticket->size);
    wire_store(bytes + 40, ticket->lifetime_ns);
}

bool ticket_decode(const uint8_t bytes[QS_GRANT_BYTES], struct ticket *ticket)
{
    uint64_t mark = wire_load(bytes);

    *ticket = (struct ticket){
        .token = {wire_load(bytes + 8), {wire_load(bytes + 16), wire_load(bytes + 24)}},
        .size = wire_load(bytes + 32),
        .lifetime_ns = wire_load(bytes + 40),
        .access = (unsigned)(mark >> 32) & KNOWN_ACCESS,
    };
    return (uint32_t)mark == MARK && mark >> 32 != 0 && ticket->size <= QS_MAX_SIZE;
}
