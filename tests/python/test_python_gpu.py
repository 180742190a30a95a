"""Tensors on a GPU, with whichever libcuda.so.1 the process finds: the stand-in, or NVIDIA's."""

import ctypes
import gc
import weakref

import numpy as np
import quiesce
from python_harness import LONG, OverTcp, PairTest

CUDA = ctypes.CDLL("libcuda.so.1")
DLPACK_CUDA = 2
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def call(name, *arguments):
    words = [ctypes.c_uint64(each) if isinstance(each, int) else each for each in arguments]
    assert getattr(CUDA, name)(*words) == 0, name


def setUpModule():
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxPushCurrent_v2", context)


class Description(ctypes.Structure):
    """DLPack's DLManagedTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("axis_count", ctypes.c_int32),
        ("dtype", ctypes.c_uint8 * 4),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("rest", ctypes.c_uint64 * 4),
    )


class GpuTensor:
    """Bytes on the first GPU. They get there by a copy that is still under way on its return."""

    NAME = b"dltensor"

    def __init__(self, values):
        self._values = np.ascontiguousarray(values, np.uint8)
        self._address = ctypes.c_void_p()
        call("cuMemAlloc_v2", ctypes.byref(self._address), values.size)
        call("cuMemcpyAsync", self._address, self._values.ctypes.data, values.size, None)
        self._shape = (ctypes.c_int64 * values.ndim)(*values.shape)
        self._description = Description(
            self._address, (DLPACK_CUDA, 0), values.ndim, (1, 8, 1, 0), self._shape
        )
        weakref.finalize(self, _free, self._address, self._values).atexit = False

    def __dlpack_device__(self):
        return DLPACK_CUDA, 0

    def __dlpack__(self, *, stream):
        assert stream == 1
        return new_capsule(ctypes.addressof(self._description), self.NAME, None)

    def numpy(self):
        values = np.empty_like(self._values)
        call("cuMemcpy", values.ctypes.data, self._address, values.size)
        return values


def _free(address, source):
    """The source of its first copy has to last until that is over."""
    call("cuStreamSynchronize", None)
    call("cuMemFree_v2", address)


def random_bytes(*shape):
    return np.random.default_rng(shape).integers(1, 256, shape, np.uint8)


class OnGpu(PairTest):
    def setUp(self):
        # These capsules do not keep their tensors, so a test does, until its workers have closed.
        self.kept = []
        self.addCleanup(gc.collect)
        self.addCleanup(self.kept.clear)
        super().setUp()

    def tensor(self, values):
        self.kept.append(GpuTensor(values))
        return self.kept[-1]

    def test_messages_of_any_size_need_no_registration(self):
        for size in (100, LONG):
            values = random_bytes(size)
            into = self.tensor(np.zeros(size))
            received = self.pending(self.server, self.server.recv_into, 1, into)
            self.peer.send(1, self.tensor(values))
            self.assertEqual(received.result().size, size)
            np.testing.assert_array_equal(into.numpy(), values)

    def test_pages_move_both_ways_registered_or_not(self):
        values = random_bytes(3, 9, 4096)
        granted = [self.tensor(each) for each in values]
        local = [self.tensor(np.zeros((4, 4096))) for _ in values]
        with self.server.grant(granted, self.caller, write=True) as grant:
            remote = quiesce.Remote(grant.export())
            self.peer.read_pages(remote, local, [3, 0], [8, 2])
            with self.client.register(local[1]):
                self.peer.write_pages(remote, local, [3], [5])
        values[:, 5] = values[:, 8]
        np.testing.assert_array_equal([each.numpy()[[3, 0]] for each in local], values[:, [8, 2]])
        np.testing.assert_array_equal([each.numpy() for each in granted], values)

    def test_the_cache_takes_pages(self):
        values = random_bytes(3, 9, 512)
        local = [self.tensor(np.zeros((2, 512))) for _ in values]
        with self.server.cache_server(LONG), self.client.cache(self.bound) as cache:
            cache.put(["a", "b"], [self.tensor(each) for each in values], pages=[7, 1])
            cache.fetch(["a", "b"], local, pages=[1, 0])
        np.testing.assert_array_equal([each.numpy() for each in local], values[:, [1, 7]])

    def test_calls_take_attachments_both_ways(self):
        values = random_bytes(1000)
        answer = self.tensor(values[::-1])
        into = self.tensor(np.zeros(1000))

        def reverse(request):
            return quiesce.Reply(bytes(request.attachment), answer, copy=False)

        with self.server.server({"reverse": reverse}) as server:
            self.threads.submit(server.serve)
            response = self.peer.call("reverse", attachment=self.tensor(values), into=into)
        self.assertEqual(response.body, values.tobytes())
        np.testing.assert_array_equal(into.numpy(), values[::-1])


class OnGpuOverTcp(OverTcp, OnGpu):
    pass
