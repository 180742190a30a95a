/* A volume's server. Whatever changes here is changed only while its runner is entered. */
#ifndef VOLUME_SERVER_H
#define VOLUME_SERVER_H

#include "volume/crew.h"
#include "volume/epoch.h"

#include <quiesce/rpc.h>

/* A method's `user`. */
struct volume_method {
    qs_volume_server *server;
    enum volume_action action;
};

struct qs_volume_server {
    qs_runner *runner;
    qs_server *calls;
    struct volume_method methods[VOLUME_ACTIONS];
    struct image image;
    struct identity identity;
    bool read_only;
    struct volume_description description;
    struct crew crew;

    /* Each job that is not yet answered is in one of these lists, in order of arrival. */
    struct list reads;
    struct list changes;
    struct list next_sync;
    struct list this_sync; /* Not empty exactly while `sync` is with the crew. */

    struct chore sync;
    struct epoch_keeper keeper; /* It belongs to the thread that runs `sync`, entered or not. */
};

void jobs_init(qs_volume_server *server);

/* Answers a valid read, change or flush, now or later. */
void job_start(qs_volume_server *server, const qs_incoming *call,
               const struct volume_request *request);

/* Drops the job of a call that has ended, unless the disk has it already. */
void job_abandon(qs_volume_server *server, qs_request call);

/* Frees the jobs that are left once the crew has stopped and the runner has closed. */
void jobs_free(qs_volume_server *server);

/* Answers with the description, or with an error and the text of qs_last_error(). */
void server_answer(qs_volume_server *server, qs_request call, qs_status status);

/* Sets the text for a sync's errno value, unless that is zero, and gives its status. */
qs_status server_sync_result(int error);

#endif
