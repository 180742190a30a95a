"""Paged transfers, and tensors of any dtype and stride."""

import asyncio
import unittest

import numpy as np
import quiesce
from python_harness import AsyncPairTest, OverTcp, PairTest, Scripts, freeze, run_script

LAYERS = 6


class Tensor:
    """Offers DLPack and nothing else, as most frameworks' tensors do."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


def numbers(*shape, seed=1):
    return np.random.default_rng(seed).integers(1, 1 << 15, shape, np.uint16)


class Lending:
    def lend(self, arrays):
        grant = self.enterContext(self.server.grant(arrays, self.caller, write=True))
        return quiesce.Remote(grant.export())


class Pages(Lending, PairTest):
    def test_pages_move_both_ways_between_any_layouts(self):
        layouts = [
            lambda pages: np.zeros((pages, 2, 4, 8), np.uint16),
            lambda pages: np.zeros((2, pages, 4, 8), np.uint16).swapaxes(0, 1),
            lambda pages: np.zeros((4, 2, 2 * pages, 8), np.uint16).transpose(2, 1, 0, 3)[::2],
        ]
        here, there = np.array([4, 0, 2]), [1, 8, 5]
        for number, (ours, theirs) in enumerate(
            zip(layouts, layouts[1:] + layouts[:1], strict=True)
        ):
            with self.subTest(number):
                granted = [theirs(9) for _ in range(LAYERS)]
                local = [ours(5) for _ in range(LAYERS)]
                expected = numbers(LAYERS, 9, 2, 4, 8)
                for array, values in zip(granted, expected, strict=True):
                    array[:] = values
                remote = self.lend([Tensor(array) for array in granted])

                self.peer.read_pages(remote, local, here, there)
                np.testing.assert_array_equal(np.stack(local)[:, here], expected[:, there])
                self.assertFalse(np.stack(local)[:, [1, 3]].any())

                self.peer.write_pages(remote, [Tensor(each) for each in local], [0], [7], notify=3)
                self.server.recv(3)
                expected[:, 7] = expected[:, 8]
                np.testing.assert_array_equal(np.stack(granted), expected)

    def test_a_strided_tensor_is_its_items_in_order_in_any_operation(self):
        source = numbers(6, 10)
        into = np.zeros((5, 6), np.uint16)
        self.peer.send(1, Tensor(source[::2, 2:7]))
        self.server.recv_into(1, Tensor(into.T[:3]))
        np.testing.assert_array_equal(into.T[:3], source[::2, 2:7])

        halves = [np.zeros((2, 4), np.uint16)[:, :2] for _ in range(2)]
        self.peer.read(self.lend(source[:, :2]), halves, offset=[16, 0])
        np.testing.assert_array_equal(halves, [source[4:, :2], source[:2, :2]])

    def test_mistakes_are_named_before_anything_moves(self):
        granted = [numbers(4, 8), numbers(4, 8)]
        remote = self.lend(granted)
        fortran = self.lend(np.asfortranarray(numbers(4, 8)))
        local = [np.zeros((4, 8), np.uint16) for _ in range(2)]
        scattered = np.zeros((4, 4, 4, 4), np.uint16)[:, ::3, ::3, ::3]
        read, write = self.peer.read_pages, self.peer.write_pages
        cases = [
            (IndexError, "4 pages, and so no page 4", read, remote, local, [4], [0]),
            (IndexError, "no page -1", read, remote, local, [0], [-1]),
            (TypeError, "mask", read, remote, local, np.ones(2, bool), [0, 1]),
            (TypeError, "integer", read, remote, local, [0.0], [0]),
            (ValueError, "2 pages for 1 remote", read, remote, local, [0, 1], [0]),
            (ValueError, "page 1 is named twice", read, remote, local, [1, 1], [0, 2]),
            (ValueError, "page 2 is named twice", write, remote, local, [0, 1], [2, 2]),
            (ValueError, "array is named twice", read, remote, [local[0]] * 2, [0], [0]),
            (ValueError, "the owner granted 2", write, remote, local[:1], [0], [0]),
            (ValueError, "8 bytes here", read, remote, [x[:, :4] for x in local], [0], [0]),
            (ValueError, "of 64 at its owner", read, fortran, local[0], [0], [0]),
            (ValueError, "not a few contiguous runs", read, remote, scattered, [0], [0]),
            (ValueError, "no arrays", read, remote, [], [0], [0]),
            (quiesce.AccessError, "no page 4", write, remote, local, [0, 1], [0, 4]),
        ]
        for kind, text, call, *arguments in cases:
            with self.subTest(text), self.assertRaisesRegex(kind, text):
                call(*arguments)
        self.assertFalse(np.any(local))
        self.assertTrue(np.all(granted))

    def test_first_arrays_can_be_used_while_the_rest_move(self):
        granted = list(numbers(LAYERS, 64, 512))
        local = np.zeros((LAYERS, 64, 512), np.uint16)
        pages = range(64)
        with self.peer.start_read_pages(self.lend(granted), list(local), pages, pages) as transfer:
            for layer in range(LAYERS):
                self.assertGreater(transfer.wait(layer + 1), layer)
                np.testing.assert_array_equal(local[layer], granted[layer])
            self.assertRaises(IndexError, transfer.wait, LAYERS + 1)
        self.assertEqual(transfer.wait(), LAYERS)

    def test_the_cache_takes_strided_tensors_as_pages(self):
        source = [numbers(2, 7, 16, seed=seed).swapaxes(0, 1) for seed in range(LAYERS)]
        local = np.zeros((LAYERS, 5, 2, 16), np.uint16)
        with self.server.cache_server(1 << 20), self.client.cache(self.bound) as cache:
            cache.put(["a", "b"], [Tensor(each) for each in source], pages=np.array([6, 2]))
            self.assertEqual(cache.fetch(["b", "a"], list(local), pages=[0, 3]).succeeded, 2)
        np.testing.assert_array_equal(local[:, [3, 0]], np.stack(source)[:, [6, 2]])


class PagesOverTcp(OverTcp, Pages):
    pass


class Awaited(Lending, AsyncPairTest):
    async def test_transfers_and_waits_have_forms_for_asyncio(self):
        granted = numbers(4, 8)
        local = np.zeros_like(granted)
        remote = self.lend(granted)
        await self.peer.read_pages_async(remote, local, [0], [3])
        async with self.peer.start_read_pages(remote, local, [1], [2]) as transfer:
            self.assertEqual(await transfer.wait_async(1), 1)
        await asyncio.wait_for(self.peer.write_pages_async(remote, local, [2], [0]), 20)
        np.testing.assert_array_equal(local[:2], granted[[3, 2]])
        self.assertFalse(granted[0].any())


class FrozenOwner(Scripts, unittest.TestCase):
    def test_a_failed_transfer_says_which_arrays_are_whole(self):
        owner = self.start(
            """
            import sys
            worker = quiesce.Worker()
            array = memoryview(b"x" * (4 << 20)).cast("B", (1024, 4096))
            grant = worker.grant([array] * 2048, None)
            print(worker.listen("tcp://127.0.0.1:0"), grant.export().hex(), flush=True)
            sys.stdin.read()
            """
        )
        address, exported = owner.stdout.readline().split()
        remote = quiesce.Remote(bytes.fromhex(exported))
        local = np.zeros((2048, 64, 4096), np.uint8)
        with quiesce.Worker() as worker:
            peer = worker.connect(address)
            transfer = peer.start_read_pages(remote, list(local), range(64), range(64))
            transfer.wait(1)
            freeze(owner)
            transfer.cancel()
            with self.assertRaises(quiesce.Error) as caught:
                transfer.wait(2048)
        whole = caught.exception.arrived
        self.assertIs(caught.exception.status, quiesce.Status.CANCELLED)
        self.assertEqual(transfer.wait(1), whole)
        self.assertTrue(0 < whole < 2048 and (local[:whole] == ord("x")).all())


class Frameworks(unittest.TestCase):
    def test_pytorch_tensors_work_in_bfloat16_and_the_package_does_not_import_it(self):
        printed = run_script(
            """
            import sys
            with quiesce.Worker() as owner, quiesce.Worker() as holder:
                peer = holder.connect(owner.listen("tcp://127.0.0.1:0"))
                print("torch" in sys.modules)
                import torch
                granted = torch.randn(2, 9, 4, 8).bfloat16().transpose(0, 1)
                local = torch.zeros(3, 2, 4, 8, dtype=torch.bfloat16)
                with owner.grant(granted, None) as grant, holder.register(local):
                    remote = quiesce.Remote(grant.export())
                    peer.read_pages(remote, local, torch.arange(3), torch.tensor([8, 0, 3]))
                print(torch.equal(local, granted[[8, 0, 3]]))
            """
        )
        self.assertEqual(printed, ["False", "True"])
