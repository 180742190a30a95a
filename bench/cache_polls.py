"""The longest poll of a node that holds very many blocks, in each phase of a load.

On a busy machine the wall clock also counts other programs' turns. The thread's CPU clock does not,
but it misses the time that a poll is blocked, so the times that the node slept are shown too.
"""

import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import chain

from .cache_clients import Report, ask, serve_quiesce
from .cache_redis import start_redis
from .host import LOOPBACK, BenchError, Host, Process, free_port, output_of
from .printing import MIB, print_line

ROWS = ("polls", "polls-directory")
GOAL_MS = 10
SMALL_BYTES = 64
BATCH_BLOCKS = 4096
# An order is kept short, so that only a node that hangs runs into the guard against that.
ORDER_BLOCKS = 64 * BATCH_BLOCKS
# Half of such a node takes a block of 1 MiB.
MIN_BLOCKS = 2 * MIB // SMALL_BYTES
# About what Redis takes to list a block.
ENTRY_BYTES = 64
SECOND_NODE_S = 2
# This is longer than a listing's lifetime, so the node must list every block again.
FREEZE_S = 6
RELIST_GUARD_S = 300
LINE = "{:<16} {:<18} {:>10} {:>8} {:>9} {:>9} {:>7}  {}"
HEADINGS = ("Row", "Phase", "Blocks", "Seconds", "Wall ms", "CPU ms", "Sleeps", "Goal")

Reports = Iterator[Report]


def print_headings(capacity: int) -> None:
    print(f"\nThe longest poll of a node with room for {capacity} blocks of {SMALL_BYTES} bytes.\n")
    print_line(LINE, *HEADINGS)


def verdict(wall_ms: float, cpu_ms: float, sleeps: float) -> str:
    if wall_ms <= GOAL_MS:
        return "holds"
    return "holds by the CPU clock" if cpu_ms <= GOAL_MS and sleeps == 0 else "MISSED"


@dataclass
class Load:
    """Each phase yields the report of every order that it gives."""

    row: str
    client: Process
    capacity: int
    used_bytes: int = 0

    def run_phase(self, name: str, phase: Reports) -> Sequence[Report]:
        start_s = time.monotonic()
        reports = list(phase)
        seconds = time.monotonic() - start_s
        wall_ms, cpu_ms = (max(one[key] for one in reports) / 1e6 for key in ("wall_ns", "cpu_ns"))
        sleeps = sum(one["sleeps"] for one in reports)
        figures = (reports[-1]["blocks"], f"{seconds:.1f}", f"{wall_ms:.2f}", f"{cpu_ms:.2f}")
        goal = f"at most {GOAL_MS}: {verdict(wall_ms, cpu_ms, sleeps)}"
        print_line(LINE, self.row, name, *figures, sleeps, goal)
        return reports

    def put(self, count: int, size_bytes: int = SMALL_BYTES) -> Reports:
        for done in range(0, count, ORDER_BLOCKS):
            report = ask(self.client, f"put {min(ORDER_BLOCKS, count - done)} {size_bytes}")
            self.used_bytes = int(report["bytes"])
            yield report

    def fill(self) -> Reports:
        yield from self.put(self.capacity - self.used_bytes // SMALL_BYTES)

    def fetch(self, count: int) -> Reports:
        for done in range(0, count, ORDER_BLOCKS):
            report = ask(self.client, f"fetch {min(ORDER_BLOCKS, count - done)}")
            if report["hits"] == 0:
                raise BenchError("the node has none of the blocks that were last put")
            yield report

    def scatter(self) -> Reports:
        """Random fetches scatter the oldest blocks, so a large one must evict many to find room."""
        yield from self.fetch(self.capacity // 8)

    def mix(self) -> Reports:
        yield from self.put(BATCH_BLOCKS)
        yield from self.fetch(BATCH_BLOCKS)

    def mix_for(self, seconds: float) -> Reports:
        end_s = time.monotonic() + seconds
        while time.monotonic() < end_s:
            yield from self.mix()

    def mix_until_listed(self) -> Reports:
        end_s = time.monotonic() + RELIST_GUARD_S
        while time.monotonic() < end_s:
            yield from self.mix()
            look = ask(self.client, "look")
            yield look
            if look["is_listed"] and look["unlisted"] == 0:
                return
        raise BenchError(f"the directory still lacks blocks after {RELIST_GUARD_S} s")

    def fill_and_evict(self) -> None:
        if self.run_phase("fill", self.fill())[-1]["blocks"] != self.capacity:
            raise BenchError(f"the node did not keep {self.capacity} blocks")
        if self.run_phase("put and evict", self.put(self.capacity // 8))[-1]["evictions"] == 0:
            raise BenchError("the full node evicted nothing")


@contextmanager
def start_load(host: Host, row: str, capacity: int, *directory: str) -> Iterator[Load]:
    words = [host.program("quiesce-polls"), host.listen_address("shm", row), capacity]
    with host.start_client([*map(str, words), str(host.server_core), *directory], {}) as client:
        yield Load(row, client, capacity)


def report_alone(host: Host, capacity: int) -> None:
    """A small node gets fewer or smaller large blocks, so that they take half of its memory."""
    half_mib = capacity // MIN_BLOCKS
    with start_load(host, "polls", capacity) as load:
        load.fill_and_evict()
        load.run_phase("fetch at random", load.scatter())
        load.run_phase("put 1M", load.put(min(16, half_mib), MIB))
        load.run_phase("refill and fetch", chain(load.fill(), load.scatter()))
        size_mib = min(64, half_mib)
        load.run_phase(f"put {size_mib}M", load.put(2, size_mib * MIB))


def report_with_directory(host: Host, capacity: int) -> None:
    """Redis and the second node share the client's core, so the timed node has its own."""
    beside = replace(host, server_core=host.client_core)
    port = free_port()
    directory = f"redis://{LOOPBACK}:{port}"
    with ExitStack() as stack:
        redis = stack.enter_context(start_redis(beside, port, capacity * ENTRY_BYTES, {}))
        load = stack.enter_context(start_load(host, "polls-directory", capacity, directory))
        load.fill_and_evict()
        load.run_phase("until listed", load.mix_until_listed())
        options = [f"--memory={64 * MIB}", f"--directory={directory}"]
        stack.enter_context(serve_quiesce(beside, "cache", "shm", *options))
        load.run_phase("a second node", load.mix_for(SECOND_NODE_S))
        output_of(["redis-cli", "-h", LOOPBACK, "-p", port, "flushall", "async"])
        load.run_phase("Redis flushed", load.mix_until_listed())
        redis.child.send_signal(signal.SIGSTOP)
        try:
            load.run_phase("Redis frozen", load.mix_for(FREEZE_S))
        finally:
            redis.child.send_signal(signal.SIGCONT)
        load.run_phase("Redis thawed", load.mix_until_listed())


def report(host: Host, row: str, capacity: int) -> None:
    (report_alone if row == "polls" else report_with_directory)(host, capacity)
