"""Interrupts, cancels, threads, closes, exits and forks."""

import asyncio
import gc
import math
import os
import signal
import threading
import unittest
from concurrent.futures import ThreadPoolExecutor

import quiesce
from python_harness import (
    LONG,
    AsyncPairTest,
    PairTest,
    is_exported,
    run_script,
    shm_address,
    until,
    wait_until,
)
from quiesce import _native, _steps


def thread_ids():
    return set(os.listdir("/proc/self/task"))


class Blocking(PairTest):
    def interrupt(self, worker, target, call, *arguments):
        def once_pending():
            wait_until(lambda: worker.stats().operations > 0)
            signal.pthread_kill(target or threading.get_ident(), signal.SIGINT)

        previous = signal.signal(signal.SIGINT, signal.default_int_handler)
        self.addCleanup(signal.signal, signal.SIGINT, previous)
        with self.assertRaises(KeyboardInterrupt):
            self.threads.submit(once_pending)
            call(*arguments, timeout=math.inf)
        self.assertEqual(worker.stats().operations, 0)

    def test_interrupt_comes_after_the_completion(self):
        buffer = bytearray(4)
        self.interrupt(self.server, threading.get_ident(), self.server.recv_into, 1, buffer)
        self.assertEqual(self.server.stats().cancelled, 1)
        self.assertFalse(is_exported(buffer))
        self.peer.send(1, b"late")
        self.assertEqual((self.server.recv(1).data, buffer), (b"late", bytes(4)))

    def test_interrupt_that_another_thread_takes_ends_the_wait(self):
        self.interrupt(self.client, None, self.peer.send, 1, bytes(LONG))
        self.assertEqual(self.client.stats().cancelled, 1)

    def test_interrupted_connect_leaves_no_peer(self):
        worker = self.new_worker()
        self.interrupt(worker, threading.get_ident(), worker.connect, shm_address())
        self.assertEqual(worker.stats().peers, 0)

    def test_threads_share_a_worker(self):
        def echo(tag):
            for _ in range(100):
                self.caller.send(tag, self.server.recv(tag).data)

        def ask(tag):
            for turn in range(100):
                data = bytes([tag, turn]) * (LONG // 8 if turn % 25 == 0 else 1)
                self.peer.send(tag, data)
                answer = self.client.alloc(len(data))
                self.client.recv_into(tag, answer)
                self.assertEqual(bytes(answer), data)

        for future in [self.threads.submit(job, tag) for tag in range(6) for job in (echo, ask)]:
            future.result()

    def test_close_ends_what_is_pending_with_or_without_pool_buffers(self):
        for size in (0, 4096):
            worker, buffer = self.new_worker(), bytearray(4)
            view = worker.alloc(size) if size else None
            grant = worker.grant(b"granted", None)
            waits = [
                self.pending(worker, worker.recv_into, 1, buffer),
                self.pending(worker, worker.next_event),
                self.pending(worker, worker.connect, shm_address()),
            ]
            for closed in [self.threads.submit(worker.close) for _ in range(3)]:
                closed.result()
            self.assertFalse(grant.active)
            for wait in waits:
                self.fails(quiesce.ClosedError, "CLOSED", wait.result)
            self.assertFalse(is_exported(buffer))
            self.fails(quiesce.ClosedError, "CLOSED", worker.alloc, 1)
            del view

    def test_view_outlives_its_worker_whose_thread_ends_with_it(self):
        # Threads of earlier tests may still be ending, so a count of them all would say nothing.
        before = thread_ids()
        worker = quiesce.Worker()
        (own_thread,) = thread_ids() - before
        view = worker.alloc(LONG)
        view[:5] = b"alive"
        worker.close()
        del worker
        self.peer.send(1, view[:5])
        self.assertEqual(self.server.recv(1).data, b"alive")
        self.assertIn(own_thread, thread_ids())
        del view
        wait_until(lambda: own_thread not in thread_ids())

    def test_collected_worker_closes_once_its_peers_are_gone_too(self):
        peer = quiesce.Worker().connect(self.bound)
        gc.collect()
        peer.send(1, b"x")
        del peer
        kinds = [self.server.next_event().kind.name for _ in range(2)]
        self.assertEqual(kinds, ["PEER_UP", "PEER_DOWN"])


class SlowFence:
    """An operation that ignores cancels, as one does while its driver will not stop."""

    def __init__(self, operation):
        self.operation = operation

    def __getattr__(self, name):
        return getattr(self.operation, name)

    def cancel(self):
        pass


class Asynchronous(AsyncPairTest):
    async def test_thousands_of_operations_wait_together(self):
        tags = range(2000)
        receives = asyncio.gather(*(self.server.recv_async(tag) for tag in tags))
        await until(lambda: self.server.stats().operations == len(tags))
        await asyncio.gather(*(self.peer.send_async(tag, b"%d" % tag) for tag in reversed(tags)))
        self.assertEqual([int(message.data) for message in await receives], list(tags))

    async def test_every_form_of_transfer(self):
        memory, copy = bytearray(4), bytearray(4)
        async with quiesce.Worker() as worker, await worker.connect_async(self.bound) as peer:
            caller = (await self.server.next_event_async()).peer
            async with self.server.grant(memory, caller, write=True) as grant:
                await peer.write_async(quiesce.Remote(grant.export()), b"data", notify=1)
                await self.server.probe_async(1)
                await peer.read_async(quiesce.Remote(grant.export()), copy)
            await peer.flush_async()
            with self.assertRaises(TimeoutError):
                await worker.recv_async(1, timeout=0.001)
        self.assertEqual((memory, copy, is_exported(memory)), (b"data", b"data", False))

    async def test_cancel_comes_after_the_completion(self):
        buffer = bytearray(LONG)
        task = asyncio.create_task(self.peer.send_async(1, buffer))
        await self.server.probe_async(1)
        self.assertTrue(is_exported(buffer))
        while task.cancel():
            await asyncio.sleep(0)
        self.assertTrue(task.cancelled())
        stats = self.client.stats()
        self.assertEqual((stats.operations, stats.cancelled, is_exported(buffer)), (0, 1, False))

    async def test_task_outlasts_any_number_of_cancels_while_its_fence_does(self):
        buffer = bytearray(4)
        receive = _native.receive(self.server._engine, 0, self.caller._id, 1, 0, buffer)
        task = asyncio.create_task(_steps.run_async(_steps.perform(SlowFence(receive))))
        await until(receive.is_pending)
        for _ in range(10):
            self.assertTrue(task.cancel())
            await asyncio.sleep(0)
        self.assertTrue(receive.is_pending() and is_exported(buffer))
        receive.cancel()
        await asyncio.wait([task])
        self.assertTrue(task.cancelled())
        self.assertFalse(is_exported(buffer))

    async def test_abandoned_coroutine_stops_its_operation(self):
        buffer = bytearray(4)
        coroutine = self.server.recv_into_async(1, buffer)
        coroutine.send(None)
        self.assertEqual(self.server.stats().operations, 1)
        del coroutine
        self.assertEqual((self.server.stats().operations, is_exported(buffer)), (0, False))

    async def test_close_needs_no_thread_of_the_loops_executor(self):
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        receive = asyncio.create_task(asyncio.to_thread(self.server.recv, 1))
        await until(lambda: self.server.stats().operations == 1)
        await self.server.close_async()
        with self.assertRaises(quiesce.ClosedError):
            await receive

    async def test_loops_of_two_threads_share_a_worker(self):
        elsewhere = asyncio.to_thread(asyncio.run, self.server.recv_async(1))
        sends = [self.peer.send_async(tag, bytes([tag]) * LONG) for tag in (1, 2)]
        there, here, *_ = await asyncio.gather(elsewhere, self.server.recv_async(2), *sends)
        self.assertEqual((there.data[-1], here.data[-1]), (1, 2))


class Processes(unittest.TestCase):
    def test_exit_with_everything_under_way(self):
        script = f"""
            import asyncio, contextlib, threading
            worker, other = quiesce.Worker(), quiesce.Worker()
            peer = other.connect(worker.listen("{shm_address()}"))
            view = worker.alloc(1 << 20)
            kept = worker.grant(view, None), worker.register(bytearray(9)), other.cache_server(4096)
            def forever(call):
                while True:
                    with contextlib.suppress(quiesce.Error):
                        call()
            calls = (worker.server({{"a": lambda _: None}}).serve, lambda: peer.call("a"),
                     lambda: worker.recv_into(1, view), lambda: peer.send(1, bytes(1 << 20)))
            for call in calls:
                threading.Thread(target=forever, args=[call], daemon=True).start()
            while worker.stats().completions < 100:
                pass
            print("leaving")
        """
        self.assertEqual(run_script(script), ["leaving"])

    def test_server_may_go_while_its_closed_worker_drops_calls(self):
        script = f"""
            import asyncio
            async def close_with_calls_waiting(client):
                worker = quiesce.Worker()
                view, server = worker.alloc(1), worker.server({{"a": print}})
                peer = client.connect(worker.listen("{shm_address()}"))
                calls = [asyncio.create_task(peer.call_async("a")) for _ in range(20)]
                await asyncio.sleep(0)
                peer.send(1, b"follows the calls", confirm=True)
                worker.close()
                del server
                return await asyncio.gather(*calls, return_exceptions=True)
            with quiesce.Worker() as client:
                rounds = [asyncio.run(close_with_calls_waiting(client)) for _ in range(20)]
            print(*{{type(error).__name__ for errors in rounds for error in errors}})
        """
        self.assertEqual(run_script(script), ["PeerError"])

    def test_forked_child_cannot_use_or_harm_its_parents_worker(self):
        script = f"""
            import asyncio, os, sys, threading, warnings
            warnings.simplefilter("ignore", DeprecationWarning)
            worker, other = quiesce.Worker(), quiesce.Worker()
            address = worker.listen("{shm_address()}")
            peer = other.connect(address)
            view = worker.alloc(4096)
            grant = worker.grant(view, None)
            view[0] = 7
            waiter = threading.Thread(target=lambda: print(worker.recv(1).data.decode()))
            waiter.start()
            while worker.stats().operations < 2:
                pass
            if os.fork() == 0:
                print(view[0])
                view[0] = 9
                try:
                    peer.send(1, b"inherited")
                except quiesce.ClosedError:
                    print("refused", flush=True)
                grant.revoke()
                worker.close()
                with quiesce.Worker() as own, own.connect(address) as parent:
                    asyncio.run(parent.send_async(2, b"child"))
                sys.exit()
            status = os.wait()[1]
            peer.send(1, b"parent")
            waiter.join()
            print(status, view[0], grant.active, worker.recv(2).data.decode())
        """
        self.assertEqual(run_script(script), ["7", "refused", "parent", "0", "7", "True", "child"])
