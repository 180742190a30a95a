#include "services/cache/redis/tls.h"

#include "services/cache/redis/address.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <poll.h>
#include <unistd.h>

#define CA_VARIABLE "QUIESCE_DIRECTORY_CA_FILE"
#define CERT_VARIABLE "QUIESCE_DIRECTORY_CERT_FILE"
#define KEY_VARIABLE "QUIESCE_DIRECTORY_KEY_FILE"
#define CAUSE_BYTES 128

/* Empties OpenSSL's queue of errors. The first is the cause, and the rest follow from it. */
static const char *take_cause(char buffer[CAUSE_BYTES])
{
    unsigned long error = ERR_get_error();
    const char *reason = ERR_reason_error_string(error);

    ERR_clear_error();
    if (ERR_GET_LIB(error) == ERR_LIB_SYS)
        return strerror_r(ERR_GET_REASON(error), buffer, CAUSE_BYTES);
    return reason ? reason : "OpenSSL gave no reason";
}

static qs_status refuse_file(const char *path, const char *variable, const char *wanted,
                             struct failure *failure)
{
    char cause[CAUSE_BYTES];

    return FAIL_INTO(failure, QS_INVALID, "cannot use %.160s: %s; set %s to a PEM file with %s",
                     path, take_cause(cause), variable, wanted);
}

/* Without this, OpenSSL would ask for a key's passphrase at the terminal. */
static int give_no_passphrase(char *buffer, int size, int is_writing, void *user)
{
    (void)buffer, (void)size, (void)is_writing, (void)user;
    return -1;
}

/*
 * OpenSSL looks where the system that built it keeps its authorities. A copy that travels, as in
 * the wheel, may find neither its file nor its folder, and then takes this system's file.
 */
static bool trust_system_authorities(SSL_CTX *context)
{
    static const char *const files[] = {
        "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Arch */
        "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Red Hat, Fedora, Amazon */
        "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    };

    if (redis_variable(X509_get_default_cert_file_env()) ||
        redis_variable(X509_get_default_cert_dir_env()) ||
        access(X509_get_default_cert_file(), F_OK) == 0 ||
        access(X509_get_default_cert_dir(), F_OK) == 0)
        return SSL_CTX_set_default_verify_paths(context) == 1;
    for (size_t i = 0; i < sizeof(files) / sizeof(*files); i++) {
        if (SSL_CTX_load_verify_file(context, files[i]) == 1)
            break;
    }
    /* With none, each server's certificate is refused, and that error names the cure. */
    ERR_clear_error();
    return true;
}

static qs_status load_files(SSL_CTX *context, struct failure *failure)
{
    const char *authorities = redis_variable(CA_VARIABLE);
    const char *certificate = redis_variable(CERT_VARIABLE);
    const char *key = redis_variable(KEY_VARIABLE);

    if (authorities && SSL_CTX_load_verify_locations(context, authorities, NULL) != 1)
        return refuse_file(authorities, CA_VARIABLE, "the authorities' certificates", failure);
    if (!authorities && !trust_system_authorities(context))
        return out_of_memory(failure);
    if (key && !certificate)
        return FAIL_INTO(failure, QS_INVALID, KEY_VARIABLE " is set alone; set " CERT_VARIABLE);
    if (!certificate)
        return QS_OK;
    if (SSL_CTX_use_certificate_chain_file(context, certificate) != 1)
        return refuse_file(certificate, CERT_VARIABLE, "the client's certificate", failure);
    key = key ? key : certificate;
    if (SSL_CTX_use_PrivateKey_file(context, key, SSL_FILETYPE_PEM) != 1 ||
        SSL_CTX_check_private_key(context) != 1)
        return refuse_file(key, KEY_VARIABLE, "the certificate's key and no passphrase", failure);
    return QS_OK;
}

qs_status tls_context_open(SSL_CTX **context, struct failure *failure)
{
    char cause[CAUSE_BYTES];

    /* The directory's thread may still be in OpenSSL when the program exits. */
    OPENSSL_init_ssl(OPENSSL_INIT_NO_ATEXIT, NULL);
    ERR_clear_error();
    SSL_CTX *opened = SSL_CTX_new(TLS_client_method());
    if (!opened)
        return FAIL_INTO(failure, QS_NO_RESOURCES,
                         "cannot start TLS: %s; check OpenSSL's configuration", take_cause(cause));
    if (SSL_CTX_get_min_proto_version(opened) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(opened, TLS1_2_VERSION);
    SSL_CTX_set_verify(opened, SSL_VERIFY_PEER, NULL);
    SSL_CTX_set_mode(opened, SSL_MODE_ENABLE_PARTIAL_WRITE);
    /* Redis's replies state their own lengths, so one that is cut short is noticed anyway. */
    SSL_CTX_set_options(opened, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_default_passwd_cb(opened, give_no_passphrase);
    qs_status status = load_files(opened, failure);
    if (status == QS_OK)
        *context = opened;
    else
        SSL_CTX_free(opened);
    return status;
}

SSL *tls_session_open(SSL_CTX *context, int fd, const char *host)
{
    SSL *session = SSL_new(context);

    if (!session)
        return NULL;
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    bool is_ip = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host) == 1;
    if (SSL_set_fd(session, fd) == 1 && (is_ip || (SSL_set1_host(session, host) == 1 &&
                                                   SSL_set_tlsext_host_name(session, host) == 1)))
        return session;
    SSL_free(session);
    return NULL;
}

static qs_status explain_refusal(SSL *session, struct failure *failure)
{
    long verdict = SSL_get_verify_result(session);
    bool is_misnamed =
        verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH;
    char buffer[CAUSE_BYTES];
    const char *cause = take_cause(buffer);

    if (verdict != X509_V_OK)
        return FAIL_INTO(failure, QS_REFUSED, "its certificate is not accepted: %s; %s",
                         X509_verify_cert_error_string(verdict),
                         is_misnamed ? "use a name that the certificate has"
                                     : "check the certificate, and " CA_VARIABLE);
    return FAIL_INTO(failure, QS_REFUSED,
                     "TLS failed: %s; check that the port is for TLS, and " CERT_VARIABLE, cause);
}

qs_status tls_explain(SSL *session, int result, short *events, struct failure *failure)
{
    int error = errno;
    char cause[CAUSE_BYTES];

    switch (SSL_get_error(session, result)) {
    case SSL_ERROR_WANT_READ:
        *events |= POLLIN;
        return QS_AGAIN;
    case SSL_ERROR_WANT_WRITE:
        *events |= POLLOUT;
        return QS_AGAIN;
    case SSL_ERROR_SSL:
        return explain_refusal(session, failure);
    default:
        return FAIL_INTO(failure, QS_UNREACHABLE,
                         "%s; check Redis, that the port is for TLS, and " CERT_VARIABLE,
                         error ? strerror_r(error, cause, sizeof(cause))
                               : "it closed the connection");
    }
}
