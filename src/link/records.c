/* A lane's stream as TLS records: putting output into them, and taking input out. */
#include "link/tls.h"

#include "transport/parts.h"

#include <openssl/err.h>

/* Well within the 2^24.5 full records that one AES-GCM key may protect. */
#define RECORDS_FOR_EACH_KEY (UINT32_C(1) << 22)
/* A shorter part is copied, to share a record with its neighbours. */
#define LEAST_OWN_RECORD_BYTES (WIRE_RECORD_BYTES / 2)

/* HELLO named a key that both sides have, so this is no mistake of set-up, and costs only the lane.
 */
COLD void records_fail(struct lane *lane)
{
    char text[ENDPOINT_TEXT_BYTES];
    const char *reason = ERR_reason_error_string(ERR_peek_last_error());

    ERR_clear_error();
    lane->worker->stats.damaged_lanes += lane_is_open(lane);
    lane_fail(lane, FAILURE(QS_UNREACHABLE, "TLS with %s failed (%s); check the path for damage",
                            endpoint_format(&lane->channel->remote, text),
                            reason ? reason : "it was closed"));
}

static void keep(struct lane *lane, struct spool *spool, const void *bytes, size_t size)
{
    uint8_t *room = spool_append(spool, &lane->worker->recycler, size);

    if (room)
        memcpy(room, bytes, size);
    else
        lane_fail(lane, OUT_OF_MEMORY);
}

static bool has_backlog(const struct lane *lane)
{
    return spool_unsent(&lane->tls->backlog) > 0;
}

static void send_batch(struct lane *lane)
{
    struct tls_context *context = lane->worker->links->tls;
    struct iovec batch = {context->batch, context->batch_size};

    context->batch_size = 0;
    if (batch.iov_len == 0 || !lane_is_open(lane))
        return;
    lane_count_output(lane, batch.iov_len);
    size_t sent = has_backlog(lane) ? 0 : lane->transport->write(lane->channel, &batch, 1);
    if (sent < batch.iov_len) {
        keep(lane, &lane->tls->backlog, context->batch + sent, batch.iov_len - sent);
        lane_block(lane);
    }
}

/* Until the lane is ready, records leave as its control frames would. */
static int take_output(BIO *bio, const char *bytes, size_t size, size_t *taken)
{
    struct lane *lane = BIO_get_data(bio);
    struct tls_context *context = lane->worker->links->tls;

    *taken = size;
    if (!lane_is_encrypted(lane)) {
        keep(lane, &lane->output.control, bytes, size);
        if (lane_is_open(lane))
            lane_flush_soon(lane);
        return 1;
    }
    assert(size <= WIRE_MAX_RECORD_BYTES);
    if (context->batch_size + size > sizeof(context->batch))
        send_batch(lane);
    memcpy(context->batch + context->batch_size, bytes, size);
    context->batch_size += size;
    return 1;
}

void records_begin(struct lane *lane)
{
    /* The handshake's last records go first, and must not be encrypted again. */
    lane->tls->backlog = lane->output.control;
    lane->output.control = (struct spool){0};
    lane->output.unfinished = WRITER_NONE;
    if (!records_drain(lane))
        lane_block(lane);
}

bool records_drain(struct lane *lane)
{
    struct spool *backlog = &lane->tls->backlog;

    while (has_backlog(lane) && lane_is_open(lane)) {
        uint8_t *bytes = NULL;
        size_t size = spool_next_run(backlog, &bytes);
        size_t sent = lane->transport->write(lane->channel, &(struct iovec){bytes, size}, 1);

        backlog->sent += sent;
        spool_trim(backlog, &lane->worker->recycler, backlog->sent);
        if (sent < size)
            return false;
    }
    return true;
}

/* Gives the contents of the next record, out of `left` bytes. */
static struct iovec next_record(const struct lane *lane, struct parts_reader *reader, size_t left)
{
    size_t run = reader->part->iov_len - reader->offset;
    struct iovec record = {lane->worker->links->tls->gathered, min_u64(left, WIRE_RECORD_BYTES)};

    if (run < left && run < LEAST_OWN_RECORD_BYTES) {
        parts_read(reader, record.iov_base, record.iov_len);
        return record;
    }
    record = (struct iovec){(uint8_t *)reader->part->iov_base + reader->offset,
                            min_u64(run, WIRE_RECORD_BYTES)};
    parts_skip(reader, record.iov_len);
    return record;
}

static bool seal(struct tls *tls, struct iovec record)
{
    if (UNLIKELY(++tls->records >= RECORDS_FOR_EACH_KEY)) {
        tls->records = 0;
        if (!SSL_key_update(tls->session, SSL_KEY_UPDATE_NOT_REQUESTED))
            return false;
    }
    return SSL_write_ex(tls->session, record.iov_base, record.iov_len, &record.iov_len);
}

size_t records_write(struct lane *lane, const struct iovec *parts, size_t count)
{
    struct parts_reader reader = {parts, 0};
    size_t size = parts_size(parts, count);
    size_t taken = 0;

    while (taken < size && !has_backlog(lane) && lane_is_open(lane)) {
        struct iovec record = next_record(lane, &reader, size - taken);

        if (UNLIKELY(!seal(lane->tls, record))) {
            send_batch(lane);
            records_fail(lane);
        }
        taken += record.iov_len;
    }
    send_batch(lane);
    return taken;
}

static int give_input(BIO *bio, char *room, size_t capacity, size_t *given)
{
    struct tls *tls = ((struct lane *)BIO_get_data(bio))->tls;

    *given = min_u64(capacity, tls->input.iov_len);
    tls->is_starved = *given == 0;
    if (tls->is_starved) {
        BIO_set_retry_read(bio);
        return 0;
    }
    memcpy(room, tls->input.iov_base, *given);
    tls->input =
        (struct iovec){(uint8_t *)tls->input.iov_base + *given, tls->input.iov_len - *given};
    tls->is_mid_record = true;
    return 1;
}

/* Goes on with the TLS handshake, as far as the input allows. Returns whether it is over. */
static bool shake_hands(struct lane *lane)
{
    SSL *session = lane->tls->session;

    lane->tls->is_starved = false;
    if (SSL_do_handshake(session) != 1) {
        if (!lane->tls->is_starved)
            records_fail(lane);
        return false;
    }
    /* Only a PSK counts as reuse. Plain bytes that came before must not become part of a frame. */
    if (!SSL_session_reused(session) || lane_is_mid_frame(lane)) {
        lane_violation(lane, "a handshake out of turn");
        return false;
    }
    lane->tls->is_established = true;
    return lane_is_open(lane);
}

void records_start_session(struct lane *lane)
{
    if (!tls_open(lane, &(struct tls_stream){take_output, give_input})) {
        struct failure *failure = crypto_failure(&(struct failure){0}, "start a session");

        failure->status = QS_AGAIN; /* So that the lane is tried again. */
        lane_fail(lane, failure);
    } else if (lane->dialled) {
        shake_hands(lane);
    }
}

static size_t open_record(struct lane *lane, struct iovec room)
{
    struct tls *tls = lane->tls;
    size_t size = 0;

    tls->is_starved = false;
    bool has_read = SSL_read_ex(tls->session, room.iov_base, room.iov_len, &size);
    send_batch(lane); /* OpenSSL may have answered, as with an alert. */
    if (has_read)
        tls->is_mid_record = tls->has_asked_for_filler = false;
    else if (!tls->is_starved)
        records_fail(lane);
    else if (!lane->liveness.used)
        lane_watch(lane);
    return size;
}

struct iovec lane_decrypt(struct lane *lane, struct iovec *input, struct iovec room)
{
    struct tls *tls = lane->tls;

    if (!room.iov_base)
        room = (struct iovec){lane->worker->links->tls->opened, WIRE_RECORD_BYTES};
    tls->input = *input;
    if (UNLIKELY(!tls->is_established) && shake_hands(lane))
        handshake_take_session(lane);
    bool may_have_more = tls->input.iov_len > 0 || SSL_pending(tls->session) > 0;
    room.iov_len =
        tls->is_established && may_have_more && lane_is_open(lane) ? open_record(lane, room) : 0;
    *input = tls->input;
    tls->input.iov_len = 0;
    return room;
}
