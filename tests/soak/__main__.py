"""Runs a `quiesce soak` server and two clients while lanes are cut and processes frozen and killed.

Fails on corruption, a late write, a duplicate, growing memory or descriptors, no progress after a
fault, or a kind of fault that never happened. RDMA runs in the emulated guest.

With --cache it runs three nodes of a cache, a Redis cluster and two self-checking clients instead.
"""

import argparse
import os
import random
import re
import signal
import sys
from pathlib import Path

from .cache import ClusteredCache
from .cluster import Cluster, LinkCluster
from .links import RUN_IN_GUEST, in_guest
from .members import BUILT_PROGRAM, SoakError
from .networks import Network, Rdma, SharedMemory, Tcp
from .report import find_problems, print_totals

UNITS_S = {"": 1, "s": 1, "m": 60, "h": 3600}
MAX_DURATION_S = 1000 * 3600
GUEST_MARGIN_S = 600


def seconds(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,7})([smh]?)", text)
    if not match or not 1 <= int(match[1]) * UNITS_S[match[2]] <= MAX_DURATION_S:
        raise argparse.ArgumentTypeError("give a time from 1s to 1000h, such as 15s or 10m")
    return int(match[1]) * UNITS_S[match[2]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python3 -m tests.soak", description=__doc__)
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument("--transport", choices=("shm", "tcp", "rdma"))
    subject.add_argument("--cache", action="store_true", help="soak a cache on shm and TCP")
    parser.add_argument("--duration", type=seconds, default="10m", help="default 10m")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="default random")
    parser.add_argument(
        "--program",
        type=Path,
        default=os.environ.get("QUIESCE_PROGRAM", BUILT_PROGRAM),
        help="default $QUIESCE_PROGRAM, or build/bin/quiesce",
    )
    options = parser.parse_args()
    if not os.access(options.program, os.X_OK):
        parser.error(f"cannot run {options.program}; run make, or give --program")
    return options


def network_for(transport: str, chance: random.Random) -> Network:
    if transport == "shm":
        return SharedMemory()
    return Tcp(chance) if transport == "tcp" else Rdma(chance)


def cluster_for(options: argparse.Namespace) -> Cluster:
    program, chance = options.program.resolve(), random.Random(options.seed)
    if options.cache:
        return ClusteredCache(program, chance)
    return LinkCluster(program, network_for(options.transport, chance), chance)


def main() -> int:
    options = parse_options()
    if options.transport == "rdma" and not in_guest():
        os.environ["QUIESCE_GUEST_TIMEOUT_S"] = str(options.duration + GUEST_MARGIN_S)
        command = ["python3", "-B", "-m", "tests.soak", *sys.argv[1:]]
        os.execv(RUN_IN_GUEST, [str(RUN_IN_GUEST), *command])
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    subject = options.transport or "cache"
    print(f"Soak on {subject} for {options.duration} s, seed {options.seed}", flush=True)
    cluster = cluster_for(options)
    problems = []
    try:
        cluster.run(options.duration)
    except (SoakError, KeyboardInterrupt) as error:
        problems.append(str(error) or "stopped by a signal")
    finally:
        cluster.close()
    print_totals(cluster)
    problems = problems or find_problems(cluster)
    print()
    for problem in problems:
        print(f"{subject} FAILED: {problem}")
    if not problems:
        print(f"{subject} passed")
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
