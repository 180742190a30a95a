"""Reports what idle peers cost a server in memory and time, and what long queues cost a match."""

import argparse
import itertools
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .compare import median_interval
from .host import isolate
from .lateness import GUEST, ROOT

IDLE_PEERS = 1000
SLOWDOWN_GOAL = 1.2
HANG_GUARD_S = 900
PARTS = ("memory", "latency", "matching")
GAUGES = ("Pss:", "Pss_Anon:", "Pss_Shmem:", "Pss_File:", "VmPin:", "VmPTE:")
MEMORY_LINE = "{:<10} {:>6} {:>8} {:>8} {:>8} {:>8} {:>8} {:>12}  {}"
RATIO_LINE = "{:<22} {:>11} {:>11} {:>6} {:>13}  {}"


@dataclass(frozen=True)
class Case:
    address: str
    other_address: str | None
    peers: int
    goal_kib: int


SHARED = f"shm://crowd-{os.getpid()}"
CASES = {
    "tcp": Case("tcp://127.0.0.1:0", "tcp://127.0.0.1:0", 5000, 16),
    "shm": Case(SHARED, f"{SHARED}-alone", 1000, 128),
    "rdma": Case("rdma://192.0.2.2:0", None, 200, 128),
}


def run(*words: object) -> list[list[str]]:
    """Gives the words of each line that the command prints."""
    command = [str(word) for word in words]
    try:
        result = subprocess.run(
            command, stdout=subprocess.PIPE, text=True, check=True, timeout=HANG_GUARD_S
        )
    except (OSError, subprocess.SubprocessError) as error:
        sys.exit(f"bench: {shlex.join(command)} failed: {error}")
    return [line.split() for line in result.stdout.splitlines()]


def verdict(figure: float, goal: float) -> str:
    return f"{goal}, {'met' if figure <= goal else 'MISSED'}"


def report_memory(program: Path, transports: list[str]) -> None:
    print("\nThe server's growth in KiB for each idle peer, after each has moved 1 MiB.")
    print("PSS is private + shared + file, and includes the pinned pages but no page tables.\n")
    titles = ("PSS", "Private", "Shared", "File", "Pinned", "Page tables")
    print(MEMORY_LINE.format("Transport", "Peers", *titles, "Goal"), flush=True)
    for transport in transports:
        case = CASES[transport]
        guest = [GUEST] if transport == "rdma" else []
        lines = run(*guest, program, "memory", case.address, case.peers)
        each_kib = {name: int(kib) / case.peers for name, kib in lines}
        figures = (f"{each_kib[gauge]:.1f}" for gauge in GAUGES)
        goal = verdict(each_kib["Pss:"], case.goal_kib)
        print(MEMORY_LINE.format(transport, case.peers, *figures, goal), flush=True)


def print_ratio(label: str, lines: list[list[str]], goal: float | None = None) -> None:
    pairs = [(float(crowded), float(alone)) for crowded, alone in lines]
    ratios = [crowded / alone for crowded, alone in pairs]
    interval = median_interval(ratios)
    row = RATIO_LINE.format(
        label,
        *(f"{median(times):.0f}" for times in zip(*pairs, strict=True)),
        f"{median(ratios):.2f}",
        "{:.2f} to {:.2f}".format(*interval) if interval else "too few",
        verdict(median(ratios), goal) if goal else "",
    )
    print(row.rstrip(), flush=True)


def report_latency(program: Path, transports: list[str], pairs: int) -> None:
    cores = sorted(os.sched_getaffinity(0))[-2:]
    if len(cores) < 2:
        sys.exit("bench: both sides spin, which needs two cores: leave latency out of --parts")
    print(f"\nAn 8-byte round trip beside {IDLE_PEERS:,} idle peers, and alone.\n")
    print(RATIO_LINE.format("Transport", "Crowded ns", "Alone ns", "Ratio", "95% interval", "Goal"))
    for transport in transports:
        case = CASES[transport]
        if case.other_address:
            addresses = (case.address, case.other_address)
            lines = run(program, "latency", *addresses, IDLE_PEERS, pairs, *cores)
            print_ratio(transport, lines, SLOWDOWN_GOAL)


def report_matching(program: Path, pairs: int) -> None:
    print("\nThe receiver's time for one exact match, by the number of entries queued.\n")
    print(
        RATIO_LINE.format("Entries", "100,000 ns", "100 ns", "Ratio", "95% interval", "").rstrip()
    )
    for kind, order in itertools.product(("posted", "unexpected"), ("newest", "scattered")):
        print_ratio(f"{kind}, {order}", run(program, kind, order, SHARED, pairs))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m bench.crowd", description=__doc__)
    parser.add_argument("--transports", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--pairs", type=int, default=60, help="pairs of runs for each ratio")
    parser.add_argument("--program", type=Path, default=ROOT / "build" / "bin" / "quiesce-crowd")
    options = parser.parse_args()
    if not 1 <= options.pairs <= 10000:
        parser.error("--pairs must be from 1 to 10000")
    if not options.program.is_file():
        parser.error(f"{options.program} is missing: run make, or give --program")
    isolate()
    program = options.program.resolve()
    if "memory" in options.parts:
        report_memory(program, options.transports)
    if "latency" in options.parts:
        report_latency(program, options.transports, options.pairs)
    if "matching" in options.parts:
        report_matching(program, options.pairs)


if __name__ == "__main__":
    main()
