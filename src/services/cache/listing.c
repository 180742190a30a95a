/*
 * Keeping a node's listing in the directory. One update is under way at a time, and an empty one is
 * a heartbeat. After any failure the node starts a new listing, so no old step can land on it.
 */
#include "services/cache/server.h"

#include <stdlib.h>

#define MAX_CHANGES 65536
#define BEATS_IN_LIFETIME 5
#define EXCHANGE_TIMEOUT_NS QS_SECOND

static qs_cache_server *server_of(struct listing *listing)
{
    return CONTAINER_OF(listing, qs_cache_server, listing);
}

static void release_replies(struct listing *listing, uint64_t changes)
{
    LIST_FOR_EACH (reply, &listing->replies, struct held_reply, link) {
        if (reply->needs > changes)
            return;
        list_remove(&reply->link);
        node_answer(server_of(listing), reply->request, reply->answer, reply->size);
        free(reply);
    }
}

static void update(struct listing *listing);

static void pause_ended(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    update(event->user);
}

/*
 * Starts the timer for the next update. Only a closing node refuses: it runs first in a callback,
 * and reuses the slot of that callback's operation.
 */
static qs_status pause_for(struct listing *listing, uint64_t timeout_ns)
{
    qs_cache_server *server = server_of(listing);

    return qs_timer(server->worker,
                    &QS_OP_OPTIONS(.timeout_ns = timeout_ns, .user = listing,
                                   .callback = pause_ended, .task = server->task),
                    &listing->pause);
}

static void note_outcome(struct listing *listing, qs_status status, const char *why)
{
    qs_cache_server *server = server_of(listing);
    bool is_behind =
        status == QS_STALE || (status == QS_OK && listing->changes_sent < listing->changes_made);

    failure_format(&listing->outcome, status, "%s", status == QS_OK ? "" : why);
    listing->version = status == QS_OK ? listing->version + 1 : 0;
    server->store.stats.directory_failures += status != QS_OK;
    listing->is_failing = status != QS_OK && status != QS_STALE;
    if (pause_for(listing, server->options.listing_ns / BEATS_IN_LIFETIME) == QS_OK && is_behind)
        qs_cancel(server->worker, listing->pause);
    if (status != QS_STALE)
        release_replies(listing, status == QS_OK ? listing->changes_sent : UINT64_MAX);
}

static void update_ended(qs_worker *worker, const qs_event *event)
{
    (void)worker;
    note_outcome(event->user, event->status, event->detail);
}

static void update(struct listing *listing)
{
    qs_cache_server *server = server_of(listing);
    struct listing_update step = {
        listing->address, listing->id,         listing->version, server->options.listing_ns,
        listing->digests, listing->is_present, listing->count};
    uint64_t *all = NULL;
    struct failure failure;

    if (listing->version == 0 || listing->has_overflowed) {
        all = malloc((server->store.stats.blocks + 1) * sizeof(*all));
        listing->version = 0;
        step = (struct listing_update){listing->address,          ++listing->id, 0,
                                       step.lifetime_ns,          all,           NULL,
                                       server->store.stats.blocks};
        if (all)
            store_list(&server->store, all);
    }
    listing->count = 0;
    listing->has_overflowed = false;
    listing->changes_sent = listing->changes_made;
    qs_status status =
        step.digests ? directory_update(listing->directory, &step,
                                        &QS_OP_OPTIONS(.user = listing, .callback = update_ended,
                                                       .task = server->task),
                                        &failure)
                     : out_of_memory(&failure);
    free(all);
    if (status != QS_OK)
        note_outcome(listing, status, failure.text);
}

void listing_note_change(struct store *store, uint64_t digest, bool is_visible)
{
    qs_cache_server *server = CONTAINER_OF(store, qs_cache_server, store);
    struct listing *listing = &server->listing;

    if (!listing->directory)
        return;
    listing->changes_made++;
    listing->has_overflowed |= listing->count == MAX_CHANGES;
    if (listing->has_overflowed)
        return;
    listing->digests[listing->count] = digest;
    listing->is_present[listing->count++] = is_visible;
    if (!listing->is_failing && qs_deadline_ns(server->worker, listing->pause) != 0)
        qs_cancel(server->worker, listing->pause);
}

void listing_answer(qs_cache_server *server, qs_request request, const uint8_t *answer, size_t size)
{
    struct listing *listing = &server->listing;
    bool is_current = qs_deadline_ns(server->worker, listing->pause) != 0;
    struct held_reply *reply = listing->directory && !listing->is_failing && !is_current
                                   ? malloc(sizeof(*reply) + size)
                                   : NULL;

    if (!reply) {
        node_answer(server, request, answer, size);
        return;
    }
    *reply = (struct held_reply){.request = request, .needs = listing->changes_made, .size = size};
    memcpy(reply->answer, answer, size);
    list_append(&listing->replies, &reply->link);
}

qs_status listing_open(qs_cache_server *server)
{
    struct listing *listing = &server->listing;
    const char *address = server->options.address;

    if (!address || !*address)
        return FAIL(QS_INVALID,
                    "a node in a directory needs the address at which clients reach it; give one");
    qs_status status = qs_address_check(address);
    if (status == QS_OK)
        status = directory_check_node(server->options.directory, address);
    if (status != QS_OK)
        return status;
    memcpy(listing->address, address, strlen(address) + 1);
    listing->outcome.status = QS_AGAIN;
    listing->id = server->task.id ^ qs_now_ns() << 16;
    listing->digests = malloc(MAX_CHANGES * sizeof(*listing->digests));
    listing->is_present = malloc(MAX_CHANGES * sizeof(*listing->is_present));
    if (!listing->digests || !listing->is_present)
        return fail_with(QS_NO_RESOURCES);
    status = directory_open(server->worker, server->task, server->options.directory,
                            EXCHANGE_TIMEOUT_NS, &listing->directory);
    return status == QS_OK ? pause_for(listing, 1) : status;
}

void listing_close(struct listing *listing)
{
    struct failure ignored;

    release_replies(listing, UINT64_MAX);
    if (listing->directory)
        directory_update(
            listing->directory,
            &(struct listing_update){.address = listing->address, .listing = listing->id}, NULL,
            &ignored);
    directory_close(listing->directory);
    free(listing->digests);
    free(listing->is_present);
}
