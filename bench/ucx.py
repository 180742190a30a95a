"""ucx_perftest as a contender. QUIESCE_UCX_DIR holds bin/ucx_perftest.

The program takes a second to start, so one pair of processes reads test after test as a batch.
Each test still makes its own context, endpoints and buffers.
"""

import csv
import fcntl
import os
import re
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .contenders import Figures, Workload
from .devices import Device, find_ends
from .host import HANG_GUARD_S, BenchError, Host, Process, Variables, free_port

TESTS = {"latency": "tag_lat", "stream": "tag_bw", "fetch-add": "ucp_fadd"}
WINDOWS = (1, 8, 32, 128)
PROTOCOLS: dict[str, dict[str, str]] = {
    "": {},
    "eager": {"UCX_RNDV_THRESH": "inf"},
    "rendezvous": {"UCX_RNDV_THRESH": "0"},
}
COLUMNS = "test,iterations,percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr"
RESULT = r"^run, *\d+,.*\n"


def find_perftest() -> Path | None:
    path = Path(os.environ.get("QUIESCE_UCX_DIR", "")) / "bin" / "ucx_perftest"
    return path.resolve() if path.is_file() else None


def require_perftest() -> Path:
    if path := find_perftest():
        return path
    raise BenchError("QUIESCE_UCX_DIR holds no bin/ucx_perftest: `make bench` installs one")


@dataclass(frozen=True)
class Ucx:
    """The tests in TESTS. Their buffers are always UCX's own, whatever the workload's memory."""

    window: int = 1
    # Forces one of PROTOCOLS in place of UCX's own choice.
    protocol: str = ""

    @property
    def label(self) -> str:
        return f"UCX, window {self.window}" + (f", {self.protocol}" if self.protocol else "")

    def variables(self, transport: str, device: Device) -> Variables:
        tcp = {"UCX_TLS": "tcp", "UCX_RNDV_SCHEME": "put_zcopy", "UCX_NET_DEVICES": device.link}
        rdma = {"UCX_TLS": "rc,ud", "UCX_NET_DEVICES": f"{device.name}:{device.port}"}
        rdma["UCX_IB_GID_INDEX"] = str(device.gid_index)
        shm = {"UCX_TLS": "sm", "UCX_NET_DEVICES": device.link}
        return {"shm": shm, "tcp": tcp, "rdma": rdma}[transport] | PROTOCOLS[self.protocol]

    @contextmanager
    def batch(self, host: Host, transport: str) -> Iterator[tuple[Process, Process]]:
        def ready(output: str) -> str | None:
            return host.address if "Waiting for connection" in output else None

        at_server, at_client = (self.variables(transport, end) for end in find_ends(host))
        command = ["stdbuf", "-oL", str(require_perftest()), "-p", str(free_port())]
        command += ["-f", "-v", "-b", "/dev/stdin"]
        with (
            host.start_server(command, at_server, ready) as server,
            host.start_client([*command, server.address], at_client) as client,
        ):
            yield server, client

    def measure(self, host: Host, workload: Workload) -> Figures:
        key = (Ucx, workload.transport, self.protocol)
        server, client = host.keep(key, lambda: self.batch(host, workload.transport))
        line = f"run -t {TESTS[workload.test]} -s {workload.size_bytes} -O {self.window}"
        # The same warm-up as `quiesce perf`.
        line += f" -n {workload.count} -w {min(workload.count // 10 + 1, 10_000)}"
        server.tell(line)
        client.tell(line)
        # After an error it goes on to wait for the next test.
        figures = parse_ucx_report(client.read_until(rf"{RESULT}|UCX +ERROR.*\n"))
        await_rest(server)
        await_rest(client)
        return figures


def await_rest(side: Process) -> None:
    """A side spins on after its result. It reads an empty line only once it has stopped."""
    side.tell("")
    deadline_s = time.monotonic() + HANG_GUARD_S
    while any(fcntl.ioctl(side.input, termios.FIONREAD, bytes(4))):
        if side.child.poll() is not None or time.monotonic() > deadline_s:
            raise BenchError(f"{side.name} did not finish a test")
        time.sleep(0.002)


def parse_ucx_report(output: str) -> Figures:
    try:
        *_, final = csv.DictReader(re.findall(RESULT, output, re.MULTILINE), COLUMNS.split(","))
        rate = float(final["overall_mr"])
        mean_us = float(final["overall_lat"])
    except (TypeError, ValueError):
        raise BenchError(f"ucx_perftest printed no result:\n{output}") from None
    # Each is rounded, so the one with more digits gives both.
    return Figures(mean_us, 1e6 / mean_us) if mean_us > 30 else Figures(1e6 / rate, rate)
