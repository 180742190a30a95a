"""Several nodes of a cache, and a real Redis as their directory."""

import signal
import unittest

from cache_harness import CacheTest, freeze, next_line
from cli_harness import TCP, noise, shm, wait_until

from tests.soak.directory import Directory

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

    def await_news(self, node, start):
        while not (line := next_line(node)).startswith(start):
            pass
        return line

    def listings(self):
        return self.directory.ask("KEYS", "{quiesce:1}:blocks:*").split()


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
        self.fails(self.start_get(self.address, "k", *HASTY), "tcp://127.0.0.1")

    def test_entries_expire_with_their_node(self):
        node, address = self.node(*BRIEF)
        self.put(address, "k", DATA)
        wait_until(self.listings)
        freeze(node)
        wait_until(lambda: not self.listings())
        self.assert_misses(self.address, "k")
        self.fails(self.start_put(self.address, "k", b"x"), "lists no node")
        node.send_signal(signal.SIGCONT)
        wait_until(lambda: self.start_get(self.address, "k").wait() == 0)
        self.assert_holds(self.target, DATA)

    def test_a_node_that_ends_withdraws_its_entries(self):
        node = self.node(*LASTING)[0]
        self.assertEqual(len(self.listings()), 1)
        node.terminate()
        self.succeeds(node)
        self.assertEqual(self.listings(), [])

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
        self.await_news(self.server, "listed: ")
        for key in keys:
            wait_until(lambda key=key: self.start_get(self.address, key).wait() == 0)
            self.assert_gets(self.direct, key, self.target.read_bytes())
        self.assertGreater(self.stat(self.direct)["directory_failures"], 0)

    def test_a_flushed_directory_is_filled_again(self):
        self.assertEqual(self.directory.ask("FLUSHALL"), "OK")
        self.assertIn("had lost", self.await_news(self.server, "not listed: "))
        self.assert_recovers("before")

    def test_a_restarted_directory_is_filled_again(self):
        self.redis.kill()
        self.redis.wait()
        self.assertIn(str(self.directory.port), self.await_news(self.server, "not listed: "))
        self.fails(self.start_get(self.address, "before"), "directory.*refused")
        self.put(self.direct, "during", b"x")
        late_node, late_address = self.node(*BRIEF)
        self.put(late_address, "late", b"y")
        self.start_redis(self.directory)
        self.assert_recovers("before", "during")
        self.await_news(late_node, "listed: ")
        wait_until(lambda: self.start_get(self.address, "late").wait() == 0)

    def test_a_frozen_directory_stops_no_node(self):
        freeze(self.redis)
        self.assert_gets(self.direct, "before", DATA)
        self.fails(self.start_get(self.address, "before", *HASTY), "directory.*in time")
        self.put(self.direct, "during", b"x")
        while "in time" not in self.await_news(self.server, "not listed: "):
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
        news = next_line(self.serve("--directory", wrong)[0])
        self.assertRegex(news, "^(?!.*mistaken)not listed: .*WRONGPASS")

    def test_a_directory_that_repeats_the_password_is_not_quoted(self):
        directory = Directory()
        directory.command += ["--rename-command", "AUTH", ""]
        self.start_redis(directory)
        address = directory.address.replace("//", "//:private@")
        self.fails(self.start_get(address, "k"), "^(?!.*private).*unknown command")


if __name__ == "__main__":
    unittest.main()
