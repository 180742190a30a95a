"""Reports what idle peers cost a server in memory and time, and what long queues cost a match."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from .command import Parser, local_host, run_main
from .compare import median_interval
from .host import GUEST, output_of
from .printing import format_interval, print_line

IDLE_PEERS = 1000
FIRST_PEERS = 32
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
    "rdma": Case("rdma://192.0.2.2:0", None, 400, 32),
}


def run(*words: object) -> list[list[str]]:
    """Gives the words of each line that the command prints."""
    return [line.split() for line in output_of(words, HANG_GUARD_S).splitlines()]


def verdict(figure: float, goal: float) -> str:
    return f"{goal}, {'holds' if figure <= goal else 'MISSED'}"


def report_memory(program: Path, cases: dict[str, Case]) -> None:
    print("\nThe server's growth in KiB for each idle peer, after each has moved 1 MiB.")
    print("PSS is private + shared + file, and includes the pinned pages but no page tables.\n")
    titles = ("PSS", "Private", "Shared", "File", "Pinned", "Page tables")
    print(MEMORY_LINE.format("Transport", "Peers", *titles, "Goal"), flush=True)
    for transport, case in cases.items():
        guest = [GUEST] if transport == "rdma" else []
        # The first few also pay for what a server sets up once.
        few, many = (
            dict(run(*guest, program, "memory", case.address, FIRST_PEERS + more))
            for more in (0, case.peers)
        )
        each_kib = {name: (int(many[name]) - int(few[name])) / case.peers for name in GAUGES}
        figures = (f"{each_kib[gauge]:.1f}" for gauge in GAUGES)
        goal = verdict(each_kib["Pss:"], case.goal_kib)
        print(MEMORY_LINE.format(transport, case.peers, *figures, goal), flush=True)


def print_ratio(label: str, lines: list[list[str]], goal: float | None = None) -> None:
    pairs = [(float(crowded), float(alone)) for crowded, alone in lines]
    ratios = [crowded / alone for crowded, alone in pairs]
    print_line(
        RATIO_LINE,
        label,
        *(f"{median(times):.0f}" for times in zip(*pairs, strict=True)),
        f"{median(ratios):.2f}",
        format_interval(median_interval(ratios)),
        verdict(median(ratios), goal) if goal else "",
    )


def report_latency(program: Path, transports: list[str], pairs: int, cores: list[int]) -> None:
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
    print_line(RATIO_LINE, "Entries", "100,000 ns", "100 ns", "Ratio", "95% interval", "")
    for kind, order in itertools.product(("posted", "unexpected"), ("newest", "scattered")):
        print_ratio(f"{kind}, {order}", run(program, kind, order, SHARED, pairs))


def main() -> None:
    parser = Parser("bench.crowd", __doc__, pairs=60)
    parser.add_names("--transport", list(CASES))
    parser.add_names("--parts", PARTS)
    options = parser.parse_args()
    with local_host(options, needs_guest="rdma" in options.transport) as host:
        program = host.program("quiesce-crowd")
        if "memory" in options.parts:
            report_memory(program, {name: CASES[name] for name in options.transport})
        if "latency" in options.parts:
            report_latency(program, options.transport, options.pairs, options.cores)
        if "matching" in options.parts:
            report_matching(program, options.pairs)


if __name__ == "__main__":
    run_main(main)
