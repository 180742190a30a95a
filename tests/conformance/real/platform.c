/* A real device, as tests/guest/with-verbs describes it. One process has both sides. */
#include "fixture.h"

#include <arpa/inet.h>
#include <poll.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define SOFT_ROCE_VENDOR 0xffffff
#define EXIT_USAGE 2

static struct sockaddr_in server_address = {.sin_family = AF_INET};
static const char *links[SIDES];
static bool link_is_faulty[SIDES];

static void set_fault(enum side side, const char *fault, const char *amount)
{
    const char *arguments[] = {"tc",   "qdisc", "replace", "dev",  links[side],
                               "root", "netem", fault,     amount, NULL};
    int status = -1;
    pid_t pid = 0;

    assert_int_equal(posix_spawnp(&pid, "tc", NULL, NULL, (char **)arguments, environ), 0);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_int_equal(status, 0);
    link_is_faulty[side] = true;
}

void platform_delay(enum side side, unsigned delay_ms)
{
    char amount[16];

    (void)snprintf(amount, sizeof(amount), "%ums", delay_ms);
    set_fault(side, "delay", amount);
}

void platform_cut(enum side side)
{
    set_fault(side, "loss", "100%");
}

void platform_heal(enum side side)
{
    set_fault(side, "loss", "0%");
    link_is_faulty[side] = false;
}

void platform_open(unsigned round)
{
    (void)round;
}

void platform_close(void)
{
    for (enum side side = CLIENT; side < SIDES; side++) {
        if (link_is_faulty[side])
            platform_heal(side);
    }
}

void platform_enter(enum side side)
{
    (void)side;
}

struct sockaddr_in platform_server_address(void)
{
    return server_address;
}

uint64_t platform_now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

void platform_pause(void)
{
    usleep(100);
}

bool platform_is_readable(int fd)
{
    return poll(&(struct pollfd){fd, POLLIN}, 1, 0) == 1;
}

static unsigned device_traits(void)
{
    struct ibv_device_attr attributes;

    ends_open();
    server_listen(server_address);
    assert_int_equal(ibv_query_device(server->listener->verbs, &attributes), 0);
    server->domain = ibv_alloc_pd(server->listener->verbs);
    assert_non_null(server->domain);
    server->window = ibv_alloc_mw(server->domain, IBV_MW_TYPE_2);
    bool soft = attributes.vendor_id == SOFT_ROCE_VENDOR || attributes.vendor_id == 0;
    unsigned traits = (soft ? SOFT_ROCE : HARDWARE) | (server->window ? WINDOWS : 0);
    ends_close();
    return traits;
}

/* An argument picks tests by a pattern such as "*window*". */
int main(int argc, char **argv)
{
    const char *host = getenv("QUIESCE_TEST_RDMA_HOST");

    if (!host || inet_pton(AF_INET, host, &server_address.sin_addr) != 1) {
        print_error("QUIESCE_TEST_RDMA_HOST is no IPv4 address: use tests/guest/with-verbs.\n");
        return EXIT_USAGE;
    }
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    links[CLIENT] = getenv("QUIESCE_TEST_CLIENT_LINK");
    links[SERVER] = getenv("QUIESCE_TEST_SERVER_LINK");
    bool has_links = links[CLIENT] && links[SERVER];

    /* This gives each link its queue before there is traffic. */
    for (enum side side = CLIENT; has_links && side < SIDES; side++)
        platform_heal(side);
    return run_facts("verbs", device_traits() | (has_links ? OWN_LINK : 0), 1);
}
