/* What tests control in the stand-in for the cache's disks. A file outlives its process. */
#ifndef SIM_DISK_STAND_IN_H
#define SIM_DISK_STAND_IN_H

#include "world/world.h"

/* How long a job takes on a slow disk, which gets somewhere all the while. */
#define SIM_SLOW_DISK_NS (400 * QS_MS)

enum sim_disk_fault {
    SIM_DISK_SOUND,
    SIM_DISK_SLOW,
    SIM_DISK_STALLED,  /* No job ends. */
    SIM_DISK_FAILING,  /* Every job fails, and a read leaves rubbish. */
    SIM_DISK_DAMAGING, /* Every read finds that its bytes are wrong, and leaves them. */
    SIM_DISK_FAULTS
};

/* For all disks. */
void sim_disk_set_fault(enum sim_disk_fault fault);
/* Removes every file. Call it after each world that had one, before the world closes. */
void sim_disk_forget(void);

#endif
