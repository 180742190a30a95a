"""Puts and fetches in a node's memory, beside Mooncake Store, Redis, raw reads and Python.

Every store has the server's core, and keeps its blocks in another process than its client. Quiesce
takes all the blocks in one batch. Each rival takes them in the way that does best in trial runs.
"""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from .cache_clients import Blocks, Way, fastest_way, serve_quiesce, start_c_client
from .cache_mooncake import mooncake_ways
from .cache_redis import redis_ways
from .compare import BANDWIDTH, Goal, alternate, at_least, sum_up
from .host import ROOT, Host, Variables
from .printing import KIB, MIB, print_result, size_name

LARGE = 4 * MIB
SMALL = 32 * KIB
BLOCKS = [
    Blocks("shm", 150, LARGE, rounds=3),
    Blocks("shm", 10_000, SMALL, rounds=3),
    Blocks("tcp", 32, LARGE, rounds=3),
    Blocks("tcp", 4096, SMALL, rounds=3),
    Blocks("rdma", 1, LARGE, rounds=1),
    Blocks("rdma", 128, SMALL, rounds=1),
]
GOALS = {"shm": at_least(1.5), "tcp": at_least(1.2)}
# `quiesce perf` warms up with a tenth of its count. On shared memory that must touch every page.
SHARED_READ_ROUNDS = 10


@dataclass(frozen=True)
class Baseline:
    label: str
    mib_per_s: Callable[[], float]
    goal: Goal | None = None


def actions_of(blocks: Blocks) -> list[str]:
    if blocks.transport == "rdma":
        return ["fetch"]
    has_python = blocks.transport == "shm" and blocks.size_bytes == LARGE
    return ["put", "fetch", "python"] if has_python else ["put", "fetch"]


def rounds_of(blocks: Blocks, action: str) -> int:
    """A run of puts is kept to one round, since it also deletes the blocks and fetches them."""
    return 1 if action == "put" else blocks.rounds


def has_rivals(blocks: Blocks, actions: Sequence[str]) -> bool:
    return blocks.transport in GOALS and list(actions) != ["python"]


def run_once(host: Host, words: Sequence[object], variables: Variables) -> float:
    return float(json.loads(host.run_client([*map(str, words)], variables))["mib_per_s"])


def read_raw(host: Host, blocks: Blocks, address: str, size_bytes: int) -> float:
    is_shared = blocks.transport == "shm"
    count = blocks.span_bytes // size_bytes
    rounds = SHARED_READ_ROUNDS if is_shared else blocks.rounds
    options = ["--json", "--test=read", f"--size={size_bytes}"]
    options += [f"--count={count * rounds}", f"--working-set={count * size_bytes}"]
    if is_shared:
        # The server has no part in these reads, and by spinning could only slow them.
        options.append("--wait=sleep")
    return run_once(host, [host.quiesce, "perf", "run", address, *options], {})


def raw_reads(host: Host, blocks: Blocks, address: str) -> list[Baseline]:
    sizes = {blocks.size_bytes, LARGE} if blocks.transport == "shm" else {blocks.size_bytes}
    return [
        Baseline(f"Raw reads of {size_name(size)}", partial(read_raw, host, blocks, address, size))
        for size in sorted(sizes)
    ]


def fetch_in_python(host: Host, blocks: Blocks, address: str) -> float:
    options = [f"--blocks={blocks.count}", f"--size={blocks.size_bytes}"]
    options += [f"--rounds={blocks.rounds}", "--memory=pool"]
    variables = {"PYTHONPATH": str(host.quiesce.parents[1] / "python")}
    script = ROOT / "bench" / "python_fetch.py"
    return run_once(host, [sys.executable, "-B", script, address, *options], variables)


def best_of(ways: Sequence[Way], blocks: Blocks, action: str) -> Baseline:
    way = fastest_way(ways, action)
    run = partial(way.mib_per_s, action, rounds_of(blocks, action))
    return Baseline(way.label, run, GOALS[blocks.transport])


def print_row(
    name: str, subject: Callable[[], float], baselines: Sequence[Baseline], pairs: int
) -> None:
    ours, *others = alternate([subject, *(one.mib_per_s for one in baselines)], pairs)
    for baseline, rates in zip(baselines, others, strict=True):
        print_result(name, BANDWIDTH, sum_up(baseline.label, ours, rates), baseline.goal)


def report(
    host: Host, blocks: Blocks, actions: Sequence[str], pairs: int, mooncake: Path | None
) -> None:
    """The servers and clients last through all the runs, and sleep while it is not their turn."""
    with ExitStack() as stack:
        enter = stack.enter_context
        # Python puts blocks of its own.
        memory = f"--memory={2 * blocks.span_bytes}"
        node = enter(serve_quiesce(host, "cache", blocks.transport, memory))
        [ours] = enter(start_c_client(host, "cache", "C", node, blocks, [blocks.count]))
        rivals = []
        if has_rivals(blocks, actions):
            if mooncake:
                rivals.append(enter(mooncake_ways(host, blocks, mooncake)))
            rivals.append(enter(redis_ways(host, blocks)))
        for action in actions:
            if action == "python":
                subject = partial(fetch_in_python, host, blocks, node)
                baselines = [Baseline("C", partial(ours.mib_per_s, "fetch", blocks.rounds))]
            else:
                subject = partial(ours.mib_per_s, action, rounds_of(blocks, action))
                baselines = [best_of(ways, blocks, action) for ways in rivals]
            if action == "fetch":
                perf = enter(serve_quiesce(host, "perf", blocks.transport))
                baselines += raw_reads(host, blocks, perf)
            print_row(blocks.row(action), subject, baselines, pairs)
