"""A thousand small nodes and a real Redis. It prints what it measured."""

import statistics
import subprocess
import time
import unittest

import quiesce
from cache_harness import CacheTest
from cli_harness import HANG_GUARD_S, PROGRAM, noise, wait_until

from tests.soak.directory import Directory

PROCESSES = 10
NODES_EACH = 100
NODES = PROCESSES * NODES_EACH
KEYS = [f"block-{number}" for number in range(2000)]
BLOCKS = [noise(1000 + number) for number in range(len(KEYS))]
LOOKUPS = 11
REST_S = 5


class Crowd(CacheTest):
    def setUp(self):
        super().setUp()
        self.directory = Directory()
        self.start_redis(self.directory)
        worker = self.enterContext(quiesce.Worker(timeout=HANG_GUARD_S, key_file=""))
        self.cache = worker.cache(self.directory.address)

    def add_process(self):
        """Returns it, with its nodes' addresses."""
        before = self.directory.listed_addresses()
        command = [PROGRAM.with_name("quiesce-cache-crowd"), self.directory.address]
        process = subprocess.Popen([*command, f"--nodes={NODES_EACH}"], env=self.environment)
        self.enterContext(process)
        self.addCleanup(process.kill)
        wait_until(lambda: len(self.directory.listed_addresses() - before) == NODES_EACH)
        return process, self.directory.listed_addresses() - before

    def redis_seconds(self):
        lines = dict(line.split(":") for line in self.directory.ask("INFO", "cpu").split()[2:])
        return float(lines["used_cpu_sys"]) + float(lines["used_cpu_user"])

    def timed(self, label, work):
        began_s, used_s = time.monotonic(), self.redis_seconds()
        result = work()
        length_s, used_s = time.monotonic() - began_s, self.redis_seconds() - used_s
        print(f"{label:<32}{length_s:>7.2f} s, with Redis at {used_s / length_s:.1%} of a core")
        return result

    def assert_lookups_find(self, count, namespace=""):
        """The nodes share the client's cores, so its own processor time is given too."""
        lengths_ms, used_s = [], time.process_time()
        for _ in range(LOOKUPS):
            began_s = time.monotonic()
            self.assertEqual(self.cache.exists(KEYS, namespace=namespace).succeeded, count)
            lengths_ms.append((time.monotonic() - began_s) * 1000)
        used_ms = (time.process_time() - used_s) * 1000 / LOOKUPS
        print(
            f"a lookup that finds {count} of {len(KEYS)}: {statistics.median(lengths_ms):.0f} ms, "
            f"at most {max(lengths_ms):.0f} ms, with {used_ms:.0f} ms of the client's processor"
        )

    def assert_fetches(self, expected):
        rooms = [bytearray(len(block)) for block in BLOCKS]
        results = self.timed("a fetch", lambda: self.cache.fetch(KEYS, rooms))
        self.assertEqual(list(map(bool, results)), expected)
        for result, room, block in zip(results, rooms, BLOCKS, strict=True):
            self.assertTrue(not result or room == block, "a block has wrong bytes")

    def test_blocks_spread_over_all_and_a_lost_tenth_costs_only_its_own(self):
        print()
        crowd = self.timed("the nodes join", lambda: [self.add_process() for _ in range(PROCESSES)])
        stored = self.timed("a put, which connects", lambda: self.cache.put(KEYS, BLOCKS))
        self.assertEqual(stored.succeeded, len(KEYS))
        holders = [block.holder for block in stored]
        # Chance leaves about one node in seven with no block.
        self.assertGreater(len(set(holders)), 0.8 * NODES)
        wait_until(lambda: self.cache.stats().listed_nodes == NODES)
        self.assert_lookups_find(len(KEYS))
        self.assert_lookups_find(0, "empty")
        self.assert_fetches([True] * len(KEYS))
        self.timed("at rest", lambda: time.sleep(REST_S))

        victim, lost = crowd[0]
        victim.kill()
        victim.wait()
        kept = [holder not in lost for holder in holders]
        self.assertIn(False, kept)
        self.assert_fetches(kept)
        self.assertGreaterEqual(self.cache.stats().unreachable, kept.count(False))
        self.assert_lookups_find(sum(kept))
        wait_until(lambda: not self.directory.listed_addresses() & lost)
        self.assertEqual(self.cache.put(KEYS, BLOCKS).succeeded, kept.count(False))
        self.assert_lookups_find(len(KEYS))
        self.assert_fetches([True] * len(KEYS))
        self.assertEqual(self.cache.stats().nodes, NODES - NODES_EACH)


if __name__ == "__main__":
    unittest.main()
