/** @file The transport under test, and what the machine offers for it. */
#ifndef CONTRACT_VARIANT_H
#define CONTRACT_VARIANT_H

#include "base.h"

#define VARIANT_NAMES "shm, shm-ring, tcp, rdma, rdma-windows"

struct variant {
    const char *name;
    qs_transport transport;
    uint32_t worker_flags;
    const char *host;
    /** The link that carries the server's packets, in the emulated guest. Otherwise NULL. */
    const char *server_link;
};

extern struct variant variant;

/** Sets `variant`, or says why it cannot. */
bool choose_variant(const char *name);

bool in_guest(void);

/** A count or a size, which has to be smaller under emulation. */
size_t scaled(size_t native, size_t emulated);

/** A size that is over every eager limit and takes several slices. */
size_t large_size(void);

/** Writes an address to listen on that nothing else uses. */
void fresh_address(char address[QS_ADDRESS_BYTES]);

#endif
