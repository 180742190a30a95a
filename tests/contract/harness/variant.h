/** @file The transport under test, and what the machine offers for it. */
#ifndef CONTRACT_VARIANT_H
#define CONTRACT_VARIANT_H

#include "base.h"

#define GPU_SUFFIX "+gpu"

struct variant {
    const char *name;
    qs_transport transport;
    uint32_t worker_flags;
    const char *host;
    /** The link that carries the server's packets, in the emulated guest. Otherwise NULL. */
    const char *server_link;
    /** The other sides' host, if the server is remote. */
    const char *client_host;
    /** Soft-RoCE passes for hardware, so that the library uses its memory windows. */
    bool hides_vendor;
    /** The server's address on a second link, in the guest. */
    const char *second_host;
    /** The device cannot count packets, so a write needs its owner to poll. */
    bool streams_writes;
    /** Its name ends in GPU_SUFFIX. */
    bool uses_gpu;
    /** The GPU needs no flush, so a NIC may write to what it has granted. */
    bool gpu_orders_writes;
    /** Every worker has a key, unless its test names a key or a key file. */
    bool has_key;
};

extern struct variant variant;

/** The value of an environment variable, or NULL if it is empty. */
const char *setting(const char *name);

/** Those that choose_variant() takes. */
extern const char variant_names[];

/** Sets `variant`, or says why it cannot. */
bool choose_variant(const char *name);

/** Whether the link can be cut and delayed. The simulator passes for the guest in this. */
bool in_guest(void);

/** Whether a side knows for certain, and so at once, that its peer has been killed. */
bool sees_deaths(void);

/** How an association ends when its peer is killed and started again. */
qs_status restart_status(void);

/** A count or a size, which has to be smaller under emulation. */
size_t scaled(size_t native, size_t emulated);

/** A size that is over every eager limit and takes several slices. */
size_t large_size(void);

/** Writes an address to listen on that nothing else uses. */
void fresh_address(char address[QS_ADDRESS_BYTES]);

/** The same for a side that is not the server. */
void fresh_client_address(char address[QS_ADDRESS_BYTES]);

#endif
