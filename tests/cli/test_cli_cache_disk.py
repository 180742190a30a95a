"""One node of a cache, and the file that it keeps blocks in."""

import os
import stat
import unittest

from cache_harness import CacheTest
from cli_harness import MIB, TCP, noise

BLOCKS = {f"block-{number}": noise(100_000 + number) for number in range(12)}


class Disk(CacheTest):
    def setUp(self):
        super().setUp()
        self.disk = self.folder / "disk"

    def node(self, *options):
        return self.serve("--disk", self.disk, "--disk-size", "4M", *options, memory="1M")

    def end(self, node):
        node.terminate()
        self.succeeds(node)

    def assert_refused_and_untouched(self, size, pattern):
        def state():
            status = self.disk.stat()
            return self.disk.read_bytes(), status.st_mode, status.st_mtime_ns

        before = state()
        options = ("--memory", "1M", "--disk", self.disk, "--disk-size", size)
        self.fails(self.start("cache", "serve", TCP, *options), pattern)
        self.assertTrue(state() == before, "the file was changed")

    def test_blocks_outlive_eviction_and_a_restart_with_other_threads_unless_deleted(self):
        node, address = self.node("--threads", 2)
        for key, data in ({"deleted": b"x"} | BLOCKS).items():
            self.put(address, key, data)
        self.succeeds(self.start("cache", "delete", address, "deleted"))
        figures = self.stat(address)
        self.assertGreater(figures["evictions"], 0)
        self.assertLess(figures["disk_blocks"], figures["blocks"], "nothing is left for the drain")
        self.end(node)

        address = self.node("--threads", 3)[1]
        for key, data in BLOCKS.items():
            self.assert_gets(address, key, data)
        self.assert_misses(address, "deleted")
        self.assert_figures(address, workers=3, blocks=12, disk_hits=12, disk_errors=0)

    def test_the_file_is_private_whatever_the_mask_and_even_if_it_was_there_empty(self):
        self.addCleanup(os.umask, os.umask(0))
        for _ in range(2):
            self.end(self.node()[0])
            self.assertEqual(stat.S_IMODE(self.disk.stat().st_mode), 0o600)
            self.assertEqual(self.disk.stat().st_size, 4 * MIB)
            self.disk.write_bytes(b"")
            self.disk.chmod(0o666)

    def test_a_foreign_file_is_refused(self):
        for data in (b"notes\n", noise(4 * MIB)):
            self.disk.write_bytes(data)
            self.assert_refused_and_untouched("4M", "not a cache's disk file")

    def test_a_second_node_and_another_size_are_refused(self):
        node, address = self.node()
        self.put(address, "k", b"kept")
        self.assert_refused_and_untouched("4M", "in use")
        self.end(node)
        self.assert_refused_and_untouched("8M", f"made with a size of {4 * MIB} bytes")
        self.assert_gets(self.node()[1], "k", b"kept")


if __name__ == "__main__":
    unittest.main()
