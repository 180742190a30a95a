"""Puts bugs back, one at a time, and requires the simulator's random workload to catch each."""

import argparse
import os
import signal
import subprocess
import sys
from pathlib import Path

from scripts.scratch import ROOT, Scratch, ToolError
from tests.mutants.catalogue import CATALOGUE, Mutant, choose, parse
from tests.mutants.verdict import Verdict, judge

HANG_S = 600
# An abort lets the simulator name the seed, which it cannot do when UBSan just exits.
SANITIZER_OPTIONS = {"ASAN_OPTIONS": "", "UBSAN_OPTIONS": "abort_on_error=1"}


def simulate(scratch: Scratch, workload: tuple[str, ...]) -> tuple[int, str]:
    program, *arguments = workload
    scratch.compile(program)
    with subprocess.Popen(
        [scratch.build / "bin" / program, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | SANITIZER_OPTIONS,
        errors="replace",
        process_group=0,
    ) as run:
        try:
            output = run.communicate(timeout=HANG_S)[0]
        except subprocess.TimeoutExpired:
            return -signal.SIGKILL, f"still running after {HANG_S} s"
        finally:
            if run.returncode is None:
                os.killpg(run.pid, signal.SIGKILL)  # A failing run starts another, for its trace.
    return run.wait(), output.replace(f"{scratch.source}/", "")


def check_unmutated(scratch: Scratch, workloads: set[tuple[str, ...]]) -> None:
    # Without assertions, since a user's build has none.
    scratch.configure(
        "-O1 -g -DNDEBUG", "QUIESCE_SANITIZE=address,undefined", "QUIESCE_BUILD_TESTS=ON"
    )
    for workload in sorted(workloads):
        status, output = simulate(scratch, workload)
        if status != 0:
            cause = judge(status, output).text
            raise ToolError(f"the unmutated copy fails: fix that first: {cause}")
    print("the unmutated copy passes", flush=True)


def try_mutant(scratch: Scratch, changes: dict[Path, str], workload: tuple[str, ...]) -> Verdict:
    scratch.write(changes)
    try:
        return judge(*simulate(scratch, workload))
    except ToolError as error:
        return Verdict(False, f"it does not build:\n{error}")


def run(mutants: list[Mutant], scratch: Scratch) -> int:
    scratch.write({})
    changes = [mutant.changes(scratch.source) for mutant in mutants]
    check_unmutated(scratch, {mutant.workload for mutant in mutants})
    missed = 0
    for mutant, change in zip(mutants, changes, strict=True):
        verdict = try_mutant(scratch, change, mutant.workload)
        print(f"{'caught' if verdict.caught else 'MISSED'} {mutant.name}: {verdict.text}")
        if not verdict.caught:
            print(f"    {' '.join(mutant.story.split())}")
            missed += 1
        sys.stdout.flush()
    print(f"{len(mutants) - missed} caught, {missed} missed")
    return 1 if missed else 0


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m tests.mutants", description=__doc__)
    parser.add_argument("names", nargs="*", help="the mutants to run; all by default")
    parser.add_argument("--catalogue", type=Path, default=CATALOGUE, help="another list of mutants")
    parser.add_argument(
        "--folder",
        type=Path,
        default=ROOT / "build/mutants",
        help="for the copy; the simulator in its build/bin replays the last mutant's seeds",
    )
    options = parser.parse_args()
    try:
        mutants = choose(parse(options.catalogue.read_text()), options.names)
        return run(mutants, Scratch(options.folder))
    except (ToolError, OSError) as error:
        print(f"mutants: {error}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
