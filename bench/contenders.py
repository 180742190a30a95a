"""Quiesce's side of a comparison. Every contender turns a workload into the same figures."""

import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Protocol

from .host import BenchError, Host, Process, announced

JSON_LINE = r"^\{.*\}\n"


@dataclass(frozen=True)
class Workload:
    """The words are those of `quiesce perf run`."""

    transport: str
    test: str
    size_bytes: int
    count: int
    memory: str = "pool"
    working_set_bytes: int = 0
    wait: str = "spin"


@dataclass(frozen=True)
class Figures:
    """Both are taken over the whole timed run. Latency is half a round trip.

    A call or a fetch-and-add is a whole one.

    Percentiles are left out because ucx_perftest takes its own from the last iterations alone.
    """

    mean_us: float
    ops_per_s: float


class Contender(Protocol):
    @property
    def label(self) -> str:
        """Names the program and whichever of its settings vary."""

    def measure(self, host: Host, workload: Workload) -> Figures:
        """Makes one run."""


@dataclass(frozen=True)
class Quiesce:
    """`quiesce perf` in new processes, at its defaults unless it is given other settings."""

    eager_bytes: int | None = None
    window: int | None = None
    label = "Quiesce"

    def command(self, host: Host, *words: str) -> list[str]:
        eager = [f"--eager={self.eager_bytes}"] if self.eager_bytes else []
        return [str(host.quiesce), "perf", *words, "--no-auth", *eager]

    def server(self, host: Host, transport: str) -> AbstractContextManager[Process]:
        command = self.command(host, "serve", host.listen_address(transport))
        return host.start_server(command, {}, announced)

    def client_command(self, host: Host, address: str, workload: Workload) -> list[str]:
        options = [f"--test={workload.test}", f"--size={workload.size_bytes}"]
        options += [f"--count={workload.count}", f"--memory={workload.memory}"]
        options += [f"--working-set={workload.working_set_bytes}", f"--wait={workload.wait}"]
        options += [f"--window={self.window}"] if self.window else []
        return self.command(host, "run", address, "--json", *options)

    @contextmanager
    def pair(self, host: Host, workload: Workload) -> Iterator[tuple[Process, Process]]:
        """A server, and a client that has run once and runs again for each line it is told."""
        with self.server(host, workload.transport) as server:
            command = self.client_command(host, server.address, workload)
            with host.start_client([*command, "--repeat"], {}) as client:
                client.read_until(JSON_LINE)
                yield server, client

    def measure(self, host: Host, workload: Workload) -> Figures:
        with self.server(host, workload.transport) as server:
            command = self.client_command(host, server.address, workload)
            return parse_report(host.run_client(command, {}), workload)


class WarmQuiesce(Quiesce):
    """The same processes for every run, for a working set that takes seconds to map."""

    def measure(self, host: Host, workload: Workload) -> Figures:
        _, client = host.keep((self, workload), lambda: self.pair(host, workload))
        client.tell("")
        return parse_report(client.read_until(JSON_LINE), workload)


class PingPong:
    """The library's own messages there and back, which is the least that an answer could take."""

    label = "Quiesce ping-pong"

    def measure(self, host: Host, workload: Workload) -> Figures:
        one_way = Quiesce().measure(host, replace(workload, test="latency"))
        return Figures(2 * one_way.mean_us, one_way.ops_per_s / 2)


def parse_report(output: str, workload: Workload) -> Figures:
    report = json.loads(output.splitlines()[-1])
    ran = (report["transport"], report["size"], report["count"])
    if ran != (workload.transport, workload.size_bytes, workload.count):
        raise BenchError(f"quiesce perf was asked for {workload} and ran {ran}")
    return Figures(report["mean_us"], report["ops_per_s"])
