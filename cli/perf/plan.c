#include "perf/plan.h"

#include <endian.h>
#include <sched.h>
#include <sys/param.h>

/** Empty polls before a yield. A peer with a core of its own replies in far fewer. */
#define POLLS_BEFORE_YIELD 512

const struct service perf_service = {
    .code = 0x706572660001,
    .request_size = sizeof(struct plan),
    .answer_size = sizeof(struct perf_answer),
    .mismatch = "it is 'quiesce perf serve'; use 'quiesce perf run' of the same version, or "
                "another address",
};

struct plan plan_convert(const struct plan *plan)
{
    return (struct plan){
        .test = htole64(plan->test),
        .size = htole64(plan->size),
        .window = htole64(plan->window),
        .working_set = htole64(plan->working_set),
        .memory = htole64(plan->memory),
        .wait = htole64(plan->wait),
    };
}

bool plan_is_valid(const struct plan *plan)
{
    return plan->test < TEST_KINDS && plan->size <= MAX_BUFFER_BYTES && plan->window >= 1 &&
           plan->window <= MAX_WINDOW && plan->working_set <= MAX_BUFFER_BYTES &&
           plan->memory <= MEMORY_HEAP && plan->wait <= WAIT_SLEEP &&
           (plan->test != TEST_FETCH_ADD || plan->size == sizeof(uint64_t));
}

size_t plan_span(const struct plan *plan)
{
    return plan->size ? MAX(plan->working_set / plan->size, 1) * plan->size : 0;
}

qs_status send_word(qs_worker *worker, qs_peer peer, enum perf_tag tag, uint64_t data, void *user)
{
    return qs_send(worker, peer, tag, NULL, 0,
                   &QS_OP_OPTIONS(.flags = QS_WITH_DATA, .data = data, .user = user), NULL);
}

int gather_events(qs_worker *worker, qs_event events[EVENT_BATCH], bool spin, unsigned *idle_polls)
{
    if (!spin) {
        return qs_wait(worker, events, EVENT_BATCH, QS_FOREVER);
    }
    int count = qs_poll(worker, events, EVENT_BATCH);
    *idle_polls = count ? 0 : *idle_polls + 1;
    if (*idle_polls == POLLS_BEFORE_YIELD) { /* The peer may be waiting for this very core. */
        *idle_polls = 0;
        sched_yield();
    }
    return count;
}
