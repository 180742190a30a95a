"""A node with threads and a disk, over RDMA. It runs in the guest."""

import os
import unittest

from cache_harness import CacheTest
from cli_harness import MIB, noise

BLOCKS = {f"block-{number}": noise(MIB // 2 + number) for number in range(6)}


class Verbs(CacheTest):
    def node(self, threads):
        at = f"rdma://{os.environ['QUIESCE_TEST_RDMA_HOST']}:0"
        options = ("--no-auth", "--threads", threads, "--disk", self.folder / "disk")
        node, address = self.serve(*options, "--disk-size", "16M", at=at, memory="2M")
        self.assertRegex(address, "^rdma://[^,]+$")
        return node, address

    def assert_gets_all(self, address):
        for key, data in BLOCKS.items():
            self.assert_gets(address, key, data)

    def test_blocks_come_from_each_threads_memory_and_from_the_disk_after_a_restart(self):
        node, address = self.node(2)
        for key, data in BLOCKS.items():
            self.put(address, key, data)
        self.assert_gets_all(address)
        self.assert_figures(address, workers=2, blocks=len(BLOCKS), hits=len(BLOCKS))
        self.assertGreater(self.stat(address)["disk_hits"], 0)
        node.terminate()
        self.succeeds(node)

        address = self.node(3)[1]
        self.assert_gets_all(address)
        self.assert_figures(address, workers=3, disk_hits=len(BLOCKS), disk_errors=0)


if __name__ == "__main__":
    unittest.main()
