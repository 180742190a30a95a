/*
 * An endpoint's name is its worker's, which is text. A program sees it as a socket address, in the
 * format of the parameters. On shared memory the port stands for a name, and the host is loopback.
 */
#ifndef NAME_H
#define NAME_H

#include "provider.h"

/* Enough for a scheme, an IPv6 address and a port. */
#define NAME_BYTES 64

struct name {
    char text[NAME_BYTES];
};

/* With no node it is this side's interface, and with no service any free place. May block. */
bool name_resolve(const struct parameters *parameters, const char *node, const char *service,
                  struct name *name);
bool name_from_text(const char *text, struct name *name);
bool name_from_address(const struct parameters *parameters, const void *address, struct name *name);
/* Stores as much as fits in *size bytes, and sets that to the whole size. */
bool name_to_address(const struct parameters *parameters, const struct name *name, void *address,
                     size_t *size);
/* Shared memory has no port 0. If the name asks for that, this picks one by the clock. */
bool name_pick_port(const struct name *asked, struct name *picked);
size_t address_size(const struct parameters *parameters);
/* Whether it is the loopback address of another host, or of another network namespace. */
bool address_is_out_of_reach(const struct parameters *parameters, const void *address);

#endif
