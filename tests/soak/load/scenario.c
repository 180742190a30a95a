#include "scenario.h"

#include "common/output.h"
#include "common/rng.h"
#include "counts.h"

#define PATIENT_NS (3 * QS_SECOND)
#define HASTY_NS (10 * QS_MS)
#define LONGEST_LEASE_NS (512 * QS_MS)
#define LONGEST_PAUSE_NS (16 * QS_MS)
#define REST_NS QS_SECOND
#define MOST_REPLICAS 3

static void step_ended(qs_worker *worker, const qs_event *event);

static uint64_t pick_timeout_ns(uint64_t *rng, enum step step)
{
    if (step == STEP_PAUSE) {
        return rng_spread(rng, LONGEST_PAUSE_NS, 8);
    }
    return rng_one_in(rng, 16) ? rng_spread(rng, HASTY_NS, 6) : PATIENT_NS;
}

static qs_status submit(struct scenario *scenario, const qs_op_options *options)
{
    qs_cache *cache = scenario->client->cache;
    struct chain *chain = &scenario->chain;
    const qs_batch batch = QS_BATCH(.name_space = chain->name_space, .blocks = chain->blocks,
                                    .count = chain->count, .lease_ns = scenario->lease_ns,
                                    .lease = scenario->lease, .replicas = scenario->replicas);

    switch (scenario->step) {
    case STEP_PUT:
        return qs_cache_put(cache, &batch, options, &scenario->op);
    case STEP_FETCH:
        return qs_cache_fetch(cache, &batch, options, &scenario->op);
    case STEP_EXISTS:
        return qs_cache_exists(cache, &batch, options, &scenario->op);
    case STEP_PREFIX:
        return qs_cache_prefix(cache, &batch, options, &scenario->op);
    case STEP_DELETE:
        return qs_cache_delete(cache, &batch, options, &scenario->op);
    case STEP_PIN:
        return qs_cache_pin(cache, &batch, options, &scenario->lease, &scenario->op);
    case STEP_RENEW:
        return qs_cache_renew(cache, scenario->lease, options, &scenario->op);
    default:
        return qs_timer(scenario->client->worker, options, &scenario->op);
    }
}

static void take_step(struct scenario *scenario, enum step step)
{
    const qs_op_options options =
        QS_OP_OPTIONS(.timeout_ns = pick_timeout_ns(&scenario->client->rng, step), .user = scenario,
                      .callback = step_ended);

    scenario->step = step;
    if (submit(scenario, &options) != QS_OK) {
        scenario->step = STEP_IDLE;
        fail_refused();
    }
}

static enum count outcome_of(qs_status status)
{
    switch (status) {
    case QS_OK:
        return COUNT_OK;
    case QS_EXPIRED:
        return COUNT_EXPIRED;
    case QS_AGAIN:
        return COUNT_AGAIN;
    case QS_TIMED_OUT:
        return COUNT_TIMED_OUT;
    case QS_CANCELLED:
        return COUNT_CANCELLED;
    default:
        return COUNT_FAILED;
    }
}

static void finish(struct scenario *scenario, const qs_event *event)
{
    bool has_failed = event->status != QS_OK;

    if (scenario->step == STEP_FETCH) {
        has_failed |= chain_check_fetch(&scenario->chain, scenario->client->has_directory);
        counts[COUNT_PINNED_READS] += scenario->lease.id ? event->size : 0;
        scenario->fetch_failed = has_failed;
    } else if (scenario->step == STEP_PUT) {
        chain_wipe(&scenario->chain);
        counts[COUNT_STORED] += event->size;
        for (size_t index = 0; index < scenario->chain.count; index++) {
            counts[COUNT_COPIED] += scenario->chain.blocks[index].copies > 1;
        }
    } else if (scenario->step == STEP_DELETE) {
        counts[COUNT_DELETED] += event->size;
    }
    if (scenario->lease.id && qs_cache_release(scenario->client->cache, scenario->lease) != QS_OK) {
        fail_refused();
    }
    scenario->lease.id = 0;
    scenario->rests_until_ns = qs_now_ns() + (has_failed ? REST_NS : 0);
    scenario->step = STEP_IDLE;
}

/** A fetch follows even a pin or a renewal that failed: it must then fail too, or be right. */
static void step_ended(qs_worker *worker, const qs_event *event)
{
    struct scenario *scenario = event->user;

    (void)worker;
    if (scenario->step != STEP_PAUSE) {
        counts[outcome_of(event->status)]++;
        chain_check_sizes(&scenario->chain);
    }
    if (scenario->step == STEP_PIN) {
        take_step(scenario, STEP_PAUSE);
    } else if (scenario->step == STEP_PAUSE && rng_one_in(&scenario->client->rng, 3)) {
        take_step(scenario, STEP_RENEW);
    } else if (scenario->step == STEP_PAUSE || scenario->step == STEP_RENEW) {
        take_step(scenario, STEP_FETCH);
    } else {
        finish(scenario, event);
    }
}

void scenario_check_rest(struct scenario *scenario)
{
    chain_check_canaries(&scenario->chain);
    counts[COUNT_CANARIES_AFTER_FAILURE] += scenario->fetch_failed;
    scenario->fetch_failed = false;
}

void scenario_start(struct scenario *scenario)
{
    static const enum step mix[] = {STEP_PUT,   STEP_PUT,    STEP_PUT,    STEP_PUT,   STEP_FETCH,
                                    STEP_FETCH, STEP_FETCH,  STEP_FETCH,  STEP_FETCH, STEP_PIN,
                                    STEP_PIN,   STEP_EXISTS, STEP_PREFIX, STEP_DELETE};
    uint64_t *rng = &scenario->client->rng;
    enum step step = mix[rng_below(rng, sizeof mix / sizeof *mix)];

    scenario_check_rest(scenario);
    chain_choose(&scenario->chain, rng, step == STEP_PUT);
    scenario->lease_ns = QS_MS + rng_spread(rng, LONGEST_LEASE_NS, 10);
    scenario->replicas = step == STEP_PUT && scenario->client->has_directory
                             ? (uint32_t)rng_spread(rng, MOST_REPLICAS, 2)
                             : 0;
    take_step(scenario, step);
}
