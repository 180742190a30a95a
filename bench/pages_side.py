"""One side of bench.pages, with Quiesce or NIXL. It takes lines on its input.

An owner prints what its holder needs, which takes that as its first line. Each further line names
a way to read, and the holder answers with the seconds that it took.
"""

import argparse
import importlib
import json
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import quiesce
from numpy.typing import NDArray

Memory = NDArray[np.uint64]  # By array, page and word.
Reads = dict[str, Callable[[], object]]


def take_memory(options: argparse.Namespace, worker: quiesce.Worker | None) -> Memory:
    """Each array has twice as many pages as are read."""
    shape = (options.arrays, 2 * options.pages, options.page_bytes // 8)
    size = 8 * int(np.prod(shape))
    in_pool = options.memory == "pool"
    block = worker.alloc(size) if worker and in_pool else np.empty(size, np.uint8).data
    memory: Memory = np.frombuffer(block, np.uint64).reshape(shape)
    memory[:] = page_numbers(options)[:, :, None] if options.role == "owner" else 0
    return memory


def page_numbers(options: argparse.Namespace) -> Memory:
    count = options.arrays * 2 * options.pages
    return np.arange(1, count + 1, dtype=np.uint64).reshape(options.arrays, -1)


def choose_pages(options: argparse.Namespace, seed: int) -> list[int]:
    order = np.random.default_rng(seed).permutation(2 * options.pages)
    return [int(page) for page in order[: options.pages]]


def lend_by_quiesce(options: argparse.Namespace) -> tuple[object, object]:
    worker = quiesce.Worker(no_auth=True, pool_bytes=options.pool_bytes)
    memory = take_memory(options, worker)
    grants = {
        "paged": worker.grant(list(memory), None),
        "whole": worker.grant(memory, None),
        "unreadable": worker.grant(list(memory), None, read=False, write=True),
    }
    exported = {name: grant.export().hex() for name, grant in grants.items()}
    return grants, exported | {"address": worker.listen(options.address)}


def hold_by_quiesce(options: argparse.Namespace, offer: Any) -> tuple[Memory, Reads]:
    worker = quiesce.Worker(no_auth=True, pool_bytes=options.pool_bytes)
    memory = take_memory(options, worker)
    peer = worker.connect(offer.pop("address"))
    remotes = {name: quiesce.Remote(bytes.fromhex(text)) for name, text in offer.items()}
    arrays, here, there = list(memory), choose_pages(options, 1), choose_pages(options, 2)
    half = memory.reshape(2, -1)[0]

    def refused() -> None:
        """All that Python does for a paged read, which the library refuses at its first check."""
        with suppress(quiesce.AccessError):
            peer.read_pages(remotes["unreadable"], arrays, here, there)

    return memory, {
        "paged": lambda: peer.read_pages(remotes["paged"], arrays, here, there),
        "contiguous": lambda: peer.read(remotes["whole"], half),
        "python": refused,
    }


def open_nixl(options: argparse.Namespace, memory: Memory) -> Any:
    """The holder polls, so a progress thread would only take its core."""
    api = importlib.import_module("nixl_cu12._api")
    config = api.nixl_agent_config(enable_prog_thread=options.role == "owner")
    agent = api.nixl_agent(options.role, config)
    agent.register_memory([(array.ctypes.data, array.nbytes, 0, "") for array in memory], "DRAM")
    return agent


def lend_by_nixl(options: argparse.Namespace) -> tuple[object, object]:
    memory = take_memory(options, None)
    agent = open_nixl(options, memory)
    return (agent, memory), [agent.get_agent_metadata().hex(), memory.ctypes.data]


def hold_by_nixl(options: argparse.Namespace, offer: Any) -> tuple[Memory, Reads]:
    """As vLLM does: all pages are described once, and each read picks some by their numbers."""
    memory = take_memory(options, None)
    agent = open_nixl(options, memory)
    numbers = page_numbers(options) - np.uint64(1)

    def describe(agent_name: str, address: int) -> Any:
        pages = np.zeros((numbers.size, 3), np.uint64)
        pages[:, 0] = np.uint64(address) + numbers.ravel() * np.uint64(options.page_bytes)
        pages[:, 1] = options.page_bytes
        return agent.prep_xfer_dlist(agent_name, pages, "DRAM")

    ours = describe("", memory.ctypes.data)
    theirs = describe(agent.add_remote_agent(bytes.fromhex(offer[0])), offer[1])
    here, there = (numbers[:, choose_pages(options, n)].ravel().astype(np.int32) for n in (1, 2))

    def read() -> None:
        transfer = agent.make_prepped_xfer("READ", ours, here, theirs, there)
        state = agent.transfer(transfer)
        while state == "PROC":
            state = agent.check_xfer_state(transfer)
        if state != "DONE":
            sys.exit("NIXL's read failed")
        agent.release_xfer_handle(transfer)

    return memory, {"paged": read}


def hold(options: argparse.Namespace) -> None:
    begin = hold_by_nixl if options.library == "nixl" else hold_by_quiesce
    memory, reads = begin(options, json.loads(sys.stdin.readline()))
    reads["paged"]()
    expected = page_numbers(options)[:, choose_pages(options, 2), None]
    if not (memory[:, choose_pages(options, 1)] == expected).all():
        sys.exit("a page came with the wrong bytes")
    for line in sys.stdin:
        read = reads[line.strip()]
        start = time.perf_counter()
        read()
        print("seconds", time.perf_counter() - start, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["quiesce", "nixl"])
    parser.add_argument("memory", choices=["pool", "heap"])
    parser.add_argument("address")
    for name in ("arrays", "pages", "page_bytes"):
        parser.add_argument(name, type=int)
    parser.add_argument("role", choices=["owner", "holder"])
    options = parser.parse_args()
    options.pool_bytes = 2 * options.arrays * options.pages * options.page_bytes + (64 << 20)
    if options.role == "holder":
        hold(options)
        return
    lend = lend_by_nixl if options.library == "nixl" else lend_by_quiesce
    kept, offer = lend(options)
    print("offer", json.dumps(offer), flush=True)
    sys.stdin.read()
    del kept


if __name__ == "__main__":
    main()
