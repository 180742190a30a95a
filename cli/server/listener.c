#include "server/listener.h"

#include "common/output.h"

#include <errno.h>
#include <netdb.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PORT_DIGITS 5

static bool is_port(const char *text)
{
    size_t length = strspn(text, "0123456789");

    return length > 0 && length <= PORT_DIGITS && !text[length] &&
           strtoul(text, NULL, 10) <= UINT16_MAX;
}

/** Returns the port's text, or NULL if @p address is malformed. */
static const char *split(const char *address, char host[NI_MAXHOST])
{
    bool is_bracketed = address[0] == '[';
    const char *start = address + is_bracketed;
    size_t length = strcspn(start, is_bracketed ? "]" : ":");

    if (length == 0 || length >= NI_MAXHOST || !start[length]) {
        return NULL;
    }
    const char *colon = start + length + is_bracketed;
    memcpy(host, start, length);
    host[length] = '\0';
    return *colon == ':' && is_port(colon + 1) ? colon + 1 : NULL;
}

static bool name_socket(int descriptor, char bound[LISTENER_NAME_BYTES])
{
    struct sockaddr_storage place = {0};
    socklen_t size = sizeof place;
    char host[LISTENER_NAME_BYTES - sizeof "[]:" - PORT_DIGITS];
    char port[PORT_DIGITS + 1];

    if (getsockname(descriptor, (struct sockaddr *)&place, &size) != 0 ||
        getnameinfo((struct sockaddr *)&place, size, host, sizeof host, port, sizeof port,
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
        return false;
    }
    (void)snprintf(bound, LISTENER_NAME_BYTES, place.ss_family == AF_INET6 ? "[%s]:%s" : "%s:%s",
                   host, port);
    return true;
}

/** Returns a socket, or a negated errno value. */
static int listen_at(const struct addrinfo *place, char bound[LISTENER_NAME_BYTES])
{
    int descriptor = socket(place->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (descriptor < 0) {
        return -errno;
    }
    setsockopt(descriptor, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (bind(descriptor, place->ai_addr, place->ai_addrlen) == 0 &&
        listen(descriptor, SOMAXCONN) == 0 && name_socket(descriptor, bound)) {
        return descriptor;
    }
    int error = errno;
    close(descriptor);
    return -error;
}

int listener_open(const char *option, const char *address, char bound[LISTENER_NAME_BYTES])
{
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    struct addrinfo *places = NULL;
    char host[NI_MAXHOST];
    const char *port = split(address, host);

    if (!port) {
        fail_usage("%s cannot be '%s'; give HOST:PORT, such as 127.0.0.1:9471", option, address);
        return -1;
    }
    int error = getaddrinfo(host, port, &hints, &places);
    if (error != 0) {
        fail("cannot find the host %s: %s; check %s", host, gai_strerror(error), option);
        return -1;
    }
    int descriptor = listen_at(places, bound);
    freeaddrinfo(places);
    if (descriptor < 0) {
        fail("cannot listen on %s: %s; give %s a free port of this machine", address,
             strerror(-descriptor), option);
        return -1;
    }
    return descriptor;
}
