#include "proxy.h"

#include "pair.h"
#include "variant.h"

#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* The poll set: these two, and then each connection's two ends side by side. */
enum {
    CONTROL,
    LISTENER,
    FIRST_END,
    MAX_ENDS = 256
};

static pid_t proxy;
static int control;

static struct pollfd ends[MAX_ENDS];
static size_t end_count;
static size_t first_live_end;

static void accept_one(const struct sockaddr_in *target)
{
    int near = accept(ends[LISTENER].fd, NULL, NULL);
    int far = socket(AF_INET, SOCK_STREAM, 0);

    if (end_count == MAX_ENDS || connect(far, (const struct sockaddr *)target, sizeof *target)) {
        close(near);
        close(far);
        return;
    }
    ends[end_count++] = (struct pollfd){near, POLLIN};
    ends[end_count++] = (struct pollfd){far, POLLIN};
}

static void close_end(size_t index)
{
    close(ends[index].fd);
    ends[index] = (struct pollfd){.fd = -1};
}

/* As real ones do, it drops what it has not passed on when either end fails. */
static void relay(size_t from)
{
    char bytes[4096];
    bool is_live = from >= first_live_end;
    ssize_t size = read(ends[from].fd, bytes, sizeof bytes);

    if (size > 0 && (!is_live || write(ends[from ^ 1].fd, bytes, (size_t)size) == size)) {
        return;
    }
    close_end(from);
    if (is_live) {
        close_end(from ^ 1);
    }
}

static _Noreturn void serve(const struct sockaddr_in targets[2])
{
    size_t accepted = 0;
    char order;

    prctl(PR_SET_PDEATHSIG, SIGKILL);
    end_count = first_live_end = FIRST_END;
    while (poll(ends, end_count, -1) > 0) {
        for (size_t i = FIRST_END; i < end_count; i++) {
            if (ends[i].revents != 0) {
                relay(i);
            }
        }
        if (ends[LISTENER].revents != 0) {
            accept_one(&targets[accepted++ % 2]);
        }
        if (ends[CONTROL].revents != 0) {
            first_live_end = end_count;
            if (read(ends[CONTROL].fd, &order, 1) != 1 || write(ends[CONTROL].fd, &order, 1) != 1) {
                break;
            }
        }
    }
    _exit(EXIT_FAILURE);
}

static struct sockaddr_in on_own_host(const char *address)
{
    uint16_t port = (uint16_t)strtoul(strrchr(address, ':') + 1, NULL, 10);

    return (struct sockaddr_in){AF_INET, htons(port), {inet_addr(variant.host)}};
}

void start_proxy(const char *second_target)
{
    const struct sockaddr_in targets[] = {on_own_host(server_address), on_own_host(second_target)};
    struct sockaddr_in own = on_own_host(":0");
    socklen_t size = sizeof own;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int controls[2];

    assert_int_equal(bind(listener, (struct sockaddr *)&own, size), 0);
    assert_int_equal(listen(listener, MAX_ENDS), 0);
    assert_int_equal(getsockname(listener, (struct sockaddr *)&own, &size), 0);
    assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, controls), 0);
    proxy = fork();
    assert_true(proxy >= 0);
    if (proxy == 0) {
        ends[CONTROL] = (struct pollfd){controls[1], POLLIN};
        ends[LISTENER] = (struct pollfd){listener, POLLIN};
        serve(targets);
    }
    close(listener);
    close(controls[1]);
    control = controls[0];
    (void)snprintf(server_address, sizeof server_address, "tcp://%s:%u", variant.host,
                   ntohs(own.sin_port));
}

void lose_proxied_connections(void)
{
    char order = 0;

    assert_int_equal(write(control, &order, 1), 1);
    assert_int_equal(read(control, &order, 1), 1);
}

void stop_proxy(void)
{
    if (proxy > 0) {
        kill(proxy, SIGKILL);
        waitpid(proxy, NULL, 0);
        close(control);
        proxy = 0;
    }
}
