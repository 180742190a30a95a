/*
 * A volume's service: its methods on a worker, over any disk. It makes no system call, so the
 * simulator runs it. Everything here belongs to the worker's thread.
 */
#ifndef SERVICES_VOLUME_SERVER_SERVICE_H
#define SERVICES_VOLUME_SERVER_SERVICE_H

#include "services/volume/server/io.h"

/* A method's `user`. */
struct volume_method {
    struct volume_service *service;
    enum volume_action action;
};

struct volume_service {
    struct volume_method methods[VOLUME_ACTIONS];
    struct writer writer;
    struct io_queue queue;
};

/*
 * Starts taking calls. `recorded` is the claim that the last server left. Whatever the result, the
 * service must stay until volume_service_free().
 */
qs_status volume_service_open(struct volume_service *service, qs_worker *worker,
                              struct volume_disk *disk,
                              const struct volume_description *description,
                              const struct volume_claim *recorded);

/* Call it once the disk has stopped and the worker has closed. A zeroed service is allowed. */
void volume_service_free(struct volume_service *service);

#endif
