"""The cache's client and server."""

import asyncio
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import quiesce
from python_harness import (
    LONG,
    PATIENCE_S,
    AsyncPairTest,
    PairTest,
    is_exported,
    python_command,
    shm_address,
    until,
    wait_until,
)
from quiesce import Status

MEMORY = 16 << 20


def statuses(blocks):
    return [block.status.name for block in blocks]


class Blocking(PairTest):
    def setUp(self):
        super().setUp()
        self.node = self.server.cache_server(MEMORY)
        self.cache = self.client.cache(self.bound)

    def test_each_block_has_its_own_result(self):
        self.assertTrue(all(self.cache.put([b"a", "b", b"d"], [b"1", b"22", [b"4", b"444"]])))
        self.assertEqual(statuses(self.cache.put([b"b"], [b"other"])), ["EXISTS"])
        keys = ["a", "b", "c", "d"]
        found = self.cache.exists(keys)
        self.assertEqual([block.size for block in found], [1, 2, 0, 4])
        self.assertEqual((found.succeeded, found.leading, found[-1].holder), (3, 2, self.bound))
        self.assertEqual(list(self.cache.prefix(keys)), found[:2])
        self.assertEqual(self.cache.exists(keys, namespace="other").succeeded, 0)

        buffers = [bytearray(1), bytearray(2), bytearray(3), [bytearray(3), bytearray(1)]]
        self.assertEqual(statuses(self.cache.fetch(keys, buffers)), ["OK", "OK", "NOT_FOUND", "OK"])
        self.assertEqual(buffers, [b"1", b"22", bytes(3), [b"444", b"4"]])
        self.assertEqual(statuses(self.cache.delete(["a", "c"])), ["OK", "NOT_FOUND"])
        self.assertEqual(len(self.cache.prefix(keys)), 0)
        for stats in (self.cache.stats(), self.node.stats()):
            self.assertEqual((stats.blocks, stats.bytes, stats.hits, stats.misses), (2, 6, 3, 1))

    def test_thousands_of_blocks_scatter_over_pages(self):
        random = np.random.default_rng(1)
        layers = [random.random((3000, 2, width)) for width in (4, 8, 16)]
        copies = [np.zeros_like(layer) for layer in layers]
        keys, pages = [b"%d" % index for index in range(3000)], random.permutation(3000)
        self.cache.put(keys, layers, pages=range(3000))
        self.assertEqual(self.cache.fetch(keys, copies, pages=pages).succeeded, 3000)
        for layer, copy in zip(layers, copies, strict=True):
            np.testing.assert_array_equal(copy[pages], layer)
        whole = np.zeros((2, 56))
        self.cache.fetch(keys[:1], whole, pages=[1])
        self.assertEqual(whole[1].tobytes(), b"".join(layer[0].tobytes() for layer in layers))

    def test_failed_batch_says_which_blocks_succeeded(self):
        kind = quiesce.TooBigError
        error = self.fails(kind, "TOO_BIG", self.cache.put, ["a", "b"], [b"12", bytes(2 * MEMORY)])
        self.assertEqual(statuses(error.blocks), ["OK", "TOO_BIG"])
        error = self.fails(kind, "TRUNCATED", self.cache.fetch, ["a"], [bytearray(1)])
        self.assertEqual(error.blocks[0].size, 2)
        self.assertIs(pickle.loads(pickle.dumps(error)).status, Status.TRUNCATED)

    def test_lease_holds_blocks_until_it_is_closed_or_dropped(self):
        data, into = os.urandom(LONG) * 12, bytearray(12 * LONG)
        self.cache.put(["a"], [data])
        with self.cache.pin(["a", "missing"], lifetime=PATIENCE_S) as lease:
            self.assertEqual(statuses(lease.blocks), ["OK", "NOT_FOUND"])
            self.cache.delete(["a"])
            self.fails(quiesce.TryAgainError, "AGAIN", self.cache.put, ["b"], [data])
            lease.renew()
            self.assertEqual(lease.fetch([into, bytearray(1)]).succeeded, 1)
        self.assertTrue(into == data)
        self.fails(quiesce.ClosedError, "STALE", lease.renew)
        wait_until(lambda: self.node.stats().leases == 0)
        self.cache.put(["b"], [data])
        self.assertTrue(self.cache.pin(["b"], lifetime=60).blocks[0])
        wait_until(lambda: self.node.stats().leases == 0)

    def test_lapsed_lease_gives_no_bytes(self):
        self.cache.put(["a"], [b"1"])
        lease = self.cache.pin(["a"], lifetime=0.1)
        wait_until(lambda: self.node.stats().expired_leases == 1)
        self.fails(quiesce.AccessError, "EXPIRED", lease.fetch, [bytearray(1)])

    def test_wrong_batches_are_named(self):
        table = np.zeros((2, 8))
        cases = [
            (TypeError, "not one key", lambda: self.cache.exists("key")),
            (TypeError, "key 1 must", lambda: self.cache.exists([b"a", 7])),
            (ValueError, "256 bytes", lambda: self.cache.exists([bytes(256)])),
            (ValueError, "null", lambda: self.cache.exists([b"a"], namespace="a\0b")),
            (ValueError, "0 buffers for 1", lambda: self.cache.fetch([b"a"], [])),
            (ValueError, "2 pages for 1", lambda: self.cache.put([b"a"], table, pages=[0, 1])),
            (IndexError, "no page 2", lambda: self.cache.fetch([b"a"], table, pages=[2])),
            (IndexError, "no page -1", lambda: self.cache.fetch([b"a"], table, pages=[-1])),
            (ValueError, "twice", lambda: self.cache.fetch([b"a", b"b"], table, pages=[0, 0])),
            (quiesce.TooBigError, "65536", lambda: self.cache.exists([b"a"] * 65537)),
        ]
        for kind, text, call in cases:
            with self.subTest(text), self.assertRaisesRegex(kind, text):
                call()
        self.assertEqual(len(self.cache.fetch([], [])), 0)
        self.cache.close()
        error = self.fails(quiesce.ClosedError, "CLOSED", self.cache.exists, [b"a"])
        self.assertIs(error.blocks[0].status, Status.CLOSED)

    def start_redis(self):
        port = self.new_worker()
        with port:
            number = port.listen("tcp://127.0.0.1:0").rpartition(":")[2]
        redis = ["redis-server", "--bind", "127.0.0.1", "--port", number, "--save", ""]
        process = self.enterContext(subprocess.Popen(redis, stdout=subprocess.PIPE, text=True))
        self.addCleanup(process.kill)
        self.assertTrue(any("Ready to accept" in line for line in process.stdout))
        return process, f"redis://127.0.0.1:{number}"

    def test_copies_outlive_their_node_and_the_directory(self):
        redis, directory = self.start_redis()
        nodes = []
        for worker in (self.new_worker(), self.new_worker()):
            address = worker.listen(shm_address())
            nodes.append((worker, worker.cache_server(LONG, directory=directory, address=address)))
            wait_until(lambda: nodes[-1][1].stats().listed_nodes)
        cache, keys = self.client.cache(directory), [f"key {number}" for number in range(20)]
        stored = cache.put(keys, [key.encode() for key in keys], replicas=2)
        self.assertEqual({block.copies for block in stored}, {2})
        self.assertEqual((cache.stats().blocks, cache.trouble), (40, None))
        redis.kill()
        redis.wait()
        nodes[0][0].close()
        buffers = [bytearray(len(key)) for key in keys]
        self.assertEqual(cache.fetch(keys, buffers).succeeded, 20)
        self.assertEqual(buffers, [key.encode() for key in keys])
        self.assertIn("directory", cache.trouble)
        self.assertEqual(cache.stats().unreachable_nodes, 1)
        wait_until(lambda: nodes[1][1].trouble)
        with self.assertRaisesRegex(ValueError, "directory"):
            self.cache.put(["a"], [b"1"], replicas=2)

    def test_disk_keeps_blocks_when_the_node_or_its_worker_closes(self):
        file = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/var/tmp"))) / "blocks"
        blocks = [os.urandom(100_000) for _ in range(30)]
        keys = [bytes([number]) for number in range(len(blocks))]
        for start in (0, 10, 20):
            with self.new_worker() as worker:
                node = worker.cache_server(1 << 19, disk=file, disk_bytes=16 << 20)
                cache = self.client.cache(worker.listen(shm_address()))
                buffers = [bytearray(len(block)) for block in blocks[:start]]
                self.assertEqual(cache.fetch(keys[:start], buffers).succeeded, start)
                self.assertEqual(buffers, blocks[:start])
                self.assertEqual((node.stats().disk_hits, node.disk_trouble), (start, None))
                cache.put(keys[start : start + 10], blocks[start : start + 10])
                if start == 0:
                    node.close()

    def test_directory_names_the_holder(self):
        directory, worker = self.start_redis()[1], self.new_worker()
        address = worker.listen(shm_address())
        with worker.cache_server(LONG, directory=directory, address=address):
            self.client.cache(address).put(["a"], [b"1"])
            cache = self.client.cache(directory)
            wait_until(lambda: cache.prefix(["a"]))
            self.assertEqual(cache.fetch(["a"], [bytearray(1)])[0].holder, address)

    def test_benchmark_reports_what_it_fetched(self):
        program = Path(__file__).parents[2] / "bench" / "python_fetch.py"
        options = ["--blocks", "8", "--size", "4096", "--rounds", "2"]
        figures = json.loads(
            subprocess.check_output([sys.executable, "-B", program, self.bound, *options])
        )
        self.assertGreater(figures["mib_per_s"], 0)
        self.assertEqual((self.node.stats().hits, self.node.stats().blocks), (3 * 8, 0))


class FrozenHolder(AsyncPairTest):
    async def test_fetch_that_timed_out_or_was_cancelled_never_writes_later(self):
        script = """
            worker = quiesce.Worker()
            node = worker.cache_server(16 << 20)
            print(worker.listen("tcp://127.0.0.1:0"), flush=True)
            input()
        """
        pipe = subprocess.PIPE
        holder = self.enterContext(
            subprocess.Popen(python_command(script), stdin=pipe, stdout=pipe)
        )
        self.addCleanup(holder.kill)
        cache = self.client.cache(holder.stdout.readline().decode().strip())
        data, late, cancelled, later = os.urandom(LONG), *(bytearray(LONG) for _ in range(3))
        await cache.put_async(["a"], [data])
        async with await cache.pin_async(["a"], lifetime=60) as lease:
            holder.send_signal(signal.SIGSTOP)
            os.waitpid(holder.pid, os.WUNTRACED)
            with self.assertRaises(TimeoutError):
                await lease.fetch_async([late], timeout=0.02)
            task = asyncio.create_task(lease.fetch_async([cancelled]))
            await until(lambda: is_exported(cancelled))
            task.cancel()
            await asyncio.wait([task])
            self.assertFalse(is_exported(late) or is_exported(cancelled))
            holder.send_signal(signal.SIGCONT)
            await lease.fetch_async([later])
        self.assertTrue(later == data and late == cancelled == bytes(LONG))
