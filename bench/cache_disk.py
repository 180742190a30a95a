"""Fetches from a node's disk over shared memory, beside fio reading the same file.

The blocks are four times the node's memory and are fetched in order, so each has been evicted by
the time that it is wanted again. The node's own figures confirm that for every run.
"""

import errno
import json
import os
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from .cache_clients import Blocks, Way, serve_quiesce, start_c_client
from .compare import BANDWIDTH, alternate, at_least, fastest, sum_up
from .host import BenchError, Host, output_of
from .printing import GIB, KIB, MIB, print_result, size_name

BLOCKS = [Blocks("shm", GIB // size, size, rounds=1) for size in (4 * MIB, 32 * KIB)]
MEMORY_BYTES = 256 * MIB
FILE_BYTES = 2 * GIB
JOURNAL_BYTES = FILE_BYTES // 32
# Two batches are under way, and both must fit in the node's memory.
BATCH_BYTES = (8 * MIB, 32 * MIB, 64 * MIB)
GOAL = at_least(0.8)


def row(blocks: Blocks) -> str:
    return replace(blocks, transport="disk").row("fetch")


def written_part(file: Path, start: int, wanted_bytes: int) -> range:
    """The first written bytes from `start` on. Reading any others would not touch the disk."""
    with file.open("rb") as opened:
        try:
            first = os.lseek(opened.fileno(), start, os.SEEK_DATA)
            end = os.lseek(opened.fileno(), first, os.SEEK_HOLE)
        except OSError as error:
            if error.errno != errno.ENXIO:
                raise
            first = end = start
    if 2 * (end - first) < wanted_bytes:
        raise BenchError(f"{file} has {end - first} written bytes in a row, not {wanted_bytes}")
    return range(first, min(end, first + wanted_bytes))


@dataclass(frozen=True)
class Fio:
    read_bytes: int
    depth: int

    @property
    def label(self) -> str:
        return f"fio, {size_name(self.read_bytes)} at depth {self.depth}"

    def mib_per_s(self, host: Host, file: Path, part: range) -> float:
        """It runs on the node's core. Like the node, it reads into huge pages if it can."""
        name = str(file).replace(":", r"\:")
        command = ["fio", "--readonly", "--output-format=json", "--name=read", f"--filename={name}"]
        command += ["--rw=read", "--ioengine=io_uring", "--direct=1"]
        command += [f"--bs={self.read_bytes}", f"--iodepth={self.depth}"]
        command += [f"--offset={part.start}", f"--size={len(part)}"]
        variables = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
        text = replace(host, client_core=host.server_core).run_client(command, variables)
        return float(json.loads(text[text.index("{") :])["jobs"][0]["read"]["bw_bytes"] / MIB)


FIO_SETTINGS = [Fio(128 * KIB, 64), Fio(MIB, 8), Fio(MIB, 32), Fio(4 * MIB, 8)]


def disk_hits(host: Host, node: str) -> int:
    return int(json.loads(output_of([host.quiesce, "cache", "stat", node, "--json"]))["disk_hits"])


def fetch_mib_per_s(host: Host, node: str, blocks: Blocks, way: Way) -> float:
    before = disk_hits(host, node)
    rate = way.mib_per_s("fetch", blocks.rounds)
    hits, wanted = disk_hits(host, node) - before, blocks.count * blocks.rounds
    if hits != wanted:
        raise BenchError(f"{hits} of {wanted} fetches came from the disk")
    return rate


def report(host: Host, blocks: Blocks, pairs: int, parent: Path) -> None:
    if not parent.is_dir():
        raise BenchError(f"{parent} is not a folder: correct --disk-folder")
    with ExitStack() as stack:
        file = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=parent))) / "blocks"
        options = [f"--memory={MEMORY_BYTES}", "--disk", str(file), f"--disk-size={FILE_BYTES}"]
        depths = blocks.depths(*BATCH_BYTES)
        with serve_quiesce(host, "cache", "shm", *options) as node:
            ways = stack.enter_context(start_c_client(host, "cache", "C", node, blocks, depths))
        # A node that ends writes out its memory, so the next writes nothing while it is timed.
        node = stack.enter_context(serve_quiesce(host, "cache", "shm", *options))
        part = written_part(file, JOURNAL_BYTES, blocks.span_bytes)
        ways[0].mib_per_s("fetch", 1)
        fetch = partial(fetch_mib_per_s, host, node, blocks)
        way = fastest(ways, fetch, 1)
        fio = fastest(FIO_SETTINGS, lambda one: one.mib_per_s(host, file, part), 1)
        runs = [partial(fetch, way), partial(fio.mib_per_s, host, file, part)]
        ours, theirs = alternate(runs, pairs)
    print_result(row(blocks), BANDWIDTH, sum_up(fio.label, ours, theirs), GOAL)
