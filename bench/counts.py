"""Counts what a message from the pool costs each side, which emulation would hide.

The library runs on the simulator's NIC with sound memory windows, and on its shared memory.
Instructions are callgrind's, from the call that posts to the poll that delivers the event. They are
the library's own: libc's copies, libibverbs and the system calls' wrappers are left out.
"""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

from .command import Parser, find_host, run_main
from .host import BenchError, output_of
from .printing import MIB, print_line, size_name

LIBRARY = "libquiesce-counted.so"
INSTRUCTION_GOAL = 400
SIDES = ("sender", "receiver")
COLUMNS = {
    "polls": "Polls",
    "requests": "Requests",
    "doorbells": "Doorbells",
    "receives": "Receives",
    "receive_doorbells": "Their bells",
    "completions": "Completions",
    "registrations": "Registrations",
}
LINE = "{:<13} {:<8} {:>12} {:>6} {:>8} {:>9} {:>8} {:>11} {:>11} {:>13}  {}"


@dataclass(frozen=True)
class Case:
    transport: str
    size_bytes: int
    batch: int
    rounds: int

    @property
    def name(self) -> str:
        return f"{self.transport}-{size_name(self.size_bytes)}x{self.batch}"


CASES = [
    Case(transport, *shape)
    for transport in ("rdma", "shm")
    for shape in ((8, 1, 4096), (8, 32, 128), (MIB, 1, 32))
]


def own_instructions(profile: str, library: str) -> int:
    """Sums the costs in one object, without those of its calls, which follow `calls=` lines."""
    total, is_inside, is_call = 0, False, False
    for line in profile.splitlines():
        if line.startswith("ob="):
            is_inside = line.endswith(library)
        elif line[:1].isdigit() and is_inside and not is_call:
            total += int(line.split()[1])
        is_call = line.startswith("calls=")
    if total == 0:
        raise BenchError(f"callgrind saw no instruction of {library}")
    return total


def count(program: Path, case: Case, side: str, profile: Path) -> dict[str, float]:
    """Gives the side's counts for one message."""
    command: list[object] = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={profile}"]
    command += ["--compress-strings=no", "--compress-pos=no"]
    # The compiler may add a suffix to a function's name.
    command += ["--zero-before=begin_counting", f"--toggle-collect={side}_turn*"]
    command += [program, case.transport, case.size_bytes, case.batch, case.rounds]
    totals = json.loads(output_of(command).splitlines()[SIDES.index(side)])
    totals["instructions"] = own_instructions(profile.read_text(), LIBRARY)
    return {name: total / (case.batch * case.rounds) for name, total in totals.items()}


def judge(case: Case, counts: dict[str, float]) -> str:
    if case.transport != "rdma":
        return ""
    if case.size_bytes < MIB:
        goal, holds = f"under {INSTRUCTION_GOAL}", counts["instructions"] < INSTRUCTION_GOAL
    else:
        goal, holds = "no registration", counts["registrations"] == 0
    return f"{goal}: {'holds' if holds else 'MISSED'}"


def main() -> None:
    parser = Parser("bench.counts", __doc__)
    parser.add_names("--rows", [case.name for case in CASES])
    parser.add_argument("--profiles", type=Path, help="a folder to keep callgrind's files in")
    options = parser.parse_args()
    program = find_host(options).program("quiesce-counts")
    print("\nFor each message, by SIZExBATCH. Requests and doorbells are the send queue's.\n")
    print_line(LINE, "Row", "Side", "Instructions", *COLUMNS.values(), "Goal")
    with tempfile.TemporaryDirectory() as scratch:
        for case in (case for case in CASES if case.name in options.rows):
            for side in SIDES:
                profile = Path(options.profiles or scratch) / f"{case.name}-{side}.callgrind"
                counts = count(program, case, side, profile)
                shown = COLUMNS if case.transport == "rdma" else ["polls"]
                cells = (f"{counts[name]:.2f}" if name in shown else "" for name in COLUMNS)
                instructions = f"{counts['instructions']:.0f}"
                print_line(LINE, case.name, side, instructions, *cells, judge(case, counts))


if __name__ == "__main__":
    run_main(main)
