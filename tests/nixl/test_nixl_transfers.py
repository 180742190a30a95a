"""Reads and writes with a target that makes no NIXL calls meanwhile."""

import unittest
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from nixl_harness import MIB, AgentTest, OverTcp, pattern


class Transfers(AgentTest):
    def test_read_and_write(self):
        ours, theirs = self.here(), self.there()
        for size in (1, 4097, 9 * MIB + 5):
            source, middle, end = (
                theirs.allocate(size, 1),
                ours.allocate(size),
                theirs.allocate(size),
            )
            ours.load(theirs.metadata())
            ours.move("READ", middle, source, "there")
            self.assertTrue(ours.holds(middle, 1))
            ours.move("WRITE", middle, end, "there")
            self.assertTrue(theirs.holds(end, 1))

    def test_with_itself(self):
        ours = self.here()
        source, middle, end = ours.allocate(MIB, 1), ours.allocate(MIB), ours.allocate(MIB)
        ours.move("READ", middle, source, "here", b"read")
        ours.move("WRITE", middle, end, "here", b"written")
        self.assertTrue(ours.holds(end, 1))
        ours.notify("here", b"alone")
        expected = [("here", message) for message in (b"read", b"written", b"alone")]
        self.assertEqual(ours.notifications(3), expected)

    def test_more_descriptors_than_one_operation_takes(self):
        ours, theirs = self.here(), self.there()
        regions, pages, page_size = 10, 7000, 96
        size = pages * page_size
        sources = [theirs.allocate(size, seed) for seed in range(regions)]
        ends = [theirs.allocate(size) for _ in range(regions)]
        middles = [ours.allocate(size) for _ in range(regions)]
        ours.load(theirs.metadata())
        shuffled = np.random.default_rng(0).permutation(pages).tolist()

        def paged(places, order):
            return [place.part(page * page_size, page_size) for place in places for page in order]

        in_order = paged(middles, range(pages))
        ours.move("READ", in_order, paged(sources, shuffled), "there")
        for seed, middle in enumerate(middles):
            expected = pattern(size, seed).reshape(pages, -1)[shuffled]
            self.assertTrue(np.array_equal(ours.arrays[middle], expected.ravel()))
        ours.start("WRITE", in_order, paged(ends, shuffled), "there", b"all")
        self.assertEqual(theirs.notifications(1), [("here", b"all")])
        self.assertTrue(all(theirs.holds(end, seed) for seed, end in enumerate(ends)))

    def test_pages_picked_from_prepared_lists(self):
        """This is how vLLM reads."""
        ours, theirs = self.here(), self.there()
        source, end = theirs.allocate(MIB, 1), ours.allocate(MIB)
        ours.load(theirs.metadata())
        local, remote = (
            ours.nixl.prep_xfer_dlist(
                name, ours.descriptors([place.part(at, 4096) for at in range(0, MIB, 4096)])
            )
            for name, place in (("NIXL_INIT_AGENT", end), ("there", source))
        )
        handle = ours.nixl.make_prepped_xfer("READ", local, [0, 1, 9], remote, [7, 8, 2], b"done")
        ours.nixl.transfer(handle)
        self.assertEqual(theirs.notifications(1), [("here", b"done")])
        expected = np.zeros((256, 4096), np.uint8)
        expected[[0, 1, 9]] = pattern(MIB, 1).reshape(256, -1)[[7, 8, 2]]
        self.assertTrue(np.array_equal(ours.arrays[end], expected.ravel()))

    def test_posted_again(self):
        ours, theirs = self.here(), self.there()
        source, end = ours.allocate(MIB), theirs.allocate(MIB)
        ours.load(theirs.metadata())
        transfer = ours.prepare("WRITE", source, end, "there", b"again")
        for value in (1, 2, 3):
            ours.arrays[source][:] = value
            ours.finish(ours.post(transfer))
            self.assertEqual(theirs.count(end, value), MIB)
        self.assertEqual(theirs.notifications(3), 3 * [("here", b"again")])

    def test_empty_memory_and_descriptors(self):
        ours, theirs = self.here(), self.there()
        source, nothing, end = theirs.allocate(64, 1), theirs.allocate(0), ours.allocate(64)
        ours.load(theirs.metadata())
        ours.move("READ", end.part(0, 0), nothing, "there", b"none")
        self.assertEqual(theirs.notifications(1), [("here", b"none")])
        ours.move("READ", [end.part(0, 0), end], [nothing, source], "there")
        self.assertTrue(ours.holds(end, 1))

    def test_memory_outlives_a_region_that_overlaps_it(self):
        ours, theirs = self.here(), self.there()
        source, end = theirs.allocate(MIB, 1), ours.allocate(MIB)
        inner = source.part(4096, 8192)
        theirs.deregister(theirs.register(inner))
        ours.load(theirs.metadata())
        ours.move("READ", end, source, "there")
        self.assertTrue(ours.holds(end, 1))

    def test_from_several_threads(self):
        ours, theirs = self.here(), self.there()
        sources = [theirs.allocate(MIB, seed) for seed in range(6)]
        ours.load(theirs.metadata())

        def work(seed):
            for _ in range(40):
                end = ours.allocate(MIB)
                ours.release(ours.start("READ", end, sources[seed - 1], "there"))
                ours.move("READ", end, sources[seed], "there", b"%d" % seed)
                self.assertTrue(ours.holds(end, seed))
                ours.deregister(end)
                del ours.arrays[end]

        with ThreadPoolExecutor(6) as threads:
            list(threads.map(work, range(6)))
        expected = [("here", b"%d" % seed) for seed in range(6) for _ in range(40)]
        self.assertEqual(sorted(theirs.notifications(240)), expected)


class TransfersOverTcp(OverTcp, Transfers):
    pass


if __name__ == "__main__":
    unittest.main()
