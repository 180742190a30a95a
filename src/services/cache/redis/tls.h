/* TLS for rediss://, with OpenSSL. A server's certificate and name are always verified. */
#ifndef SERVICES_CACHE_REDIS_TLS_H
#define SERVICES_CACHE_REDIS_TLS_H

#include "base/failure.h"

#include <openssl/ssl.h>

/* Loads the authorities and the client's certificate that the environment names. Blocks. */
qs_status tls_context_open(SSL_CTX **context, struct failure *failure);
/* A client's session on a connected socket, which stays the caller's. NULL if out of memory. */
SSL *tls_session_open(SSL_CTX *context, int fd, const char *host);
/*
 * Explains a call on the session that did not return 1. For QS_AGAIN it adds the poll() event to
 * wait for to *events. Before that call, clear errno and OpenSSL's queue of errors.
 */
qs_status tls_explain(SSL *session, int result, short *events, struct failure *failure);

#endif
