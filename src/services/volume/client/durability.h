/*
 * A client's account of the changes that the server has acknowledged and may hold only in its page
 * cache. Those that are not flushed when the server's epoch ends may be lost.
 */
#ifndef SERVICES_VOLUME_CLIENT_DURABILITY_H
#define SERVICES_VOLUME_CLIENT_DURABILITY_H

#include "services/volume/protocol.h"

struct durability {
    uint64_t epoch; /* Its number, from the latest reply. */
    uint64_t changes;
    uint64_t settled; /* So many of the first changes are flushed, or counted as lost. */
    uint64_t losses;  /* Epochs that ended with changes unsettled. */
    uint64_t reported_losses;
    bool met_failed_sync; /* A sync failed with changes unsettled. No flush succeeds after that. */
};

/*
 * Takes the server's success with a request, and gives the result for the caller. `before` is the
 * account as it was when the request began.
 */
qs_status durability_note(struct durability *account, const struct durability *before,
                          const struct volume_request *request, struct volume_epoch epoch,
                          struct failure *failure);

/* Takes the server's answer that its disk failed a flush. */
void durability_note_failed_sync(struct durability *account);

#endif
