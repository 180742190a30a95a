"""Runs the program named by QUIESCE_PROGRAM, and cleans up after it."""

import contextlib
import json
import os
import random
import re
import resource
import select
import signal
import socket
import subprocess
import tempfile
import threading
import time
import unittest
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

PROGRAM = Path(os.environ["QUIESCE_PROGRAM"]).resolve()
HANG_GUARD_S = 60
MIB = 1 << 20
SETTINGS = ("QUIESCE_KEY_FILE", "QUIESCE_ENCRYPTION")
TCP = "tcp://127.0.0.1:0"

Process = subprocess.Popen[bytes]


def shm() -> str:
    return f"shm://test-{uuid.uuid4().hex}"


def both_transports() -> list[str]:
    return [shm(), TCP]


def noise(size: int) -> bytes:
    return random.Random(size).randbytes(size)


def limited(kind: int, most: int) -> Callable[[], None]:
    """A preexec_fn that lowers one resource limit."""
    return lambda: resource.setrlimit(kind, (most, most))


def wait_until(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + HANG_GUARD_S
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError("the condition never held")
        time.sleep(0.005)


def read_some(descriptor: int, most: int) -> bytes:
    if not select.select([descriptor], [], [], HANG_GUARD_S)[0]:
        raise TimeoutError("nothing came")
    return os.read(descriptor, most)


def read_exactly(descriptor: int, size: int) -> bytes:
    data = bytearray()
    while len(data) < size and (part := read_some(descriptor, size - len(data))):
        data += part
    return bytes(data)


def read_line(process: Process) -> str:
    """The next line of its standard error."""
    assert process.stderr
    line = b""
    while (byte := read_some(process.stderr.fileno(), 1)) not in (b"\n", b""):
        line += byte
    return line.decode()


def read_until(process: Process, pattern: str) -> str:
    """The next line of its standard error that has the pattern in it."""
    while not re.search(pattern, line := read_line(process)):
        assert line, f"no line has '{pattern}'"
    return line


def feed(process: Process, data: bytes) -> None:
    assert process.stdin
    rest = memoryview(data)
    while rest:
        rest = rest[os.write(process.stdin.fileno(), rest) :]


def stop(process: Process) -> None:
    # Thaws first. LeakSanitizer stops an exiting process with SIGSTOP, and waits forever if a
    # SIGCONT discards that signal.
    process.send_signal(signal.SIGCONT)
    process.terminate()
    process.wait(HANG_GUARD_S)


def open_files(process: Process) -> list[str]:
    """What each of its descriptors refers to."""
    targets = []
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets.append(str(link.readlink()))
    return targets


def output_of(process: Process) -> int:
    assert process.stdout
    return process.stdout.fileno()


def get(url: str) -> tuple[int, str]:
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        return response.status, response.read().decode()


def host_and_port(address: str) -> tuple[str, int]:
    host, port = address.removeprefix("tcp://").rsplit(":", 1)
    return host, int(port)


class Relay:
    """Passes on one TCP connection, counts what the client sends, and can damage one byte of it."""

    def __init__(self, server_address: str, damage_at: int = -1) -> None:
        self.server = host_and_port(server_address)
        self.damage_at = damage_at
        self.passed = 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"tcp://127.0.0.1:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._run, daemon=True).start()

    def _run(self) -> None:
        with self.listener:
            client = self.listener.accept()[0]
        with client, socket.create_connection(self.server) as server, contextlib.suppress(OSError):
            while True:
                source = select.select([client, server], [], [])[0][-1]
                data = bytearray(source.recv(1 << 16))
                if not data:
                    return
                if source is client:
                    if 0 <= self.damage_at - self.passed < len(data):
                        data[self.damage_at - self.passed] ^= 0x10
                    self.passed += len(data)
                (server if source is client else client).sendall(data)


class ProgramTest(unittest.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.target = self.folder / "out" / "target"
        self.target.parent.mkdir()
        self.environment = {k: v for k, v in os.environ.items() if k not in SETTINGS}

    def file_of(self, data: bytes, name: str = "source") -> Path:
        path = self.folder / name
        path.write_bytes(data)
        return path

    def start(self, *words: object, **options: Any) -> Process:
        pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        command = [str(word) for word in (PROGRAM, *words)]
        process: Process = self.enterContext(
            subprocess.Popen(command, bufsize=0, env=self.environment, **(pipes | options))
        )
        self.addCleanup(process.kill)
        return process

    def listen(self, *words: object, **options: Any) -> tuple[Process, str]:
        """Starts a server, and returns it with the address that it printed."""
        process = self.start(*words, **options)
        line = read_line(process)
        self.assertRegex(line, r"^listening on \S+$")
        if words[0] == "volume":
            self.addCleanup(stop, process)  # A killed one would leave its record in /dev/shm.
        return process, line.split()[-1]

    def finish(self, process: Process, status: int) -> tuple[bytes, str]:
        output, errors = process.communicate(timeout=HANG_GUARD_S)
        self.assertEqual(process.returncode, status, errors)
        return output, (errors or b"").decode()

    def succeeds(self, process: Process) -> bytes:
        return self.finish(process, 0)[0]

    def reports(self, process: Process) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(self.succeeds(process))
        return report

    def fails(self, process: Process, pattern: str, status: int = 1) -> None:
        """The process ends by itself, with one line that matches."""
        process.wait(HANG_GUARD_S)
        errors = self.finish(process, status)[1]
        self.assertRegex(errors, r"\Aquiesce: [^\n]+\n\Z")
        self.assertRegex(errors, pattern)

    def send_and_finish(self, receiver: Process, *words: object) -> None:
        self.succeeds(self.start("send", *words))
        self.succeeds(receiver)

    def assert_holds(self, path: Path, data: bytes) -> None:
        self.assertTrue(path.read_bytes() == data, f"{path} has other contents")

    def draft_size(self, receiver: Process) -> int:
        """The bytes that a receiver has written to its unfinished file."""
        for link in Path(f"/proc/{receiver.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                if link.readlink().parent == self.target.parent.resolve():
                    return link.stat().st_size
        return 0

    def begin_transfer(self, address: str, *options: str) -> tuple[Process, Process, str]:
        """Returns a receiver, a sender and their address, once noise(MIB) from a pipe is across."""
        receiver, address = self.listen("recv", address, self.target, *options)
        sender = self.start("send", address, "-", *options)
        feed(sender, noise(MIB))
        wait_until(lambda: self.draft_size(receiver) == MIB)
        return receiver, sender, address
