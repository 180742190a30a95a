/* A volume's server: a service on a runner of its own, over a real disk. */
#ifndef SERVICES_VOLUME_SERVER_H
#define SERVICES_VOLUME_SERVER_H

#include "services/volume/real_disk.h"
#include "services/volume/server/service.h"

struct qs_volume_server {
    qs_runner *runner;
    struct real_disk disk;
    struct volume_service service;         /* Used only while the runner is entered. */
    struct volume_description description; /* As at the start. */
    uint64_t stall_ns;                     /* How long the disk may go without ending a job. */
};

#endif
