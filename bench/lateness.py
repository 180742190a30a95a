"""Reports how long after its deadline an operation completes, with the peer frozen or cut off."""

import math
import os
import time
from dataclasses import dataclass
from pathlib import Path

from .command import Parser, find_host, run_main
from .host import GUEST, isolate, output_of

HANG_GUARD_S = 900
SLEEP_S = 0.02
SLEEPS = 300
LINE = "{:<10} {:<8} {:>7} {:>10} {:>10} {:>10}"


@dataclass(frozen=True)
class Case:
    address: str
    samples: int
    cut_and_heal: tuple[str, ...] = ()

    @property
    def transport(self) -> str:
        return self.address.partition(":")[0]


CUT_LOOPBACK = ("ip link set lo down", "ip link set lo up")
CUT_GUEST_LINK = tuple(f"tc qdisc replace dev c1 root netem loss {loss}%" for loss in (100, 0))
CASES = [
    Case(f"shm://lateness-{os.getpid()}", 300),
    Case("tcp://127.0.0.1:0", 300),
    Case("tcp://127.0.0.1:0", 100, CUT_LOOPBACK),
    Case("rdma://192.0.2.2:0", 100),
    Case("rdma://192.0.2.2:0", 100, CUT_GUEST_LINK),
]


def measure_ms(program: Path, case: Case) -> list[float]:
    guest = [GUEST] if case.transport == "rdma" else []
    command = [*guest, program, case.address, case.samples, *case.cut_and_heal]
    return [float(line) / 1000 for line in output_of(command, HANG_GUARD_S).split()]


def oversleep_ms() -> float:
    """How late this machine wakes any process, which no completion can beat."""
    due_s = time.monotonic() + SLEEP_S
    time.sleep(SLEEP_S)
    return (time.monotonic() - due_s) * 1000


def print_row(transport: str, fault: str, late_ms: list[float]) -> None:
    ranked = sorted(late_ms)
    figures = (ranked[math.ceil(share * len(ranked)) - 1] for share in (0.5, 0.99, 1))
    print(LINE.format(transport, fault, len(ranked), *(f"{ms:.2f}" for ms in figures)), flush=True)


def has_own_network() -> bool:
    """Taking loopback down must never touch the machine's."""
    try:
        return not Path("/proc/self/ns/net").samefile(f"/proc/{os.getppid()}/ns/net")
    except PermissionError:  # The parent is outside a new user namespace, which has a new network.
        return True


def main() -> None:
    program = find_host(Parser("bench.lateness", __doc__).parse_args()).program("quiesce-lateness")
    isolated = isolate(needs_guest=True) and has_own_network()
    print("\nTime from the deadline to the completion. Verbs is Soft-RoCE in an emulated guest.\n")
    print(LINE.format("Transport", "Peer", "Samples", "Median ms", "p99 ms", "Worst ms"))
    print_row("sleep()", "", [oversleep_ms() for _ in range(SLEEPS)])
    for case in CASES:
        if case.cut_and_heal == CUT_LOOPBACK and not isolated:
            print("tcp        cut off  needs a network namespace of its own, and none can be made")
            continue
        fault = "cut off" if case.cut_and_heal else "frozen"
        print_row(case.transport, fault, measure_ms(program, case))


if __name__ == "__main__":
    run_main(main)
