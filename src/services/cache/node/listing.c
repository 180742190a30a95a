/* A listing's updates. One is under way at a time, and one with no changes is a heartbeat. */
#include "services/cache/node/listing.h"
#include "services/cache/node/tier.h"

#include <stdlib.h>

#define BEATS_IN_LIFETIME 5
#define LONGEST_BEAT_NS QS_SECOND
#define EXCHANGE_TIMEOUT_NS QS_SECOND
/* A put waits for the directory for no more than this part of the time that it has left. */
#define ANSWER_WAIT_DIVISOR 4
/* Time for the other nodes to hear of this one, and to index the blocks whose home it now is. */
#define NEW_FOR_NS (60 * QS_SECOND)
/* While a node with a disk is in the roster, no client takes its blocks for deleted. */
#define AWAY_FOR_NS (600 * QS_SECOND)

static uint64_t beat_interval_ns(const struct listing *listing)
{
    return min_u64(listing->lifetime_ns / BEATS_IN_LIFETIME, LONGEST_BEAT_NS);
}

static bool is_first_worker(const struct listing *listing)
{
    return listing->server->worker_number == 0;
}

static void hurry(const struct listing *listing)
{
    qs_worker *worker = listing->server->worker;

    if (!listing->is_failing && qs_deadline_ns(worker, listing->pause) != 0)
        qs_cancel(worker, listing->pause);
}

static void update(struct listing *listing);

static void pause_ended(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    update(event->user);
}

/* Only a closing node's timer is refused, since this runs in a callback whose slot is free. */
static void end_update(struct listing *listing, const struct failure *outcome)
{
    qs_cache_server *server = listing->server;
    struct changes *changes = &listing->changes;

    listing->outcome = *outcome;
    listing->is_failing = outcome->status != QS_OK && outcome->status != QS_STALE;
    listing->survey.must_resend |= listing->is_failing && changes->are_in_flight;
    server->store.stats.directory_failures += outcome->status != QS_OK;
    if (node_timer(server, beat_interval_ns(listing), pause_ended, listing, &listing->pause) ==
            QS_OK &&
        changes->count > 0)
        hurry(listing);
    answers_release(server, &changes->answers, listing->is_failing ? UINT64_MAX : changes->sent,
                    NULL);
    survey_resume(listing);
}

static void take_roster(struct listing *listing, struct roster *roster)
{
    struct survey *survey = &listing->survey;

    if (!listing->roster || roster->version.epoch != listing->roster->version.epoch ||
        roster->version.changes < listing->roster->version.changes) {
        survey->must_resend = true;
        survey->is_running = false;
        survey->weighed = 0;
    }
    free(listing->roster);
    listing->roster = roster;
}

/* Returns whether the directory had lost something of this worker's. */
static bool take_answer(struct listing *listing, const struct directory_answer *answer)
{
    uint64_t now_ns = qs_now_ns();
    bool has_lost_index = answer->index_epoch != 0 && answer->index_epoch != listing->index_epoch;
    bool has_lost = (answer->was_entered && listing->roster) ||
                    (has_lost_index && listing->index_epoch != 0 &&
                     listing->server->store.stats.indexed_blocks > 0);

    if (answer->roster)
        take_roster(listing, answer->roster);
    if (answer->was_entered)
        listing->new_until_ns = now_ns + NEW_FOR_NS;
    if (has_lost_index) {
        listing->index_epoch = answer->index_epoch;
        listing->survey.must_resend = true;
    }
    if (listing->beat_ns == 0 || now_ns - listing->beat_ns > 3 * beat_interval_ns(listing))
        listing->steady_since_ns = now_ns;
    listing->beat_ns = now_ns;
    return has_lost;
}

static void update_ended(qs_worker *worker, const qs_event *event)
{
    struct listing *listing = event->user;
    struct failure outcome = {QS_OK};

    (void)worker;
    if (event->status != QS_OK) {
        end_update(listing, FAILURE(event->status, "%s", event->detail));
        return;
    }
    if (take_answer(listing, listing->answer))
        failure_format(&outcome, QS_STALE, "the directory had lost this node's listing");
    if (listing->answer->trouble.status != QS_OK)
        outcome = listing->answer->trouble;
    free(listing->answer);
    end_update(listing, &outcome);
}

/*
 * After an outage every member's time is up. So a node prunes only once the others have had as long
 * as it has to renew theirs.
 */
static bool may_prune(const struct listing *listing, uint64_t now_ns)
{
    uint64_t interval_ns = beat_interval_ns(listing);

    return listing->beat_ns != 0 && now_ns - listing->beat_ns <= 3 * interval_ns &&
           now_ns - listing->steady_since_ns >= BEATS_IN_LIFETIME * interval_ns;
}

static void update(struct listing *listing)
{
    qs_cache_server *server = listing->server;
    struct changes *changes = &listing->changes;
    uint64_t now_ns = qs_now_ns();
    struct failure failure;

    if (listing->is_withdrawn)
        return;
    listing->self.state = now_ns < listing->new_until_ns ? MEMBER_NEW : MEMBER_SETTLED;
    const struct directory_update step = {
        .self = listing->self,
        .known = listing->roster ? listing->roster->version : (struct roster_version){0},
        .lifetime_ns = is_first_worker(listing) ? listing->lifetime_ns : 0,
        .prunes = is_first_worker(listing) && may_prune(listing, now_ns),
        .checks_index = server->store.stats.indexed_blocks > 0 &&
                        (listing->index_epoch == 0 ||
                         now_ns - listing->index_checked_ns >= beat_interval_ns(listing)),
        .digests = changes->digests,
        .is_present = changes->is_present,
        .count = changes->count};
    listing->index_checked_ns = step.checks_index ? now_ns : listing->index_checked_ns;
    changes->are_in_flight = changes->count > 0;
    changes->count = 0;
    changes->sent = changes->made;
    if (directory_update(
            listing->directory, &step, &listing->answer,
            &QS_OP_OPTIONS(.user = listing, .callback = update_ended, .task = server->task),
            &failure) != QS_OK)
        end_update(listing, &failure);
}

void listing_change(struct listing *listing, uint64_t digest, bool is_present)
{
    struct changes *changes = &listing->changes;

    if (changes->count == LISTING_MAX_CHANGES) {
        listing->survey.must_resend |= is_present;
        return;
    }
    changes->digests[changes->count] = digest;
    changes->is_present[changes->count++] = is_present;
    changes->made++;
    if (changes->count == 1)
        hurry(listing);
}

static void answers_are_due(qs_worker *worker, const qs_event *event)
{
    struct listing *listing = event->user;

    (void)worker;
    answers_release_due(listing->server, &listing->changes.answers);
}

void listing_answer(struct listing *listing, const struct cache_answer *answer,
                    uint64_t deadline_ns)
{
    qs_cache_server *server = listing->server;
    bool is_idle = qs_deadline_ns(server->worker, listing->pause) != 0;
    uint64_t now_ns = qs_now_ns();
    uint64_t wait_ns = (max_u64(deadline_ns, now_ns) - now_ns) / ANSWER_WAIT_DIVISOR;

    if (listing->is_failing || listing->is_withdrawn || is_idle) {
        node_answer(server, answer->request, answer->bytes, answer->size);
        return;
    }
    answers_hold(server, &listing->changes.answers, answer, listing->changes.made,
                 now_ns + wait_ns);
    /* A longer wait ends by itself, when the update does. */
    if (wait_ns < 2 * EXCHANGE_TIMEOUT_NS)
        node_timer(server, wait_ns + 1, answers_are_due, listing, NULL);
}

qs_status listing_withdraw(struct listing *listing, const qs_op_options *options)
{
    struct directory_update step = {.self = listing->self, .withdraws = true};
    bool was_withdrawn = listing->is_withdrawn;
    struct failure ignored;

    listing->is_withdrawn = true;
    answers_release(listing->server, &listing->changes.answers, UINT64_MAX, NULL);
    if (was_withdrawn || !is_first_worker(listing) || !listing->directory)
        return QS_NOT_FOUND;
    if (listing->self.disk_id != 0 && listing->roster) {
        step = (struct directory_update){listing->self, listing->roster->version, AWAY_FOR_NS};
        step.self.state = MEMBER_AWAY;
    }
    return directory_update(listing->directory, &step, NULL, options, &ignored);
}

qs_status listing_check(const qs_cache_server_options *options)
{
    if (!options->address || !*options->address)
        return FAIL(QS_INVALID,
                    "a node in a directory needs the address at which clients reach it; give one");
    qs_status status = qs_address_check(options->address);
    return status == QS_OK ? directory_check_node(options->directory, options->address) : status;
}

qs_status listing_open(qs_cache_server *server, const qs_cache_server_options *options)
{
    struct listing *listing = server->listing = calloc(1, sizeof(*listing));
    size_t size = strlen(options->address);

    if (!listing)
        return fail_with(QS_NO_RESOURCES);
    listing->server = server;
    listing->self = (struct member){.address = memcpy(listing->address, options->address, size),
                                    .id = space_seed((struct name){(void *)listing->address, size}),
                                    .incarnation = server->task.id ^ qs_now_ns() << 16,
                                    .memory_bytes = options->memory_bytes,
                                    .worker_count = server->worker_count};
    listing->lifetime_ns = options->listing_ns;
    listing->self.disk_id = server->tier ? disk_id(server->tier->disk) : 0;
    listing->new_until_ns = qs_now_ns() + NEW_FOR_NS;
    listing->outcome.status = QS_AGAIN;
    list_init(&listing->changes.answers);
    listing->changes.digests = malloc(LISTING_MAX_CHANGES * sizeof(uint64_t));
    listing->changes.is_present = malloc(LISTING_MAX_CHANGES * sizeof(bool));
    if (!listing->changes.digests || !listing->changes.is_present)
        return fail_with(QS_NO_RESOURCES);
    qs_status status =
        directory_open(server->worker, server->task,
                       &(struct directory_options){options->directory, options->password_file,
                                                   EXCHANGE_TIMEOUT_NS},
                       &listing->directory);
    return status == QS_OK ? node_timer(server, 1, pause_ended, listing, &listing->pause) : status;
}

void listing_close(struct listing *listing)
{
    if (!listing)
        return;
    listing_withdraw(listing, NULL);
    directory_close(listing->directory);
    free(listing->roster);
    free(listing->changes.digests);
    free(listing->changes.is_present);
    free(listing);
}
