/* Cancel, deadline and success race for the same operations. */
#include "contract.h"

enum {
    WINDOW = 50,
    SLOT_BYTES = 600,
    EAGER_BYTES = 300,
    LAST_TAG = 1
};

struct race {
    struct buffer source;
    struct buffer slots;
    qs_remote readable;
    qs_remote writable;
    size_t succeeded;
    size_t cancelled;
    size_t timed_out;
    size_t messages_sent;
};

struct runner {
    struct op op;
    qs_event_kind kind;
    struct buffer buffer;
    bool has_deadline;
    bool is_cancelled;
};

static struct runner start_runner(const struct race *race, size_t number, uint64_t *random)
{
    static const qs_event_kind kinds[] = {QS_EVENT_SEND, QS_EVENT_READ, QS_EVENT_WRITE};
    qs_event_kind kind = kinds[random_below(random, COUNT_OF(kinds))];
    size_t size = 1 + random_below(random, SLOT_BYTES);
    struct request request = {kind, part(race->source, 0, size), .remote = race->writable};

    if (kind == QS_EVENT_READ) {
        request.buffer = part(race->slots, number % WINDOW * SLOT_BYTES, size);
        request.remote = race->readable;
    } else if (kind == QS_EVENT_SEND) {
        request.flags = QS_CONFIRM | QS_WITH_DATA;
        request.data = number + 1;
    }
    /* Deadlines of every magnitude, so that some fall at each stage on any machine. */
    if (random_below(random, 2) == 0) {
        request.timeout_ns = 1 + random_below(random, QS_US << random_below(random, 15));
    }
    return (struct runner){start(request), kind, request.buffer, request.timeout_ns != 0};
}

static void judge(struct race *race, const struct runner *runner)
{
    qs_status status = await(runner->op).event.status;

    if (status == QS_TIMED_OUT && runner->has_deadline) {
        expect(runner->op, QS_TIMED_OUT);
        race->timed_out++;
    } else if (status == QS_CANCELLED && runner->is_cancelled) {
        race->cancelled++;
    } else {
        expect(runner->op, QS_OK);
        assert_true(holds(runner->buffer, PAYLOAD));
        race->succeeded++;
        race->messages_sent += runner->kind == QS_EVENT_SEND;
    }
    if (runner->kind == QS_EVENT_READ) {
        fill(runner->buffer, CANARY);
    }
}

/* Replaces a finished runner. The stale cancel comes when its slot may have been used again. */
static void replace_runner(struct race *race, struct runner *runner, size_t number,
                           uint64_t *random)
{
    struct runner old = *runner;

    if (old.kind == QS_EVENT_READ) {
        assert_true(holds(old.buffer, CANARY));
    }
    *runner = start_runner(race, number, random);
    assert_status(cancel(old.op.side != NULL ? old.op : (struct op){self}), QS_STALE);
}

static void race_step(void *argument)
{
    struct race *race = argument;
    struct runner runners[WINDOW] = {0};
    uint64_t random = 12;

    for (size_t first = 0; first < scaled(100000, 500); first += WINDOW) {
        for (size_t i = 0; i < WINDOW; i++) {
            replace_runner(race, &runners[i], first + i, &random);
        }
        for (size_t i = 0; i < WINDOW / 2; i++) {
            struct runner *victim = &runners[random_below(&random, WINDOW)];

            victim->is_cancelled = true;
            qs_status expected = is_pending(victim->op) ? QS_OK : QS_STALE;
            assert_status(cancel(victim->op), expected);
            if (random_below(&random, 4) == 0) {
                poll_once();
            }
        }
        for (size_t i = 0; i < WINDOW; i++) {
            judge(race, &runners[i]);
        }
    }
    expect(start_send(nothing(self), .tag = LAST_TAG), QS_OK);
}

/* Receives until the last message. Those that arrive must be whole, in order and not repeated. */
static void sink_step(void *received_count)
{
    struct buffer buffer = new_buffer(self, POOL, SLOT_BYTES, CANARY);

    for (uint64_t previous = 0;;) {
        struct op receive = start_recv(buffer, .tag_ignore = LAST_TAG);

        if (await(receive).event.status == QS_WITHDRAWN) {
            continue;
        }
        qs_event event = expect(receive, QS_OK);
        if (event.tag == LAST_TAG) {
            return;
        }
        assert_true(event.data > previous);
        assert_true(holds(part(buffer, 0, event.size), PAYLOAD));
        fill(buffer, CANARY);
        previous = event.data;
        ++*(size_t *)received_count;
    }
}

TEST(cancel_deadline_and_success_race_to_one_completion)
{
    size_t received = 0;

    connect_pair(.eager_bytes = EAGER_BYTES);
    struct race race = {new_buffer(client, POOL, SLOT_BYTES, PAYLOAD),
                        new_buffer(client, POOL, (size_t)WINDOW * SLOT_BYTES, CANARY),
                        lend(new_buffer(server, POOL, SLOT_BYTES, PAYLOAD)),
                        lend(new_buffer(server, POOL, SLOT_BYTES, CANARY))};

    begin_step(server, sink_step, &received, sizeof received);
    RUN(client, race_step, &race);
    end_step(server, &received, sizeof received);

    assert_true(race.succeeded > 0 && race.cancelled > 0 && race.timed_out > 0);
    assert_true(received >= race.messages_sent);
    assert_int_equal(stats(client).timed_out, race.timed_out);
    assert_int_equal(stats(client).cancelled, race.cancelled);
}
