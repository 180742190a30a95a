"""Every way to close delivers the sends that succeeded, or says that it could not."""

import asyncio
import signal
import subprocess

import quiesce
from python_harness import (
    LONG,
    PATIENCE_S,
    PairTest,
    Scripts,
    freeze,
    python_command,
    shm_address,
    wait_until,
)

COUNT = 100
SEND = f"for _ in range({COUNT}): peer.send(1, bytes(8000))"
BUSY_S = 0.1


class WithFrozenReceiver(Scripts, PairTest):
    """Its sockets hold only a part of the messages, so the rest are still with their sender."""

    def start_receiver(self, address="tcp://127.0.0.1:0"):
        self.receiver = self.start(f"""
            worker = quiesce.Worker(timeout={PATIENCE_S})
            print(worker.listen("{address}"), flush=True)
            while worker.next_event().kind.name != "PEER_DOWN":
                pass
            print(worker.stats().unexpected_count, flush=True)
        """)
        return self.receiver.stdout.readline().strip()

    def thaw(self):
        self.receiver.send_signal(signal.SIGCONT)

    def fill(self, worker):
        peer = worker.connect(self.start_receiver())
        freeze(self.receiver)
        for _ in range(COUNT):
            peer.send(1, bytes(8000))
        return peer

    def start_sender(self, ending):
        """Gives a process that has sent everything, and is about to end in this way."""
        script = f"""
            import asyncio, multiprocessing, os, sys
            def connect_and_send():
                global worker, peer
                worker = quiesce.Worker(linger=float(sys.argv[1]))
                peer = worker.connect("{self.start_receiver()}")
                print(flush=True)
                os.read(0, 1)
                {SEND}
                print(flush=True)
            async def leave_async():
                async with worker:
                    pass
            {ending}
        """
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [*python_command(script), str(self.linger)]
        sender = self.enterContext(subprocess.Popen(command, text=True, **pipes))
        self.addCleanup(sender.kill)
        sender.stdout.readline()
        freeze(self.receiver)
        print(file=sender.stdin, flush=True)
        sender.stdout.readline()
        return sender


ENDINGS = {
    "close": "connect_and_send(); worker.close(); os._exit(0)",
    "with a view": "connect_and_send(); view = worker.alloc(1); worker.close(); os._exit(0)",
    "async with": "connect_and_send(); asyncio.run(leave_async()); os._exit(0)",
    "collection": "connect_and_send(); del worker, peer; os._exit(0)",
    "exit": "connect_and_send()",
    "child's exit": "multiprocessing.get_context('fork').Process(target=connect_and_send).start()",
}


class Delivery(WithFrozenReceiver):
    linger = PATIENCE_S

    def test_busy_receiver_gets_everything(self):
        for name, ending in ENDINGS.items():
            with self.subTest(name):
                sender = self.start_sender(ending)
                self.assertRaises(subprocess.TimeoutExpired, sender.wait, BUSY_S)
                self.thaw()
                self.assertEqual(int(self.receiver.stdout.readline()), COUNT)
                self.assertEqual((sender.wait(PATIENCE_S), sender.stderr.read()), (0, ""))

    def test_exception_in_a_peers_block_ends_what_is_pending_and_delivers_the_rest(self):
        def thaw_once_the_send_has_ended():
            self.fails(quiesce.ClosedError, "CLOSED", pending.result, PATIENCE_S)
            self.thaw()

        with self.assertRaises(KeyError), self.fill(self.client) as peer:
            pending = self.pending(self.client, peer.send, 2, bytes(LONG))
            thawed = self.threads.submit(thaw_once_the_send_has_ended)
            raise KeyError
        thawed.result()
        self.assertEqual(int(self.receiver.stdout.readline()), COUNT)

    def test_exception_in_a_peers_block_does_not_wait_for_a_frozen_server(self):
        peer = self.client.connect(self.start_receiver())
        freeze(self.receiver)
        with self.assertRaises(TimeoutError) as caught, peer:
            peer.call("unanswered", timeout=0.01)
        self.assertFalse(hasattr(caught.exception, "__notes__"))

    def test_ctrl_c_ends_the_close_and_the_process(self):
        self.linger = 2 * PATIENCE_S
        for name in ("close", "with a view", "async with"):
            with self.subTest(name):
                default = "import signal; signal.signal(2, signal.default_int_handler); "
                sender = self.start_sender(default + ENDINGS[name])
                self.assertRaises(subprocess.TimeoutExpired, sender.wait, 3 * BUSY_S)
                sender.send_signal(signal.SIGINT)
                self.assertEqual(sender.wait(PATIENCE_S), -signal.SIGINT)
                self.assertIn("may not arrive", sender.stderr.read())

    def test_cancelled_close_leaves_the_loop_running_and_goes_on_delivering(self):
        async def close_briefly():
            async with asyncio.timeout(BUSY_S):
                await worker.close_async()

        worker = self.new_worker()
        self.fill(worker)
        self.assertRaises(TimeoutError, asyncio.run, close_briefly())
        self.thaw()
        self.assertEqual(int(self.receiver.stdout.readline()), COUNT)


class Loss(WithFrozenReceiver):
    linger = 0.05

    def test_close_raises_once(self):
        for size in (0, 1):
            worker = self.new_worker(linger=self.linger)
            view = worker.alloc(size) if size else None
            self.fill(worker)
            error = self.fails(quiesce.UnconfirmedError, "UNCONFIRMED", worker.close)
            self.assertIn(f"{COUNT} of its sends", str(error))
            worker.close()
            del view

    def test_exception_that_is_leaving_the_block_is_not_hidden(self):
        for is_peers in (False, True):
            worker = self.new_worker(linger=self.linger)
            peer = self.fill(worker)
            block = peer if is_peers else worker
            with self.assertRaises(KeyError) as caught, self.assertLogs("quiesce"), block:
                raise KeyError
            self.assertIn("Closing failed too", caught.exception.__notes__[0])

    def test_close_that_nobody_called_is_logged(self):
        for name in ("collection", "exit", "child's exit"):
            with self.subTest(name):
                self.assertIn(
                    "may not have arrived", self.start_sender(ENDINGS[name]).stderr.read()
                )

    def test_close_tells_of_a_dead_peers_losses_unless_its_event_did(self):
        for takes_event in (False, True):
            worker = self.new_worker()
            peer = worker.connect(self.start_receiver(shm_address()))
            freeze(self.receiver)
            peer.send(1, b"never read")
            self.receiver.kill()
            if takes_event:
                self.assertEqual(worker.next_event().unconfirmed, 1)
                worker.close()
            else:
                wait_until(lambda worker=worker: worker.stats().lanes == 0)
                self.fails(quiesce.UnconfirmedError, "UNCONFIRMED", worker.close)
