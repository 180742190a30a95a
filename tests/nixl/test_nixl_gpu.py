"""VRAM, on the stand-in for NVIDIA's driver."""

import ctypes
import unittest

import numpy as np
from nixl_harness import MIB, Agent, AgentTest, OverTcp, Place, pattern

CUDA = ctypes.CDLL("libcuda.so.1")
SIZE = 4 * MIB
PAGE = 4096
SECOND_GPU_BIT = 1 << 54  # In an address, as sim/cuda/model.h has it.


def call(name, *arguments):
    words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    assert getattr(CUDA, name)(*words) == 0, name


class GpuAgent(Agent):
    def allocate_on_gpu(self, seed, device=0):
        context, address = ctypes.c_void_p(), ctypes.c_void_p()
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        call("cuCtxPushCurrent_v2", context)
        call("cuMemAlloc_v2", ctypes.byref(address), SIZE)
        place = Place(address.value | device * SECOND_GPU_BIT, SIZE, "VRAM", device)
        self.fill_gpu(place, seed)
        return self.register(place)

    def fill_gpu(self, place, seed):
        values = pattern(SIZE, seed)
        call("cuMemcpy", place.address, values.ctypes.data, SIZE)

    def gpu_holds(self, place, seed):
        values = np.empty(SIZE, np.uint8)
        call("cuMemcpy", values.ctypes.data, place.address, SIZE)
        return np.array_equal(values, pattern(SIZE, seed))


def pages(*places):
    return [place.part(at, PAGE) for at in range(SIZE - PAGE, -1, -PAGE) for place in places]


class Gpu(AgentTest):
    kind = GpuAgent

    def test_pages_between_gpus(self):
        ours, theirs = self.here(), self.there()
        source, middle = theirs.allocate_on_gpu(1), ours.allocate_on_gpu(2)
        end = theirs.allocate_on_gpu(3)
        ours.load(theirs.metadata())
        ours.move("READ", pages(middle), pages(source), "there")
        self.assertTrue(ours.gpu_holds(middle, 1))
        ours.start("WRITE", pages(middle), pages(end), "there", b"written")
        self.assertEqual(theirs.notifications(1), [("here", b"written")])
        self.assertTrue(theirs.gpu_holds(end, 1))

    def test_between_its_own_host_and_gpu(self):
        ours = self.here()
        source, middle, end = ours.allocate(SIZE, 1), ours.allocate_on_gpu(2), ours.allocate(SIZE)
        ours.move("WRITE", source, middle, "here")
        ours.move("WRITE", middle, end, "here")
        self.assertTrue(ours.holds(end, 1))

    def test_one_transfer_with_two_gpus(self):
        ours, theirs = self.here(), self.there()
        sources = [theirs.allocate_on_gpu(device + 1, device) for device in (0, 1)]
        ends = [ours.allocate_on_gpu(9, device) for device in (0, 1)]
        ours.load(theirs.metadata())
        ours.move("READ", pages(*ends), pages(*sources), "there")
        self.assertTrue(ours.gpu_holds(ends[0], 1) and ours.gpu_holds(ends[1], 2))

    def test_release_with_the_target_frozen(self):
        ours, theirs = self.here(), self.there()
        source, end, later = (agent.allocate_on_gpu(1) for agent in (theirs, ours, ours))
        ours.load(theirs.metadata())
        ours.move("READ", later, source, "there")
        theirs.freeze()
        transfer = ours.start("READ", end, source, "there")
        self.assertEqual(ours.state(transfer), "PROC")
        ours.release(transfer)
        ours.fill_gpu(end, 2)
        theirs.thaw()
        ours.move("READ", later, source, "there")
        self.assertTrue(ours.gpu_holds(end, 2))

    def test_host_memory_is_not_vram(self):
        array = np.zeros(PAGE, np.uint8)
        with self.refused("Backend", "cannot register"):
            self.here().register(Place(array.ctypes.data, PAGE, "VRAM"))


class GpuOverTcp(OverTcp, Gpu):
    pass


if __name__ == "__main__":
    unittest.main()
