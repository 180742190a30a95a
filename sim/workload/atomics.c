/*
 * Atomic operations, counted. A *tally* is a grant of words, in each of which every operation has
 * four bits of its own. It adds one there, so those bits say how often it has been applied.
 */
#include "workload/model.h"

#define TALLY_WORDS 96
#define TALLY_ADDS 16
#define MAX_TALLIES 24

struct tally {
    struct call *grant;
    uint8_t ticket[QS_GRANT_BYTES];
    uint64_t words[TALLY_WORDS];
    uint64_t at_end[TALLY_WORDS]; /* When the grant completed. */
    uint64_t operands[TALLY_ADDS][TALLY_WORDS];
    struct add {
        const struct call *call;
        unsigned first, count;
        unsigned earlier; /* A bit for each that had succeeded when this one started. */
    } adds[TALLY_ADDS];
    unsigned add_count;
};

static struct tally tallies[MAX_TALLIES];

static unsigned times_applied(uint64_t word, unsigned add)
{
    return word >> 4 * add & 0xf;
}

static bool covers(const struct add *add, unsigned word)
{
    return word >= add->first && word - add->first < add->count;
}

static bool has_succeeded(const struct call *call)
{
    return call->done && call->status == QS_OK;
}

static void check_tally(const struct tally *tally)
{
    for (unsigned index = 0; index < tally->add_count; index++) {
        const struct add *add = &tally->adds[index];
        const struct call *call = add->call;
        bool may_count = !call->done || call->effect != QS_EFFECT_NONE;

        for (unsigned word = 0; word < TALLY_WORDS; word++) {
            unsigned times = times_applied(tally->words[word], index);

            if (times > (covers(add, word) && may_count) ||
                times < (covers(add, word) && has_succeeded(call)))
                broken(PROMISE_TRUE, "atomic %u was applied %u times", call_number(call), times);
        }
    }
}

static void open_tally(struct app *app)
{
    struct tally *tally = &tallies[run.tally_count];
    struct call *call =
        call_new(app, QS_EVENT_GRANT, sim_one_in(4) ? random_connection(app, NULL) : NULL);
    uint64_t lifetime_ns = sim_one_in(3) ? random_scale(100 * QS_US, 4 * LANE_TIMEOUT_NS) : 0;
    qs_op_options options = call_options(call, lifetime_ns);

    memset(tally, 0, sizeof(*tally));
    tally->grant = call;
    qs_status status =
        qs_grant(app->worker, call->connection ? call->connection->peer : QS_ANY_PEER,
                 &(qs_range){tally->words, sizeof(tally->words)}, 1,
                 QS_ACCESS_READ | QS_ACCESS_WRITE, &options, &call->op);
    if (!call_started(call, status, lifetime_ns))
        return;
    call->tally = tally;
    run.tally_count++;
    qs_grant_export(app->worker, call->op, tally->ticket);
}

static void start_add(struct connection *owner, struct tally *tally)
{
    struct call *call = call_new(owner->app, QS_EVENT_ATOMIC, owner);
    unsigned index = tally->add_count++;
    struct add *add = &tally->adds[index];
    uint64_t timeout_ns = random_timeout();
    qs_remote remote;

    *add =
        (struct add){call, .count = sim_one_in(2) ? 1 : (unsigned)random_between(1, TALLY_WORDS)};
    add->first = (unsigned)random_scale(0, TALLY_WORDS - add->count);
    for (unsigned i = 0; i < index; i++)
        add->earlier |= (unsigned)has_succeeded(tally->adds[i].call) << i;
    for (unsigned i = 0; i < add->count; i++)
        tally->operands[index][i] = UINT64_C(1) << 4 * index;
    call->grant = tally->grant;
    call->tally = tally;
    call->cell = index;
    call->grant_was_done = tally->grant->done;
    if (add->count > 1)
        buffer_open_on_host(call->app, &call->buffer, add->count * sizeof(uint64_t), 1);
    qs_grant_import(tally->ticket, sizeof(tally->ticket), &remote);
    qs_op_options options = call_options(call, timeout_ns);
    uint64_t offset = add->first * sizeof(uint64_t);
    call_started(call,
                 add->count == 1
                     ? qs_fetch_add(call->app->worker, owner->peer, &remote, offset,
                                    tally->operands[index][0], &options, &call->op)
                     : qs_atomic(call->app->worker, owner->peer, &remote, offset,
                                 &QS_ATOMIC(.function = QS_ATOMIC_SUM, .type = QS_UINT64,
                                            .count = add->count, .operand = tally->operands[index],
                                            .result = call->buffer.ranges[0].address),
                                 &options, &call->op),
                 timeout_ns);
}

void act_atomic(struct app *app)
{
    unsigned back = (unsigned)sim_random_below(min_u64(run.tally_count, 4) + 1);
    struct tally *tally = back > 0 ? &tallies[run.tally_count - back] : NULL;
    struct connection *owner = tally && tally->ticket[0] && tally->grant->app != app
                                   ? random_connection(app, tally->grant->app)
                                   : NULL;

    if (owner && tally->add_count < TALLY_ADDS)
        start_add(owner, tally);
    else if (!tally && run.tally_count < MAX_TALLIES)
        open_tally(app);
}

/* The old values have what had succeeded before, and nothing of this one or of any later. */
static void check_old_values(const struct call *call, const qs_event *event)
{
    const struct tally *tally = call->tally;
    const struct add *add = &tally->adds[call->cell];

    for (unsigned word = add->first; word < add->first + add->count; word++) {
        uint64_t old = event->data;

        if (add->count > 1)
            memcpy(&old,
                   (uint8_t *)call->buffer.ranges[0].address + (word - add->first) * sizeof(old),
                   sizeof(old));
        for (unsigned other = 0; other < TALLY_ADDS; other++) {
            bool is_earlier = (add->earlier >> other & 1) && covers(&tally->adds[other], word);
            bool is_later = other >= call->cell && other < tally->add_count &&
                            tally->adds[other].call->connection == call->connection;

            if (times_applied(old, other) < is_earlier ||
                times_applied(old, other) >
                    (is_later ? 0 : times_applied(tally->words[word], other)))
                broken(PROMISE_TRUE, "atomic %u has an old value that the word never had then",
                       call_number(call));
        }
    }
}

void check_atomic(const struct call *call, const qs_event *event)
{
    if (call->kind == QS_EVENT_GRANT)
        memcpy(call->tally->at_end, call->tally->words, sizeof(call->tally->words));
    else if (call->status == QS_OK)
        check_old_values(call, event);
    check_tally(call->tally);
}

void check_tallies(void)
{
    for (const struct tally *tally = tallies; tally < tallies + run.tally_count; tally++) {
        bool has_completed = tally->grant->status != QS_CLOSED;

        check_tally(tally);
        if (has_completed && memcmp(tally->at_end, tally->words, sizeof(tally->words)) != 0)
            broken(PROMISE_QUIET, "grant %u changed after its end", call_number(tally->grant));
        for (unsigned i = 0; i < tally->add_count; i++) {
            const struct add *add = &tally->adds[i];

            if (add->call->status != QS_OK && times_applied(tally->words[add->first], i) > 0)
                sim_count("reached: an atomic that failed had been applied");
        }
    }
}
