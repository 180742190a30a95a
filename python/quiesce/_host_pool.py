"""Describes one of SGLang's host pools as arrays of pages, which the cache moves in place.

A pool can give the address and size of each run of bytes in a page. The arrays are derived from
those, so nothing here knows a layout by name, and nothing imports SGLang.
"""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


class HostPages:
    """Page `i` of the pool is `array[i]` of each of `arrays` in turn."""

    def __init__(self, pool: Any, arange: Callable[[int, int], Any]) -> None:
        """Raises ValueError if the pool does not fit that. `arange` makes the indexes it takes."""
        self._pool = pool  # It owns the memory that the arrays point to.
        self.page_tokens: int = pool.page_size
        self.memory = [_bytes_of(tensor) for tensor in pool.get_hybrid_pool_buffer()]
        count = pool.size // pool.page_size
        first, second, last = (
            _runs_of(pool, arange(page * pool.page_size, (page + 1) * pool.page_size))
            for page in (0, min(1, count - 1), count - 1)
        )
        self.arrays: list[Bytes] = []
        for (start, size), (next_start, _), last_run in zip(first, second, last, strict=True):
            stride = next_start - start or size
            if stride < size or last_run != (start + (count - 1) * stride, size):
                raise ValueError("its pages are not evenly spaced")
            self.arrays.append(self._array_at(start, count, size, stride))
        self.run_bytes = [size for _, size in first]
        self.page_bytes = sum(self.run_bytes)

    def pages_of(self, token_slots: Any, count: int) -> list[int]:
        """Gives the numbers of `count` pages, from a tensor that has the slot of each token."""
        slots = np.asarray(token_slots)
        if len(slots) != count * self.page_tokens:
            raise ValueError(f"{len(slots)} slots are not {count} pages of {self.page_tokens}")
        pages: list[int] = (slots[:: self.page_tokens] // self.page_tokens).tolist()
        return pages

    def _array_at(self, start: int, count: int, size: int, stride: int) -> Bytes:
        for memory in self.memory:
            offset = start - memory.ctypes.data
            if 0 <= offset <= len(memory) - (count - 1) * stride - size:
                return np.ndarray((count, size), np.uint8, memory.data, offset, (stride, 1))
        raise ValueError("its pages lie outside its buffers")


def _bytes_of(tensor: Any) -> Bytes:
    """Views all from a tensor's first item to its last, with any padding between its pages."""
    if tensor.device.type != "cpu":
        raise ValueError("it is not in host memory")
    axes = zip(tensor.shape, tensor.stride(), strict=True)
    items = 1 + sum((length - 1) * stride for length, stride in axes)
    memory = (ctypes.c_uint8 * (items * tensor.element_size())).from_address(tensor.data_ptr())
    return np.ctypeslib.as_array(memory)


def _runs_of(pool: Any, token_slots: Any) -> list[tuple[int, int]]:
    """Gives the address and size of each run in the page that has these slots."""
    addresses, sizes = pool.get_page_buffer_meta(token_slots)
    runs = zip(_flatten(addresses), _flatten(sizes), strict=True)
    return [(address, size) for address, size in runs if size]


def _flatten(values: Sequence[int | list[int]]) -> Iterator[int]:
    """A pool that has scales beside its keys and values gives their runs in nested lists."""
    for value in values:
        yield from value if isinstance(value, list) else [value]
