"""A cancel, an interrupt or a timeout loses nothing that the method had already taken."""

import asyncio
import contextlib
import itertools
import os
import signal
import sys
import threading

import quiesce
from python_harness import LONG, PATIENCE_S, AsyncPairTest, OverTcp, PairTest, until, wait_until
from quiesce import Effect

HUGE = 48 << 20  # Its fetch takes many polls.


def interrupted_at(point, call):
    """Gives what `call` returns, or None if it came to that point where Python takes signals."""
    points = itertools.count()

    def profile(frame, event, argument):
        if event in ("call", "c_return") and next(points) == point:
            raise KeyboardInterrupt

    try:
        sys.setprofile(profile)
        result = call()
        point = -1
    except KeyboardInterrupt:
        result = None
    finally:
        sys.setprofile(None)
    return result


def interrupt_everywhere(call, check):
    for point in itertools.count():
        if (result := interrupted_at(point, call)) is not None:
            assert point > 10, "nothing was interrupted"
            return result
        check()


class Receiving:
    """Both ways to receive, as functions that give the message's bytes."""

    def forms(self, size):
        async def new_memory():
            return (await self.server.recv_async(1)).data

        async def own_memory():
            into = bytearray(size)
            return into[: (await self.server.recv_into_async(1, into)).size]

        return new_memory, own_memory

    async def started(self, receive):
        before = self.server.stats().operations
        task = asyncio.create_task(receive())
        await until(lambda: self.server.stats().operations > before)
        return task

    async def cancel(self, task):
        task.cancel()
        await asyncio.wait([task])
        self.assertTrue(task.cancelled())


class Asynchronous(Receiving, AsyncPairTest):
    def send_unseen(self, data):
        """The event loop does not run, so it cannot see that the operation has completed."""
        before = self.server.stats().completions
        sent = self.threads.submit(self.peer.send, 1, data)
        wait_until(lambda: self.server.stats().completions > before)
        return sent

    async def test_receive_that_has_matched_gives_its_message_back_in_order(self):
        for size in (0, 100, 4000, LONG):
            for receive in self.forms(LONG):
                data, task = os.urandom(size), await self.started(receive)
                sent = self.send_unseen(data)
                self.peer.send(1, b"second", confirm=True)
                await self.cancel(task)
                self.assertEqual(self.server.probe(1), quiesce.Envelope(self.caller, 1, size))
                self.assertEqual([await receive(), await receive()], [data, b"second"])
                sent.result()
        self.assertEqual(self.server.stats().unexpected_count, 0)

    async def test_message_goes_to_a_receive_that_is_pending_already(self):
        for size in (100, LONG):
            for first, second in itertools.product(self.forms(LONG), repeat=2):
                data = os.urandom(size)
                cancelled, waiting = await self.started(first), await self.started(second)
                sent = self.send_unseen(data)
                await self.cancel(cancelled)
                self.assertEqual(await waiting, data)
                sent.result()

    async def test_blocking_send_needs_no_turn_of_the_receivers_loop(self):
        data, into = os.urandom(LONG), bytearray(LONG)
        task = await self.started(lambda: self.server.recv_into_async(1, into))
        self.peer.send(1, data)
        self.peer.close()
        await self.cancel(task)
        into[:] = bytes(LONG)
        self.assertEqual(self.server.recv(1).data, data)

    async def test_cancel_during_the_fetch_leaves_the_send_waiting(self):
        data = os.urandom(LONG) * (HUGE // LONG)
        for receive in self.forms(HUGE):
            sent = self.threads.submit(self.peer.send, 1, data)
            self.server.probe(1)
            before = self.server.stats().slices
            task = asyncio.create_task(receive())
            while self.server.stats().slices == before:
                await asyncio.sleep(0)
            await self.cancel(task)
            self.assertTrue(await receive() == data)
            sent.result()

    async def test_message_that_does_not_fit_outlasts_a_cancel(self):
        small = (
            lambda: self.server.recv_async(1, max_size=3),
            lambda: self.server.recv_into_async(1, bytearray(3)),
        )
        for receive in small:
            task = await self.started(receive)
            self.send_unseen(b"too long")
            await self.cancel(task)
            self.assertEqual(self.server.recv(1).data, b"too long")

    async def test_long_message_that_was_cut_short_is_reported(self):
        task = await self.started(lambda: self.server.recv_into_async(1, bytearray(3)))
        self.peer.send(1, bytes(LONG))
        with self.assertLogs("quiesce", "WARNING"):
            await self.cancel(task)

    async def test_stream_under_short_timeouts_arrives_whole(self):
        messages = [b"%d" % number * (1 if number % 10 else 20_000) for number in range(300)]
        for receive in self.forms(LONG):
            sent = self.threads.submit(lambda: [self.peer.send(1, each) for each in messages])
            received, timeouts = [], itertools.cycle([0, 0, 1e-5, 1e-4, 0.01])
            async with asyncio.timeout(PATIENCE_S):
                while len(received) < len(messages):
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(next(timeouts)):
                            received.append(await receive())
            self.assertEqual(received, messages)
            sent.result()


class AsynchronousOverTcp(OverTcp, Asynchronous):
    pass


class Blocking(PairTest):
    def test_interrupt_at_any_point_leaves_the_message(self):
        into = bytearray(LONG)
        for size in (100, LONG):
            for receive in (lambda: self.server.recv(1), lambda: self.server.recv_into(1, into)):
                data = os.urandom(size)
                sent = self.threads.submit(self.peer.send, 1, data)
                self.server.probe(1)
                got = interrupt_everywhere(receive, lambda: self.server.probe(1, timeout=1))
                self.assertEqual(getattr(got, "data", into[:size]), data)
                sent.result()
        self.assertEqual(self.server.stats().unexpected_count, 0)

    def test_ctrl_c_as_the_message_arrives_leaves_it(self):
        def once_it_has_arrived(signal_number, frame):
            self.peer.send(1, b"kept", confirm=True)
            raise KeyboardInterrupt

        def interrupt(thread):
            wait_until(lambda: self.server.stats().operations > 0)
            signal.pthread_kill(thread, signal.SIGINT)

        previous = signal.signal(signal.SIGINT, once_it_has_arrived)
        self.addCleanup(signal.signal, signal.SIGINT, previous)
        for receive in (self.server.recv, lambda tag: self.server.recv_into(tag, bytearray(4))):
            self.threads.submit(interrupt, threading.get_ident())
            self.assertRaises(KeyboardInterrupt, receive, 1)
            self.assertEqual(self.server.recv(1, timeout=1).data, b"kept")

    def test_receive_that_runs_out_of_time_during_the_fetch_leaves_the_message(self):
        data, into = os.urandom(LONG) * (HUGE // LONG), bytearray(HUGE)
        sent = self.threads.submit(self.peer.send, 1, data)
        self.server.probe(1)
        for call, arguments in ((self.server.recv, [1]), (self.server.recv_into, [1, into])):
            error = self.fails(TimeoutError, "TIMED_OUT", call, *arguments, timeout=0)
            self.assertIs(error.effect, Effect.NONE)
        self.assertGreater(self.server.stats().slices, 0)
        self.assertTrue(self.server.recv(1).data == data)
        sent.result()


class BlockingOverTcp(OverTcp, Blocking):
    pass


class OtherMethods(PairTest):
    def test_interrupted_wait_for_an_event_leaves_the_event(self):
        self.peer.close()
        wait_until(lambda: self.server.stats().peers == 0)
        event = interrupt_everywhere(lambda: self.server.next_event(timeout=1), lambda: None)
        self.assertEqual((event.kind.name, event.peer, event.missed), ("PEER_DOWN", self.caller, 0))

    def test_connect_that_is_interrupted_at_any_point_leaves_no_peer(self):
        worker = self.new_worker()
        interrupt_everywhere(
            lambda: worker.connect(self.bound), lambda: self.assertEqual(worker.stats().peers, 0)
        )

    def test_pin_that_is_interrupted_at_any_point_leaves_no_lease(self):
        with self.server.cache_server(LONG) as node, self.client.cache(self.bound) as cache:
            cache.put(["block"], [b"bytes"])
            interrupt_everywhere(
                lambda: cache.pin(["block"], lifetime=2 * PATIENCE_S),
                lambda: wait_until(lambda: node.stats().leases == 0),
            )
