/* Zeroed pages, counted by reference. Every process that maps them sees them at one address. */
#ifndef SIM_OS_PAGES_H
#define SIM_OS_PAGES_H

#include "world/kernel.h"

struct sim_pages {
    struct link link;
    char *address;
    size_t size;
    size_t room;
    unsigned references;
    bool shared;
    struct sim_pages *whole; /* That these are part of, or NULL. */
};

/* With one reference. NULL if the machine has no room. */
struct sim_pages *sim_pages_take(size_t size, bool shared);
/* Shared pages that are part of others, and keep those. */
struct sim_pages *sim_pages_within(struct sim_pages *whole, char *address, size_t size);
void sim_pages_clear(char *address, size_t size);
void sim_pages_drop(struct sim_pages *pages);
/* Copies from memory that may have been freed, as a kernel can. */
void sim_copy_unchecked(void *to, const void *from, size_t size);

/* These are in memory.c. The first adds a reference, and the second takes one over. */
struct sim_pages *sim_pages_of_fd(int fd);
int sim_pages_to_fd(struct sim_pages *pages);

#endif
