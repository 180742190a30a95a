#include "ledger.h"

#include <poll.h>
#include <sched.h>

enum {
    MAX_ENTRIES = 1 << 18,
    MAX_NOTICES = 256,
    EVENTS_PER_POLL = 32
};

PER_SIDE qs_worker *worker;
PER_SIDE qs_peer partner;
PER_SIDE enum wait_style wait_style;

static PER_SIDE struct entry *entries;
static PER_SIDE struct entry notices[MAX_NOTICES];
static PER_SIDE qs_peer peers[MAX_NOTICES];
static PER_SIDE struct {
    size_t entries;
    size_t pending;
    size_t events;
    size_t notices;
    size_t peers;
} counts;

void ledger_reset(void)
{
    if (entries == NULL) {
        entries = calloc(MAX_ENTRIES, sizeof *entries);
        assert_non_null(entries);
    }
    for (size_t i = 0; i < counts.entries; i++) {
        free((void *)entries[i].event.detail);
    }
    memset(&counts, 0, sizeof counts);
    partner = (qs_peer){0};
    wait_style = WAIT_DESCRIPTOR;
}

struct entry *ledger_prepare(qs_event_kind kind, uint64_t timeout_ns)
{
    assert_true(counts.entries < MAX_ENTRIES);
    struct entry *entry = &entries[counts.entries];
    *entry = (struct entry){.kind = kind, .timeout_ns = timeout_ns, .started_ns = qs_now_ns()};
    return entry;
}

size_t ledger_commit(qs_op op)
{
    assert_int_not_equal(op.id, 0);
    entries[counts.entries].op = op;
    counts.pending++;
    return counts.entries++;
}

struct entry *ledger_entry(size_t number)
{
    assert_true(number < counts.entries);
    return &entries[number];
}

size_t ledger_pending_count(void)
{
    return counts.pending;
}

bool ledger_take_notice(qs_event_kind kind, struct entry *notice)
{
    for (size_t i = 0; i < counts.notices; i++) {
        if (notices[i].kind == kind) {
            *notice = notices[i];
            notices[i].kind = 0;
            return true;
        }
    }
    return false;
}

bool ledger_take_peer(qs_peer *peer)
{
    if (counts.peers == 0) {
        return false;
    }
    *peer = peers[--counts.peers];
    return true;
}

static struct entry *entry_for(const qs_event *event)
{
    if (event->user != NULL) {
        return event->user;
    }
    for (size_t i = 0; i < counts.entries; i++) {
        if (entries[i].op.id == event->op.id) {
            return &entries[i];
        }
    }
    FAIL("An operation that never started has completed, with kind %d.", event->kind);
}

/* The simulator frees a killed side's blocks, but does not see those of strdup(). */
static char *copy_text(const char *text)
{
    char *copy = malloc(strlen(text) + 1);

    assert_non_null(copy);
    return memcpy(copy, text, strlen(text) + 1);
}

static void record_completion(const qs_event *event)
{
    struct entry *entry = entry_for(event);

    if (entry->rank != 0) {
        FAIL("An operation of kind %d has completed twice.", event->kind);
    }
    assert_int_equal(event->op.id, entry->op.id);
    assert_int_equal(event->kind, entry->kind);
    assert_int_equal(event->status == QS_OK, event->detail == NULL);
    if (event->kind != QS_EVENT_GRANT) {
        assert_int_equal(event->status == QS_OK, event->effect == QS_EFFECT_DONE);
    }
    entry->ended_ns = qs_now_ns();
    entry->rank = counts.events;
    entry->event = *event;
    entry->event.detail = event->detail != NULL ? copy_text(event->detail) : NULL;
    counts.pending--;
}

static void record_notice(const qs_event *event)
{
    assert_int_not_equal(event->kind, QS_EVENT_STUCK);
    assert_true(counts.notices < MAX_NOTICES);
    notices[counts.notices++] =
        (struct entry){.kind = event->kind, .rank = counts.events, .event = *event};
}

static void record_peer(qs_peer peer)
{
    assert_true(counts.peers < MAX_NOTICES);
    peers[counts.peers++] = peer;
    if (partner.id == 0) {
        partner = peer;
    }
}

static int record(const qs_event *events, int count)
{
    assert_in_range(count, 0, EVENTS_PER_POLL);
    for (const qs_event *event = events; event < events + count; event++) {
        counts.events++;
        if (event->op.id != 0) {
            record_completion(event);
        } else {
            record_notice(event);
        }
        if (event->kind == QS_EVENT_PEER_UP ||
            (event->kind == QS_EVENT_CONNECT && event->status == QS_OK)) {
            record_peer(event->peer);
        }
    }
    return count;
}

void record_callback(qs_worker *caller, const qs_event *event)
{
    assert_ptr_equal(caller, worker);
    record(event, 1);
}

int poll_once(void)
{
    qs_event events[EVENTS_PER_POLL];
    return record(events, qs_poll(worker, events, EVENTS_PER_POLL));
}

/* Sleeps until the worker has work or @p other is readable, and says whether that is. */
static bool sleep_on_descriptors(int other, int timeout_ms)
{
    struct pollfd descriptors[] = {{other, POLLIN}, {qs_worker_fd(worker), POLLIN}};
    qs_status armed = qs_arm(worker);

    assert_true(armed == QS_OK || armed == QS_AGAIN);
    poll(descriptors, COUNT_OF(descriptors), armed == QS_OK ? timeout_ms : 0);
    return descriptors[0].revents != 0;
}

void poll_until_readable(int descriptor)
{
    while (!sleep_on_descriptors(descriptor, -1)) {
        poll_once();
    }
}

void wait_once(uint64_t limit_ns, const char *awaited)
{
    qs_event events[EVENTS_PER_POLL];
    uint64_t now_ns = qs_now_ns();
    uint64_t left_ns = limit_ns > now_ns ? limit_ns - now_ns : 0;

    if (wait_style == WAIT_SLEEP) {
        record(events, qs_wait(worker, events, EVENTS_PER_POLL, left_ns));
    } else if (wait_style == WAIT_DESCRIPTOR) {
        sleep_on_descriptors(-1, (int)(left_ns / QS_MS) + 1);
        poll_once();
    } else if (poll_once() == 0) {
        sched_yield();
    }
    /* Checked afterwards, so that work found only by sleeping to the limit fails too. */
    if (qs_now_ns() >= limit_ns) {
        FAIL("The hang guard ended a wait for %s.", awaited);
    }
}
