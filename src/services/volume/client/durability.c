#include "services/volume/client/durability.h"

void durability_note_failed_sync(struct durability *account)
{
    account->met_failed_sync |= account->settled < account->changes;
}

static void note_epoch(struct durability *account, struct volume_epoch epoch)
{
    if (account->epoch == epoch.number)
        return;
    if (epoch.flags & VOLUME_AFTER_FAILED_SYNC)
        durability_note_failed_sync(account);
    account->epoch = epoch.number;
    account->losses += account->settled < account->changes;
    account->settled = account->changes;
}

/* Every flush that began before a loss was reported fails, since each was to cover it. */
static qs_status note_flush(struct durability *account, const struct durability *before,
                            struct failure *failure)
{
    if (account->met_failed_sync)
        return FAIL_INTO(
            failure, QS_IO_ERROR,
            "the server's disk failed a sync with this client's writes unflushed, so they "
            "may be lost; check the data, and restart the client");
    account->settled = max_u64(account->settled, before->changes);
    if (account->losses == before->reported_losses)
        return QS_OK;
    account->reported_losses = account->losses;
    return FAIL_INTO(
        failure, QS_IO_ERROR,
        "the server was killed or moved, or its machine rebooted, with acknowledged writes "
        "unflushed, and may have lost them; write them again, or check the data");
}

qs_status durability_note(struct durability *account, const struct durability *before,
                          const struct volume_request *request, struct volume_epoch epoch,
                          struct failure *failure)
{
    note_epoch(account, epoch);
    if (request->action == VOLUME_FLUSH)
        return note_flush(account, before, failure);
    if (volume_rules[request->action].is_change && !(request->flags & QS_VOLUME_WRITE_THROUGH))
        account->changes++;
    return QS_OK;
}
