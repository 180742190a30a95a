"""Several nodes of a cache, and a real Redis as their directory."""

import signal
import unittest

from cache_harness import CacheTest, await_news, freeze
from cli_harness import TCP, noise, shm, wait_until

from tests.soak.directory import Certificates, Directory

DATA = noise(100_000)
BRIEF = ("--listing-lifetime", "400ms")
LASTING = ("--listing-lifetime", "1h")
HASTY = ("--node-timeout", "300ms")


class WithRedis(CacheTest):
    password = ""

    def setUp(self):
        super().setUp()
        self.directory = Directory(self.password)
        self.address = self.directory.address
        self.redis = self.start_redis(self.directory)

    def node(self, *options, at=TCP):
        return self.serve("--directory", self.address, *options, at=at)


class Nodes(WithRedis):
    def test_a_client_finds_blocks_on_every_node(self):
        addresses = [self.node(*LASTING, at=at)[1] for at in (shm(), TCP, "127.0.0.1:0")]
        for address in addresses:
            self.put(address, address, address.encode())
            self.assertEqual(self.assert_gets(self.address, address, address.encode()), address)
            self.assertEqual(self.put(self.address, address, b"other")["result"], "exists")
            self.put(address, "everywhere", b"x")
        self.assertIn(self.put(self.address, "k", DATA)["holder"], addresses)
        self.assert_gets(self.address, "k", DATA)
        self.assert_figures(self.address, nodes=3, listed_nodes=3, blocks=7)
        self.succeeds(self.start("cache", "delete", self.address, "everywhere"))
        self.assert_figures(self.address, blocks=4)
        self.assert_misses(self.address, "everywhere")

    def test_the_next_holder_answers_for_one_that_is_frozen_or_dead(self):
        nodes = {address: node for node, address in (self.node(*LASTING), self.node(*LASTING))}
        for address in nodes:
            self.put(address, "k", DATA)
        first = nodes.pop(self.assert_gets(self.address, "k", DATA))
        ((address, second),) = nodes.items()
        freeze(first)
        self.assertEqual(self.assert_gets(self.address, "k", DATA, *HASTY), address)
        first.kill()
        self.assertEqual(self.assert_gets(self.address, "k", DATA, *HASTY), address)
        second.kill()
        self.assert_misses(self.address, "k", *HASTY)
        self.fails(self.start_put(self.address, "k", DATA, *HASTY), "tcp://127.0.0.1")

    def test_a_killed_node_costs_misses_that_are_counted_and_puts_go_round_it(self):
        nodes = {address: node for node, address in (self.node(*LASTING), self.node(*LASTING))}
        home = nodes.pop(self.put(self.address, "k", DATA)["holder"])
        (other,) = nodes
        home.kill()
        home.wait()
        self.assert_misses(self.address, "k")
        self.assert_figures(self.address, nodes=1, unreachable_nodes=1, misses=1, unreachable=1)
        self.fails(self.start("cache", "delete", self.address, "k"), "may still have the block")
        self.assertEqual(self.put(self.address, "k", DATA)["holder"], other)
        self.assert_gets(self.address, "k", DATA)

    def test_copies_are_as_many_as_asked_or_as_the_nodes_and_outlive_a_node(self):
        nodes = dict(reversed(self.node(*LASTING, "--threads", count)) for count in (1, 2, 3))
        self.assertEqual(self.put(self.address, "pair", DATA, "--replicas", "2")["copies"], 2)
        self.assert_figures(self.address, blocks=2, workers=6)
        everywhere = self.start_put(self.address, "all", DATA, "--replicas", "8")
        self.assertIn("3 nodes have it", self.finish(everywhere, 0)[1])
        first = self.assert_gets(self.address, "pair", DATA)
        self.fails(self.start_put(first, "k", DATA, "--replicas", "2"), "directory")
        nodes[first].kill()
        nodes[first].wait()
        self.assertNotEqual(self.assert_gets(self.address, "pair", DATA), first)

    def test_another_node_takes_a_silent_one_off_the_roster_until_it_wakes(self):
        node, address = self.node(*BRIEF)
        other = self.node(*BRIEF)[1]
        self.put(address, "k", DATA)
        self.assertEqual(self.directory.listed_addresses(), {address, other})
        freeze(node)
        wait_until(lambda: self.directory.listed_addresses() == {other})
        self.assert_misses(self.address, "k")
        self.assert_figures(self.address, nodes=1, unreachable_nodes=0, unreachable=0)
        node.send_signal(signal.SIGCONT)
        wait_until(lambda: self.start_get(self.address, "k").wait() == 0)
        self.assert_holds(self.target, DATA)

    def test_a_node_that_ends_withdraws_its_entry(self):
        node, address = self.node(*LASTING)
        self.assertEqual(self.directory.listed_addresses(), {address})
        node.terminate()
        self.succeeds(node)
        self.assertEqual(self.directory.listed_addresses(), set())
        self.fails(self.start_put(self.address, "k", b"x"), "lists no node")

    def test_a_node_with_a_disk_is_away_until_that_is_back_at_any_address(self):
        disk = ("--disk", self.folder / "disk", "--disk-size", "4M")
        node, address = self.node(*LASTING, *disk, at=shm())
        self.put(address, "k", DATA)
        node.terminate()
        self.succeeds(node)
        self.assert_figures(self.address, nodes=0, unreachable_nodes=1)
        self.fails(self.start("cache", "delete", self.address, "k"), "may still have.*shut down")
        self.node(*LASTING, *disk)
        self.assert_figures(self.address, nodes=1, unreachable_nodes=0)
        self.assert_gets(self.address, "k", DATA)
        self.succeeds(self.start("cache", "delete", self.address, "k"))

    def test_a_stale_entry_costs_a_miss(self):
        node, address = self.node(*LASTING, at=shm())
        self.put(address, "k", DATA)
        node.kill()
        node.wait()
        self.serve(at=address)
        self.assert_misses(self.address, "k")
        self.assert_figures(address, misses=1)

    def test_clients_go_to_the_advertised_address(self):
        name = shm()
        self.node("--advertise", name, at=f"{TCP},{name}")
        self.assertEqual(self.put(self.address, "k", DATA)["holder"], name)


class Outages(WithRedis):
    def setUp(self):
        super().setUp()
        self.server, self.direct = self.node(*BRIEF)
        self.put(self.direct, "before", DATA)

    def assert_recovers(self, *keys):
        await_news(self.server, "listed: ")
        for key in keys:
            wait_until(lambda key=key: self.start_get(self.address, key).wait() == 0)
            self.assert_gets(self.direct, key, self.target.read_bytes())
        self.assertGreater(self.stat(self.direct)["directory_failures"], 0)

    def test_a_flushed_directory_is_filled_again(self):
        self.assertEqual(self.directory.ask("FLUSHALL"), "OK")
        self.assertIn("had lost", await_news(self.server, "not listed: "))
        self.assert_recovers("before")

    def test_a_restarted_directory_is_filled_again(self):
        self.redis.kill()
        self.redis.wait()
        self.assertIn(str(self.directory.port), await_news(self.server, "not listed: "))
        self.fails(self.start_get(self.address, "before"), "directory.*refused")
        self.put(self.direct, "during", b"x")
        late_node, late_address = self.node(*BRIEF)
        self.put(late_address, "late", b"y")
        self.start_redis(self.directory)
        self.assert_recovers("before", "during")
        await_news(late_node, "listed: ")
        wait_until(lambda: self.start_get(self.address, "late").wait() == 0)

    def test_a_frozen_directory_stops_no_node(self):
        freeze(self.redis)
        self.assert_gets(self.direct, "before", DATA)
        self.fails(self.start_get(self.address, "before", *HASTY), "directory.*in time")
        self.put(self.direct, "during", b"x")
        while "in time" not in await_news(self.server, "not listed: "):
            pass
        self.redis.send_signal(signal.SIGCONT)
        self.assert_recovers("before", "during")


class Password(WithRedis):
    password = "se@cret"

    def test_only_the_right_password_works_and_none_is_printed(self):
        right = self.address.replace("//", "//default:se%40cret@") + "/3"
        wrong = self.address.replace("//", "//:mistaken@")
        self.serve("--directory", right)
        self.put(right, "k", DATA)
        self.assert_gets(right, "k", DATA)
        self.assertIn("db3:", self.directory.ask("INFO", "keyspace"))
        self.fails(self.start_get(self.address, "k"), "NOAUTH")
        self.fails(self.start_get(wrong, "k"), "^(?!.*mistaken).*WRONGPASS")
        self.fails(self.start_get(wrong + "x", "k"), "^(?!.*mistaken).*malformed", 2)
        news = await_news(self.serve("--directory", wrong)[0], "not listed")
        self.assertRegex(news, "^(?!.*mistaken)not listed: .*WRONGPASS")

    def test_a_file_or_the_environment_gives_it_and_the_option_comes_first(self):
        right = str(self.file_of(f"{self.password}\n".encode(), "password"))
        self.environment["QUIESCE_DIRECTORY_PASSWORD"] = "mistaken"
        self.node("--password-file", right)
        self.put(self.address, "k", DATA, "--password-file", right)
        self.fails(self.start_get(self.address, "k"), "^(?!.*mistaken).*WRONGPASS")
        self.environment["QUIESCE_DIRECTORY_PASSWORD_FILE"] = right
        self.assert_gets(self.address, "k", DATA)
        del self.environment["QUIESCE_DIRECTORY_PASSWORD_FILE"]
        self.environment["QUIESCE_DIRECTORY_PASSWORD"] = self.password
        self.node()
        self.assert_figures(self.address, listed_nodes=2)
        missing = ("--password-file", str(self.folder / "missing"))
        self.fails(self.start_get(self.address, "k", *missing), "password file.*missing")

    def test_a_directory_that_repeats_the_password_is_not_quoted(self):
        directory = Directory()
        directory.command += ["--rename-command", "AUTH", ""]
        self.start_redis(directory)
        address = directory.address.replace("//", "//:private@")
        self.fails(self.start_get(address, "k"), "^(?!.*private).*unknown command")


class Tls(CacheTest):
    def test_blocks_are_found_through_a_directory_only_if_its_certificate_is_trusted(self):
        certificates = Certificates(self.folder)
        directory = Directory(tls=certificates)
        self.start_redis(directory)
        self.environment |= certificates.variables
        address = self.serve("--directory", directory.address)[1]
        self.put(directory.address, "k", DATA)
        self.assertEqual(self.assert_gets(directory.address, "k", DATA), address)
        del self.environment["QUIESCE_DIRECTORY_CA_FILE"]
        self.fails(self.start_get(directory.address, "k"), "certificate")


if __name__ == "__main__":
    unittest.main()
