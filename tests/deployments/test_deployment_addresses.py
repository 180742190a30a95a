"""Which address a node gives out, and who may be listed at it."""

import signal
import unittest

from cache_harness import await_news, freeze
from cli_harness import noise, shm, wait_until
from hosts import SWITCH, DeploymentTest, run

from tests.soak.directory import ROSTER

ANYWHERE = "0.0.0.0:7471"
LASTING = ("--listing-lifetime", "1h")
BRIEF = ("--listing-lifetime", "500ms")


class Wildcards(DeploymentTest):
    def address_given(self, host, at=ANYWHERE):
        return self.listen("recv", at, self.target, preexec_fn=host.enter)[1]

    def host_with_containers(self):
        host = self.bare_host()
        host.add_container_bridge()
        host.plug_in()
        return host

    def test_nodes_whose_first_interface_is_the_same_bridge_are_each_reached(self):
        directory = self.start_redis(self.host())
        hosts = [self.host_with_containers() for _ in range(2)]
        for host in hosts:
            address = self.serve(host, ANYWHERE, "--directory", directory)[1]
            self.assertEqual(address, f"{host.address}:7471")
            self.cache("put", address, address, self.file_of(noise(host.number)))
        self.assertEqual(self.cache("stat", directory)["nodes"], 2)
        for host in hosts:
            self.cache("get", directory, f"{host.address}:7471", self.target)
            self.assert_holds(self.target, noise(host.number))

    def test_any_worker_passes_over_a_bridge_and_a_link_local_address(self):
        host = self.bare_host()
        host.add_container_bridge()
        host.add_dead_end("service", "169.254.3.1/24")
        host.plug_in()
        self.assertEqual(self.address_given(host), f"{host.address}:7471")
        self.assertEqual(self.address_given(host, "tcp://[::]:7472"), f"tcp://{host.address}:7472")

    def test_the_default_route_decides_between_equals(self):
        host = self.bare_host()
        host.add_dead_end("private", "198.51.100.1/24")
        host.plug_in()
        host.run(f"ip route add default via {SWITCH}")
        self.assertEqual(self.address_given(host), f"{host.address}:7471")

    def test_the_way_to_the_directory_counts_for_more_than_the_default_route(self):
        directory = self.start_redis(self.host())
        host = self.bare_host()
        host.add_dead_end("nat", "198.51.100.15/24")
        host.run("ip route add default via 198.51.100.2")
        host.plug_in()
        self.serve(host, ANYWHERE, "--directory", directory)
        holder = self.cache("put", directory, "k", self.file_of(b"x"))["holder"]
        self.assertEqual(holder, f"{host.address}:7471")


class Listings(DeploymentTest):
    def setUp(self):
        super().setUp()
        self.redis_host = self.host()
        self.directory = self.start_redis(self.redis_host)
        self.listed = ("--directory", self.directory)

    def entries(self):
        """Each listed node's address and record."""
        lines = run(f"redis-cli -h {self.redis_host.address} HGETALL {ROSTER}").strip().splitlines()
        return [pair for pair in zip(lines[::2], lines[1::2], strict=True) if pair[0] != "version"]

    def test_an_address_that_no_other_host_can_use_is_refused(self):
        host = self.host()
        for at in ("127.0.0.1:7471", "localhost:7471", shm(), f"{host.address}:1,tcp://[::1]:2"):
            self.fails(self.start_node(host, at, *self.listed), "only this machine can reach", 2)
        wild = self.start_node(host, ANYWHERE, *self.listed, "--advertise", ANYWHERE)
        self.fails(wild, "wildcard", 2)
        self.assertEqual(self.entries(), [])

    def test_loopback_is_not_listed_when_the_way_to_the_directory_comes_later(self):
        host = self.bare_host()
        node = self.serve(host, "127.0.0.1:7471", *self.listed, *BRIEF)[0]
        host.plug_in()
        await_news(node, "not listed: .*only this machine can reach")
        self.assertEqual(self.entries(), [])

    def test_a_node_on_the_directorys_own_loopback_is_hidden_from_other_hosts(self):
        self.serve(self.redis_host, "127.0.0.1:7471", *self.listed)
        local = self.start(
            "cache", "stat", self.directory, "--json", preexec_fn=self.redis_host.enter
        )
        self.assertEqual(self.reports(local)["nodes"], 1)
        self.assertEqual(self.cache("stat", self.directory)["nodes"], 0)

    def test_a_second_node_with_the_same_address_refuses_to_start(self):
        host = self.host()
        address = self.serve(host, ANYWHERE, *self.listed, *BRIEF)[1]
        entries = self.entries()
        for place, at in ((self.host(), ANYWHERE), (host, "0.0.0.0:7472")):
            second = self.start_node(place, at, *self.listed, *BRIEF, "--advertise", address)
            self.fails(second, f"another node is listed at {address}")
            self.assertEqual(self.entries(), entries)

    def test_a_node_that_was_killed_is_replaced_at_once_on_its_own_host(self):
        host = self.host()
        node = self.serve(host, ANYWHERE, *self.listed, *LASTING)[0]
        entries = self.entries()
        node.kill()
        node.wait()
        self.serve(host, ANYWHERE, *self.listed, *LASTING)
        self.assertNotIn(self.entries(), (entries, []))

    def test_a_node_that_wakes_after_it_was_replaced_leaves_the_entry_alone(self):
        host = self.host()
        address = f"{host.address}:7471"
        first = self.serve(self.host(), ANYWHERE, *self.listed, *BRIEF, "--advertise", address)[0]
        before = self.entries()
        freeze(first)
        self.serve(host, ANYWHERE, *self.listed, "--listing-lifetime", "2s")
        wait_until(lambda: self.entries() != before)
        entries = self.entries()
        first.send_signal(signal.SIGCONT)
        await_news(first, "not listed: .*another node is listed")
        self.assertEqual(self.entries(), entries)


if __name__ == "__main__":
    unittest.main()
