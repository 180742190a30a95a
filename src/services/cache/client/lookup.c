/*
 * Asking the directory about a batch. While it fails, batches go on with the nodes that the client
 * knows, and do not wait for it. Only a probe then asks, until it works again.
 */
#include "services/cache/client/client.h"

#include <stdlib.h>

#define PROBE_PAUSE_NS (200 * QS_MS)
/* Enough digests to reach every server of a clustered directory. */
#define PROBE_DIGESTS 256

static bool knows_nodes(const qs_cache *cache)
{
    return cache->view && cache->view->count > 0;
}

/* Takes the roster from an answer, or else notes the failure. */
static qs_status take_outcome(qs_cache *cache, const qs_event *event,
                              struct directory_answer *answer)
{
    qs_status status = event->status;

    if (status == QS_OK)
        cache->lookup.trouble = answer->trouble;
    else
        failure_format(&cache->lookup.trouble, status, "%s", event->detail);
    cache->own_stats.directory_failures += cache->lookup.trouble.status != QS_OK;
    if (status != QS_OK)
        return status;
    const struct roster_version known = view_known(cache->view);
    if (!answer->roster && !cache->view)
        status = view_adopt(cache, &(struct roster){0});
    else if (answer->roster &&
             (!cache->view || memcmp(&answer->roster->version, &known, sizeof(known)) != 0))
        status = view_adopt(cache, answer->roster);
    free(answer->roster);
    answer->roster = NULL;
    nodes_prune(cache, false);
    return status;
}

static void probe(qs_cache *cache);

static void pause_ended(qs_worker *worker, const qs_event *event)
{
    qs_cache *cache = event->user;

    (void)worker;
    cache->lookup.is_probing = false;
    probe(cache);
}

static void probe_ended(qs_worker *worker, const qs_event *event)
{
    qs_cache *cache = event->user;
    struct lookup *lookup = &cache->lookup;

    take_outcome(cache, event, lookup->probe_answer);
    free(lookup->probe_answer);
    lookup->probe_answer = NULL;
    lookup->is_probing = lookup->trouble.status != QS_OK &&
                         qs_timer(worker,
                                  &QS_OP_OPTIONS(.timeout_ns = PROBE_PAUSE_NS, .user = cache,
                                                 .callback = pause_ended, .task = cache->task),
                                  NULL) == QS_OK;
}

static void probe(qs_cache *cache)
{
    uint64_t digests[PROBE_DIGESTS];
    struct failure ignored;

    if (cache->lookup.is_probing)
        return;
    for (size_t i = 0; i < PROBE_DIGESTS; i++)
        digests[i] = key_digest(i, (struct name){0});
    cache->lookup.is_probing =
        directory_find(cache->directory, view_known(cache->view), digests, PROBE_DIGESTS,
                       &cache->lookup.probe_answer,
                       &QS_OP_OPTIONS(.user = cache, .callback = probe_ended, .task = cache->task),
                       &ignored) == QS_OK;
}

static void go_on(struct batch *batch)
{
    if (batch->kind == BATCH_PUT && batch->count > 0 && !knows_nodes(batch->cache))
        batch_end(batch, QS_UNREACHABLE, "the directory lists no node; start one that names it");
    else
        route_dispatch(batch);
}

static void answer_came(qs_worker *worker, const qs_event *event)
{
    struct batch *batch = event->user;
    qs_cache *cache = batch->cache;
    bool batch_runs = qs_deadline_ns(worker, batch->task) != 0;
    /* A lookup that ran out of its batch's time does not show that the directory has failed. */
    bool gave_up = event->status != QS_OK && (!batch_runs || qs_now_ns() >= batch->lookup_due_ns);
    qs_status status = gave_up ? event->status : take_outcome(cache, event, batch->answer);

    if (knows_nodes(cache) && (gave_up ? batch_runs : cache->lookup.trouble.status != QS_OK))
        probe(cache);
    if (!batch_runs)
        return;
    if (status == QS_OK || knows_nodes(cache))
        go_on(batch);
    else
        batch_end(batch, status, event->detail);
}

/* A client that can do without the directory keeps half of the batch's time for that. */
static uint64_t due_ns(const struct batch *batch)
{
    uint64_t deadline_ns = qs_deadline_ns(batch->cache->worker, batch->task);
    uint64_t now_ns = qs_now_ns();

    if (!knows_nodes(batch->cache) || deadline_ns == QS_FOREVER || deadline_ns <= now_ns)
        return QS_FOREVER;
    return deadline_ns - (deadline_ns - now_ns) / 2;
}

void lookup_start(struct batch *batch)
{
    qs_cache *cache = batch->cache;
    struct failure failure;

    if (knows_nodes(cache) && cache->lookup.is_probing && cache->lookup.trouble.status != QS_OK) {
        go_on(batch);
        return;
    }
    uint64_t *digests = malloc((batch->count + 1) * sizeof(*digests));
    for (size_t i = 0; digests && i < batch->count; i++)
        digests[i] = batch_digest(batch, i);
    batch->lookup_due_ns = due_ns(batch);
    qs_status status =
        digests ? directory_find(cache->directory, view_known(cache->view), digests, batch->count,
                                 &batch->answer,
                                 &QS_OP_OPTIONS(.user = batch, .deadline_ns = batch->lookup_due_ns,
                                                .callback = answer_came, .task = batch->task),
                                 &failure)
                : out_of_memory(&failure);
    free(digests);
    if (status == QS_TIMED_OUT && knows_nodes(cache))
        go_on(batch);
    else if (status != QS_OK)
        batch_end(batch, status, failure.text);
}

const char *qs_cache_trouble(const qs_cache *cache)
{
    return cache && cache->lookup.trouble.status != QS_OK ? cache->lookup.trouble.text : NULL;
}
