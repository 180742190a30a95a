"""Sweeps message sizes against UCX at its best settings for each, and plots the ratios.

Every ratio is of speeds, so above 1 Quiesce is the faster, in latency too. The pool and the heap
are held against the same runs of UCX, which go between theirs.
"""

import argparse
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from pathlib import Path

from .command import Parser, local_host, run_main
from .compare import alternate, fastest, sum_up
from .contenders import Contender, Quiesce, Workload
from .host import ROOT, BenchError, Host
from .plot import Mark, draw
from .printing import KIB, MIB, format_figure, format_interval, print_line, size_name
from .ucx import WINDOWS, Ucx, require_perftest

FLOOR = 0.9
RUN_S = 0.025
LEAST_COUNT = 3
MAX_SIZE = 64 * MIB
MAX_EAGER_BYTES = 64 * KIB + 256
SIZES = [8, *(64 * 4**step for step in range(11))]
# The library's defaults.
EAGER_BYTES = {
    "shm": (16 * KIB + 256, MAX_EAGER_BYTES),
    "tcp": (MAX_EAGER_BYTES,),
    "rdma": (8 * KIB + 256,),
}
SERIES = {"shm-pool": ("shm", "pool"), "shm-heap": ("shm", "heap"), "tcp": ("tcp", "pool")}
TESTS = ("latency", "stream")
LINE = "{:<9} {:<8} {:>6} {:>11} {:>11} {:>6}  {:<14} {:<28} {}"
HEADINGS = ("Series", "Test", "Size", "Quiesce us", "UCX us", "Speed", "95% interval", "Against")

# The transport and the memory, by name.
Series = dict[str, tuple[str, str]]


@dataclass(frozen=True)
class Point:
    """Times are for each message, which in the latency test is half a round trip."""

    series: str
    test: str
    size_bytes: int
    quiesce_us: float
    ucx_us: float
    ratio: float
    low: float | None
    high: float | None
    against: str

    @property
    def interval(self) -> tuple[float, float] | None:
        return (self.low, self.high) if self.low and self.high else None

    @property
    def is_slow(self) -> bool:
        return self.high is not None and self.high < FLOOR


class Pacer:
    """Gives each program the count that lasts RUN_S at the best speed that it has shown."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.best: dict[tuple[type, Workload], float] = {}

    def speed(self, contender: Contender, workload: Workload) -> float:
        key = (type(contender), workload)
        guess = 1 / ((2e-7 if workload.transport == "shm" else 5e-6) + workload.size_bytes / 5e9)
        legs = 2 if workload.test == "latency" else 1
        count = max(LEAST_COUNT, round(RUN_S * self.best.get(key, guess) / legs))
        speed = contender.measure(self.host, replace(workload, count=count)).ops_per_s
        self.best[key] = max(speed, self.best.get(key, 0))
        return speed


def ucx_settings(test: str, size_bytes: int, may_force: bool) -> list[Ucx]:
    """Each window, and each protocol around the sizes where UCX changes between them."""
    windows = [window for window in WINDOWS if window == 1 or window * size_bytes <= 32 * MIB]
    settings = [Ucx(window) for window in (windows if test == "stream" else [1])]
    window = 32 if test == "stream" else 1
    if may_force and 4 * KIB <= size_bytes <= 64 * KIB:
        settings.append(Ucx(window, "rendezvous"))
    if may_force and 4 * KIB <= size_bytes <= MIB:
        settings.append(Ucx(window, "eager"))
    return settings


def measure_size(
    host: Host, loads: dict[str, Workload], options: argparse.Namespace
) -> Iterator[Point]:
    """`loads` are by series, and differ only in their memory."""
    pacer = Pacer(host)
    load = next(iter(loads.values()))
    settings = ucx_settings(load.test, load.size_bytes, may_force=not options.unforced)
    ucx = fastest(settings, lambda one: pacer.speed(one, load), 1)
    runs = [partial(pacer.speed, Quiesce(options.eager), one) for one in loads.values()]
    runs.insert(1, partial(pacer.speed, ucx, load))
    speeds = alternate(runs, options.pairs)
    theirs = speeds.pop(1)
    for series, ours in zip(loads, speeds, strict=True):
        result = sum_up(ucx.label, ours, theirs)
        times_us = (1e6 / result.subject_median, 1e6 / result.baseline_median)
        low, high = result.interval or (None, None)
        yield Point(
            series, load.test, load.size_bytes, *times_us, result.ratio, low, high, ucx.label
        )


def sizes_for(transport: str, eager_bytes: int | None = None) -> list[int]:
    thresholds = (eager_bytes,) if eager_bytes else EAGER_BYTES[transport]
    return sorted({*SIZES, *(size + step for size in thresholds for step in (0, 1))})


def sweep(host: Host, series: Series, options: argparse.Namespace) -> Iterator[Point]:
    """`options` has those of add_options(), and `pairs`."""
    for transport in dict.fromkeys(transport for transport, _ in series.values()):
        for test in options.test:
            for size in options.sizes or sizes_for(transport, options.eager):
                loads = {
                    name: Workload(transport, test, size, LEAST_COUNT, memory)
                    for name, (used, memory) in series.items()
                    if used == transport
                }
                yield from measure_size(host, loads, options)
        host.release()


def print_point(point: Point) -> None:
    print_line(
        LINE,
        point.series,
        point.test,
        size_name(point.size_bytes),
        format_figure(point.quiesce_us),
        format_figure(point.ucx_us),
        f"{point.ratio:.2f}",
        format_interval(point.interval),
        point.against,
        f"BELOW {FLOOR}" if point.is_slow else "",
    )


def print_points(source: Iterator[Point], pairs: int) -> list[Point]:
    print(f"\nTime for each message by size, and speed as a multiple of UCX's. Pairs: {pairs}.\n")
    print_line(LINE, *HEADINGS, "")
    points = []
    for point in source:
        print_point(point)
        points.append(point)
    if all(point.interval for point in points):
        slow = sum(point.is_slow for point in points)
        print(f"\n{slow} of {len(points)} have their whole interval below {FLOOR} of UCX.")
    return points


def save(points: Sequence[Point], stem: Path) -> None:
    panels: dict[str, dict[str, list[Mark]]] = {}
    for point in points:
        marks = panels.setdefault(point.test, {}).setdefault(point.series, [])
        marks.append(Mark(point.size_bytes, point.ratio, point.interval))
    try:
        with Path(f"{stem}.csv").open("w") as data:
            writer = csv.writer(data, lineterminator="\n")
            writer.writerow(field.name for field in fields(Point))
            for point in points:
                cells = astuple(point)
                writer.writerow(f"{cell:.5g}" if type(cell) is float else cell for cell in cells)
        Path(f"{stem}.svg").write_text(draw(panels, FLOOR))
    except OSError as error:
        raise BenchError(f"cannot write {error.filename}: {error.strerror}") from None
    print(f"Wrote {stem}.csv and {stem}.svg.")


def parse_size(text: str, most: int = MAX_SIZE) -> int:
    match = re.fullmatch(r"([0-9]{1,9})([KM]?)", text)
    size = int(match[1]) * {"": 1, "K": KIB, "M": MIB}[match[2]] if match else 0
    if not 1 <= size <= most:
        raise argparse.ArgumentTypeError(f"{text!r} is not a size from 1 to {size_name(most)}")
    return size


def add_options(parser: Parser) -> None:
    def size_list(text: str) -> list[int]:
        return sorted({parse_size(word) for word in text.split(",")})

    parser.add_names("--test", TESTS)
    add = parser.add_argument
    add("--sizes", type=size_list, help="such as 8,4K,8193,1M (default: 8 to 64M)")
    add("--eager", type=partial(parse_size, most=MAX_EAGER_BYTES), help="Quiesce's threshold")
    add("--unforced", action="store_true", help="leave eager or rendezvous to UCX's own choice")


def parse_options() -> argparse.Namespace:
    parser = Parser("bench.sweep", __doc__, pairs=7)
    parser.add_names("--transport", list(SERIES))
    add_options(parser)
    text = "writes OUTPUT.csv and OUTPUT.svg (default: docs/sweep, for a whole sweep)"
    parser.add_argument("--output", type=Path, help=text)
    options = parser.parse_args()
    is_whole = options.transport == list(SERIES) and options.test == list(TESTS)
    if not options.output and is_whole and not (options.sizes or options.eager or options.unforced):
        options.output = ROOT / "docs" / "sweep"
    if options.output and not options.output.parent.is_dir():
        parser.error(f"there is no folder {options.output.parent}")
    return options


def main() -> None:
    options = parse_options()
    require_perftest()
    with local_host(options) as host:
        series = {name: SERIES[name] for name in options.transport}
        points = print_points(sweep(host, series, options), options.pairs)
    if options.output:
        save(points, options.output)


if __name__ == "__main__":
    run_main(main)
