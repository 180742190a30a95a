"""The cache's benchmark on a few blocks, and its refusals to report what it has not measured."""

import io
import os
import tempfile
import unittest
from contextlib import redirect_stdout
from pathlib import Path
from unittest import mock

from bench import cache_disk, cache_polls
from bench.cache_clients import Blocks, serve_quiesce, start_c_client
from bench.cache_mooncake import find_mooncake
from bench.cache_redis import redis_ways
from bench.host import ROOT, BenchError, Host, output_of
from bench.printing import KIB, MIB

CORES = sorted(os.sched_getaffinity(0))
HOST = Host(CORES[0], CORES[-1], Path(os.environ["QUIESCE"]))
BLOCKS = Blocks("shm", 10, 32 * KIB, rounds=2)


class CacheBench(unittest.TestCase):
    def test_each_round_puts_new_blocks_in_place_of_the_old(self):
        with (
            serve_quiesce(HOST, "cache", "shm", f"--memory={MIB}") as node,
            start_c_client(HOST, "cache", "C", node, BLOCKS, [3]) as [way],
        ):
            self.assertGreater(way.mib_per_s("put", 4), 0)
            figures = output_of([HOST.quiesce, "cache", "stat", node, "--json"])
        for name, value in [("puts", 50), ("blocks", 10), ("evictions", 0)]:
            self.assertRegex(figures, rf'"{name}":\s*{value}\b')

    def test_a_node_that_loses_blocks_gives_no_rate(self):
        with (
            serve_quiesce(HOST, "cache", "shm", f"--memory={BLOCKS.span_bytes // 2}") as node,
            self.assertRaisesRegex(BenchError, "blocks are missing"),
            start_c_client(HOST, "cache", "C", node, BLOCKS, [1]),
        ):
            pass

    def test_redis_is_tried_with_each_allocator_socket_and_depth(self):
        path = os.pathsep.join([os.environ["PATH"], str(ROOT / "scripts" / "stand-ins")])
        with mock.patch.dict(os.environ, PATH=path), redis_ways(HOST, BLOCKS) as ways:
            self.assertEqual(len({way.label for way in ways}), 8)
            for way in ways:
                self.assertGreater(way.mib_per_s("put", BLOCKS.rounds), 0)

    def test_mooncake_is_refused_outside_a_namespace(self):
        with (
            mock.patch.dict(os.environ, {"QUIESCE_MOONCAKE_DIR": "folder"}, clear=True),
            self.assertRaisesRegex(BenchError, "listens on every address"),
        ):
            find_mooncake()

    def test_fio_gets_only_written_bytes(self):
        with tempfile.NamedTemporaryFile() as file:
            file.truncate(32 * MIB)
            os.pwrite(file.fileno(), b"x" * 6 * MIB, 4 * MIB)
            path = Path(file.name)
            self.assertEqual(cache_disk.written_part(path, 0, 8 * MIB), range(4 * MIB, 10 * MIB))
            self.assertEqual(len(cache_disk.written_part(path, 5 * MIB, MIB)), MIB)
            for start, wanted_bytes in [(0, 16 * MIB), (16 * MIB, MIB)]:
                with self.assertRaises(BenchError):
                    cache_disk.written_part(path, start, wanted_bytes)

    def test_a_fetch_from_memory_does_not_count_for_the_disk(self):
        with (
            mock.patch("bench.cache_disk.disk_hits", side_effect=[5, 24]),
            self.assertRaisesRegex(BenchError, "19 of 20"),
        ):
            cache_disk.fetch_mib_per_s(HOST, "node", BLOCKS, mock.Mock())

    def test_the_cpu_clock_excuses_a_long_poll_only_if_the_node_never_slept(self):
        self.assertEqual(cache_polls.verdict(10, 10, 1), "holds")
        self.assertEqual(cache_polls.verdict(11, 10, 0), "holds by the CPU clock")
        self.assertEqual(cache_polls.verdict(11, 1, 1), "MISSED")
        self.assertEqual(cache_polls.verdict(11, 11, 0), "MISSED")

    def test_every_phase_has_timed_polls(self):
        with redirect_stdout(io.StringIO()) as output:
            cache_polls.report(HOST, "polls", cache_polls.MIN_BLOCKS)
        lines = output.getvalue().splitlines()
        self.assertEqual(len(lines), 6)
        for line in lines:
            *_, wall_ms, cpu_ms, _ = line.partition("at most")[0].split()
            self.assertGreater(min(float(wall_ms), float(cpu_ms)), 0, line)


if __name__ == "__main__":
    unittest.main()
