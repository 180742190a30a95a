"""What needs the guest's own links and kernel. It runs under tests/guest/run."""

import os
import re
import subprocess
import threading
import time
import unittest
from pathlib import Path

import quiesce

from tests.soak.links import guest_lanes

FLAPS = 20
HANG_GUARD_S = 60
SIZES = (8, 3000, 100_000)
OPTIONS = {"key": b"the key of this test", "lane_timeout": 0.4}


class Guest(unittest.TestCase):
    def setUp(self):
        self.lane = guest_lanes()[0]
        self.server = self.enterContext(quiesce.Worker(**OPTIONS))
        self.client = self.enterContext(quiesce.Worker(**OPTIONS))
        # With no listener on shared memory, a plain address leads to RDMA.
        bound = self.server.listen(f"rdma://{self.lane.server_host}:0")
        address = bound.removeprefix("rdma://")
        self.server.listen(f"tcp://{address}")
        self.peer = self.client.connect(address)
        self.crossed = 0
        self.failure = None
        self.stopping = threading.Event()

    def keep_busy(self):
        try:
            while not self.stopping.is_set():
                data = os.urandom(SIZES[self.crossed % len(SIZES)])
                sender = threading.Thread(target=self.peer.send, args=(1, data))
                sender.start()
                self.assertEqual(self.server.recv(1).data, data)
                sender.join()
                self.crossed += 1
        except BaseException as failure:
            self.failure = failure

    def await_traffic_on(self, transport):
        limit = time.monotonic() + HANG_GUARD_S
        goal = None
        while goal is None or self.crossed < goal:
            self.assertIsNone(self.failure)
            self.assertLess(time.monotonic(), limit, f"no traffic on {transport}")
            if self.peer.info().transport != transport:
                goal = None
            elif goal is None:
                goal = self.crossed + len(SIZES) + 1
            time.sleep(0.02)

    def test_traffic_moves_to_tcp_and_back_each_time_the_only_rdma_lane_is_cut(self):
        # TCP then takes loopback, so that the cut leaves it alone.
        rule = "pref 5 ipproto tcp lookup local"
        subprocess.run(f"ip rule add {rule}".split(), check=True)
        self.addCleanup(subprocess.run, f"ip rule delete {rule}".split(), check=True)
        self.addCleanup(self.lane.from_client.heal)
        load = threading.Thread(target=self.keep_busy)
        load.start()
        try:
            for _ in range(FLAPS):
                self.await_traffic_on("rdma")
                self.lane.from_client.cut()
                self.await_traffic_on("tcp")
                self.assertGreater(self.lane.from_client.dropped_packets(), 0)
                self.lane.from_client.heal()
            self.await_traffic_on("rdma")
        finally:
            self.stopping.set()
            load.join()
        self.assertIsNone(self.failure)
        self.assertGreaterEqual(self.peer.info().lane_failures, FLAPS)

    def test_a_pool_that_is_pinned_has_huge_pages(self):
        def huge_kib():
            rollup = Path("/proc/self/smaps_rollup").read_text()
            return int(re.search(r"ShmemPmdMapped:\s+(\d+)", rollup)[1])

        before = huge_kib()
        self.client.alloc(8 << 20)
        self.assertGreaterEqual(huge_kib() - before, 6 << 10)


if __name__ == "__main__":
    unittest.main()
