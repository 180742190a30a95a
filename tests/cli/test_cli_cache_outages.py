"""A client that lives on while a real Redis fails."""

import signal
import unittest

import quiesce
from cache_harness import CacheTest, await_news, freeze
from cli_harness import HANG_GUARD_S, get, read_line, wait_until

from tests.soak.directory import HOST, ROSTER, Directory, RedisCluster, steady_port


class WithClient(CacheTest):
    def open_cache(self, directory):
        options = ("--directory", directory, "--listing-lifetime", "400ms")
        self.nodes = dict(reversed(self.serve(*options)) for _ in range(2))
        worker = self.enterContext(quiesce.Worker(timeout=HANG_GUARD_S, key_file=""))
        self.cache = worker.cache(directory, node_timeout=0.3)
        self.keys = []
        self.assert_serves()

    def assert_serves(self):
        """Puts more blocks, and fetches all from both nodes."""
        new = [b"block-%d" % (len(self.keys) + number) for number in range(64)]
        self.assertEqual(self.cache.put(new, new).succeeded, len(new))
        self.keys += new
        rooms = [bytearray(len(key)) for key in self.keys]
        holders = {block.holder for block in self.cache.fetch(self.keys, rooms)}
        self.assertEqual((rooms, holders), (self.keys, set(self.nodes)))


class OneServer(WithClient):
    def setUp(self):
        super().setUp()
        self.directory = Directory()
        self.redis = self.start_redis(self.directory)
        self.open_cache(self.directory.address)

    def assert_nodes_complain_and_serve(self, cause):
        for node in self.nodes.values():
            self.assertRegex(await_news(node, "not listed: "), cause)
        self.assert_serves()
        figures = self.cache.stats()
        self.assertEqual((figures.nodes, figures.listed_nodes), (2, 0))
        self.assertGreater(figures.directory_failures, 0)

    def assert_recovers(self):
        wait_until(lambda: self.cache.stats().listed_nodes == 2 and not self.cache.trouble)
        self.assert_serves()

    def test_frozen(self):
        freeze(self.redis)
        self.assert_serves()
        self.assertRegex(self.cache.trouble, "directory.*in time")
        self.assert_nodes_complain_and_serve("in time")
        self.redis.send_signal(signal.SIGCONT)
        self.assert_recovers()

    def test_full(self):
        self.assertEqual(self.directory.ask("CONFIG", "SET", "maxmemory", 1), "OK")
        self.assert_nodes_complain_and_serve("OOM")
        self.assert_gets(self.directory.address, "block-0", b"block-0")
        self.directory.ask("CONFIG", "SET", "maxmemory", 0)
        self.assert_recovers()

    def test_read_only(self):
        self.assertEqual(self.directory.ask("REPLICAOF", HOST, steady_port()), "OK")
        self.assert_nodes_complain_and_serve("READONLY")
        self.assert_gets(self.directory.address, "block-0", b"block-0")
        self.directory.ask("REPLICAOF", "NO", "ONE")
        self.assert_recovers()


class Cluster(WithClient):
    def test_each_master_holds_some_of_the_index_and_the_client_goes_on_without_one(self):
        cluster = self.enterContext(RedisCluster(self.folder, has_replicas=False))
        self.open_cache(cluster.address)
        self.cache.put(self.keys, self.keys, replicas=2)
        for master in cluster.servers:
            self.assertRegex(master.ask("INFO", "keyspace"), "expires=[1-9]")
            self.assert_gets(master.address, "block-0", b"block-0")
        cluster.master_of(ROSTER).kill()
        self.assert_serves()
        self.assertRegex(self.cache.trouble, "directory")


class Health(CacheTest):
    def test_a_node_that_is_stopping_says_so(self):
        node, address = self.serve("--metrics", "127.0.0.1:0")
        url = read_line(node).split()[-1].replace("/metrics", "/healthz")
        cache = self.enterContext(quiesce.Worker(key_file="", linger=0.01)).cache(address)
        cache.put(["key"], [b"block"])
        with cache.pin(["key"]):  # The node waits a while for its leases.
            self.assertEqual(get(url), (200, "ok\n"))
            node.terminate()
            wait_until(lambda: get(url) == (503, "the server is stopping\n"))
        self.succeeds(node)


if __name__ == "__main__":
    unittest.main()
