"""Atomic operations on granted memory."""

import asyncio
import signal
import unittest
from array import array

import numpy as np
import quiesce
from python_harness import AsyncPairTest, OverTcp, PairTest, Scripts, freeze, is_exported
from quiesce import Atomic


class Lending:
    def lend(self, memory, **access):
        self.grant = self.enterContext(self.server.grant(memory, None, **{"write": True, **access}))
        return quiesce.Remote(self.grant.export())


class Atomics(Lending, PairTest):
    def test_each_on_a_word_gives_the_old_value(self):
        words = array("Q", [0, 5, 0])
        remote = self.lend(words)
        self.assertEqual(self.peer.fetch_add(remote, 2, offset=8), 5)
        self.assertEqual(self.peer.fetch_add(remote, -8, offset=8), 7)
        self.assertEqual(self.peer.compare_swap(remote, 1, 3, offset=8), 2**64 - 1)
        self.assertEqual(self.peer.compare_swap(remote, -1, 4, offset=8), 2**64 - 1)
        self.assertEqual(self.peer.swap(remote, np.int64(9), offset=8), 4)
        self.assertEqual(words.tolist(), [0, 9, 0])

    def test_the_format_of_the_buffers_gives_the_type(self):
        for dtype in "bBhHiIlLqQfd":
            with self.subTest(dtype):
                before = np.array([[-1, 3], [100, 0]]).astype(dtype)
                operand = np.array([[2, -2], [100, 1]]).astype(dtype)
                target, old = before.copy(), np.empty_like(before)
                remote = self.lend(target)
                self.peer.atomic(remote, Atomic.MAX, operand, into=old)
                self.peer.atomic(remote, Atomic.SUM, operand)
                np.testing.assert_array_equal(old, before)
                np.testing.assert_array_equal(target, np.maximum(before, operand) + operand)

    def test_each_function_is_the_one_that_it_names(self):
        operand, compare = array("i", [6, 6, 0]), array("i", [3, 4, 5])
        results = {
            Atomic.STORE: [6, 6, 0],
            Atomic.SUM: [6, 10, 7],
            Atomic.PRODUCT: [0, 24, 0],
            Atomic.MIN: [0, 4, 0],
            Atomic.MAX: [6, 6, 7],
            Atomic.LOGICAL_AND: [0, 1, 0],
            Atomic.LOGICAL_OR: [1, 1, 1],
            Atomic.LOGICAL_XOR: [1, 0, 1],
            Atomic.AND: [0, 4, 0],
            Atomic.OR: [6, 6, 7],
            Atomic.XOR: [6, 2, 7],
            Atomic.STORE_BITS: [2, 4, 2],
            Atomic.STORE_IF_EQUAL: [0, 6, 7],
            Atomic.STORE_IF_UNEQUAL: [6, 4, 0],
            Atomic.STORE_IF_LESS: [0, 4, 0],
            Atomic.STORE_IF_LESS_OR_EQUAL: [0, 6, 0],
            Atomic.STORE_IF_GREATER: [6, 4, 7],
            Atomic.STORE_IF_GREATER_OR_EQUAL: [6, 6, 7],
        }
        self.assertEqual(set(Atomic) - set(results), {Atomic.LOAD})
        for function, expected in results.items():
            with self.subTest(function):
                remote, found = self.lend(array("i", [0, 4, 7])), array("i", [-1] * 3)
                compares = function.name.startswith("STORE_")
                self.peer.atomic(remote, function, operand, compare=compare if compares else None)
                self.peer.atomic(remote, Atomic.LOAD, into=found)
                self.assertEqual(found.tolist(), expected)

    def test_peers_on_two_transports_share_a_counter(self):
        counter = array("Q", [0])
        remote = self.lend(counter)
        peers = [self.peer, self.new_worker().connect(self.server.listen("tcp://127.0.0.1:0"))]
        olds = self.threads.map(lambda peer: peer.fetch_add(remote, 1), peers * 200)
        self.assertEqual(sorted(olds), list(range(400)))
        self.assertEqual(counter[0], 400)

    def test_a_wrong_target_is_an_error_with_no_effect(self):
        words = array("Q", [1, 2])
        add, remote = self.peer.fetch_add, self.lend(words)
        errors = [
            self.fails(quiesce.InvalidError, "INVALID", add, remote, 1, offset=4),
            self.fails(quiesce.AccessError, "OUT_OF_RANGE", add, remote, 1, offset=16),
        ]
        self.grant.revoke()
        errors.append(self.fails(quiesce.AccessError, "REVOKED", add, remote, 1))
        for access in ({"write": False}, {"read": False}):
            lent = self.lend(words, **access)
            errors.append(self.fails(quiesce.AccessError, "DENIED", add, lent, 1))
        self.assertIn("not aligned to 8 bytes", str(errors[0]))
        self.assertEqual({error.effect for error in errors}, {quiesce.Effect.NONE})
        self.assertEqual(words.tolist(), [1, 2])

    def test_wrong_arguments_are_refused(self):
        target = np.zeros(4)
        remote, ones, atomic = self.lend(target), np.ones(2), self.peer.atomic
        for kind, words, call in [
            (OverflowError, "between", lambda: self.peer.swap(remote, 2**64)),
            (OverflowError, "between", lambda: self.peer.swap(remote, 1, offset=-8)),
            (TypeError, "integer", lambda: self.peer.fetch_add(remote, 1.5)),
            (TypeError, "Atomic.SUM", lambda: atomic(remote, "sum", ones)),
            (TypeError, "an operand", lambda: atomic(remote, Atomic.SUM)),
            (TypeError, "no operand", lambda: atomic(remote, Atomic.LOAD, ones)),
            (TypeError, "needs `into`", lambda: atomic(remote, Atomic.LOAD)),
            (TypeError, "needs `compare`", lambda: atomic(remote, Atomic.STORE_IF_LESS, ones)),
            (TypeError, "take `compare`", lambda: atomic(remote, Atomic.SUM, ones, compare=ones)),
            (TypeError, "format", lambda: atomic(remote, Atomic.SUM, ones.astype(">f8"))),
            (TypeError, "format", lambda: atomic(remote, Atomic.SUM, ones.astype("f2"))),
            (ValueError, "contiguous", lambda: atomic(remote, Atomic.SUM, np.ones(4)[::2])),
            (ValueError, "differ", lambda: atomic(remote, Atomic.SUM, ones, into=np.ones(3))),
            (quiesce.InvalidError, "function", lambda: atomic(remote, Atomic.XOR, ones)),
            (BufferError, "writable", lambda: atomic(remote, Atomic.LOAD, into=b"fixed")),
        ]:
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                call()
        atomic(remote, Atomic.SUM, np.ones(0))
        self.assertFalse(target.any())


class AtomicsOverTcp(OverTcp, Atomics):
    pass


class AsyncAtomics(Lending, Scripts, AsyncPairTest):
    async def test_tasks_share_a_counter(self):
        counter = array("Q", [0])
        remote, peer = self.lend(counter), self.peer
        olds = await asyncio.gather(*(peer.fetch_add_async(remote, 1) for _ in range(300)))
        self.assertEqual(olds, list(range(300)))
        self.assertEqual(await peer.compare_swap_async(remote, 300, 7), 300)
        self.assertEqual(await peer.swap_async(remote, 8), 7)
        await peer.atomic_async(remote, Atomic.PRODUCT, array("Q", [3]))
        self.assertEqual(counter[0], 24)

    async def test_a_frozen_owner_costs_only_the_timeout(self):
        owner = self.start(
            """
            import sys
            worker = quiesce.Worker()
            grant = worker.grant(bytearray(8), None, write=True)
            print(worker.listen("tcp://127.0.0.1:0"), grant.export().hex(), flush=True)
            sys.stdin.read()
            """
        )
        address, ticket = owner.stdout.readline().split()
        peer, remote = self.client.connect(address), quiesce.Remote(bytes.fromhex(ticket))
        old = bytearray(b"\xff")
        freeze(owner)
        with self.assertRaises(quiesce.TimedOutError) as caught:
            await peer.atomic_async(remote, Atomic.SUM, b"\x05", into=old, timeout=0.05)
        self.assertIs(caught.exception.effect, quiesce.Effect.UNKNOWN)
        self.assertFalse(is_exported(old))
        owner.send_signal(signal.SIGCONT)
        self.assertEqual(await peer.fetch_add_async(remote, 0), 5)
        self.assertEqual(old, b"\xff")


if __name__ == "__main__":
    unittest.main()
