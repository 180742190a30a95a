/* A lane's TLS session, with the shared key as an external PSK and an ephemeral key exchange. */
#include "link/tls.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define IDENTITY_BYTES 96

/* OpenSSL calls the cipher suite by this name, and TLS by this number. */
#define SUITE "TLS_AES_128_GCM_SHA256"
static const uint8_t suite_number[] = {0x13, 0x01};

static struct lane *lane_of(const SSL *session)
{
    return BIO_get_data(SSL_get_rbio(session));
}

/*
 * The PSK's identity repeats what HELLO and PROCEED said in the clear. TLS protects it, so the
 * handshake fails if anyone has changed those, or replays the ClientHello of another lane.
 */
static size_t write_identity(const struct lane *lane, char identity[IDENTITY_BYTES])
{
    const struct lane_greeting *greeting = &lane->greeting;

    return (size_t)snprintf(identity, IDENTITY_BYTES,
                            "quiesce %d %" PRIx64 " %" PRIx64 " %" PRIx64 " %" PRIx64, WIRE_VERSION,
                            greeting->key_id, greeting->dialer_nonce, greeting->acceptor_nonce,
                            lane->channel->remote.choice);
}

/* NULL if the key has been withdrawn meanwhile, or memory is short. */
static SSL_SESSION *make_psk(SSL *session)
{
    const struct lane *lane = lane_of(session);
    const struct shared_key *key = keys_find(&lane->worker->links->keys, lane->greeting.key_id);
    SSL_SESSION *psk = key ? SSL_SESSION_new() : NULL;

    if (psk && SSL_SESSION_set1_master_key(psk, key->secret, sizeof(key->secret)) &&
        SSL_SESSION_set_cipher(psk, SSL_CIPHER_find(session, suite_number)) &&
        SSL_SESSION_set_protocol_version(psk, TLS1_3_VERSION))
        return psk;
    SSL_SESSION_free(psk);
    return NULL;
}

static int offer_psk(SSL *session, const EVP_MD *hash, const uint8_t **identity, size_t *size,
                     SSL_SESSION **psk)
{
    /* OpenSSL copies it as soon as this returns. */
    char *room = (char *)lane_of(session)->worker->links->tls->gathered;

    (void)hash;
    *size = write_identity(lane_of(session), room);
    *identity = (const uint8_t *)room;
    *psk = make_psk(session);
    return *psk != NULL;
}

static int find_psk(SSL *session, const uint8_t *identity, size_t size, SSL_SESSION **psk)
{
    char expected[IDENTITY_BYTES];
    bool is_expected =
        size == write_identity(lane_of(session), expected) && memcmp(identity, expected, size) == 0;

    *psk = is_expected ? make_psk(session) : NULL;
    return *psk != NULL;
}

static long control_lane(BIO *bio, int command, long number, void *pointer)
{
    (void)bio;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* This overrides whatever the system's openssl.cnf says of the same things. */
static bool configure(SSL_CTX *settings)
{
    SSL_CTX_clear_options(settings, UINT64_MAX);
    SSL_CTX_set_options(settings, SSL_OP_NO_TICKET | SSL_OP_NO_COMPRESSION);
    /* An idle lane then holds no buffers. */
    SSL_CTX_set_mode(settings, SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_psk_use_session_callback(settings, offer_psk);
    SSL_CTX_set_psk_find_session_callback(settings, find_psk);
    return SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION) &&
           SSL_CTX_set_max_proto_version(settings, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(settings, SUITE) &&
           SSL_CTX_set1_groups_list(settings, "X25519") && SSL_CTX_set_num_tickets(settings, 0) &&
           SSL_CTX_set_block_padding(settings, 0);
}

static struct tls_context *open_context(const struct tls_stream *stream)
{
    struct tls_context *context = malloc(sizeof(*context));

    if (!context)
        return NULL;
    context->batch_size = 0;
    context->settings = SSL_CTX_new(TLS_method());
    context->lane_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "lane");
    if (context->settings && context->lane_method && configure(context->settings) &&
        BIO_meth_set_write_ex(context->lane_method, stream->write) &&
        BIO_meth_set_read_ex(context->lane_method, stream->read) &&
        BIO_meth_set_ctrl(context->lane_method, control_lane))
        return context;
    tls_close(context);
    return NULL;
}

void tls_close(struct tls_context *context)
{
    if (!context)
        return;
    SSL_CTX_free(context->settings);
    BIO_meth_free(context->lane_method);
    free(context);
}

static bool open_session(struct lane *lane, const struct tls_context *context)
{
    SSL *session = lane->tls->session = SSL_new(context->settings);
    BIO *bio = session ? BIO_new(context->lane_method) : NULL;

    if (!bio)
        return false;
    BIO_set_data(bio, lane);
    BIO_set_init(bio, 1);
    SSL_set_bio(session, bio, bio);
    /* No authority is trusted, so a listener's certificate cannot stand in for the key. */
    SSL_set_verify(session, lane->dialled ? SSL_VERIFY_PEER : SSL_VERIFY_NONE, NULL);
    (lane->dialled ? SSL_set_connect_state : SSL_set_accept_state)(session);
    return true;
}

bool tls_open(struct lane *lane, const struct tls_stream *stream)
{
    struct links *links = lane->worker->links;

    if (!links->tls)
        links->tls = open_context(stream);
    lane->tls = links->tls ? calloc(1, sizeof(*lane->tls)) : NULL;
    return lane->tls && open_session(lane, links->tls);
}

void tls_end(struct lane *lane)
{
    if (!lane->tls)
        return;
    SSL_free(lane->tls->session);
    spool_clear(&lane->tls->backlog, &lane->worker->recycler);
    free(lane->tls);
    lane->tls = NULL;
}
