/* The simulator's TCP, from host 0 to host 1. */
#include "fixture.h"
#include "os/poller.h"

#include <errno.h>

#define STREAM_BYTES 200000

static struct sim_process *client;
static struct sim_process *server;
static union ip_address address;
static int client_fd;
static int server_fd;

static int listen_on_server(void)
{
    client = sim_process_start(0);
    server = sim_process_start(1);
    sim_enter(server);
    address = sim_address(1, 0);
    return os_tcp_listen(&address);
}

static void connect_pair(void)
{
    union ip_address remote;
    int listener = listen_on_server();

    sim_enter(client);
    client_fd = os_tcp_connect(&address);
    pass_time(QS_MS);
    assert_int_equal(os_socket_error(client_fd), 0);
    sim_enter(server);
    server_fd = os_tcp_accept(listener, &remote);
    assert_int_equal(remote.v4.sin_addr.s_addr, sim_address(0, 0).v4.sin_addr.s_addr);
}

static ssize_t client_sends(const void *bytes, size_t size)
{
    sim_enter(client);
    return os_send(client_fd, &(struct iovec){(void *)bytes, size}, 1);
}

static ssize_t server_receives(void *bytes, size_t size)
{
    sim_enter(server);
    return os_receive(server_fd, &(struct iovec){bytes, size}, 1);
}

static void disturb_a_path(void)
{
    unsigned from = sim_one_in(2);

    sim_path(from, 1 - from, 0)->cut = sim_one_in(3);
    sim_path(from, 1 - from, 0)->delay_ns = sim_random_below(200 * QS_US);
}

static void stream_through_cuts(const char *source)
{
    static char destination[STREAM_BYTES + 1];
    uint64_t give_up_ns = sim_now_ns() + 60 * QS_SECOND;
    size_t sent = 0;
    size_t received = 0;

    memset(destination, 0, sizeof(destination));
    for (ssize_t size = -1; size != 0; pass_time(sim_random_below(100 * QS_US))) {
        assert_true(sim_now_ns() < give_up_ns);
        if (sim_one_in(10))
            disturb_a_path();
        if (sent < STREAM_BYTES) {
            size = client_sends(source + sent, 1 + sim_random_below(STREAM_BYTES - sent));
            sent += size == -EAGAIN ? 0 : (size_t)size;
            if (sent == STREAM_BYTES)
                os_socket_close(client_fd);
        }
        size = server_receives(destination + received, sizeof(destination) - received);
        received += size == -EAGAIN ? 0 : (size_t)size;
    }
    assert_int_equal(received, STREAM_BYTES);
    assert_memory_equal(destination, source, STREAM_BYTES);
}

UNIT_TEST(tcp_delivers_every_byte_and_then_the_end_through_cuts)
{
    static char source[STREAM_BYTES];
    uint64_t retransmits = sim_counted("reached: TCP retransmits");

    for (size_t i = 0; i < STREAM_BYTES; i++)
        source[i] = (char)sim_random();
    for (uint64_t seed = 1; seed <= 100; seed++) {
        next_world(seed);
        connect_pair();
        stream_through_cuts(source);
    }
    assert_true(sim_counted("reached: TCP retransmits") > retransmits);
}

UNIT_TEST(tcp_is_silent_over_a_cut_and_not_for_a_slow_reader)
{
    static const char bytes[64 * KIB];

    connect_pair();
    while (client_sends(bytes, sizeof(bytes)) > 0)
        pass_time(QS_MS);
    pass_time(20 * QS_MS);
    assert_false(os_tcp_is_silent(client_fd, 1));
    sim_path(1, 0, 0)->cut = true;
    pass_time(100 * QS_MS);
    assert_true(os_tcp_is_silent(client_fd, 100 * QS_MS));
    assert_false(os_tcp_is_silent(client_fd, 200 * QS_MS));
    sim_path(1, 0, 0)->cut = false;
    pass_time(100 * QS_MS);
    assert_false(os_tcp_is_silent(client_fd, 1));
}

UNIT_TEST(tcp_connect_is_refused_or_times_out_in_a_black_hole)
{
    os_socket_close(listen_on_server());
    sim_enter(client);
    int refused = os_tcp_connect(&address);
    address = sim_address(SIM_MAX_HOSTS, 0);
    int lost = os_tcp_connect(&address);

    pass_time(100 * QS_SECOND);
    assert_int_equal(os_socket_error(refused), -ECONNREFUSED);
    assert_false(sim_fd_is_readable(lost));
    pass_time(100 * QS_SECOND);
    assert_int_equal(os_socket_error(lost), -ETIMEDOUT);
}

UNIT_TEST(tcp_is_reset_by_a_death_with_unread_input)
{
    connect_pair();
    assert_int_equal(client_sends("x", 1), 1);
    pass_time(QS_MS);
    sim_process_kill(server);
    pass_time(QS_MS);
    assert_int_equal(client_sends("x", 1), -ECONNRESET);
    assert_int_equal(client_sends("x", 1), -EPIPE);
}

UNIT_TEST(tcp_gives_what_arrived_before_a_reset)
{
    char byte = 0;

    connect_pair();
    assert_int_equal(client_sends("x", 1), 1);
    assert_int_equal(sim_reset_connections(client), 1);
    pass_time(QS_MS);
    assert_int_equal(server_receives(&byte, 1), 1);
    assert_int_equal(server_receives(&byte, 1), -ECONNRESET);
}
