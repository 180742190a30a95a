"""Someone on the path between two hosts, and a key that is replaced under load."""

import itertools
import random
import signal
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import quiesce
from cli_harness import HANG_GUARD_S, MIB, noise, read_until, wait_until
from hosts import DeploymentTest, Proxy

OLD_KEY, NEW_KEY = b"1" * 64 + b"\n", b"2" * 64 + b"\n"
BLOCK = noise(MIB // 4)


class OnThePath(DeploymentTest):
    """The client, the relay and the node each have a network namespace."""

    def connect(self, *node_options, **options):
        node = self.host()
        self.serve(node, f"tcp://{node.address}:7471", *node_options)
        self.seen = bytearray()
        self.damage = None
        self.relay = Proxy((node.address, 7471), self.tamper)
        self.addCleanup(self.relay.close)
        self.enterContext(self.host().entered())
        self.worker = self.enterContext(
            quiesce.Worker(
                key_file=self.key_file, lane_timeout=0.2, timeout=HANG_GUARD_S, **options
            )
        )
        return self.worker.cache(f"tcp://{self.relay.address}", node_timeout=HANG_GUARD_S)

    def tamper(self, chunk, from_client):
        self.seen += chunk
        if self.damage and self.damage[1] == from_client and len(chunk) > 1000:
            (change, _), self.damage = self.damage, None
            return change(bytearray(chunk))
        return chunk

    def put_and_fetch(self, cache, key):
        fetched = bytearray(len(BLOCK))
        cache.put([key], [BLOCK])
        self.assertTrue(cache.fetch([key], [fetched])[0])
        self.assertTrue(fetched == BLOCK)

    def test_the_relay_sees_no_key_and_no_payload(self):
        self.put_and_fetch(self.connect(encryption="off"), "the name of a block")
        self.assertGreater(len(self.seen), 2 * len(BLOCK))
        for secret in (b"the name of a block", BLOCK[:16], BLOCK[-16:], b"qs.cache"):
            self.assertFalse(secret in self.seen, secret)

    def test_it_would_if_both_ends_trusted_the_network(self):
        self.put_and_fetch(self.connect("--encryption", "off", encryption="off"), "a name")
        self.assertTrue(b"a name" in self.seen and BLOCK[:16] in self.seen)

    def test_damage_costs_a_lane_and_no_request(self):
        chance = random.Random(1)

        def flip(chunk):
            chunk[chance.randrange(len(chunk))] ^= 1 << chance.randrange(8)
            return chunk

        def drop(chunk):
            return chunk[: chance.randrange(len(chunk))]

        def repeat(chunk):
            return chunk + chunk

        def replay(_):
            return self.seen[1000:20000]

        cache = self.connect()
        self.put_and_fetch(cache, "first")
        damages = 3 * list(itertools.product((flip, drop, repeat, replay), (True, False)))
        for number, damage in enumerate(damages, 1):
            self.damage = damage
            self.put_and_fetch(cache, f"block {number}")
            self.assertIsNone(self.damage)
            wait_until(
                lambda number=number: cache.stats() and self.worker.stats().lane_failures >= number
            )
        self.assertGreater(self.worker.stats().damaged_lanes, 0)


class Rotation(DeploymentTest):
    def test_three_nodes_and_their_client_change_keys_and_no_request_fails(self):
        self.key_file.write_bytes(OLD_KEY)
        directory = self.start_redis(self.host())
        nodes = [
            self.serve(host, f"{host.address}:7471", "--directory", directory, "--threads", 2)
            for host in (self.host(), self.host(), self.host())
        ]
        worker = self.enterContext(quiesce.Worker(key_file=self.key_file, timeout=HANG_GUARD_S))
        cache = worker.cache(directory)
        self.rounds = 0
        stop = threading.Event()
        load = self.enterContext(ThreadPoolExecutor()).submit(self.load, cache, stop)
        self.addCleanup(stop.set)

        def let_load_run():
            rounds = self.rounds
            wait_until(lambda: self.rounds > rounds + 3 or load.done())

        for keys in (OLD_KEY + NEW_KEY, NEW_KEY + OLD_KEY, NEW_KEY):
            self.key_file.write_bytes(keys)
            for node, _ in nodes:
                let_load_run()
                node.send_signal(signal.SIGUSR1)
                read_until(node, "now has")
                read_until(node, "now has")
            worker.reload_key()
        let_load_run()
        stop.set()
        load.result()
        self.assertGreaterEqual(worker.stats().lane_failures, len(nodes))
        self.assertEqual(cache.stats().unreachable, 0)

        with quiesce.Worker(key=OLD_KEY) as stranger:
            for _, address in nodes:
                self.assertEqual(worker.connect(address).info().privacy, "encrypted")
                with self.assertRaisesRegex(quiesce.Error, "has a different key"):
                    stranger.connect(address)

    def load(self, cache, stop):
        while not stop.is_set():
            keys = [f"{self.rounds} {index}" for index in range(24)]
            blocks = [key.encode() * 2000 for key in keys]
            fetched = [bytearray(len(block)) for block in blocks]
            self.assertEqual(cache.put(keys, blocks).succeeded, len(keys))
            self.assertEqual(cache.fetch(keys, fetched).succeeded, len(keys))
            self.assertTrue(fetched == blocks)
            self.rounds += 1


if __name__ == "__main__":
    unittest.main()
