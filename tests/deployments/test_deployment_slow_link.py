"""Work that moves through a slow link fails only by its own deadline."""

import time
import unittest
from concurrent.futures import ThreadPoolExecutor

import quiesce
from cli_harness import MIB, noise
from hosts import DeploymentTest

LEASE_S = 0.4
NODE_TIMEOUT_S = 0.4
DEADLINE_S = 60


class SlowLink(DeploymentTest):
    def setUp(self):
        super().setUp()
        self.directory = self.start_redis(self.host())
        self.node = self.host()
        options = ("--directory", self.directory, "--max-lease", f"{LEASE_S}s")
        self.address = self.serve(self.node, "0.0.0.0:7471", *options)[1]

    def assert_took_long(self, start):
        self.assertGreater(time.monotonic() - start, 2 * LEASE_S, "the link was not slow")

    def test_many_clients_put_and_get_through_one_link(self):
        blocks = [noise(2 * MIB + number) for number in range(6)]
        files = [self.file_of(block, f"block{len(block)}") for block in blocks]
        self.node.limit_rate("80mbit")
        for action in ("put", "get"):
            start = time.monotonic()
            words = ("cache", action, self.address, "--timeout", f"{DEADLINE_S}s")
            suffix = ".copy" if action == "get" else ""
            for client in [self.start(*words, file.name, f"{file}{suffix}") for file in files]:
                self.succeeds(client)
            self.assert_took_long(start)
        for file, block in zip(files, blocks, strict=True):
            self.assert_holds(file.with_suffix(".copy"), block)

    def test_requests_that_queue_behind_their_own_clients_blocks_succeed(self):
        worker = self.enterContext(quiesce.Worker(timeout=DEADLINE_S, key_file=self.key_file))
        cache = worker.cache(self.directory, node_timeout=NODE_TIMEOUT_S)
        threads = self.enterContext(ThreadPoolExecutor())
        large, small = noise(3 * MIB), noise(1000)
        cache.put(["small"], [small])
        self.node.limit_rate("20mbit")

        def use_small_until_done(work):
            start = time.monotonic()
            while not work.done():
                room = bytearray(len(small))
                with cache.pin(["small"]) as lease:
                    lease.renew()
                    self.assertEqual(lease.fetch([room]).leading, 1)
                self.assertEqual(room, small)
            self.assertEqual(work.result().leading, 1)
            self.assert_took_long(start)

        copy = bytearray(len(large))
        use_small_until_done(threads.submit(cache.put, ["large"], [large]))
        use_small_until_done(threads.submit(cache.fetch, ["large"], [copy]))
        self.assertTrue(copy == large)


class SlowCaller(DeploymentTest):
    def test_an_attachment_and_a_reply_that_move_outlast_the_transfer_timeout(self):
        host = self.host()
        host.limit_rate("8mbit")
        data, copy = noise(MIB), bytearray(MIB)
        with host.entered():
            server = self.enterContext(quiesce.Worker(key_file=self.key_file))
            address = server.listen("0.0.0.0:0")
        handlers = {"echo": lambda request: quiesce.Reply(attachment=request.attachment)}
        calls = server.server(handlers, transfer_timeout=0.5)
        client = self.enterContext(quiesce.Worker(timeout=DEADLINE_S, key_file=self.key_file))
        peer = client.connect(address)
        start = time.monotonic()
        with ThreadPoolExecutor() as threads:
            threads.submit(calls.serve)
            with calls:
                peer.call("echo", attachment=data, into=copy)
        self.assertGreater(time.monotonic() - start, 3 * 0.5, "the link was not slow")
        self.assertTrue(copy == data)


if __name__ == "__main__":
    unittest.main()
