"""Runs fi_pingpong on the provider, beside libfabric's own `shm` and `tcp;ofi_rxm`, and a
ping-pong of Open MPI 5 on the provider, beside Open MPI's own transports.

fi_pingpong has no warm-up, so each run's time includes connecting.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from .command import Parser, local_host, run_main
from .compare import BANDWIDTH, LATENCY, Row, at_least, at_most, compare
from .contenders import Figures, Workload
from .host import ROOT, BenchError, Host, free_port, listener, output_of
from .mpi import OPEN_MPI
from .printing import MIB, print_headings, print_result


def provider_variables(host: Host, workload: Workload) -> dict[str, str]:
    return {
        "FI_PROVIDER_PATH": str(host.quiesce.parents[1] / "lib" / "libfabric"),
        "FI_QUIESCE_TRANSPORT": workload.transport,
    }


@dataclass(frozen=True)
class MpiJob:
    on_provider: bool

    @property
    def label(self) -> str:
        return "Quiesce" if self.on_provider else "Open MPI's own"

    def measure(self, host: Host, workload: Workload) -> Figures:
        folder = Path(host.keep("mpi folder", tempfile.TemporaryDirectory))
        program = folder / "mpi_ping_pong"
        if not program.exists():
            OPEN_MPI.compile(ROOT / "bench" / "mpi_ping_pong.c", folder)
        own = "self,sm" if workload.transport == "shm" else "self,tcp"
        variables = (
            {**OPEN_MPI.on_provider, **provider_variables(host, workload), "OMPI_MCA_btl": "self"}
            if self.on_provider
            else {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": own, "OMPI_MCA_btl_tcp_if_include": "lo"}
        )
        job = [*OPEN_MPI.command(), "--bind-to", "none"]
        for core in (host.client_core, host.server_core):
            rank = ["taskset", "--cpu-list", core, program, workload.size_bytes, workload.count]
            job += ["-n", "1", *map(str, rank), ":"]
        settings = [f"{name}={value}" for name, value in variables.items()]
        mean_us = float(output_of(["env", *settings, *job[:-1]]))
        return Figures(mean_us, 1e6 / mean_us)


@dataclass(frozen=True)
class Provider:
    label: str

    def measure(self, host: Host, workload: Workload) -> Figures:
        variables = provider_variables(host, workload)
        port = free_port()
        command = ["fi_pingpong", "-p", self.label, "-e", "rdm"]
        command += ["-S", str(workload.size_bytes), "-I", str(workload.count)]
        with host.serve(
            [*command, "-B", str(port)], variables, lambda _: listener(port)
        ) as address:
            report = host.run_client([*command, "-P", str(port), address], variables)
        return parse_report(report, workload.size_bytes)


def parse_report(report: str, size_bytes: int) -> Figures:
    """Goes by the rate, which has more digits than the time of a short transfer."""
    try:
        headings, values = (line.split() for line in report.splitlines()[-2:])
        mean_us = size_bytes / float(values[headings.index("MB/sec")])
    except (ValueError, IndexError, ZeroDivisionError):
        raise BenchError(f"fi_pingpong printed no result:\n{report}") from None
    return Figures(mean_us, 1e6 / mean_us)


def rows() -> Iterator[Row]:
    """The counts make a run last a few tenths of a second."""
    for name, workload, metric, baseline in (
        ("shm-pingpong-8", Workload("shm", "latency", 8, 300_000), LATENCY, "shm"),
        ("shm-pingpong-1M", Workload("shm", "latency", MIB, 2000), BANDWIDTH, "shm"),
        ("tcp-pingpong-8", Workload("tcp", "latency", 8, 30_000), LATENCY, "tcp;ofi_rxm"),
        ("tcp-pingpong-1M", Workload("tcp", "latency", MIB, 1000), BANDWIDTH, "tcp;ofi_rxm"),
    ):
        yield Row(name, workload, metric, [Provider(baseline)], Provider("quiesce"))
    for name, workload, metric, goal in (
        ("shm-mpi-8", Workload("shm", "latency", 8, 400_000), LATENCY, at_most(1.1)),
        ("shm-mpi-1M", Workload("shm", "latency", MIB, 1500), BANDWIDTH, at_least(1)),
        ("tcp-mpi-8", Workload("tcp", "latency", 8, 20_000), LATENCY, None),
        ("tcp-mpi-1M", Workload("tcp", "latency", MIB, 600), BANDWIDTH, at_least(1)),
    ):
        yield Row(name, workload, metric, [MpiJob(False)], MpiJob(True), goal)


def main() -> None:
    parser = Parser("bench.fabric", __doc__, pairs=11)
    parser.add_names("--rows", [row.name for row in rows()])
    options = parser.parse_args()
    with local_host(options) as host:
        print_headings(f"Ping-pongs, one way. Pairs: {options.pairs}.")
        for row in rows():
            if row.name in options.rows:
                print_result(row.name, row.metric, compare(host, row, options.pairs), row.goal)


if __name__ == "__main__":
    run_main(main)
