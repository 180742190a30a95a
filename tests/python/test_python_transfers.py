"""Messages, peers, memory and grants."""

import math
import os
import pickle
import re
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import quiesce
from python_harness import LONG, PairTest, is_exported, shm_address, wait_until
from quiesce import Effect, EventKind, Remote, Status

KEPT_EVENTS = 4096


class Transfers(PairTest):
    def test_short_message_has_its_sender_tag_and_bytes(self):
        self.peer.send(0x1234, b"hello", confirm=True)
        self.assertEqual(self.server.probe(0x1234), quiesce.Envelope(self.caller, 0x1234, 5))
        message = self.server.recv(0x1200, ignore=0xFF, peer=self.caller)
        self.assertEqual((message.peer, message.tag, message.data), (self.caller, 0x1234, b"hello"))
        message.peer.send(1, b"")
        self.assertEqual(self.client.recv(1).data, b"")

    def test_long_message_gathers_and_scatters_arrays(self):
        source = np.arange(LONG, dtype=np.float32).reshape(4, -1)
        halves = [np.zeros(LONG // 2, np.float32), self.server.alloc(2 * LONG)]
        sent = self.threads.submit(self.peer.send, 1, list(source))
        self.assertEqual(self.server.recv_into(1, halves).size, source.nbytes)
        sent.result()
        self.assertEqual(b"".join(halves), source.tobytes())

    def test_message_that_does_not_fit_is_consumed(self):
        for _ in range(2):
            self.peer.send(1, b"too long")
        kind = quiesce.TooBigError
        short = self.fails(kind, "TRUNCATED", self.server.recv_into, 1, bytearray(3))
        over = self.fails(kind, "TOO_BIG", self.server.recv, 1, max_size=3)
        self.assertEqual((short.effect, over.effect), (Effect.CONSUMED, Effect.CONSUMED))
        self.assertEqual(self.server.stats().unexpected_count, 0)

    def test_timed_out_receive_leaves_its_buffer_and_the_later_message(self):
        buffer = bytearray(4)
        error = self.fails(TimeoutError, "TIMED_OUT", self.server.recv_into, 1, buffer, timeout=0)
        self.assertIs(error.effect, Effect.NONE)
        self.assertFalse(is_exported(buffer))
        self.peer.send(1, b"late")
        self.assertEqual((self.server.recv(1).data, buffer), (b"late", bytes(4)))

    def test_pending_send_holds_the_callers_own_memory(self):
        data = bytearray(LONG)
        sent = self.pending(self.client, self.peer.send, 1, data)
        self.assertTrue(is_exported(data))
        self.server.recv(1)
        sent.result()
        self.assertFalse(is_exported(data))

    def test_reads_and_writes_go_where_their_offsets_say(self):
        memory = bytearray(os.urandom(LONG))
        with self.server.grant(memory, self.caller, write=True) as grant:
            remote = Remote(grant.export())
            self.assertEqual((remote.size, remote.readable, remote.writable), (LONG, True, True))
            pieces = [bytearray(10), bytearray(LONG - 15)]
            self.peer.read(remote, pieces, offset=5)
            self.assertEqual(b"".join(pieces), memory[5:])
            self.peer.write(remote, [b"ab", b"cd"], offset=[100, 0], notify=9)
            self.server.recv(9)
            self.assertEqual((memory[100:102], memory[:2]), (b"ab", b"cd"))
            self.assertTrue(is_exported(memory))
        self.assertFalse(is_exported(memory))
        self.fails(quiesce.AccessError, "REVOKED", grant.export)
        with self.assertRaises(quiesce.AccessError):
            self.peer.read(remote, bytearray(1))

    def test_grant_refuses_what_it_does_not_allow(self):
        grant = self.server.grant(b"constant", None)
        remote = Remote(grant.export())
        self.fails(quiesce.AccessError, "DENIED", self.peer.write, remote, b"x")
        self.fails(quiesce.AccessError, "OUT_OF_RANGE", self.peer.read, remote, bytearray(9))
        grant.renew(0.001)
        wait_until(lambda: not grant.active)
        self.fails(quiesce.AccessError, "EXPIRED", grant.renew, 1)

    def test_close_is_an_event_at_the_other_side(self):
        self.assertEqual(self.peer.info().transport, self.bound.split(":")[0])
        self.caller.keep()
        with self.peer:
            self.peer.send(1, b"last")
            self.peer.flush()
        self.peer.close()
        event = self.server.next_event()
        self.assertEqual(
            (event.kind, event.peer, event.status),
            (EventKind.PEER_DOWN, self.caller, Status.PEER_CLOSED),
        )
        self.assertEqual(self.server.recv(1).data, b"last")
        self.fails(quiesce.ClosedError, "STALE", self.peer.send, 1, b"")
        self.fails(ConnectionError, "PEER_CLOSED", self.caller.send, 1, b"")
        self.fails(TimeoutError, "TIMED_OUT", self.server.next_event, timeout=0.001)


class TransfersOverTcp(Transfers):
    def address(self):
        return "tcp://127.0.0.1:0"


class Events(PairTest):
    def test_events_that_nobody_took_in_time_are_counted(self):
        for _ in range(KEPT_EVENTS // 2 + 5):
            self.client.connect(self.bound).close()
        wait_until(lambda: self.server.stats().peers == 1)
        # This peer's event follows all the others.
        self.client.connect(self.bound).send(1, b"")
        last, events = self.server.recv(1).peer, []
        while not events or events[-1].peer != last:
            events.append(self.server.next_event())
        self.assertGreaterEqual(events[0].missed, 9)
        self.assertEqual(len(events) + sum(event.missed for event in events), KEPT_EVENTS + 11)


class Memory(PairTest):
    def test_pool_buffer_goes_back_with_its_last_view(self):
        worker = self.new_worker(pool_bytes=4 << 20)
        array = np.frombuffer(worker.alloc(3 << 20), np.uint8)[5:]
        self.fails(quiesce.TryAgainError, "AGAIN", worker.alloc, 3 << 20)
        self.fails(quiesce.TooBigError, "TOO_BIG", worker.alloc, 5 << 20)
        del array
        self.assertEqual(worker.stats().pool_used_bytes, 0)

    def test_region_stays_exported_and_cannot_close_under_an_operation(self):
        memory = bytearray(4096)
        with self.server.register(memory) as region:
            received = self.pending(self.server, self.server.recv_into, 1, memory)
            self.fails(quiesce.Error, "BUSY", region.close)
            self.peer.send(1, b"x")
            received.result()
            self.assertTrue(is_exported(memory))
        self.assertFalse(is_exported(memory))

    def test_dropped_grant_is_revoked(self):
        memory = bytearray(8)
        remote = Remote(self.server.grant(memory, self.caller, write=True).export())
        self.assertFalse(is_exported(memory))
        with self.assertRaises(quiesce.AccessError):
            self.peer.write(remote, b"late")
        self.assertEqual(memory, bytes(8))


class BadInput(PairTest):
    def test_wrong_arguments_are_named_and_start_nothing(self):
        held = bytearray(8)
        grant = self.server.grant(held, None)
        remote = Remote(grant.export())
        cases = [
            (TypeError, "bytes-like", lambda: self.peer.send(1, "text")),
            (ValueError, "contiguous", lambda: self.peer.send(1, np.zeros(LONG)[::2])),
            (ValueError, "backwards", lambda: self.peer.send(1, np.zeros(8)[::-1])),
            (BufferError, "writable", lambda: self.client.recv_into(1, b"constant")),
            (BufferError, "writable", lambda: self.client.grant(b"x", None, write=True)),
            (OverflowError, "-1 is not", lambda: self.peer.send(-1, b"")),
            (OverflowError, "2..32", lambda: quiesce.Worker(max_peers=2**32)),
            (ValueError, "seconds", lambda: self.peer.send(1, b"", timeout=-1)),
            (ValueError, "seconds", lambda: self.client.recv(1, timeout=math.nan)),
            (ValueError, "another worker", lambda: self.server.recv(1, peer=self.peer)),
            (ValueError, "1 offsets", lambda: self.peer.read(remote, [held] * 2, offset=[0])),
            (TypeError, "Remote", lambda: self.peer.read(grant.export(), held)),
            (ValueError, "grant", lambda: Remote(b"nonsense")),
            (ValueError, "ftp", lambda: self.client.connect("ftp://nonsense")),
            (ValueError, "16", lambda: quiesce.Worker(key=b"short")),
        ]
        for kind, text, call in cases:
            with self.subTest(text), self.assertRaisesRegex(kind, text):
                call()
        self.assertEqual(self.client.stats().operations, 0)

    def test_keys_must_match(self):
        address = self.new_worker(key=b"a" * 16).listen(shm_address())
        self.assertTrue(self.new_worker(key=b"a" * 16).connect(address).info().up)
        self.fails(quiesce.PeerError, "REFUSED", self.client.connect, address)

    def test_environment_names_the_default_key_file(self):
        address = self.new_worker(key=b"a" * 16).listen(shm_address())
        path = Path(self.enterContext(tempfile.TemporaryDirectory()), os.fsdecode(b"key\xff"))
        path.write_bytes(b"a" * 16)
        self.enterContext(mock.patch.dict(os.environ, QUIESCE_KEY_FILE=str(path)))
        self.assertTrue(self.new_worker().connect(address).info().up)
        self.assertTrue(self.new_worker(key_file=path).connect(address).info().up)
        self.fails(quiesce.PeerError, "REFUSED", self.new_worker(key=b"b" * 16).connect, address)
        self.fails(quiesce.PeerError, "REFUSED", self.new_worker(key_file="").connect, address)

    def test_worker_with_none_for_its_timeout_has_the_default(self):
        worker = self.enterContext(quiesce.Worker(timeout=None))
        event = self.pending(worker, worker.next_event)
        self.client.connect(worker.listen(shm_address()))
        self.assertIs(event.result().kind, EventKind.PEER_UP)

    def test_error_survives_a_pickle(self):
        error = self.fails(TimeoutError, "TIMED_OUT", self.client.recv, 1, timeout=0)
        copy = pickle.loads(pickle.dumps(error))
        self.assertEqual(
            (type(copy), str(copy), copy.status), (type(error), str(error), error.status)
        )

    def test_status_and_kind_take_numbers_of_a_later_version(self):
        for kind, number in ((quiesce.Status, -200), (EventKind, 200)):
            member = kind(number)
            self.assertEqual((member.name, member.value), ("UNKNOWN", number))
            self.assertIs(pickle.loads(pickle.dumps(member)), member)
            self.assertNotIn(member, [*kind, kind(number + 1)])
            self.assertRaises(ValueError, kind, "text")

    def test_statuses_are_those_of_the_library(self):
        header = Path(__file__).parents[2] / "include" / "quiesce" / "status.h"
        declared = re.findall(r"QS_(\w+) = (-?\d+)", header.read_text())
        self.assertEqual([(status.name, str(status.value)) for status in Status], declared)
