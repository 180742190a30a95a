"""Channels, drains and overload, with servers that are real processes."""

import asyncio
import collections
import signal
import threading
import unittest

import quiesce
from python_harness import (
    PATIENCE_S,
    AsyncPairTest,
    PairTest,
    Scripts,
    freeze,
    shm_address,
    tcp_address,
    until,
    wait_until,
)

SERVER = """
    import os, signal
    with quiesce.Worker() as worker:
        server = worker.server({"who": lambda request: b"%d" % os.getpid()})
        signal.signal(signal.SIGTERM, lambda *_: server.start_drain())
        print(worker.listen("ADDRESS"), flush=True)
        server.serve()
"""
CALLERS = 6


class Fleet(Scripts, unittest.TestCase):
    """Threads call three servers without a pause."""

    new_address = staticmethod(tcp_address)

    def serve(self, address):
        process = self.start(SERVER.replace("ADDRESS", address))
        self.assertEqual(process.stdout.readline().strip(), address)
        return process

    def setUp(self):
        self.addresses = [self.new_address() for _ in range(3)]
        self.servers = [self.serve(address) for address in self.addresses]
        worker = self.enterContext(quiesce.Worker(timeout=PATIENCE_S))
        self.channel = worker.channel(self.addresses)
        self.answers, self.failures = collections.Counter(), []
        self.stop = threading.Event()
        self.callers = [threading.Thread(target=self.call_on) for _ in range(CALLERS)]
        for caller in self.callers:
            caller.start()
        self.addCleanup(self.finish)
        self.await_answers(self.servers)

    def call_on(self):
        while not self.stop.is_set():
            try:
                self.answers[int(self.channel.call("who").body)] += 1
            except quiesce.Error as error:
                self.failures.append(error)

    def finish(self):
        self.stop.set()
        for caller in self.callers:
            caller.join()

    def await_answers(self, servers):
        goals = {server.pid: self.answers[server.pid] + 50 for server in servers}
        wait_until(lambda: all(self.answers[pid] >= goal for pid, goal in goals.items()))

    def first(self):
        return next(it for it in self.channel.servers() if it.address == self.addresses[0])

    def test_a_rolling_restart_fails_no_call(self):
        for number, address in enumerate(self.addresses):
            self.servers[number].terminate()
            self.assertEqual(self.servers[number].wait(PATIENCE_S), 0)
            self.servers[number] = self.serve(address)
            self.await_answers(self.servers)
        self.finish()
        self.assertEqual(self.failures, [])
        self.assertGreater(self.channel.stats().retries, 0)

    def test_a_freeze_and_a_kill_touch_only_the_calls_that_are_there(self):
        freeze(self.servers[0])
        wait_until(lambda: self.first().state is quiesce.ServerState.SILENT)
        self.await_answers(self.servers[1:])
        self.assertIn(self.first().in_flight, range(1, CALLERS // 3 + 2))
        self.servers[0].send_signal(signal.SIGCONT)
        self.await_answers(self.servers)
        self.assertEqual(self.failures, [])

        freeze(self.servers[0])
        wait_until(lambda: self.first().state is quiesce.ServerState.SILENT)
        stuck = self.first().in_flight
        self.servers[0].kill()
        wait_until(lambda: len(self.failures) >= stuck)
        self.await_answers(self.servers[1:])
        self.finish()
        self.assertEqual(
            [error.effect for error in self.failures], [quiesce.Effect.UNKNOWN] * stuck
        )
        self.assertIs(self.first().state, quiesce.ServerState.DOWN)


class FleetOnSharedMemory(Fleet):
    new_address = staticmethod(shm_address)


class Channels(PairTest):
    def serve(self, worker, handlers, **options):
        server = worker.server(handlers, **options)
        self.addCleanup(server.close)
        return server, self.threads.submit(server.serve)

    def test_a_call_is_that_of_a_peer(self):
        def reverse(request):
            if not request.body:
                raise quiesce.CallError("no body", code=7)
            return quiesce.Reply(request.body[::-1], attachment=bytes(request.attachment)[::-1])

        self.serve(self.server, {"reverse": reverse})
        into = bytearray(9000)
        with self.client.channel(f" {self.bound},\n") as channel:
            response = channel.call("reverse", b"ab", attachment=b"xy" * 4000, into=into)
            self.assertEqual((response.body, into[:8000]), (b"ba", b"yx" * 4000))
            error = self.fails(
                quiesce.CallError, "FAILED", channel.call, "reverse", idempotent=True
            )
            self.assertEqual((error.code, channel.stats().retries), (7, 0))
            self.assertRaises(ValueError, channel.call, "reverse", hedge=True)
            self.assertIn("quiesce_channel_calls_total 2\n", self.client.metrics())
        self.fails(quiesce.ClosedError, "CLOSED", channel.call, "reverse")
        self.assertNotIn("quiesce_channel", self.client.metrics())
        self.fails(quiesce.InvalidError, "BAD_ADDRESS", self.client.channel, [])

    def test_a_hedge_gets_past_a_handler_that_blocks(self):
        release = threading.Event()
        self.addCleanup(release.set)
        other = self.new_worker()
        self.serve(self.server, {"get": lambda _: release.wait() and b"slow"})
        self.serve(other, {"get": lambda _: b"quick"})
        channel = self.client.channel([self.bound, other.listen(shm_address())], hedge_after=0.001)
        wait_until(lambda: channel.stats().healthy == 2)
        for _ in range(4):
            self.assertEqual(channel.call("get", idempotent=True, hedge=True).body, b"quick")
        self.assertGreater(channel.stats().hedges, 0)

    def test_calls_behind_a_busy_handler_are_refused_as_overloaded(self):
        begun, release = threading.Event(), threading.Event()
        self.addCleanup(release.set)
        self.serve(
            self.server, {"wait": lambda _: begun.set() or (release.wait() and None)}, max_wait=0.2
        )
        first = self.pending(self.client, self.peer.call, "wait")
        self.assertTrue(begun.wait(PATIENCE_S))
        error = self.fails(quiesce.OverloadedError, "OVERLOADED", self.peer.call, "wait")
        self.assertIs(error.effect, quiesce.Effect.NONE)
        release.set()
        first.result()

    def test_a_drain_waits_for_a_handler_and_ends_serving(self):
        begun, release = threading.Event(), threading.Event()
        self.addCleanup(release.set)
        server, serving = self.serve(
            self.server, {"wait": lambda _: begun.set() or (release.wait() and b"done")}
        )
        call = self.pending(self.client, self.peer.call, "wait")
        self.assertTrue(begun.wait(PATIENCE_S))
        server.start_drain()
        drain = self.pending(self.server, server.drain)
        wait_until(lambda: self.status_of("missing") is quiesce.Status.DRAINING)
        self.assertFalse(drain.done() or serving.done())
        release.set()
        self.assertEqual(
            (call.result().body, drain.result(), serving.result()), (b"done", None, None)
        )

    def status_of(self, method):
        with self.assertRaises(quiesce.Error) as caught:
            self.peer.call(method)
        return caught.exception.status

    def test_several_workers_serve_one_address(self):
        workers = [self.new_worker() for _ in range(3)]
        for number, worker in enumerate(workers):
            self.serve(worker, {"who": lambda _, number=number: bytes([number])})
        channel = self.client.channel(quiesce.listen_shared(workers, "127.0.0.1:0"), connections=3)
        wait_until(lambda: channel.stats().healthy == 3)
        self.assertEqual({channel.call("who").body[0] for _ in range(3)}, {0, 1, 2})
        self.fails(quiesce.InvalidError, "INVALID", quiesce.listen_shared, [], "127.0.0.1:0")
        self.fails(
            quiesce.InvalidError, "INVALID", quiesce.listen_shared, workers[:1] * 2, "127.0.0.1:0"
        )

    def test_a_worker_serves_calls_and_a_cache(self):
        with self.server.cache_server(1 << 20):
            self.serve(self.server, {"hello": lambda _: b"hi"})
            cache = self.client.cache(self.bound)
            cache.put(["key"], [b"block"])
            self.assertEqual(self.peer.call("hello").body, b"hi")
            self.assertEqual(len(cache.prefix(["key"])), 1)


class Turns(AsyncPairTest):
    async def test_a_callers_backlog_does_not_hold_up_another(self):
        order = []
        server = self.server.server({"note": lambda request: order.append(request.body)})
        polite = self.new_worker().connect(self.bound)
        calls = [asyncio.create_task(self.peer.call_async("note", b"flood")) for _ in range(100)]
        await until(lambda: "quiesce_server_calls 100\n" in self.server.metrics())
        calls.append(asyncio.create_task(polite.call_async("note", b"polite")))
        await until(lambda: "quiesce_server_calls 101\n" in self.server.metrics())
        serving = asyncio.create_task(server.serve_async())
        await asyncio.gather(*calls)
        await server.drain_async()
        await serving
        self.assertEqual((order.index(b"polite"), len(order)), (1, 101))
