"""The parts of the SGLang backend that need no SGLang. tests/engines has the rest."""

import unittest
from types import SimpleNamespace

import numpy as np
from quiesce._host_pool import HostPages

PAGES = 5
PAGE_TOKENS = 4


def tensor_of(array, device="cpu"):
    """What HostPages reads from a PyTorch tensor."""
    return SimpleNamespace(
        device=SimpleNamespace(type=device),
        shape=array.shape,
        stride=lambda: [stride // array.itemsize for stride in array.strides],
        element_size=lambda: array.itemsize,
        data_ptr=lambda: array.ctypes.data,
    )


def describe(buffers, runs_of, pages=PAGES, device="cpu"):
    """`runs_of` gives a page's runs as views of the buffers, or as lists of those."""

    def each(runs, read):
        return [each(run, read) if isinstance(run, list) else read(run) for run in runs]

    def get_page_buffer_meta(slots):
        runs = runs_of(slots[0] // PAGE_TOKENS)
        return each(runs, lambda run: run.ctypes.data), each(runs, lambda run: run.nbytes)

    pool = SimpleNamespace(
        page_size=PAGE_TOKENS,
        size=pages * PAGE_TOKENS,
        get_hybrid_pool_buffer=lambda: [tensor_of(buffer, device) for buffer in buffers],
        get_page_buffer_meta=get_page_buffer_meta,
    )
    return HostPages(pool, np.arange)


def numbered(*shape):
    return np.arange(np.prod(shape), dtype=np.uint16).reshape(shape)


class Pools(unittest.TestCase):
    def assert_same_memory(self, arrays, page, runs):
        self.assertEqual(
            [(array[page].ctypes.data, array[page].tobytes()) for array in arrays],
            [(run.ctypes.data, run.tobytes()) for run in runs],
        )

    def test_a_page_in_each_layer_is_viewed_in_place(self):
        layers = numbered(3, PAGES, 8)
        described = describe([layers], lambda page: list(layers[:, page]))
        self.assertEqual((described.run_bytes, described.page_bytes), ([16] * 3, 48))
        for page in range(PAGES):
            self.assert_same_memory(described.arrays, page, layers[:, page])

    def test_padding_is_left_out(self):
        padded = numbered(PAGES, 12)[:, :8]
        described = describe([padded], lambda page: [padded[page]])
        self.assert_same_memory(described.arrays, PAGES - 1, [padded[-1]])

    def test_nested_runs_keep_their_order_and_empty_ones_go(self):
        keys, scales = numbered(PAGES, 8), numbered(PAGES, 2)
        described = describe([scales, keys], lambda page: [[keys[page], scales[page]], keys[:0]])
        self.assert_same_memory(described.arrays, 3, [keys[3], scales[3]])

    def test_a_pool_may_have_one_page(self):
        only = numbered(1, 8)
        self.assert_same_memory(describe([only], lambda page: [only[page]], 1).arrays, 0, only)

    def test_a_pool_that_does_not_fit_is_refused(self):
        memory = numbered(PAGES, 8)
        with self.assertRaisesRegex(ValueError, "not evenly spaced"):
            describe([memory], lambda page: [memory[[0, 1, 4, 3, 2][page]]])
        with self.assertRaisesRegex(ValueError, "outside its buffers"):
            describe([memory[:-1]], lambda page: [memory[page]])
        with self.assertRaisesRegex(ValueError, "not in host memory"):
            describe([memory], lambda page: [memory[page]], device="cuda")

    def test_slots_of_tokens_become_pages(self):
        memory = numbered(PAGES, 8)
        described = describe([memory], lambda page: [memory[page]])
        slots = np.array([12, 13, 14, 15, 4, 5, 6, 7])
        self.assertEqual(described.pages_of(slots, 2), [3, 1])
        with self.assertRaisesRegex(ValueError, "8 slots are not 3 pages"):
            described.pages_of(slots, 3)
