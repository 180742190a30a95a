"""Pages move whole, and alone, in every layout that vLLM has. This needs vLLM but no engine."""

import importlib.util
import itertools
import os
import sys
import unittest

import engine_harness

if __name__ == "__main__" and not importlib.util.find_spec("vllm"):
    python = engine_harness.vllm_programs() / "python"
    environment = engine_harness.vllm_environment()
    environment["PYTHONPATH"] += f":{engine_harness.ROOT}"
    os.execve(python, [python, *sys.argv], environment)

import quiesce
import torch
from quiesce._vllm_tensors import memory_spans, page_arrays
from vllm.v1.kv_cache_layout import KVCacheLayout

LAYERS, PAGES = 3, 6


def make_layers(layout, dtype, heads, kernel_blocks):
    """Gives the memory, and each layer's view with the axes block, head, token and content."""
    shape = (LAYERS, PAGES * kernel_blocks, heads, 4, 8)
    order = layout.stride_order
    memory = torch.randint(1, 256, [*(shape[axis] for axis in order), dtype.itemsize]).byte()
    whole = memory.view(dtype).squeeze(-1).permute([order.index(axis) for axis in range(5)])
    return memory, list(whole)


class Layouts(unittest.TestCase):
    def test_pages_go_through_the_cache_and_touch_no_other(self):
        node, worker = self.enterContext(quiesce.Worker()), self.enterContext(quiesce.Worker())
        self.enterContext(node.cache_server(1 << 20))
        cache = worker.cache(node.listen("127.0.0.1:0"))
        dtypes = [torch.bfloat16, torch.float8_e4m3fn]
        for case in itertools.product(KVCacheLayout, dtypes, [1, 2], [1, 2]):
            with self.subTest(case):
                _, source = make_layers(*case)
                memory, target = make_layers(*case)
                memory.zero_()
                keys = [f"{case} {index}" for index in range(2)]
                cache.put(keys, page_arrays(source, PAGES), pages=[4, 1])
                cache.fetch(keys, page_arrays(target, PAGES), pages=[0, 3])
                for saved, loaded in zip(source, target, strict=True):
                    saved, loaded = (
                        each.view(torch.uint8).unflatten(0, (PAGES, -1)) for each in (saved, loaded)
                    )
                    self.assertTrue(torch.equal(loaded[[0, 3]], saved[[4, 1]]))
                    self.assertFalse(loaded[[1, 2, 4, 5]].any())

    def test_spans_cover_the_memory_once(self):
        for layout in KVCacheLayout:
            with self.subTest(layout):
                memory, layers = make_layers(layout, torch.bfloat16, heads=2, kernel_blocks=1)
                spans = memory_spans(page_arrays(layers, PAGES))
                self.assertEqual(len(spans), LAYERS if layout.is_layer_compact else 1)
                self.assertTrue(torch.equal(torch.cat(spans), memory.flatten()))

    def test_layers_that_share_a_tensor_are_moved_once(self):
        _, layers = make_layers(KVCacheLayout.LBNHC, torch.bfloat16, heads=2, kernel_blocks=1)
        self.assertEqual(len(page_arrays([*layers, layers[0]], PAGES)), LAYERS)


if __name__ == "__main__":
    engine_harness.main()
