"""Measures which lines of src/, and which transitions, the simulator and the tests reach."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from scripts.machines import Machine, find_machines
from scripts.scratch import ROOT, Scratch, ToolError, run_quietly

LEAST_PERCENT = 90
# The guest cannot write to the build folder, so its counts go to $OUT.
WITH_COUNTS_OUT = ["sh", "-c", 'GCOV_PREFIX=${OUT:-} exec "$@"', "sh"]


@dataclass(frozen=True)
class Test:
    name: str
    command: list[str]
    environment: dict[str, str]


def build(scratch: Scratch) -> list[Machine]:
    machines = find_machines(ROOT)
    changes: dict[Path, str] = {}
    for machine in machines:
        text = changes.get(machine.file) or scratch.original[machine.file].decode()
        changes[machine.file] = machine.with_counting(text)
        changes[machine.counter_file] = machine.counter_text()
    scratch.write(changes)
    scratch.configure("-O0 --coverage -fprofile-update=atomic", "CMAKE_C_COMPILER=gcc")
    scratch.compile("all")
    for counts in scratch.build.rglob("*.gcda"):
        counts.unlink()
    return machines


def tests_of(scratch: Scratch) -> list[Test]:
    """Gives every test, but for those of the project's set-up, which run no library."""
    listing = subprocess.check_output(
        ["ctest", "--show-only=json-v1", "--label-exclude", "setup"], cwd=scratch.build
    )
    tests = []
    for test in json.loads(listing)["tests"]:
        properties = {each["name"]: each["value"] for each in test["properties"]}
        environment = dict(pair.split("=", 1) for pair in properties.get("ENVIRONMENT", []))
        tests.append(Test(test["name"], test["command"], environment))
    return tests


def passes(test: Test, scratch: Scratch) -> bool:
    name = test.name
    environment = os.environ | {"QUIESCE_GUEST_OUT": str(scratch.folder / "guest")}
    if Path(test.command[0]).name == "with-verbs":
        command = [test.command[0], *WITH_COUNTS_OUT, *test.command[1:]]
        environment |= test.environment
    else:
        command = ["ctest", "--output-on-failure", "--tests-regex", f"^{name}$"]
    log = scratch.folder / f"{name}.log"
    with log.open("w") as file:
        result = subprocess.run(
            command, cwd=scratch.build, env=environment, stdout=file, stderr=file
        )
    print(f"FAILED {name}: see {log}" if result.returncode else f"ran {name}", flush=True)
    return result.returncode == 0


def run_tests(scratch: Scratch, use_verbs: bool) -> list[str]:
    """Gives the names of those that failed."""
    guest = scratch.folder / "guest"
    shutil.rmtree(guest, ignore_errors=True)
    guest.mkdir()
    failed = []
    for test in tests_of(scratch):
        if not use_verbs and any(Path(word).name == "with-verbs" for word in test.command):
            print(f"left out {test.name}")
        elif not passes(test, scratch):
            failed.append(test.name)
    for counts in guest.rglob("*.gcda"):
        notes = counts.with_suffix(".gcno")
        shutil.copyfile("/" / notes.relative_to(guest), notes)
    print("A process that a test kills, or that ends by _exit(), leaves no counts.")
    return failed


def read_counts(scratch: Scratch) -> dict[Path, dict[int, int]]:
    """Prints gcovr's table, and gives how often each line of each file ran."""
    report = scratch.folder / "coverage.json"
    gcovr = ["gcovr", f"--root={scratch.source}", f"--filter={scratch.source}/src/"]
    counters = f"--filter={scratch.source}/tests/transitions/"
    run_quietly(*gcovr, counters, f"--json={report}", scratch.build, scratch.folder / "guest")
    sys.stdout.flush()
    subprocess.run([*gcovr, f"--add-tracefile={report}"], cwd=scratch.source, check=True)
    return {
        Path(file["file"]): {
            line["line_number"]: line["count"]
            for line in file["lines"]
            if not line.get("gcovr/noncode") and not line.get("gcovr/excluded")
        }
        for file in json.loads(report.read_text())["files"]
    }


def report(counts: dict[Path, dict[int, int]], machines: list[Machine]) -> bool:
    """Says what was reached, and returns whether that is enough."""
    missing = 0
    for machine in machines:
        lines_run = {line for line, count in counts.get(machine.counter_file, {}).items() if count}
        for transition in machine.missing(lines_run):
            print(f"never taken in {machine.file}: {transition}")
            missing += 1
    legal = sum(len(machine.transitions) for machine in machines)
    print(f"transitions: {legal - missing} of {legal} in {len(machines)} machines; all are needed")
    lines = [n for path, file in counts.items() if path.parts[0] == "src" for n in file.values()]
    reached = sum(count > 0 for count in lines)
    percent = 100 * reached / max(len(lines), 1)
    print(f"lines: {reached} of {len(lines)} in src/, {percent:.1f}%; {LEAST_PERCENT}% are needed")
    return legal > 0 and missing == 0 and percent >= LEAST_PERCENT


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m scripts.coverage", description=__doc__)
    parser.add_argument("--no-verbs", action="store_true", help="leave out tests on real verbs")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/coverage", help="for the copy")
    options = parser.parse_args()
    try:
        scratch = Scratch(options.folder)
        machines = build(scratch)
        failed = run_tests(scratch, not options.no_verbs)
        enough = report(read_counts(scratch), machines)
    except (ToolError, OSError, subprocess.CalledProcessError) as error:
        print(f"coverage: {error}", file=sys.stderr)
        return 2
    if failed:
        print(f"failed tests: {', '.join(failed)}")
    return 0 if enough and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
