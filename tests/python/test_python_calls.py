"""Remote calls, with plain and async handlers."""

import asyncio
import math
import os
import threading
import time

import quiesce
from python_harness import (
    LONG,
    PATIENCE_S,
    AsyncPairTest,
    PairTest,
    is_exported,
    shm_address,
    until,
    wait_until,
)
from quiesce import CallError, Effect, Reply, Response


def echo(request):
    return Reply(request.body, request.attachment)


def refuse(request):
    raise CallError("no such user", code=404)


class Plain(PairTest):
    def serve(self, threads=1, **handlers):
        self.calls = self.server.server(handlers)
        self.serving = [self.threads.submit(self.calls.serve) for _ in range(threads)]

    def test_bodies_and_attachments_go_both_ways(self):
        self.serve(echo=echo, nothing=lambda request: None)
        for size in (0, 10, LONG):
            data, into = os.urandom(size), bytearray(LONG)
            response = self.peer.call("echo", b"body", attachment=[data[:3], data[3:]], into=into)
            self.assertEqual((response, into[:size]), (Response(b"body", size), data))
        self.assertEqual(self.peer.call("nothing").body, b"")
        self.calls.close()
        self.assertIsNone(self.serving[0].result(PATIENCE_S))

    def test_request_describes_its_call_and_outlives_it(self):
        seen = []
        self.serve(note=seen.append)
        self.peer.call("note", b"one", attachment=b"two", timeout=1000)
        self.peer.call("note", timeout=math.inf)
        first, second = seen
        self.assertEqual(
            (first.peer, first.method, first.body, first.attachment),
            (self.caller, "note", b"one", b"two"),
        )
        self.assertAlmostEqual(first.deadline, time.monotonic() + 1000, delta=PATIENCE_S)
        self.assertEqual(second.deadline, math.inf)
        self.assertIsInstance(first.attachment, memoryview)
        self.assertTrue(first.attachment.readonly)

    def test_failures_reach_the_caller_and_serving_goes_on(self):
        self.serve(echo=echo, refuse=refuse, crash=lambda _: {}["secret"], text=lambda _: "text")
        error = self.fails(CallError, "FAILED", self.peer.call, "refuse")
        self.assertEqual(error.code, 404)
        self.assertIn("no such user", str(error))
        for method, kind in (("crash", "KeyError"), ("text", "TypeError")):
            with self.assertLogs("quiesce") as log:
                error = self.fails(CallError, "FAILED", self.peer.call, method)
                wait_until(lambda: log.records)
            self.assertIn(kind, str(error))
            self.assertNotIn("secret", str(error))
        missing = self.fails(quiesce.Error, "NO_METHOD", self.peer.call, "missing")
        self.assertIs(missing.effect, Effect.NONE)
        self.fails(quiesce.TooBigError, "TOO_BIG", self.peer.call, "echo", bytes(65537))
        self.fails(quiesce.TooBigError, "TRUNCATED", self.peer.call, "echo", attachment=b"x")
        self.assertEqual(self.peer.call("echo", bytes(65536)).body, bytes(65536))

    def test_threads_serve_side_by_side(self):
        barrier = threading.Barrier(3, timeout=PATIENCE_S)
        self.serve(threads=3, meet=lambda request: bytes([barrier.wait()]))
        calls = [self.threads.submit(self.peer.call, "meet") for _ in range(3)]
        self.assertEqual({call.result().body[0] for call in calls}, {0, 1, 2})
        self.server.close()
        self.assertEqual([each.result(PATIENCE_S) for each in self.serving], [None] * 3)

    def test_call_that_ends_before_its_turn_is_skipped(self):
        seen = []
        calls = self.server.server({"note": seen.append}, max_calls=1)
        self.fails(TimeoutError, "TIMED_OUT", self.peer.call, "note", b"expired", timeout=0.02)
        self.peer.send(1, b"follows the cancel", confirm=True)
        self.threads.submit(calls.serve)
        self.peer.call("note", b"live")
        self.assertEqual([request.body for request in seen], [b"live"])

    def test_call_near_its_deadline_times_out_or_has_its_handlers_answer(self):
        def call_repeatedly():
            endings = set()
            for timeout in [2 ** (step / 4) * 1e-6 for step in range(60)] * 3 + [PATIENCE_S]:
                try:
                    endings.add(self.peer.call("echo", b"body", timeout=timeout).body)
                except TimeoutError:
                    endings.add("timed out")
            return endings

        self.serve(echo=echo)
        for caller in [self.threads.submit(call_repeatedly) for _ in range(4)]:
            self.assertEqual(caller.result(), {b"body", "timed out"})

    def test_worker_with_no_free_slot_still_serves(self):
        worker = self.new_worker(max_operations=8)
        peer = self.client.connect(worker.listen(shm_address()))
        calls = worker.server({"echo": echo})
        grants = []
        with self.assertRaises(quiesce.TryAgainError):
            while True:
                grants.append(worker.grant(b"x", None))
        self.threads.submit(calls.serve)
        self.assertEqual([peer.call("echo", b"x").body for _ in range(3)], [b"x"] * 3)

    def test_wrong_servers_are_refused(self):
        async def later(request):
            pass

        self.fails(ValueError, "INVALID", self.server.server, {"x" * 65: echo})
        self.fails(ValueError, "INVALID", self.server.server, {"": echo})
        with self.server.server({"later": later}) as calls:
            self.fails(quiesce.Error, "BUSY", self.server.server, {})
            self.assertRaisesRegex(TypeError, "serve_async", calls.serve)


class Asynchronous(AsyncPairTest):
    def serve(self, **handlers):
        return asyncio.create_task(self.server.server(handlers).serve_async())

    async def test_async_handlers_run_side_by_side_with_plain_ones(self):
        barrier = asyncio.Barrier(20)

        async def meet(request):
            await barrier.wait()
            return request.body

        serving = self.serve(meet=meet, echo=echo)
        bodies = [bytes([index]) for index in range(20)]
        responses = await asyncio.gather(*(self.peer.call_async("meet", body) for body in bodies))
        self.assertEqual([response.body for response in responses], bodies)
        data, into = os.urandom(LONG), bytearray(LONG)
        await self.peer.call_async("echo", attachment=data, into=into)
        self.assertEqual(into, data)
        await self.server.close_async()
        self.assertIsNone(await serving)

    async def test_handler_learns_of_a_cancel_and_ends_with_its_server(self):
        held, ended, into = [], [], bytearray(8)

        async def hold(request):
            held.append(request)
            try:
                await asyncio.Future()
            finally:
                ended.append(request)

        serving = self.serve(hold=hold)
        call = asyncio.create_task(self.peer.call_async("hold", into=into))
        await until(lambda: held)
        self.assertFalse(held[0].abandoned)
        call.cancel()
        await asyncio.wait([call])
        self.assertFalse(is_exported(into))
        await until(lambda: held[0].abandoned)
        serving.cancel()
        await asyncio.wait([serving])
        self.assertEqual((serving.cancelled(), ended), (True, held))
