/*
 * Safety rests on the term alone: it changes with each claim, and never comes back. Whether the
 * writer is connected only decides if a claim needs to be a takeover. So a writer that was cut off
 * goes on if nobody has claimed since, and a wrong guess about it can lose no data.
 */
#include "services/volume/server/writer.h"

#include "base/random.h"
#include "base/service.h"

#include <quiesce/peer.h>
#include <quiesce/system.h>
#include <quiesce/task.h>

/* A client that has lost its server tries again several times a second. */
#define RETURN_NS (2 * QS_SECOND)

#define OPEN_AGAIN "open the volume again"

enum presence {
    WRITER_GONE,
    WRITER_CONNECTED, /* It may be frozen. */
    WRITER_EXPECTED   /* It has no connection, and may be making one. */
};

void writer_init(struct writer *writer, qs_worker *worker, const struct volume_claim *recorded)
{
    *writer = (struct writer){
        .worker = worker, .claim = *recorded, .expected_until_ns = qs_now_ns() + RETURN_NS};
}

static enum presence presence_of(const struct writer *writer)
{
    qs_peer_info peer = QS_INIT(qs_peer_info);

    if (writer->claim.term == VOLUME_NO_TERM)
        return WRITER_GONE;
    if (writer->peer.id == 0)
        return qs_now_ns() < writer->expected_until_ns ? WRITER_EXPECTED : WRITER_GONE;
    if (qs_peer_query(writer->worker, writer->peer, &peer) != QS_OK ||
        peer.state != QS_PEER_STATE_UP || peer.refusing)
        return WRITER_GONE;
    return peer.lanes > 0 ? WRITER_CONNECTED : WRITER_EXPECTED;
}

static void unpin(struct writer *writer)
{
    if (writer->pin.id != 0)
        qs_cancel(writer->worker, writer->pin);
    writer->pin.id = 0;
}

/* Without memory for the pin, an eviction could make the writer seem gone, which is safe. */
static void move_to(struct writer *writer, qs_peer peer)
{
    unpin(writer);
    writer->peer = peer;
    qs_task(writer->worker, peer, NULL, NULL,
            &QS_OP_OPTIONS(.timeout_ns = QS_FOREVER, .callback = ignore_completion), &writer->pin);
}

static bool is_current(const struct writer *writer, uint64_t term)
{
    return term == writer->claim.term && term != VOLUME_NO_TERM;
}

void writer_note_request(struct writer *writer, uint64_t term, qs_peer peer)
{
    if (UNLIKELY(peer.id != writer->peer.id && is_current(writer, term)))
        move_to(writer, peer);
}

const char *writer_name(const struct writer *writer)
{
    return presence_of(writer) == WRITER_CONNECTED ? writer->claim.claimant.name : "";
}

qs_status writer_check(const struct writer *writer, uint64_t term, struct failure *failure)
{
    if (LIKELY(is_current(writer, term)))
        return QS_OK;
    if (term == VOLUME_NO_TERM)
        return FAIL_INTO(failure, QS_FENCED,
                         "the volume now has one writer, and this client opened it while it was "
                         "shared or read-only; " OPEN_AGAIN ", or serve it with --shared");
    if (writer->claim.term != VOLUME_NO_TERM)
        return FAIL_INTO(failure, QS_FENCED,
                         "this client is fenced: %s has taken the volume; stop writing to it, or "
                         "take it over again",
                         writer->claim.claimant.name);
    if (writer->was_released)
        return FAIL_INTO(failure, QS_FENCED,
                         "this client is fenced: another has had the volume since, and has "
                         "left; " OPEN_AGAIN);
    return FAIL_INTO(failure, QS_FENCED,
                     "this client is fenced: the server has no record of its claim, so another may "
                     "have written since. A later writer has closed, or the image was served with "
                     "--shared, moved without its extended attributes, or is a device that needs "
                     "--state-dir; " OPEN_AGAIN);
}

const struct failure *writer_refuse(const struct writer *writer, struct failure *room)
{
    return failure_format(room, QS_BUSY,
                          "the volume has a writer already: %s; stop that one, open read-only, "
                          "take over, or serve it with --shared",
                          writer->claim.claimant.name);
}

qs_status writer_claim(struct writer *writer, const struct volume_claimant *claimant,
                       uint64_t over_term, qs_peer peer, struct failure *failure)
{
    bool is_retry =
        writer->claim.term != VOLUME_NO_TERM && claimant->number == writer->claim.claimant.number;
    enum presence rival =
        is_retry || is_current(writer, over_term) ? WRITER_GONE : presence_of(writer);

    if (rival == WRITER_CONNECTED)
        return writer_refuse(writer, failure)->status;
    if (rival == WRITER_EXPECTED)
        return FAIL_INTO(failure, QS_AGAIN,
                         "the volume's writer, %s, has just lost its connection and may come back; "
                         "allow 2 s for that, or take over",
                         writer->claim.claimant.name);
    if (!is_retry)
        writer->claim = (struct volume_claim){random_word() | 1, *claimant};
    move_to(writer, peer);
    return QS_OK;
}

bool writer_release(struct writer *writer, uint64_t term)
{
    if (!is_current(writer, term))
        return false;
    unpin(writer);
    writer->claim = (struct volume_claim){VOLUME_NO_TERM};
    writer->was_released = true;
    return true;
}
