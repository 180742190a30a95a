/*
 * What must hold of writers, judged only by what callers are told and by what lands:
 *
 *   - Once an open has succeeded, nothing lands from a session that was open before it began.
 *   - Writers never take turns: once another's write has landed, an earlier one's never does.
 *   - A write that succeeds has landed.
 *   - A writer is fenced only if another has tried to open since, or the record was lost.
 */
#include "volume/model.h"

#define MAX_WRITES 8192

struct session {
    /* These count the opens that have started or ended, and so give their order. */
    unsigned started_at;
    unsigned ended_at;
    bool is_open;
    bool has_cause;       /* It may be fenced. */
    unsigned replaced_by; /* A session after which nothing of this one may land. */
};

static struct {
    struct session sessions[MAX_SESSIONS + 1];
    unsigned session_count;
    unsigned clock;
    unsigned last_to_land;
    unsigned write_count;
    bool has_landed[MAX_WRITES];
} record;

void check_reset(void)
{
    memset(&record, 0, sizeof(record));
}

/* The claim of an open that failed can still arrive, however late. */
unsigned check_open_started(void)
{
    if (record.session_count == MAX_SESSIONS)
        sim_fail("the story has too many sessions");
    struct session *started = &record.sessions[++record.session_count];

    started->started_at = ++record.clock;
    for (struct session *other = record.sessions + 1; other < started; other++) {
        other->has_cause = true;
        started->has_cause |= other->ended_at == 0;
    }
    return record.session_count;
}

void check_open_ended(unsigned session, qs_status status)
{
    struct session *ended = &record.sessions[session];

    sim_trace("the open of session %u ends: %s", session, qs_status_name(status));
    if (status == QS_BUSY)
        sim_count("reached: a second writer is refused");
    if (status != QS_OK && status != QS_BUSY)
        return;
    ended->ended_at = ++record.clock;
    ended->is_open = status == QS_OK;
    for (struct session *other = record.sessions + 1; ended->is_open && other < ended; other++) {
        if (other->is_open && other->ended_at < ended->started_at && !other->replaced_by)
            other->replaced_by = session;
    }
}

struct stamp check_write_started(unsigned session)
{
    if (record.write_count == MAX_WRITES)
        sim_fail("the story has too many writes");
    return (struct stamp){session, record.write_count++};
}

void check_write_landed(struct stamp stamp)
{
    if (stamp.session == 0 || stamp.session > record.session_count ||
        stamp.serial >= record.write_count)
        BROKEN("a write reached the disk with bytes that its buffer got after its completion");
    const struct session *writer = &record.sessions[stamp.session];

    sim_trace("write %u of session %u lands", stamp.serial, stamp.session);
    if (writer->replaced_by)
        BROKEN("write %u of session %u landed after session %u had taken the volume", stamp.serial,
               stamp.session, writer->replaced_by);
    if (record.last_to_land && record.last_to_land != stamp.session)
        record.sessions[record.last_to_land].replaced_by = stamp.session;
    record.last_to_land = stamp.session;
    record.has_landed[stamp.serial] = true;
    sim_count("reached: a write lands");
}

void check_write_ended(struct stamp stamp, qs_status status)
{
    sim_trace("write %u of session %u ends: %s", stamp.serial, stamp.session,
              qs_status_name(status));
    if (status == QS_OK && !record.has_landed[stamp.serial])
        BROKEN("write %u succeeded and has not landed", stamp.serial);
    if (status == QS_FENCED && !record.sessions[stamp.session].has_cause)
        BROKEN("session %u was fenced, and nobody else had opened the volume", stamp.session);
    if (status == QS_FENCED)
        sim_count("reached: a fenced writer's write is refused");
    else if (status != QS_OK && status != QS_TIMED_OUT && status != QS_CANCELLED &&
             status != QS_CLOSED)
        BROKEN("write %u failed for no cause: %s", stamp.serial, qs_status_name(status));
}

void check_record_lost(void)
{
    for (unsigned i = 1; i <= record.session_count; i++)
        record.sessions[i].has_cause = true;
}
