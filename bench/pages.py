"""Reads scattered pages of many arrays, beside one contiguous read and NIXL on UCX.

QUIESCE_NIXL_DIR holds NIXL's Python package.
"""

import argparse
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from statistics import median

from .command import Parser, local_host, number_up_to, run_main
from .compare import BANDWIDTH, alternate, at_least, sum_up
from .host import ROOT, BenchError, Host
from .printing import MIB, print_headings, print_result

# Each row's transport, its memory, and its goal against a contiguous read.
ROWS = {
    "shm-pool": ("shm", "pool", 0.7),
    "shm-heap": ("shm", "heap", 0.5),
    "tcp": ("tcp", "heap", 0.7),
}
NIXL_GOAL = 1.5
PYTHON_GOAL_US = 1


def offered(output: str) -> str | None:
    match = re.search(r"^offer (.*)\n", output, re.MULTILINE)
    return match[1] if match else None


@contextmanager
def sides(
    host: Host, options: argparse.Namespace, library: str, row: str
) -> Iterator[Callable[[str], float]]:
    """Gives a function that times one read. NIXL's owner spins, so it is stopped meanwhile."""
    transport, memory, _ = ROWS[row]
    command = [sys.executable, "-B", str(ROOT / "bench" / "pages_side.py"), library, memory]
    command += [host.listen_address(transport, "pages")]
    command += [str(size) for size in (options.arrays, options.pages, options.page_bytes)]
    paths = [str(host.quiesce.parents[1] / "python"), os.environ.get("QUIESCE_NIXL_DIR", "")]
    variables = {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "UCX_NET_DEVICES": "lo"}
    variables["UCX_TLS"] = "tcp" if transport == "tcp" else "sm,tcp"
    with (
        host.start_server([*command, "owner"], variables, offered) as owner,
        host.start_client([*command, "holder"], variables) as holder,
    ):

        def read(way: str) -> float:
            owner.child.send_signal(signal.SIGCONT)
            holder.tell(way)
            seconds = float(holder.read_until(r"^seconds .*\n").split()[-1])
            if library == "nixl":
                owner.child.send_signal(signal.SIGSTOP)
            return seconds

        holder.tell(owner.address)
        try:
            read("paged")
            yield read
        finally:
            owner.child.send_signal(signal.SIGCONT)


def report(host: Host, options: argparse.Namespace, row: str) -> float:
    """Gives Python's microseconds for each page of the lists."""
    size_mib = options.arrays * options.pages * options.page_bytes / MIB
    with ExitStack() as stack:
        ours = stack.enter_context(sides(host, options, "quiesce", row))
        ours("contiguous")
        baselines = {"One contiguous read": (partial(ours, "contiguous"), ROWS[row][2])}
        if not options.without_nixl:
            nixl = stack.enter_context(sides(host, options, "nixl", row))
            baselines["NIXL on UCX"] = (partial(nixl, "paged"), NIXL_GOAL)
        runs = [partial(ours, "paged"), *(run for run, _ in baselines.values())]
        paged, *others = ([size_mib / s for s in times] for times in alternate(runs, options.pairs))
        for (label, (_, goal)), rates in zip(baselines.items(), others, strict=True):
            print_result(row, BANDWIDTH, sum_up(label, paged, rates), at_least(goal))
        python_s = median(ours("python") for _ in range(options.pairs))
    return float(python_s * 1e6 / options.pages)


def main() -> None:
    parser = Parser("bench.pages", __doc__, pairs=10)
    parser.add_names("--rows", list(ROWS))
    parser.add_argument("--arrays", type=number_up_to(2048), default=64)
    parser.add_argument("--pages", type=number_up_to(1 << 20), default=2000)
    parser.add_argument(
        "--page-bytes", type=int, choices=[64 << n for n in range(15)], default=4096
    )
    parser.add_argument("--without-nixl", action="store_true")
    options = parser.parse_args()
    if not options.without_nixl and not os.environ.get("QUIESCE_NIXL_DIR"):
        raise BenchError("QUIESCE_NIXL_DIR is not set: `make bench` installs NIXL")
    with local_host(options) as host:
        print_headings(
            f"Reads of {options.pages} pages of {options.page_bytes} bytes from each of "
            f"{options.arrays} arrays. Pairs: {options.pairs}."
        )
        python_us = max(report(host, options, row) for row in options.rows)
    verdict = "holds" if python_us < PYTHON_GOAL_US else "MISSED"
    print(f"\nPython adds {python_us:.3f} us for each index. Under {PYTHON_GOAL_US}: {verdict}")


if __name__ == "__main__":
    run_main(main)
