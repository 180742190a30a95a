/*
 * Each request is usually one exchange: its first command is for the roster, and the rest are for
 * the index. A second exchange reads the whole roster if its version is not the known one.
 */
#include "services/cache/redis/session.h"

#include "services/cache/redis/heartbeat.h"
#include "services/cache/redis/index.h"
#include "services/cache/redis/reach.h"
#include "services/cache/redis/roster.h"
#include "services/cache/redis/tls.h"

#include <quiesce/system.h>

#include <stdlib.h>

#define MAX_TIMEOUT_NS (3600 * QS_SECOND)

qs_status session_open(struct session *session, const struct directory_options *options)
{
    struct redis_settings *settings = &session->settings;
    struct failure failure;

    *session = (struct session){.settings.timeout_ns =
                                    min_u64(max_u64(options->timeout_ns, QS_MS), MAX_TIMEOUT_NS)};
    qs_status status = redis_address_parse(options->address, &settings->address);
    if (status != QS_OK)
        return status;
    claim_open(&session->claim);
    status = redis_password_find(&settings->address, options->password_file, &failure);
    if (status == QS_OK && settings->address.uses_tls)
        status = tls_context_open(&settings->tls, &failure);
    if (status == QS_OK)
        status = servers_open(&session->cluster.servers, settings, &failure);
    if (status == QS_OK)
        return QS_OK;
    session_close(session);
    return fail_as(&failure);
}

void session_close(struct session *session)
{
    servers_close(&session->cluster.servers);
    claim_close(&session->claim);
    if (session->settings.tls)
        SSL_CTX_free(session->settings.tls);
    explicit_bzero(session->settings.address.password, REDIS_PASSWORD_BYTES);
}

static bool is_same_version(struct roster_version a, struct roster_version b)
{
    return a.epoch == b.epoch && a.changes == b.changes;
}

/* Gives the answer the roster that a command has read, unless that is the known one. */
static qs_status take_roster(struct session *session, const struct command *command,
                             struct roster_version known, struct directory_answer *answer,
                             struct failure *failure)
{
    qs_status status = roster_take(command, &session->claim, &answer->roster, failure);

    if (status == QS_OK && is_same_version(answer->roster->version, known)) {
        free(answer->roster);
        answer->roster = NULL;
    }
    return status;
}

static qs_status catch_up(struct session *session, struct roster_version known,
                          struct roster_version current, struct directory_answer *answer,
                          struct failure *failure)
{
    struct batch batch = {0};

    if (is_same_version(known, current))
        return QS_OK;
    roster_add_read(&batch);
    qs_status status = cluster_exchange(&session->cluster, &batch, failure);
    if (status == QS_OK)
        status = take_roster(session, batch.commands, known, answer, failure);
    batch_clear(&batch);
    return status;
}

/* A reader that knows no roster is sure to need it, so it does not ask for the version first. */
static void add_roster_check(struct batch *batch, struct roster_version known)
{
    if (known.epoch == 0)
        roster_add_read(batch);
    else
        roster_add_version_read(batch);
}

static qs_status take_roster_check(struct session *session, const struct command *command,
                                   struct roster_version known, struct directory_answer *answer,
                                   struct failure *failure)
{
    struct roster_version current = {0};

    if (known.epoch == 0)
        return take_roster(session, command, known, answer, failure);
    qs_status status = roster_take_version(command, &current, failure);
    return status == QS_OK ? catch_up(session, known, current, answer, failure) : status;
}

qs_status session_find(struct session *session, struct roster_version known,
                       const uint64_t *digests, size_t count, struct directory_answer **answer,
                       struct failure *failure)
{
    struct batch batch = {0};

    add_roster_check(&batch, known);
    index_add_lookup(&batch, digests, count);
    qs_status status = cluster_exchange(&session->cluster, &batch, failure);
    if (status == QS_OK) {
        *answer = index_take_lookup(batch.commands + 1, batch.count - 1, digests, count);
        status = *answer ? take_roster_check(session, batch.commands, known, *answer, failure)
                         : out_of_memory(failure);
    }
    batch_clear(&batch);
    return status;
}

static qs_status withdraw(struct session *session, const char *address, struct failure *failure)
{
    struct batch batch = {0};

    session->claim.is_held = false;
    heartbeat_add_withdrawal(&batch, address, session->claim.identity);
    qs_status status = cluster_exchange(&session->cluster, &batch, failure);
    if (status == QS_OK)
        status = command_check(batch.commands, REDIS_REPLY_INTEGER, failure);
    batch_clear(&batch);
    return status;
}

/* Only a connection tells where Redis is, so a node with a local address reads before it writes. */
static qs_status check_reach(struct session *session, const char *address, struct failure *failure)
{
    struct batch batch = {0};

    if (reach_check(address, true, failure) == QS_OK)
        return QS_OK;
    roster_add_version_read(&batch);
    qs_status status = cluster_exchange(&session->cluster, &batch, failure);
    if (status == QS_OK)
        status = command_check(batch.commands, REDIS_REPLY_ARRAY, failure);
    if (status == QS_OK)
        status = reach_check(address, batch.commands->is_from_afar, failure);
    batch_clear(&batch);
    return status;
}

static qs_status replace_predecessor(struct session *session, const struct directory_update *update,
                                     struct heartbeat_result *result, struct failure *failure)
{
    struct batch batch = {0};

    heartbeat_add(&batch, update, session->claim.identity, result->rival);
    qs_status status = cluster_exchange(&session->cluster, &batch, failure);
    if (status == QS_OK)
        status = heartbeat_take(batch.commands, result, failure);
    batch_clear(&batch);
    return status;
}

static qs_status take_heartbeat(struct session *session, const struct directory_update *update,
                                const struct command *command, uint64_t asked_ns,
                                struct directory_answer *answer, struct failure *failure)
{
    struct claim *claim = &session->claim;
    struct heartbeat_result result = {0};
    qs_status status = heartbeat_take(command, &result, failure);

    if (status == QS_OK && result.outcome == HEARTBEAT_TAKEN &&
        claim_is_dead_predecessor(claim, result.rival))
        status = replace_predecessor(session, update, &result, failure);
    if (status != QS_OK)
        return status;
    claim->is_held = false;
    if (result.outcome == HEARTBEAT_TAKEN)
        return claim_yield(claim, update->self.address, asked_ns, result.rival_left_ms, failure);
    if (result.outcome == HEARTBEAT_FULL)
        return FAIL_INTO(failure, QS_NO_RESOURCES,
                         "the directory has %d nodes, which is the most; use another directory",
                         DIRECTORY_MAX_NODES);
    claim->was_won = true;
    claim->rival_lapses_ns = 0;
    status = reach_check(update->self.address, command->is_from_afar, failure);
    claim->is_held = status == QS_OK;
    if (status == QS_OK)
        status = catch_up(session, update->known, result.version, answer, failure);
    if (status != QS_OK)
        return status;
    /* The heartbeat that entered the node may have been an earlier one, whose reply was lost. */
    answer->was_entered = result.entry != claim->entry;
    claim->entry = result.entry;
    return QS_OK;
}

/* An update's work on the index, which can take several exchanges. */
struct index_work {
    const struct directory_update *update;
    size_t next;      /* The first change that is not in a batch yet. */
    bool needs_marks; /* They are to be read. */
    bool lacks_marks; /* Some were missing, and are to be made. */
};

static void add_index_work(struct batch *batch, struct index_work *work)
{
    const struct directory_update *update = work->update;
    size_t count = min_u64(update->count - work->next, INDEX_MAX_CHANGES);

    if (work->needs_marks)
        index_add_marks(batch, work->lacks_marks);
    index_add_changes(batch, update->self.id, update->digests + work->next,
                      update->is_present + work->next, count);
    work->next += count;
}

static void take_index_work(const struct command *commands, size_t count, struct index_work *work,
                            struct directory_answer *answer)
{
    size_t marks = work->needs_marks ? INDEX_GROUPS : 0;

    if (work->needs_marks) {
        answer->index_epoch = index_take_marks(commands, &answer->trouble);
        work->lacks_marks = work->needs_marks =
            answer->index_epoch == 0 && answer->trouble.status == QS_OK && !work->lacks_marks;
    }
    index_take_changes(commands + marks, count - marks, &answer->trouble);
}

static void finish_index_work(struct session *session, struct index_work *work,
                              struct directory_answer *answer)
{
    qs_status status = QS_OK;

    while (status == QS_OK && (work->needs_marks || work->next < work->update->count)) {
        struct batch batch = {0};
        struct failure failure;

        add_index_work(&batch, work);
        status = cluster_exchange(&session->cluster, &batch, &failure);
        if (status == QS_OK)
            take_index_work(batch.commands, batch.count, work, answer);
        else
            answer->trouble = failure;
        batch_clear(&batch);
    }
}

/* A node that may not have its address must not change the index in that address's name. */
static qs_status update_roster(struct session *session, struct index_work *work,
                               struct directory_answer *answer, struct failure *failure)
{
    const struct directory_update *update = work->update;
    bool beats = update->lifetime_ns != 0;
    bool includes_index = !beats || session->claim.is_held;
    uint64_t asked_ns = qs_now_ns();
    struct batch batch = {0};

    if (beats)
        heartbeat_add(&batch, update, session->claim.identity, "");
    else
        add_roster_check(&batch, update->known);
    if (includes_index)
        add_index_work(&batch, work);
    qs_status status = cluster_exchange(&session->cluster, &batch, failure);
    if (status == QS_OK)
        status = beats ? take_heartbeat(session, update, batch.commands, asked_ns, answer, failure)
                       : take_roster_check(session, batch.commands, update->known, answer, failure);
    if (status == QS_OK && includes_index)
        take_index_work(batch.commands + 1, batch.count - 1, work, answer);
    batch_clear(&batch);
    return status;
}

qs_status session_update(struct session *session, const struct directory_update *update,
                         struct directory_answer **answer, struct failure *failure)
{
    struct index_work work = {.update = update, .needs_marks = update->checks_index};
    qs_status status = QS_OK;

    *answer = calloc(1, sizeof(**answer));
    if (!*answer)
        return out_of_memory(failure);
    if (update->withdraws)
        return withdraw(session, update->self.address, failure);
    if (update->lifetime_ns != 0 && !session->claim.is_held) {
        status = claim_show_life(&session->claim, failure);
        if (status == QS_OK)
            status = check_reach(session, update->self.address, failure);
    }
    if (status == QS_OK)
        status = update_roster(session, &work, *answer, failure);
    if (status == QS_OK)
        finish_index_work(session, &work, *answer);
    return status;
}
