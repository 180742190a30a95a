"""Fetches a batch of blocks from a cache, beside raw reads, Redis and the Python package.

Each contender makes one run in turn, in a new client, and then the order is reversed. All of them
fill the same amount of pool memory. Verbs runs in the emulated guest.
"""

import json
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from .command import Parser, local_host, run_main
from .compare import BANDWIDTH, alternate, sum_up
from .host import (
    GUEST_ADDRESS,
    LOOPBACK,
    ROOT,
    Host,
    Variables,
    announced,
    free_port,
    listener,
    run_in_guest,
)
from .printing import KIB, MIB, print_headings, print_result, size_name

LARGE = 4 * MIB
SMALL = 32 * KIB
# Two batches of GETs are under way. Larger ones make Redis slower, as its output buffers grow.
REDIS_BATCH_BYTES = 256 * KIB
REDIS_ROUNDS = 2
# Emulation is slow, and its figures say little of hardware.
GUEST_PAIRS = 2

Report = Mapping[str, float]


@dataclass(frozen=True)
class Batch:
    transport: str
    count: int
    size_bytes: int
    rounds: int

    @property
    def name(self) -> str:
        return f"{self.transport}-{self.count}x{size_name(self.size_bytes)}"

    @property
    def span_bytes(self) -> int:
        return self.count * self.size_bytes


# `quiesce perf` warms up with a tenth of its count. On shared memory that must touch every page.
BATCHES = [
    Batch("shm", 150, LARGE, rounds=10),
    Batch("shm", 10_000, SMALL, rounds=10),
    Batch("tcp", 32, LARGE, rounds=3),
    Batch("tcp", 4096, SMALL, rounds=3),
    Batch("rdma", 1, LARGE, rounds=1),
    Batch("rdma", 128, SMALL, rounds=1),
]


@dataclass(frozen=True)
class Clients:
    host: Host
    batch: Batch

    def run(self, *words: object, variables: Variables | None = None) -> Report:
        report: Report = json.loads(self.host.run_client([*map(str, words)], variables or {}))
        return report

    def fetch(self, address: object, *rounds_and_depth: int) -> Report:
        program = self.host.program("quiesce-fetch")
        return self.run(
            program, address, self.batch.count, self.batch.size_bytes, *rounds_and_depth
        )

    def get(self, port: int) -> Report:
        return self.fetch(port, REDIS_ROUNDS, max(1, REDIS_BATCH_BYTES // self.batch.size_bytes))

    def read(self, address: str, size_bytes: int) -> Report:
        count = self.batch.span_bytes // size_bytes
        options = ["--json", "--test=read", f"--size={size_bytes}"]
        options += [f"--count={count * self.batch.rounds}", f"--working-set={count * size_bytes}"]
        if self.batch.transport == "shm":
            # The server has no part in these reads, and by spinning could only slow them.
            options.append("--wait=sleep")
        return self.run(self.host.quiesce, "perf", "run", address, *options)

    def fetch_in_python(self, address: str) -> Report:
        options = [f"--blocks={self.batch.count}", f"--size={self.batch.size_bytes}"]
        options += [f"--rounds={self.batch.rounds}", "--memory=pool"]
        variables = {"PYTHONPATH": str(self.host.quiesce.parents[1] / "python")}
        script = ROOT / "bench" / "python_fetch.py"
        return self.run(sys.executable, "-B", script, address, *options, variables=variables)


@contextmanager
def contenders(host: Host, batch: Batch) -> Iterator[dict[str, Callable[[], Report]]]:
    """The servers last through all the runs, and sleep while it is not their turn."""
    clients = Clients(host, batch)
    is_shared = batch.transport == "shm"
    with ExitStack() as stack:

        def serve(command: str, *options: str) -> str:
            listen = host.listen_address(batch.transport, command)
            words = [str(host.quiesce), command, "serve", listen, "--no-auth", *options]
            return stack.enter_context(host.serve(words, {}, announced))

        perf = serve("perf")
        # Python puts blocks of its own.
        node = serve("cache", f"--memory={2 * batch.span_bytes}")
        runs: dict[str, Callable[[], Report]] = {
            f"Raw reads of {size_name(size)}": partial(clients.read, perf, size)
            for size in sorted({batch.size_bytes, LARGE} if is_shared else {batch.size_bytes})
        }
        runs["C"] = partial(clients.fetch, node, batch.rounds)
        if is_shared and batch.size_bytes == LARGE:
            runs["Python"] = partial(clients.fetch_in_python, node)
        if batch.transport != "rdma":
            port = free_port()
            redis = ["redis-server", "--bind", LOOPBACK, "--port", str(port), "--save", ""]
            stack.enter_context(host.serve(redis, {}, lambda _: listener(port)))
            runs["Redis GETs, TCP"] = partial(clients.get, port)
        yield runs


def measure(host: Host, batch: Batch, pairs: int) -> dict[str, list[Report]]:
    with contenders(host, batch) as runs:
        return dict(zip(runs, alternate(list(runs.values()), pairs), strict=True))


def print_rows(batch: Batch, reports: dict[str, list[Report]]) -> None:
    def rates(label: str, key: str = "mib_per_s") -> list[float]:
        return [report[key] for report in reports[label]]

    for label in reports:
        if label == "Python":
            # It reports its median round, so that is what it is held against.
            result = sum_up("C", rates(label), rates("C", "median_mib_per_s"))
            print_result(f"{batch.name}-python", BANDWIDTH, result)
        elif label != "C":
            result = sum_up(label, rates("C"), rates(label))
            print_result(batch.name, BANDWIDTH, result)


def main() -> None:
    parser = Parser("bench.cache", __doc__, pairs=6)
    text = "default: all, with rdma kept short"
    parser.add_argument("--transport", choices=("shm", "tcp", "rdma"), help=text)
    options = parser.parse_args()
    needs_guest = not GUEST_ADDRESS and options.transport in (None, "rdma")
    with local_host(options, needs_guest) as host:
        host.program("quiesce-fetch")
        if not GUEST_ADDRESS:
            print_headings(f"Fetches from a cache, of COUNTxSIZE blocks. Pairs: {options.pairs}.")
        for batch in BATCHES:
            is_here = (batch.transport == "rdma") == bool(GUEST_ADDRESS)
            if is_here and options.transport in (None, batch.transport):
                print_rows(batch, measure(host, batch, options.pairs))
    if needs_guest:
        pairs = f"--pairs={options.pairs if options.transport else GUEST_PAIRS}"
        run_in_guest("bench.cache", "--transport=rdma", pairs, f"--quiesce={host.quiesce}")


if __name__ == "__main__":
    run_main(main)
