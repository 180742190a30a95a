"""One caller, or one large call, does not hold up the rest."""

import asyncio
import signal
import threading
from pathlib import Path

import quiesce
from python_harness import (
    LONG,
    PATIENCE_S,
    AsyncPairTest,
    OverTcp,
    PairTest,
    Scripts,
    freeze,
    is_exported,
    wait_until,
)
from quiesce import Reply


class FrozenCaller(Scripts, PairTest):
    def check(self, serve, make_reply):
        """The first caller is frozen before its reply, and the second gets the same buffer."""
        shared = bytearray(LONG)

        def fill(request):
            if request.body == b"a":
                freeze(frozen)
            shared[:] = request.body * LONG
            answered.set()
            return make_reply(shared)

        answered, into = threading.Event(), bytearray(LONG)
        calls = self.server.server({"fill": fill}, transfer_timeout=2 * PATIENCE_S)
        frozen = self.start(f"""
            into = bytearray({LONG})
            quiesce.Worker().connect("{self.bound}").call("fill", b"a", into=into)
            print(bytes(set(into)).decode())
        """)
        self.threads.submit(serve, calls)
        self.assertTrue(answered.wait(PATIENCE_S))
        self.peer.call("fill", b"b", into=into, timeout=PATIENCE_S / 4)
        self.assertEqual(set(into), set(b"b"))
        frozen.send_signal(signal.SIGCONT)
        return frozen.stdout.read().strip(), shared

    def test_serve_goes_on_and_the_reply_does_not_change(self):
        seen, _ = self.check(quiesce.Server.serve, lambda shared: Reply(attachment=shared))
        self.assertEqual(seen, "a")

    def test_reply_of_serve_async_does_not_change_behind_a_read_only_view(self):
        seen, _ = self.check(
            lambda calls: asyncio.run(calls.serve_async()),
            lambda shared: Reply(attachment=[b"", memoryview(shared).toreadonly()]),
        )
        self.assertEqual(seen, "a")

    def test_reply_that_is_not_copied_is_let_go_once_it_has_left(self):
        seen, shared = self.check(
            quiesce.Server.serve, lambda shared: Reply(attachment=shared, copy=False)
        )
        self.assertEqual(seen, "b")
        wait_until(lambda: not is_exported(shared))


class FrozenCallerOverTcp(OverTcp, FrozenCaller):
    pass


def private_bytes():
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10


class LargeRequests(PairTest):
    SIZE = 128 << 20

    def start_copy(self):
        """The copy's progress shows in the process's memory, since the original is in the pool."""
        calls = self.server.server({"size": lambda request: b"%d" % len(request.attachment)})
        before = private_bytes()
        serving = self.threads.submit(calls.serve)
        call = self.threads.submit(self.peer.call, "size", attachment=bytes(self.SIZE))
        return calls, serving, call, lambda: (private_bytes() - before) / self.SIZE

    def test_worker_goes_on_while_an_attachment_is_copied(self):
        for _ in range(10):
            calls, serving, call, progress = self.start_copy()
            seen = set()
            while not call.done():
                self.server.stats()
                seen.add(round(progress(), 2))
            self.assertEqual(int(call.result().body), self.SIZE)
            calls.close()
            serving.result()
            if sum(0.1 < part < 0.9 for part in seen) > 2:
                return
        self.fail("no other thread had a turn with the worker during a copy")

    def test_close_during_the_copy_ends_it(self):
        _, serving, call, progress = self.start_copy()
        wait_until(lambda: progress() > 0.1 or call.done())
        self.server.close()
        self.assertIsNone(serving.result(PATIENCE_S))


class CancelledServing(AsyncPairTest):
    async def test_callers_hear_at_once_of_requests_that_it_had_taken(self):
        barrier = asyncio.Barrier(4)

        async def hold(request):
            await barrier.wait()
            await asyncio.Future()

        serving = asyncio.create_task(self.server.server({"hold": hold}).serve_async())
        calls = [self.peer.call_async("hold", timeout=PATIENCE_S / 4) for _ in range(3)]
        endings = asyncio.gather(*calls, return_exceptions=True)
        await barrier.wait()
        serving.cancel()
        self.assertEqual([type(error) for error in await endings], [quiesce.CallError] * 3)
