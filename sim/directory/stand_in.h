/*
 * What tests control in the stand-in for the cache's directory. Every address names the same one.
 */
#ifndef SIM_DIRECTORY_STAND_IN_H
#define SIM_DIRECTORY_STAND_IN_H

#include "world/world.h"

#define SIM_DIRECTORY "redis://directory"

enum sim_directory_fault {
    SIM_DIRECTORY_SOUND,
    SIM_DIRECTORY_DOWN,        /* Requests fail at once, and change nothing. */
    SIM_DIRECTORY_SILENT,      /* They take effect, and then time out. */
    SIM_DIRECTORY_OVERSTATING, /* Each node seems to hold every block. */
    SIM_DIRECTORY_READ_ONLY,   /* Lookups work, and updates fail. */
    SIM_DIRECTORY_FAULTS
};

void sim_directory_set_fault(enum sim_directory_fault fault);
/* Loses everything, as a restart does. Call it before each world that had a directory closes, too.
 */
void sim_directory_forget(void);
size_t sim_directory_nodes(void);
/* How many entries the index has. */
size_t sim_directory_blocks(void);

#endif
