#include "fixture.h"
#include "os/memory.h"
#include "os/poller.h"
#include "wire/address.h"

#include <errno.h>
#include <stdio.h>
#include <unistd.h>

static union ip_address numeric(const char *text)
{
    union ip_address address;
    const char *why = NULL;

    assert_int_equal(os_resolve(text, true, &address, 1, &why), 1);
    return address;
}

UNIT_TEST(numeric_lookup_takes_both_families_and_no_name)
{
    union ip_address address = numeric("::1");
    const char *why = NULL;

    assert_true(address.any.sa_family == AF_INET6 && ip_is_loopback(&address));
    assert_int_equal(os_resolve("localhost", true, &address, 1, &why), 0);
    assert_true(strlen(why) > 0);
    address = numeric("127.0.0.2");
    assert_true(os_address_is_local(&address));
    union ip_address outward[OS_MAX_OUTWARD_ADDRESSES];
    for (unsigned left = os_outward_addresses(AF_INET6, &address, outward); left > 0; left--)
        assert_false(ip_is_loopback(&outward[left - 1]));
}

UNIT_TEST(tcp_gives_data_and_then_the_end_though_input_was_unread)
{
    union ip_address address = numeric("127.0.0.1");
    union ip_address remote;
    char byte = 'x';
    struct iovec parts[] = {{&byte, 1}, {NULL, 0}};
    int listener = os_tcp_listen(&address);

    assert_int_equal(os_tcp_listen(&address), -EADDRINUSE);
    assert_int_equal(os_tcp_accept(listener, &remote), -EAGAIN);
    int client = os_tcp_connect(&address);
    await_readable(listener);
    int server = os_tcp_accept(listener, &remote);
    assert_int_equal(os_receive(client, parts, 1), -EAGAIN);
    assert_int_equal(os_send(client, parts, 1), 1);
    assert_false(os_tcp_is_silent(client, QS_SECOND));
    await_readable(server);
    assert_int_equal(os_send(server, parts, 2), 1);
    os_socket_close(server);
    for (int expected = 1; expected >= 0; expected--) {
        await_readable(client);
        assert_int_equal(os_receive(client, parts, 2), expected);
    }
    os_socket_close(client);
    os_socket_close(listener);
}

UNIT_TEST(refused_connect_gives_its_error_and_a_send_raises_no_signal)
{
    union ip_address address = numeric("127.0.0.1");
    socklen_t size = sizeof(address);
    int holder = socket(AF_INET, SOCK_STREAM, 0); /* It keeps the port, and does not listen. */

    assert_int_equal(bind(holder, &address.any, size), 0);
    assert_int_equal(getsockname(holder, &address.any, &size), 0);
    int fd = os_tcp_connect(&address);
    await_readable(fd);
    assert_int_equal(os_socket_error(fd), -ECONNREFUSED);
    assert_int_equal(os_send(fd, &(struct iovec){&size, 1}, 1), -EPIPE);
    assert_int_equal(os_socket_error(-1), -EBADF);
    assert_false(os_tcp_is_silent(-1, 0));
    os_socket_close(fd);
    os_close(holder);
}

static const char *own_name(void)
{
    static char name[64];

    snprintf(name, sizeof(name), "quiesce-unit/%d", getpid());
    return name;
}

UNIT_TEST(sockets_fail_cleanly_without_descriptors)
{
    union ip_address address = numeric("127.0.0.1");
    pid_t remote = 0;

    allow_descriptors(0);
    assert_int_equal(os_tcp_listen(&address), -EMFILE);
    assert_int_equal(os_tcp_connect(&address), -EMFILE);
    assert_int_equal(os_local_listen(own_name()), -EMFILE);
    assert_int_equal(os_local_connect(own_name(), &remote), -EMFILE);
    assert_false(os_address_is_local(&address));
    union ip_address outward[OS_MAX_OUTWARD_ADDRESSES];
    assert_int_equal(os_outward_addresses(AF_INET, NULL, outward), 0);
}

UNIT_TEST(local_socket_passes_a_descriptor_or_says_that_it_was_lost)
{
    int fds[OS_MAX_PASSED_FDS];
    pid_t remote = 0;
    char byte = 0;

    assert_int_equal(os_local_connect(own_name(), &remote), -ECONNREFUSED);
    int listener = os_local_listen(own_name());
    assert_int_equal(os_local_listen(own_name()), -EADDRINUSE);
    int client = os_local_connect(own_name(), &remote);
    int server = os_local_accept(listener, &remote);
    assert_int_equal(remote, getpid());
    assert_int_equal(os_receive_fds(server, &byte, 1, fds), -EAGAIN);
    for (int i = 0; i < 2; i++)
        assert_int_equal(os_send_fds(client, "x", 1, (int[]){listener, -1}), 0);
    assert_int_equal(os_receive_fds(server, &byte, 1, fds), 1);
    assert_true(byte == 'x' && fds[0] >= 0 && fds[1] == -1);
    os_close(fds[0]);
    allow_descriptors(0);
    assert_int_equal(os_receive_fds(server, &byte, 1, fds), -EMFILE);
    os_socket_close(server);
    assert_int_equal(os_send_fds(client, "x", 1, (int[]){-1, -1}), -EPIPE);
    os_socket_close(client);
    os_socket_close(listener);
}
