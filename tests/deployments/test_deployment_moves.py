"""Clients that outlive a node or a directory, and children that outlive a client."""

import os
import unittest
from pathlib import Path

import quiesce
from cli_harness import wait_until
from hosts import REDIS_PORT, DeploymentTest, Proxy, run

PORT = 7471


def shared_descriptors():
    links = (Path(f"/proc/self/fd/{name}") for name in os.listdir("/proc/self/fd"))
    targets = (str(link.readlink()) for link in links if link.exists())
    return sorted(target for target in targets if "socket:" in target or "eventfd" in target)


class Moves(DeploymentTest):
    def setUp(self):
        super().setUp()
        self.before = shared_descriptors()
        worker = quiesce.Worker(timeout=30, lane_timeout=0.2, key_file=self.key_file)
        self.worker = self.enterContext(worker)

    def proxy_for(self, host, port):
        proxy = Proxy((host.address, port))
        self.addCleanup(proxy.close)
        return proxy

    def directory_with_block(self, host, block):
        """Returns its one node."""
        directory = self.start_redis(host)
        node, address = self.serve(self.host(), f"0.0.0.0:{PORT}", "--directory", directory)
        self.cache("put", address, "k", self.file_of(block))
        return node

    def assert_fetches(self, cache, block):
        room = bytearray(len(block))
        self.assertEqual(cache.fetch(["k"], [room]).leading, 1)
        self.assertEqual(room, block)

    def test_a_node_behind_a_proxy_vanishes_and_the_old_client_reaches_the_next(self):
        old, new = self.host(), self.host()
        for host, block in ((old, b"old"), (new, b"new")):
            self.cache("put", self.serve(host, f"0.0.0.0:{PORT}")[1], "k", self.file_of(block))
        proxy = self.proxy_for(old, PORT)
        cache = self.worker.cache(f"tcp://{proxy.address}")
        self.assert_fetches(cache, b"old")
        old.vanish()
        proxy.target = (new.address, PORT)
        self.assert_fetches(cache, b"new")

    def test_a_directory_behind_a_proxy_vanishes_and_the_client_goes_on_and_reaches_the_next(self):
        old, new = self.host(), self.host()
        old_node = self.directory_with_block(old, b"old")
        self.directory_with_block(new, b"new")
        proxy = self.proxy_for(old, REDIS_PORT)
        cache = self.worker.cache(f"redis://{proxy.address}", node_timeout=0.5)
        self.assert_fetches(cache, b"old")
        old.vanish()
        proxy.target = (new.address, REDIS_PORT)
        self.assert_fetches(cache, b"old")
        wait_until(lambda: not cache.trouble)
        # The client keeps the node that it knew for a while, beside the new directory's.
        figures = cache.stats()
        self.assertEqual(figures.nodes, 2)
        self.assertGreater(figures.directory_failures, 0)
        old_node.kill()
        old_node.wait()
        self.assert_fetches(cache, b"new")
        self.assertEqual(proxy.connections, 2)

    def test_clients_and_nodes_follow_the_name_of_a_directory_that_vanishes(self):
        old, new = self.host(), self.host()
        names = self.file_of(f"{old.address} directory\n".encode(), "hosts")
        run(f"mount --bind {names} /etc/hosts")
        self.addCleanup(run, "umount /etc/hosts")
        self.start_redis(old)
        self.directory_with_block(new, b"new")
        listed = ("--directory", "redis://directory", "--listing-lifetime", "1s")
        self.cache("put", self.serve(self.host(), "0.0.0.0:0", *listed)[1], "moved", names)
        cache = self.worker.cache("redis://directory", node_timeout=0.5)
        self.assertEqual(cache.exists(["moved", "k"]).leading, 1)
        old.vanish()
        names.write_text(f"{new.address} directory\n")
        self.assertEqual(cache.exists(["moved"]).leading, 1)
        wait_until(lambda: self.cache("stat", f"redis://{new.address}")["nodes"] == 2)
        wait_until(lambda: cache.exists(["moved", "k"]).leading == 2)
        self.assert_fetches(cache, b"new")

    def test_a_forked_child_has_none_of_the_directorys_descriptors(self):
        directory = self.start_redis(self.host())
        address = self.worker.listen("0.0.0.0:0")
        self.enterContext(self.worker.cache_server(1 << 20, directory=directory, address=address))
        cache = self.worker.cache(directory)
        wait_until(lambda: cache.stats().nodes == 1)
        self.assertGreater(len(shared_descriptors()), len(self.before))
        if (child := os.fork()) == 0:
            kept = list(shared_descriptors())
            for descriptor in set(self.before) & set(kept):
                kept.remove(descriptor)
            os._exit(len(kept))
        self.assertEqual(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), 0)


if __name__ == "__main__":
    unittest.main()
