"""Servers that die, and that come back."""

import unittest

import quiesce
from python_harness import LONG, PATIENCE_S, Scripts, shm_address, tcp_address, wait_until


class Restarts(Scripts, unittest.TestCase):
    def start_server(self, address, answer):
        server = self.start(f"""
            worker = quiesce.Worker()
            calls = worker.server({{"who": lambda _: {answer!r}}})
            print(worker.listen("{address}"), flush=True)
            calls.serve()
        """)
        server.stdout.readline()
        return server

    def connect_and_kill(self, address, **options):
        server = self.start_server(address, b"old")
        worker = quiesce.Worker(timeout=PATIENCE_S, peer_timeout=2 * PATIENCE_S, **options)
        peer = self.enterContext(worker).connect(address)
        self.assertEqual(peer.call("who").body, b"old")
        server.kill()
        server.wait()
        return worker, peer

    def test_first_call_after_a_restart_reaches_the_new_server(self):
        for address in (shm_address(), tcp_address()):
            _, peer = self.connect_and_kill(address)
            self.start_server(address, b"new")
            self.assertEqual(peer.call("who").body, b"new")
            self.assertFalse(peer.info().refusing)

    def test_caller_may_choose_not_to_wait_for_a_peer_that_is_refusing(self):
        worker, peer = self.connect_and_kill(tcp_address())
        wait_until(lambda: peer.info().refusing)
        self.assertRaises(quiesce.TimedOutError, peer.call, "who", timeout=0.01)
        remote = quiesce.Remote((grant := worker.grant(bytearray(1), None, write=True)).export())
        for call, *arguments in (
            (peer.call, "who"),
            (peer.send, 1, b""),
            (peer.read, remote, bytearray(1)),
            (peer.write, remote, b"x"),
            (lambda **options: worker.recv(1, peer=peer, **options),),
            (lambda **options: worker.recv_into(1, bytearray(1), peer=peer, **options),),
            (lambda **options: worker.probe(1, peer=peer, **options),),
        ):
            with self.assertRaises(quiesce.PeerError) as caught:
                call(*arguments, fail_fast=True)
            self.assertIs(caught.exception.status, quiesce.Status.UNREACHABLE)
        grant.revoke()

    def test_receive_fails_fast_while_it_fetches_from_a_sender_that_has_died(self):
        sender = self.start(f"""
            worker = quiesce.Worker()
            print(worker.listen("tcp://127.0.0.1:0"), flush=True)
            worker.next_event().peer.send(1, bytes({LONG}))
        """)
        worker = self.enterContext(quiesce.Worker(timeout=PATIENCE_S / 4))
        worker.connect(sender.stdout.readline().strip())
        worker.probe(1)
        sender.kill()
        sender.wait()
        self.assertRaises(quiesce.PeerError, worker.recv, 1, fail_fast=True)

    def test_worker_that_fails_fast_hears_of_the_death_at_once(self):
        worker, peer = self.connect_and_kill(tcp_address(), fail_fast=True)
        event = worker.next_event()
        self.assertEqual((event.peer, event.status), (peer, quiesce.Status.UNREACHABLE))
