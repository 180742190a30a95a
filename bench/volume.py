"""Reads and copies a volume, beside nbdkit's file plugin reached directly.

The server, ours or nbdkit, has one core. The other has fio or nbdcopy, and in the rows that use our
plugin its nbdkit too; there both nbdkits have their default threads.
The image is in the server's page cache.
"""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from .command import Parser, local_host, run_main
from .compare import BANDWIDTH, LATENCY, Metric, Row, at_least, at_most, compare
from .contenders import Figures, Workload
from .host import LOOPBACK, BenchError, Host, announced, free_port, output_of
from .printing import GIB, MIB, print_headings, print_result

ENGINE = "fio/fio-quiesce.so"
IMAGE_MIB = 256
SPARSE_BYTES = GIB
SPARSE_DATA_MIB = 16
NBDKIT_THREADS = 16  # Its default.
# Against the direct way, trial runs pick the best for the baseline.
BASELINE_THREADS = (1, 4, NBDKIT_THREADS)
KILO_RATE = Metric("k/s", True, lambda figures, _: figures.ops_per_s / 1e3)
MILLISECONDS = Metric("ms", False, lambda figures, _: figures.mean_us / 1e3)


@contextmanager
def nbdkit(host: Host, threads: int, on_tcp: bool, *plugin: str) -> Iterator[str]:
    """Yields its URI."""
    with tempfile.TemporaryDirectory() as folder:
        ready, socket, port = Path(folder) / "pid", Path(folder) / "socket", free_port()
        place = [f"--ipaddr={LOOPBACK}", f"--port={port}"] if on_tcp else [f"--unix={socket}"]
        command = ["nbdkit", "--exit-with-parent", f"--threads={threads}", f"--pidfile={ready}"]
        with host.serve([*command, *place, *plugin], {}, lambda _: "" if ready.exists() else None):
            yield f"nbd://{LOOPBACK}:{port}" if on_tcp else f"nbd+unix:///?socket={socket}"


def library(host: Host, name: str) -> Path:
    return host.quiesce.parents[1] / "lib" / name


@dataclass(frozen=True)
class Job:
    """What a client does: a pattern of fio's at some depth, or else a copy with nbdcopy."""

    image: Path
    pattern: str = ""
    depth: int = 0

    def read(self, host: Host, workload: Workload, *engine: str) -> Figures:
        fio = ["fio", "--name=read", *engine, f"--rw={self.pattern}", f"--iodepth={self.depth}"]
        fio += [f"--bs={workload.size_bytes}", f"--io_size={workload.count * workload.size_bytes}"]
        text = host.run_client([*fio, "--output-format=json"], {})
        # fio's greeting comes before its report.
        reads = json.loads(text[text.index("{") :])["jobs"][0]["read"]
        if reads["total_ios"] != workload.count:
            raise BenchError(f"fio made {reads['total_ios']} reads in place of {workload.count}")
        return Figures(reads["lat_ns"]["mean"] / 1000, reads["iops"])

    def copy(self, host: Host, uri: str) -> Figures:
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder) / "copy"
            start_s = time.perf_counter()
            host.run_client(["nbdcopy", uri, str(copy)], {})
            elapsed_s = time.perf_counter() - start_s
            output_of(["qemu-img", "compare", "-f", "raw", "-F", "raw", self.image, copy])
        return Figures(elapsed_s * 1e6, 1 / elapsed_s)

    def run_on(self, host: Host, workload: Workload, uri: str) -> Figures:
        if not self.pattern:
            return self.copy(host, uri)
        return self.read(host, workload, "--ioengine=nbd", f"--uri={uri}")


@dataclass(frozen=True)
class Volume:
    job: Job
    is_direct: bool
    label = "Quiesce"

    def measure(self, host: Host, workload: Workload) -> Figures:
        listen = host.listen_address(workload.transport)
        serve = [str(host.quiesce), "volume", "serve", listen, str(self.job.image)]
        with host.serve(serve, {}, announced) as address:
            if self.is_direct:
                engine = f"--ioengine=external:{library(host, ENGINE)}"
                return self.job.read(host, workload, engine, f"--address={address}")
            plugin = str(library(host, "nbdkit/nbdkit-quiesce-plugin.so"))
            beside_client = replace(host, server_core=host.client_core)
            with nbdkit(beside_client, NBDKIT_THREADS, False, plugin, address) as uri:
                return self.job.run_on(host, workload, uri)


@dataclass(frozen=True)
class FilePlugin:
    job: Job
    on_tcp: bool
    threads: int

    @property
    def label(self) -> str:
        return f"nbdkit file, {'TCP' if self.on_tcp else 'Unix'}, {self.threads} threads"

    def measure(self, host: Host, workload: Workload) -> Figures:
        with nbdkit(host, self.threads, self.on_tcp, "file", str(self.job.image)) as uri:
            return self.job.run_on(host, workload, uri)


def rows_for(image: Path, sparse: Path) -> Iterator[Row]:
    """The counts make a run last a few tenths of a second."""
    single, deep = Job(image, "randread", 1), Job(image, "randread", 32)
    for transport, goal in (("shm", at_least(3)), ("tcp", at_least(1.5))):
        for name, job, is_direct, size_bytes, count, metric, row_goal in (
            ("fio-4K-q1", single, True, 4096, 8000, LATENCY, None),
            ("fio-4K-q32", deep, True, 4096, 50_000, KILO_RATE, goal),
            ("fio-1M-q8", Job(image, "read", 8), True, MIB, 2 * IMAGE_MIB, BANDWIDTH, None),
            ("plugin-4K-q32", deep, False, 4096, 15_000, KILO_RATE, None),
            ("plugin-sparse", Job(sparse), False, SPARSE_BYTES, 1, MILLISECONDS, at_most(2)),
        ):
            # On one host NBD would use a Unix socket, where that is faster.
            sockets = (True, False) if transport == "shm" else (True,)
            threads = BASELINE_THREADS if is_direct else (NBDKIT_THREADS,)
            baselines = [FilePlugin(job, tcp, count) for tcp in sockets for count in threads]
            workload = Workload(transport, "stream", size_bytes, count)
            subject = Volume(job, is_direct)
            yield Row(f"{transport}-{name}", workload, metric, baselines, subject, row_goal)


def make_image(path: Path, size_bytes: int, data_mib: int) -> None:
    """Spreads the data evenly, a mebibyte at a time."""
    with path.open("wb") as image:
        image.truncate(size_bytes)
        for index in range(data_mib):
            os.pwrite(image.fileno(), os.urandom(MIB), index * (size_bytes // data_mib))
        os.fsync(image.fileno())


def main() -> None:
    parser = Parser("bench.volume", __doc__, pairs=11)
    parser.add_names("--rows", [row.name for row in rows_for(Path(), Path())])
    options = parser.parse_args()
    with local_host(options) as host, tempfile.TemporaryDirectory() as folder:
        print_headings(f"Reads by fio at queue depth q, and sparse copies. Pairs: {options.pairs}.")
        image, sparse = Path(folder) / "image", Path(folder) / "sparse"
        make_image(image, IMAGE_MIB * MIB, IMAGE_MIB)
        make_image(sparse, SPARSE_BYTES, SPARSE_DATA_MIB)
        for row in rows_for(image, sparse):
            if row.name not in options.rows:
                continue
            if "-fio-" in row.name and not library(host, ENGINE).exists():
                print(f"{row.name}: left out, since fio's engine is not built: see docs/volume.md")
            else:
                print_result(row.name, row.metric, compare(host, row, options.pairs), row.goal)


if __name__ == "__main__":
    run_main(main)
