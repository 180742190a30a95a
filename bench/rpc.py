"""Calls of 64 bytes: against gRPC on TCP, against bare messages, and while servers fail.

The client has one core, and the server or all three servers have the other.
"""

import signal
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from statistics import median

from .command import Parser, local_host, run_main
from .compare import LATENCY, RATE, alternate, at_least, at_most, compare, sum_up
from .host import LOOPBACK, Host, Process, announced
from .printing import print_headings, print_result
from .rows import ROWS

OURS = "quiesce-calls"
THEIRS = "quiesce-calls-grpc"
RUN_MS = 200
FLEET_DEPTH = 48
FLEET_SIZE = 3


@dataclass(frozen=True)
class Run:
    calls_per_s: float
    slow_us: float
    """The 99th percentile."""
    failures: int


def run(client: Process, time_ms: int = RUN_MS) -> Run:
    client.tell(str(time_ms))
    rate, slow_us, failures = client.read_until(r"^\d+ \S+ \d+\n").split()[-3:]
    return Run(float(rate), float(slow_us), int(failures))


def serve(host: Host, program: str, address: str) -> AbstractContextManager[Process]:
    return host.start_server([str(host.program(program)), "serve", address], {}, announced)


@contextmanager
def call(host: Host, program: str, servers: list[Process], depth: int) -> Iterator[Process]:
    addresses = ",".join(server.address for server in servers)
    with host.start_client([str(host.program(program)), "call", addresses, str(depth)], {}) as it:
        run(it)
        yield it


def report_against_grpc(host: Host, depth: int, pairs: int) -> None:
    with (
        serve(host, OURS, host.listen_address("tcp")) as our_server,
        serve(host, THEIRS, f"{LOOPBACK}:0") as their_server,
        call(host, OURS, [our_server], depth) as our_client,
        call(host, THEIRS, [their_server], depth) as their_client,
    ):
        both = alternate([partial(run, our_client), partial(run, their_client)], pairs)
    rates = sum_up("gRPC", *([it.calls_per_s / 1e6 for it in runs] for runs in both))
    print_result(f"{depth} in flight", RATE, rates, at_least(3) if depth > 1 else None)
    tails = sum_up("gRPC", *([it.slow_us for it in runs] for runs in both))
    print_result("  99th percentile", LATENCY, tails, at_most(1))


def restart_each(host: Host, stack: ExitStack, servers: list[Process], client: Process) -> int:
    """Gives the calls that failed meanwhile."""
    client.tell(str(10 * RUN_MS))
    for number, server in enumerate(servers):
        server.stop()
        servers[number] = stack.enter_context(serve(host, OURS, server.address))
    return int(client.read_until(r"\n").split()[-1]) + run(client, 5 * RUN_MS).failures


def report_faults(host: Host, transport: str, pairs: int) -> None:
    with ExitStack() as stack:
        addresses = [host.listen_address(transport, f"fleet{n}") for n in range(FLEET_SIZE)]
        servers = [stack.enter_context(serve(host, OURS, address)) for address in addresses]
        client = stack.enter_context(call(host, OURS, servers, FLEET_DEPTH))

        def frozen() -> float:
            servers[0].child.send_signal(signal.SIGSTOP)
            try:
                return run(client).calls_per_s / 1e6
            finally:
                servers[0].child.send_signal(signal.SIGCONT)

        rates = alternate([frozen, lambda: run(client).calls_per_s / 1e6], pairs)
        goal = at_least(round(1 - 1 / FLEET_SIZE - 0.1, 2))
        print_result(f"{transport}, one frozen", RATE, sum_up("All three", *rates), goal)
        restart_failures = restart_each(host, stack, servers, client)
        client.tell(str(RUN_MS))
        servers[0].child.kill()
        lost = int(client.read_until(r"\n").split()[-1])
        after = [run(client) for _ in range(3)]
        print(
            f"  A rolling restart failed {restart_failures} calls. A kill failed "
            f"{lost + sum(it.failures for it in after)} of the {FLEET_DEPTH} in flight, and "
            f"{median(it.calls_per_s for it in after) / 1e6:.2f} M/s went on."
        )


def main() -> None:
    options = Parser("bench.rpc", __doc__, pairs=11).parse_args()
    with local_host(options) as host:
        print_headings(f"Calls of 64 bytes, in {options.pairs} pairs.")
        for depth in (1, 64):
            report_against_grpc(host, depth, options.pairs)
        for row in ROWS:
            if row.workload.test == "rpc":
                print_result(row.name, row.metric, compare(host, row, options.pairs), row.goal)
        for transport in ("tcp", "shm"):
            report_faults(host, transport, options.pairs)


if __name__ == "__main__":
    run_main(main)
