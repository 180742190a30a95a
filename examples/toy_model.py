"""Stands in for a model, for prefill.py and decode.py. It uses a GPU if PyTorch has one."""

import random
import zlib

import torch

LAYERS, HEADS, HEAD_SIZE = 8, 4, 64
PAGE_TOKENS, PAGES = 16, 256
MOST_TOKENS = 1024
VOCABULARY = 50_000


class Model:
    def __init__(self) -> None:
        device = "cuda" if torch.cuda.is_available() else "cpu"
        shape = (2, PAGES, PAGE_TOKENS, HEADS, HEAD_SIZE)
        # All keys come before all values, as in FlashAttention. With its axes swapped, a page is
        # one step along the first, and is two runs of bytes.
        self.layers = [
            torch.zeros(shape, dtype=torch.bfloat16, device=device).transpose(0, 1)
            for _ in range(LAYERS)
        ]
        self.free_pages = random.sample(range(PAGES), PAGES)

    def allocate(self, tokens: list[int]) -> list[int]:
        count = -(-len(tokens) // PAGE_TOKENS)
        if count > len(self.free_pages):
            raise MemoryError("no pages are free")
        return [self.free_pages.pop() for _ in range(count)]

    def free(self, pages: list[int]) -> None:
        self.free_pages += pages

    def compute(self, tokens: list[int], pages: list[int]) -> None:
        generator = torch.Generator().manual_seed(zlib.crc32(bytes(tokens)))
        for layer in self.layers:
            values = torch.randint(100, (len(pages), *layer.shape[1:]), generator=generator)
            layer[pages] = values.to(layer)

    def attend(self, state: int, layer: int, pages: list[int]) -> int:
        """The result depends on every value in the pages, and on their order."""
        values = self.layers[layer][pages].long().flatten()
        places = torch.arange(len(values), device=values.device)
        return int(31 * state + (values * places).sum()) % VOCABULARY
