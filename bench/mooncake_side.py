"""Mooncake Store's client for bench.cache. It takes the orders that quiesce-blocks takes.

Each batch is one call that copies nothing in the client, on a registered buffer. The calls block,
so one is under way at a time. Their lists are made before the clock starts.
"""

import argparse
import ctypes
import importlib
import json
import mmap
import os
import sys
import time
from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np

LOOPBACK = "127.0.0.1"
HUGE_PAGE_BYTES = 2 << 20
MADV_COLLAPSE = 25
MREMAP_TO_ADDRESS = 3  # MREMAP_MAYMOVE | MREMAP_FIXED
# Only the calls that copy use this buffer.
STAGING_BYTES = 16 << 20

BatchCall = Callable[[list[str], list[int], list[int]], list[int]]


def must(status: int, action: str) -> None:
    if status != 0:
        sys.exit(f"Mooncake cannot {action}: error {status}")


def ask_for_huge_pages(address: int, size: int) -> None:
    """As Quiesce does for its pool, since Mooncake's own setting needs pages that root reserves.

    The kernel joins pages only through an aligned mapping, so this makes a second one that is.
    """
    libc = ctypes.CDLL(None)
    pointer, length = ctypes.c_void_p, ctypes.c_size_t(size)
    with mmap.mmap(-1, size + HUGE_PAGE_BYTES) as room:
        start = ctypes.addressof(ctypes.c_char.from_buffer(room))
        aligned = pointer(start + -start % HUGE_PAGE_BYTES)
        libc.mremap(pointer(address), ctypes.c_size_t(0), length, MREMAP_TO_ADDRESS, aligned)
        libc.madvise(aligned, length, MADV_COLLAPSE)


def connect(module: Any, transport: str, address: str) -> Any:
    """Neither kind of client gives the store any memory, so all blocks are in another process."""
    store = module.MooncakeDistributedStore()
    if transport == "shm":
        must(store.setup_dummy(0, STAGING_BYTES, address), "connect")
    else:
        must(store.setup(LOOPBACK, "P2PHANDSHAKE", 0, STAGING_BYTES, "tcp", "", address), "connect")
        # This thread spins while another on its core moves the bytes, so it must give way.
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    return store


class Blocks:
    """Each word of the memory is its own number, except that a block's first is the generation."""

    def __init__(self, transport: str, address: str, count: int, size: int) -> None:
        module = importlib.import_module("mooncake.store")
        self.store = connect(module, transport, address)
        self.allocator = module.MooncakeHostMemAllocator()
        room = count * size + -(count * size) % HUGE_PAGE_BYTES
        start = self.allocator.alloc(room)
        if not start:
            sys.exit("Mooncake cannot allocate a buffer")
        ask_for_huge_pages(start, room)
        must(self.store.register_buffer(start, room), "register a buffer")
        buffer = (ctypes.c_char * (count * size)).from_address(start)
        self.memory = np.frombuffer(memoryview(buffer), np.uint64).reshape(count, -1)
        self.expected = np.arange(1, self.memory.size + 1, dtype=np.uint64).reshape(count, -1)
        self.memory[:] = self.expected
        self.size = size
        self.addresses = [start + block * size for block in range(count)]
        self.keys: list[str] = []
        self.generation = 0

    def run_round(self, call: BatchCall, depth: int, success: int) -> float:
        parts = [slice(first, first + depth) for first in range(0, len(self.keys), depth)]
        sizes = [self.size] * len(self.keys)
        batches = [(self.keys[part], self.addresses[part], sizes[part]) for part in parts]
        start_s = time.perf_counter()
        results = [call(*batch) for batch in batches]
        seconds = time.perf_counter() - start_s
        if failures := {result for batch in results for result in batch} - {success}:
            sys.exit(f"Mooncake failed with {sorted(failures)}")
        return seconds

    def renew(self) -> None:
        if self.keys:
            # A fetch leaves a lease of some seconds, which only force overrides.
            must(min(self.store.batch_remove(self.keys, force=True)), "delete")
        self.generation += 1
        self.keys = [f"{os.getpid()}:{self.generation}:{n}" for n in range(len(self.addresses))]
        self.memory[:, 0] = self.expected[:, 0] = self.generation

    def fetch(self, rounds: int, depth: int) -> list[float]:
        self.memory.fill(0)
        times = [self.run_round(self.store.batch_get_into, depth, self.size) for _ in range(rounds)]
        if not np.array_equal(self.memory, self.expected):
            sys.exit("a fetched byte is wrong")
        return times

    def put(self, rounds: int, depth: int) -> list[float]:
        times = []
        for _ in range(rounds):
            self.renew()
            times.append(self.run_round(self.store.batch_put_from, depth, 0))
        self.fetch(1, depth)
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("transport", choices=["shm", "tcp"])
    parser.add_argument("address", help="for shm the store's, and for tcp the master's")
    parser.add_argument("blocks", type=int)
    parser.add_argument("bytes", type=int)
    options = parser.parse_args()
    blocks = Blocks(options.transport, options.address, options.blocks, options.bytes)
    for line in sys.stdin:
        action, rounds, depth = line.split()
        times = {"put": blocks.put, "fetch": blocks.fetch}[action](int(rounds), int(depth))
        print(json.dumps({"mib_per_s": blocks.memory.nbytes / 2**20 / median(times)}), flush=True)
    blocks.store.close()


if __name__ == "__main__":
    main()
