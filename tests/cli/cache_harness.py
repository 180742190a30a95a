"""Starts a cache's nodes and Redis, and runs the cache's commands."""

import signal
import subprocess
from pathlib import Path
from typing import Any

from cli_harness import TCP, Process, ProgramTest, feed, read_until, wait_until

from tests.soak.directory import Directory


def await_news(node: Process, start: str) -> str:
    """The next message in its log that starts so."""
    return read_until(node, rf"^\S+ \w+: {start}").split(": ", 1)[1]


def freeze(process: Process) -> None:
    process.send_signal(signal.SIGSTOP)
    wait_until(lambda: "State:\tT" in Path(f"/proc/{process.pid}/status").read_text())


class CacheTest(ProgramTest):
    def serve(self, *options: object, at: str = TCP, memory: str = "4M") -> tuple[Process, str]:
        return self.listen("cache", "serve", at, "--memory", memory, *options)

    def start_redis(self, directory: Directory) -> Process:
        process = self.enterContext(subprocess.Popen(directory.command, cwd=self.folder))
        self.addCleanup(process.kill)
        wait_until(directory.answers)
        return process

    def start_put(self, address: str, key: str, data: bytes, *options: str) -> Process:
        process = self.start("cache", "put", address, key, "-", *options)
        feed(process, data)
        assert process.stdin
        process.stdin.close()
        process.stdin = None
        return process

    def put(self, address: str, key: str, data: bytes, *options: str) -> dict[str, Any]:
        return self.reports(self.start_put(address, key, data, "--json", *options))

    def start_get(self, address: str, key: str, *options: str) -> Process:
        return self.start("cache", "get", address, key, self.target, *options)

    def assert_gets(self, address: str, key: str, data: bytes, *options: str) -> str:
        """Returns the block's holder."""
        self.target.unlink(missing_ok=True)
        report = self.reports(self.start_get(address, key, "--json", *options))
        self.assert_holds(self.target, data)
        return str(report["holder"])

    def assert_misses(self, address: str, key: str, *options: str) -> None:
        self.fails(self.start_get(address, key, *options), "not found")

    def stat(self, address: str) -> dict[str, Any]:
        return self.reports(self.start("cache", "stat", address, "--json"))

    def assert_figures(self, address: str, **expected: int) -> None:
        figures = self.stat(address)
        self.assertEqual({name: figures[name] for name in expected}, expected)
