"""The package on RDMA, under tests/guest/with-verbs. NumPy is too slow to import in the guest."""

import asyncio
import mmap
import os
import re
import tempfile
import unittest
from pathlib import Path

import quiesce
from python_harness import LONG, PairTest, is_exported


def pinned_kib():
    return int(re.search(r"VmPin:\s+(\d+)", Path("/proc/self/status").read_text())[1])


class Verbs(PairTest):
    def address(self):
        return f"rdma://{os.environ['QUIESCE_TEST_RDMA_HOST']}:0"

    def new_worker(self, **options):
        return super().new_worker(key=b"the key of this test", **options)

    def check_messages(self, data):
        self.peer.send(1, b"short")
        self.assertEqual(self.server.recv(1).data, b"short")
        sent, pooled = self.threads.submit(self.peer.send, 2, data), self.server.alloc(LONG)
        self.server.recv_into(2, pooled)
        sent.result()
        self.assertEqual(bytes(pooled), data)
        self.fails(TimeoutError, "TIMED_OUT", self.peer.send, 3, data, timeout=0.01)

    def check_cancels(self, data):
        async def cancel_once_received():
            task = asyncio.create_task(self.server.recv_into_async(4, bytearray(LONG)))
            await asyncio.sleep(0)
            self.peer.send(4, data)
            task.cancel()
            await asyncio.wait([task])
            self.assertTrue(task.cancelled())

        asyncio.run(cancel_once_received())
        sent = self.threads.submit(self.peer.send, 5, data)
        self.server.probe(5)
        self.fails(TimeoutError, "TIMED_OUT", self.server.recv, 5, timeout=0)
        self.assertEqual([self.server.recv(tag).data for tag in (4, 5)], [data, data])
        sent.result()

    def check_grant(self, data):
        memory, copy = bytearray(LONG), bytearray(LONG)
        with self.client.register(copy), self.server.grant(memory, None, write=True) as grant:
            remote = quiesce.Remote(grant.export())
            self.peer.write(remote, data)
            self.peer.read(remote, copy)
        with self.assertRaises(quiesce.AccessError):
            self.peer.write(remote, b"late")
        self.assertEqual((memory, copy, is_exported(memory)), (data, data, False))

    def check_call(self, data):
        into = bytearray(LONG)
        with self.server.server(
            {"echo": lambda call: quiesce.Reply(b"", call.attachment)}
        ) as calls:
            self.threads.submit(calls.serve)
            asyncio.run(self.peer.call_async("echo", attachment=data, into=into))
        self.assertEqual(into, data)

    def check_cache(self, data):
        into = bytearray(LONG)
        with self.server.cache_server(2 * LONG), self.client.cache(self.bound) as cache:
            cache.put(["block"], [data])
            self.assertEqual(cache.fetch(["block"], [into]).succeeded, 1)
        self.assertEqual(into, data)

    def check_read_only_mapping(self, data):
        size = 16 << 20  # Far more than any lane that opens meanwhile pins.
        with tempfile.TemporaryFile() as file:
            file.write(data)
            file.truncate(size)
            mapping = mmap.mmap(file.fileno(), size, prot=mmap.PROT_READ)
        before = pinned_kib()
        with self.client.register(mapping):
            self.assertGreater(pinned_kib() - before, (size >> 10) // 2)
            sent = self.threads.submit(self.peer.send, 6, memoryview(mapping)[:LONG])
            self.assertEqual(self.server.recv(6).data, data)
            sent.result()
        self.assertLess(pinned_kib() - before, (size >> 10) // 2)

    def check_forked_child(self, data):
        child = os.fork()
        if child == 0:
            try:
                with quiesce.Worker(key=b"the key of this test") as worker:
                    worker.connect(self.bound).send(7, data)
                os._exit(0)
            finally:
                os._exit(1)
        self.assertEqual(self.server.recv(7).data, data)
        self.assertEqual(os.waitpid(child, 0)[1], 0)

    def test_every_kind_of_transfer(self):
        self.assertEqual(self.peer.info().transport, "rdma")
        for check in (
            self.check_messages,
            self.check_cancels,
            self.check_grant,
            self.check_call,
            self.check_cache,
            self.check_read_only_mapping,
            self.check_forked_child,
        ):
            with self.subTest(check.__name__):
                check(os.urandom(LONG))


if __name__ == "__main__":
    unittest.main()
