/*
 * Usage: quiesce-bare-tls SERVER_CORE CLIENT_CORE COUNT
 *
 * Prints the MiB/s of COUNT writes of 1 MiB through OpenSSL alone, on loopback, with the same
 * cipher as a lane's. The reader reads ahead, which is faster than OpenSSL's default.
 */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <quiesce/quiesce.h>
#include <sched.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define MESSAGE_BYTES (1 << 20)
#define READ_AHEAD_BYTES (128 << 10)
#define KEY_BYTES 32

static char message[MESSAGE_BYTES];

static void require(bool condition, const char *action)
{
    if (!condition)
        errx(1, "cannot %s", action);
}

static unsigned find_key(SSL *session, const char *identity, unsigned char *key, unsigned capacity)
{
    (void)session;
    (void)identity;
    (void)capacity;
    memset(key, 1, KEY_BYTES);
    return KEY_BYTES;
}

static unsigned offer_key(SSL *session, const char *hint, char *identity,
                          unsigned identity_capacity, unsigned char *key, unsigned capacity)
{
    (void)snprintf(identity, identity_capacity, "bench");
    return find_key(session, hint, key, capacity);
}

static SSL *start_session(int descriptor, const char *core, int (*shake_hands)(SSL *))
{
    SSL_CTX *settings = SSL_CTX_new(TLS_method());
    cpu_set_t cores;

    CPU_ZERO(&cores);
    CPU_SET(strtoul(core, NULL, 10), &cores);
    require(sched_setaffinity(0, sizeof(cores), &cores) == 0, "keep to a core");
    require(settings && SSL_CTX_set_min_proto_version(settings, TLS1_3_VERSION) &&
                SSL_CTX_set_ciphersuites(settings, "TLS_AES_128_GCM_SHA256"),
            "set up OpenSSL");
    SSL_CTX_set_psk_client_callback(settings, offer_key);
    SSL_CTX_set_psk_server_callback(settings, find_key);
    SSL_CTX_set_read_ahead(settings, 1);
    SSL_CTX_set_default_read_buffer_len(settings, READ_AHEAD_BYTES);
    setsockopt(descriptor, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    SSL *session = SSL_new(settings);
    require(session && SSL_set_fd(session, descriptor) && shake_hands(session) == 1, "shake hands");
    return session;
}

static void receive_all(SSL *session, unsigned long count)
{
    for (size_t total = 0, size = 0; total < count * MESSAGE_BYTES; total += size) {
        size_t offset = total % MESSAGE_BYTES;

        require(SSL_read_ex(session, message + offset, MESSAGE_BYTES - offset, &size), "read");
    }
    require(SSL_write(session, "", 1) == 1, "answer");
}

static void send_all(SSL *session, unsigned long count)
{
    for (unsigned long i = 0; i < count; i++)
        require(SSL_write(session, message, MESSAGE_BYTES) == MESSAGE_BYTES, "write");
    require(SSL_read(session, &(char){0}, 1) == 1, "read the answer");
}

int main(int argc, char **argv)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct sockaddr *any = (struct sockaddr *)&address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    require(argc == 4, "start without SERVER_CORE, CLIENT_CORE and COUNT");
    unsigned long count = strtoul(argv[3], NULL, 10);
    require(bind(listener, any, sizeof(address)) == 0 && listen(listener, 1) == 0 &&
                getsockname(listener, any, &(socklen_t){sizeof(address)}) == 0,
            "listen");
    memset(message, 1, sizeof(message));
    if (fork() == 0) {
        SSL *session = start_session(accept(listener, NULL, NULL), argv[1], SSL_accept);

        receive_all(session, count / 10);
        receive_all(session, count);
        return 0;
    }
    int descriptor = socket(AF_INET, SOCK_STREAM, 0);
    require(connect(descriptor, any, sizeof(address)) == 0, "connect");
    SSL *session = start_session(descriptor, argv[2], SSL_connect);
    send_all(session, count / 10); /* A warm-up. */
    uint64_t start_ns = qs_now_ns();
    send_all(session, count);
    printf("%f\n", (double)count * QS_SECOND / (double)(qs_now_ns() - start_ns));
    return wait(NULL) < 0;
}
