"""What a busy client on TCP notices while nodes restart or die. It prints what it measured."""

import random
import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import quiesce
from cache_harness import CacheTest
from cli_harness import HANG_GUARD_S, wait_until

from tests.soak.directory import HOST, Directory, steady_port

CHAIN_BLOCKS = 8
BLOCK_BYTES = 16 << 10
FIRST_CHAINS = 500
# Puts keep to this pace, so that no machine is fast enough to fill the disks.
PUT_INTERVAL_S = 0.02
PERIOD_S = 2
# A wait for a node that is gone would take the client's whole node timeout, of a second.
STALL_S = 0.5
# Such waits would cut the rate a hundredfold. A busy machine alone can halve it.
LEAST_RATE_PART = 0.25


def keys_of(chain):
    return [b"%08d%08d" % (chain, number) for number in range(CHAIN_BLOCKS)]


def block_of(key):
    return key * (BLOCK_BYTES // len(key))


class Traffic:
    """One request after another. Any error or wrong byte ends it."""

    def __init__(self, cache):
        self.cache = cache
        self.chain_count = 0
        self.rooms = [bytearray(BLOCK_BYTES) for _ in range(CHAIN_BLOCKS)]
        self.requests = []  # When each ended, and how long it took.
        self.is_stopping = False

    def put(self):
        keys = keys_of(self.chain_count)
        assert self.cache.put(keys, list(map(block_of, keys))).succeeded == CHAIN_BLOCKS
        self.chain_count += 1

    def fetch(self, chain):
        """Returns how many blocks were missing."""
        keys = keys_of(chain)
        blocks = self.cache.fetch(keys, self.rooms)
        for key, block, room in zip(keys, blocks, self.rooms, strict=True):
            assert not block or room == block_of(key), f"{key} has wrong bytes"
        return CHAIN_BLOCKS - blocks.succeeded

    def missing_count(self):
        return sum(map(self.fetch, range(self.chain_count)))

    def run(self):
        chance = random.Random(1)
        put_due_s = 0
        while not self.is_stopping:
            began_s = time.monotonic()
            if began_s >= put_due_s:
                put_due_s = began_s + PUT_INTERVAL_S
                self.put()
            else:
                self.fetch(chance.randrange(self.chain_count))
            self.requests.append((time.monotonic(), time.monotonic() - began_s))


class UnderLoad(CacheTest):
    def setUp(self):
        super().setUp()
        self.directory = Directory()
        self.start_redis(self.directory)
        self.nodes = {}
        while len(self.nodes) < 3:
            self.start_node(steady_port())
        worker = self.enterContext(quiesce.Worker(timeout=HANG_GUARD_S, key_file=""))
        self.traffic = Traffic(worker.cache(self.directory.address))
        for _ in range(FIRST_CHAINS):
            self.traffic.put()
        self.running = self.enterContext(ThreadPoolExecutor()).submit(self.traffic.run)
        self.addCleanup(self.stop_traffic)
        wait_until(lambda: self.running.done() or self.traffic.requests)
        print()

    def start_node(self, port):
        options = ("--directory", self.directory.address, "--threads", 2)
        options += ("--disk", self.folder / f"disk-{port}", "--disk-size", "256M")
        self.nodes[port] = self.serve(*options, at=f"tcp://{HOST}:{port}", memory="64M")[0]

    def stop_traffic(self):
        self.traffic.is_stopping = True
        self.running.result()

    def measure(self, label, event=lambda: None):
        """Returns the rate of requests from the event's start, for at least one period."""
        first, began_s = len(self.traffic.requests), time.monotonic()
        event()
        end_s = max(time.monotonic(), began_s + PERIOD_S)
        wait_until(lambda: self.running.done() or self.traffic.requests[-1][0] > end_s)
        if self.running.done():
            self.running.result()
        requests = self.traffic.requests[first:]
        rate = len(requests) / (requests[-1][0] - began_s)
        longest_s = max(length_s for _, length_s in requests)
        print(f"{label:<24}{rate:>8.0f} requests/s, the longest {longest_s * 1000:>6.1f} ms")
        self.assertLess(longest_s, STALL_S)
        return rate

    def restart(self, port):
        self.nodes[port].terminate()
        self.succeeds(self.nodes[port])
        count = self.traffic.chain_count
        wait_until(lambda: self.running.done() or self.traffic.chain_count > count + 10)
        self.start_node(port)

    def test_a_rolling_restart_stalls_and_fails_no_request_and_loses_no_block(self):
        self.measure("before")
        for number, port in enumerate(self.nodes, 1):
            self.measure(f"node {number} restarts", lambda port=port: self.restart(port))
        self.measure("after")
        self.stop_traffic()
        self.assertEqual(self.traffic.missing_count(), 0)
        figures = self.traffic.cache.stats()
        print(f"{figures.blocks} blocks kept, of which {figures.disk_hits} came from a disk")
        self.assertGreaterEqual(figures.disk_hits, FIRST_CHAINS * CHAIN_BLOCKS)

    def test_the_rate_stays_up_when_one_node_of_three_is_killed(self):
        before = self.measure("before")
        rates = [self.measure("a node is killed", next(iter(self.nodes.values())).kill)]
        self.assertEqual(self.stat(self.directory.address)["unreachable_nodes"], 1)
        while len(self.directory.listed_addresses()) == 3:
            self.assertLess(len(rates) * PERIOD_S, HANG_GUARD_S, "it is never taken off the roster")
            rates.append(self.measure("it is still listed"))
        rates.append(self.measure("it is off the roster"))
        self.stop_traffic()
        self.assertGreater(min(rates), before * LEAST_RATE_PART)
        self.assertGreater(self.traffic.cache.stats().unreachable, 0)


if __name__ == "__main__":
    unittest.main()
