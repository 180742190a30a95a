/* How a job ends: its blocks' results, summed up as one completion. */
#include "base/sized.h"
#include "cache/client.h"

#include <stdlib.h>

void job_note_failure(struct job *job, qs_status status, const char *why)
{
    job->failure = status;
    note_replace(&job->cause, why ? note_new(why) : NULL);
}

void job_end_if_done(struct job *job)
{
    if (job->visit_count == 0)
        qs_task_end(job->cache->worker, job->task, QS_OK, NULL);
}

static bool is_answer(qs_status status)
{
    return status == QS_OK || status == QS_NOT_FOUND || status == QS_EXISTS;
}

static const char *cause_of(const struct job *job, qs_status status)
{
    if (job->cause && status == job->failure) {
        set_error("%s", job->cause->text);
        return qs_last_error();
    }
    if (status == QS_AGAIN)
        return "leases and this batch hold the cache's memory; try again when some have ended";
    if (status == QS_TOO_BIG)
        return "a block is larger than the node's memory or than 256 MiB, and can never fit; split "
               "it, or give the node more";
    if (status == QS_EXPIRED)
        return "the lease lapsed before the blocks had moved; poll more often, or ask for a longer "
               "one";
    return status == QS_TRUNCATED ? "a block is larger than its ranges; give it room for its size"
                                  : NULL;
}

/* Returns the first failure. Blocks that were still under way have the job's own status. */
static qs_status sum_up(struct job *job, qs_event *event)
{
    qs_status first = QS_OK;

    for (size_t i = 0; i < job->count; i++) {
        qs_block *block = &job->blocks[i];

        if (job->kind == JOB_PREFIX && event->data < i)
            *block = (qs_block){block->key, block->key_size, block->ranges, block->range_count,
                                .status = QS_NOT_FOUND};
        else if (!job->routes[i].is_settled && event->status != QS_OK)
            block->status = event->status;
        if (job->cache->is_closed)
            block->holder = NULL; /* The addresses may be freed before the completion is seen. */
        event->size += block->status == QS_OK;
        event->data += block->status == QS_OK && event->data == i;
        if (first == QS_OK && !is_answer(block->status))
            first = block->status;
    }
    return first;
}

void job_finish(qs_worker *worker, void *state, qs_event *event)
{
    struct job *job = state;
    qs_cache *cache = job->cache;
    qs_status status = sum_up(job, event);

    (void)worker;
    if (job->kind == JOB_STAT || job->kind == JOB_RENEW)
        status = event->status != QS_OK ? event->status : job->failure;
    if (status != event->status || (job->cause && status == job->failure)) {
        event->status = status;
        event->detail = cause_of(job, status);
    }
    event->kind = QS_EVENT_CACHE;
    if (job->stats)
        sized_write(job->stats, &job->totals, sizeof(job->totals), "qs_cache_stats");
    for (size_t i = 0; job->holders && i < job->candidate_count; i++)
        node_drop(job->candidates[i].node);
    if (job->holders)
        free(job->candidates);
    free(job->holders);
    note_replace(&job->cause, NULL);
    list_remove(&job->link);
    free(job);
    client_free_if_unused(cache);
}
