"""Runs the contract suite and the benchmarks between this host and another, and writes a report.

The other host needs this tree, its build and UCX at the same paths. Both hosts listen with no key
while this lasts.
"""

import argparse
import io
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from ipaddress import IPv4Address
from pathlib import Path

from . import sweep
from .command import Parser, find_host, run_main
from .compare import Row, compare
from .devices import find_ends, own_address
from .host import GUEST_ADDRESS, ROOT, BenchError, Host, output_of
from .printing import print_headings, print_result
from .rows import ROWS
from .ucx import require_perftest

VARIANTS = {"tcp": "tcp", "rdma": "rdma,rdma-windows"}
# The counts of the rdma rows are made for emulation.
HARDWARE_SCALE = 50
DESCRIBE = [
    "bash",
    "-c",
    "uname -nsrm; sed -n '/^model name/{s/.*: //p;q}' /proc/cpuinfo; echo ulimit -l $(ulimit -l)",
]
# It asks for nothing, and gives up on a host that is or falls silent.
SSH = ["ssh", "-T", "-oBatchMode=yes", "-oConnectTimeout=15", "-oServerAliveInterval=15"]


class Transcript(io.StringIO):
    """Keeps what is printed, and shows it too."""

    def write(self, text: str) -> int:
        os.write(1, text.encode())
        return super().write(text)


class Report:
    """Markdown, saved after each section, so that a run that is cut short leaves its start."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.text = ""
        self.failed: list[str] = []
        self.add(f"# Quiesce between two hosts\n\n{time.strftime('%Y-%m-%d %H:%M %Z')}")

    def add(self, markdown: str) -> None:
        self.text += f"{markdown}\n\n"
        try:
            self.path.write_text(self.text)
        except OSError as error:
            raise BenchError(f"cannot write {self.path}: {error.strerror}") from None

    def add_section(self, title: str, printer: Callable[[], None]) -> None:
        """What `printer` prints is indented as code, so that no output is taken for markup."""
        with redirect_stdout(Transcript()) as transcript:
            try:
                printer()
            except BenchError as error:
                print(f"FAILED: {error}")
                self.failed.append(title)
        lines = transcript.getvalue().strip("\n").splitlines()
        self.add(f"## {title}\n\n" + "\n".join(f"    {line}".rstrip() for line in lines))


def check_shell(host: Host) -> None:
    """The output of commands there is parsed, so a greeting from a start-up file would spoil it."""
    if (answer := output_of(host.at_server(["echo", "one word"]))) != "one word\n":
        raise BenchError(
            f"{shlex.join(host.remote_shell)} must run its last argument and print nothing itself,"
            f" but `echo 'one word'` gave {answer[:200]!r}"
        )


def check_files(host: Host, parts: Sequence[str]) -> None:
    files = [host.quiesce, host.quiesce.parents[1] / "lib" / "libquiesce.so"]
    if "contract" in parts:
        files.append(host.program("quiesce-contract"))
    if "table" in parts or "sweep" in parts:
        files.append(require_perftest())
    for path in files:
        digest = ["sh", "-c", '! test -f "$1" || sha256sum "$1"', "sh", str(path)]
        if output_of(digest) != output_of(host.at_server(digest)):
            raise BenchError(f"the other host lacks this {path}: copy {path.parents[1]} to it")


def check_devices(host: Host, transports: Sequence[str]) -> None:
    try:
        ends = find_ends(host)
    except OSError as error:
        raise BenchError(f"cannot reach {host.address}: {error.strerror}") from None
    for role, device in zip(("server", "client"), ends, strict=True):
        if "rdma" in transports and not device.name:
            raise BenchError(f"the {role}'s {device.link} has no RDMA device: try --transport tcp")


def print_hosts(host: Host) -> None:
    print(output_of([host.quiesce, "--version"]).strip())
    ends = (
        ("Server", host.address, host.at_server(DESCRIBE)),
        ("Client", own_address(host.address), DESCRIBE),
    )
    for (role, address, command), device in zip(ends, find_ends(host), strict=True):
        port = f"{device.name} port {device.port}" if device.name else "no RDMA device"
        print(f"{role}: {address} on {device.link}, {port}")
        print("        " + ", ".join(output_of(command).splitlines()))


def summarise_contract(output: str) -> list[str]:
    """Names every test that failed, and every one that ran in none of the variants."""
    ran = set(re.findall(r"^\[ RUN +\] (\w+)$", output, re.MULTILINE))
    left_out = dict(reversed(re.findall(r"^Left out (\w+): (.*)$", output, re.MULTILINE)))
    routine = r"\[ RUN +\]|\[ +OK \]|\[=+\] Running|Left out |$"
    lines = [line for line in output.splitlines() if not re.match(routine, line)]
    return lines + [f"Left out {name}: {left_out[name]}" for name in sorted(left_out.keys() - ran)]


def print_contract(host: Host, transports: Sequence[str], pattern: str) -> None:
    print("\nRunning the contract suite.", file=sys.stderr)
    variables = {
        "QUIESCE_TEST_REMOTE_SHELL": shlex.join(host.remote_shell),
        "QUIESCE_TEST_RDMA_HOST": host.address,
        "QUIESCE_TEST_CLIENT_HOST": own_address(host.address),
    }
    variants = ",".join(VARIANTS[transport] for transport in transports)
    # The suite has hang guards of its own.
    result = subprocess.run(
        [host.program("quiesce-contract"), variants, pattern],
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    print("\n".join(summarise_contract(result.stdout)))
    if result.returncode != 0:
        raise BenchError(f"the suite ended with status {result.returncode}")


def for_this_network(row: Row) -> Row:
    scale = HARDWARE_SCALE if row.workload.transport == "rdma" and not GUEST_ADDRESS else 1
    return replace(row, workload=replace(row.workload, count=row.workload.count * scale))


def print_table(host: Host, transport: str, pairs: int) -> None:
    print_headings(f"Medians of {pairs} alternating pairs. The goals were set on one host.")
    for row in map(for_this_network, ROWS):
        if row.workload.transport == transport:
            print_result(row.name, row.metric, compare(host, row, pairs), row.goal)


def print_sweep(host: Host, transport: str, options: argparse.Namespace) -> None:
    series = {transport: (transport, "pool")}
    points = sweep.print_points(sweep.sweep(host, series, options), options.pairs)
    sweep.save(points, options.report.with_name(f"{options.report.stem}-{transport}"))


def parse_options() -> argparse.Namespace:
    parser = Parser("bench.hosts", __doc__, pairs=9)
    add = parser.add_argument
    add("server", type=IPv4Address, help="the other host's address on the NIC to be tested")
    add("--shell", type=shlex.split, help="runs its last argument there (default: ssh SERVER)")
    add("--report", type=Path, default=ROOT / "build" / "two-hosts.md", help="(default: in build/)")
    add("--contract", default="*", help="a pattern for the contract tests (default: all)")
    parser.add_names("--transport", list(VARIANTS))
    parser.add_names("--parts", ("contract", "table", "sweep"))
    sweep.add_options(parser)
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    address = str(options.server)
    shell = options.shell or [*SSH, address]
    host = replace(find_host(options), address=address, remote_shell=shell)
    check_shell(host)
    check_files(host, options.parts)
    check_devices(host, options.transport)
    report = Report(options.report)
    sections: dict[str, Callable[[], None]] = {"Hosts": partial(print_hosts, host)}
    if "contract" in options.parts:
        sections["Contract"] = partial(print_contract, host, options.transport, options.contract)
    for name in options.transport:
        if "table" in options.parts:
            sections[f"Goals on {name}"] = partial(print_table, host, name, options.pairs)
        if "sweep" in options.parts:
            sections[f"Sizes on {name}"] = partial(print_sweep, host, name, options)
    for title, printer in sections.items():
        try:
            report.add_section(title, printer)
        finally:
            host.release()
    print(f"\nWrote {options.report}.")
    if report.failed:
        raise BenchError(f"these failed: {', '.join(report.failed)}")


if __name__ == "__main__":
    run_main(main)
