"""What the benchmarks' command lines share."""

import argparse
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from .host import ROOT, BenchError, Host, isolate

MAX_PAIRS = 1000
BUILT_PROGRAM = ROOT / "build" / "bin" / "quiesce"


def number_up_to(most: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.isdecimal() or not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"give a number from 1 to {most}")
        return int(text)

    return parse


def names_among(names: Sequence[str]) -> Callable[[str], list[str]]:
    """Parses names or patterns with commas between them."""

    def parse(text: str) -> list[str]:
        patterns = text.split(",")
        for pattern in patterns:
            if not any(fnmatch(name, pattern) for name in names):
                listed = ", ".join(names)
                raise argparse.ArgumentTypeError(f"{pattern!r} matches none of {listed}")
        return [name for name in names if any(fnmatch(name, pattern) for pattern in patterns)]

    return parse


def core_pair(text: str) -> list[int]:
    usable = {str(core) for core in os.sched_getaffinity(0)}
    cores = text.split(",")
    if len(cores) != 2 or cores[0] == cores[1] or not usable.issuperset(cores):
        listed = ", ".join(sorted(usable, key=int))
        raise argparse.ArgumentTypeError(f"both sides spin, so give two cores among {listed}")
    return [int(core) for core in cores]


class Parser(argparse.ArgumentParser):
    """Takes --cores and --quiesce, and --pairs if there is a default for that."""

    def __init__(self, module: str, description: str | None, pairs: int | None = None) -> None:
        super().__init__(prog=f"python3 -m {module}", description=description)
        cores = ",".join(str(core) for core in sorted(os.sched_getaffinity(0))[:2])
        add = self.add_argument
        add("--cores", type=core_pair, default=cores, help=f"SERVER,CLIENT (default: {cores})")
        add("--quiesce", type=Path, default=BUILT_PROGRAM, help="the program (default: in build/)")
        if pairs:
            text = f"pairs of runs for each figure (default: {pairs})"
            add("--pairs", type=number_up_to(MAX_PAIRS), default=pairs, help=text)

    def add_names(self, option: str, names: Sequence[str]) -> None:
        text = f"names or patterns, with commas, among {', '.join(names)} (default: all)"
        self.add_argument(option, type=names_among(names), default=list(names), help=text)


def find_host(options: argparse.Namespace) -> Host:
    if not options.quiesce.is_file():
        raise BenchError(f"{options.quiesce} does not exist: run `make`")
    server_core, client_core = options.cores
    return Host(server_core, client_core, options.quiesce.resolve())


@contextmanager
def local_host(options: argparse.Namespace, needs_guest: bool = False) -> Iterator[Host]:
    """This machine, with loopback alone. The program may start again here, so print nothing yet."""
    host = find_host(options)
    if not isolate(needs_guest):
        warning = "no network namespace can be made, so some servers will listen on every address"
        print(f"bench: {warning}", file=sys.stderr)
    try:
        yield host
    finally:
        host.release()


def run_main(main: Callable[[], None]) -> None:
    try:
        main()
    except BenchError as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
