"""Starts Redis and the driver, and makes the directory's requests."""

import json
import os
import re
import socket
import subprocess
import tempfile
import threading
import time
import unittest
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.soak.directory import HANG_GUARD_S, HOST, Directory

OK, AGAIN, TOO_BIG, INVALID, NO_RESOURCES, TIMED_OUT = 0, -1, -2, -3, -6, -7
UNREACHABLE, REFUSED, INCOMPATIBLE, BAD_ADDRESS, IN_USE, FAILED = -19, -20, -21, -23, -24, -29
ROSTER = "quiesce:2:{roster}"
LAPSES = f"{ROSTER}:lapses"
NO_VERSION = (0, 0)
# One digest for each group of the index.
GROUPS = range(16)
A, B, C = "192.0.2.1:7471", "192.0.2.2:7471", "192.0.2.3:7471"


@dataclass
class Answer:
    status: int
    text: str
    trouble: str = ""
    was_entered: bool = False
    index_epoch: int = 0
    version: Sequence[int] | None = None
    members: list[dict[str, Any]] = field(default_factory=list)
    holders: list[list[int]] = field(default_factory=list)
    seconds: float = 0

    @property
    def addresses(self) -> list[str]:
        return [member["address"] for member in self.members]


def find_line(digests: Iterable[int] = (), known: Sequence[int] = NO_VERSION) -> str:
    return " ".join(map(str, ["find", *known, *digests]))


def update_line(
    address: str = A,
    *,
    known: Sequence[int] = NO_VERSION,
    id: int = 1,
    incarnation: int = 1,
    memory: int = 1 << 30,
    workers: int = 1,
    state: int = 0,
    lifetime_ms: int = 600_000,
    prunes: bool = False,
    withdraws: bool = False,
    checks: bool = False,
    adds: Iterable[int] = (),
    changes: Iterable[str] = (),
) -> str:
    numbers = [id, incarnation, memory, workers, state, lifetime_ms, prunes, withdraws, checks]
    return " ".join(map(str, ["update", *known, address, *map(int, numbers), *adds, *changes]))


class User:
    """A process with one directory open."""

    def __init__(self, arguments: list[str], variables: dict[str, str]) -> None:
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("QUIESCE_DIRECTORY_", "SSL_CERT_"))
        }
        self.process = subprocess.Popen(
            [os.environ["QUIESCE_DRIVER"], *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=inherited | variables,
        )
        self.opening = self._read()

    def _read(self) -> Answer:
        return Answer(**json.loads(self.process.stdout.readline()))

    def run(self, *lines: str) -> list[Answer]:
        """Queues all the requests, and then waits."""
        started_s = time.monotonic()
        print(*lines, "wait", sep="\n", file=self.process.stdin, flush=True)
        answers = [self._read() for _ in lines]
        for answer in answers:
            answer.seconds = time.monotonic() - started_s
        return answers

    def find(self, *arguments: Any, **options: Any) -> Answer:
        return self.run(find_line(*arguments, **options))[0]

    def update(self, *arguments: Any, **options: Any) -> Answer:
        return self.run(update_line(*arguments, **options))[0]

    def end(self, last_line: str = "") -> None:
        if self.process.returncode is None:
            self.process.communicate(last_line, timeout=HANG_GUARD_S)
            assert self.process.returncode == 0, f"the driver exited {self.process.returncode}"

    def kill(self) -> None:
        self.process.kill()
        self.process.communicate()


class Impostor:
    """A server on loopback that answers each read with what `respond` makes of it."""

    def __init__(self, respond: Callable[[bytes], bytes]) -> None:
        self.respond = respond
        self.listener = socket.create_server((HOST, 0))
        self.port = self.listener.getsockname()[1]
        self.address = f"redis://{HOST}:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with client, suppress(OSError):
            while request := client.recv(65536):
                client.sendall(self.respond(request))


def figure(redis: Directory, section: str, pattern: str) -> int:
    """The number after `pattern` in a section of INFO, or zero."""
    match = re.search(rf"^{pattern}(\d+)", redis.ask("INFO", section), re.MULTILINE)
    return int(match[1]) if match else 0


def calls(redis: Directory, command: str) -> int:
    return figure(redis, "commandstats", f"cmdstat_{command}:calls=")


def errors(redis: Directory, code: str) -> int:
    return figure(redis, "errorstats", f"errorstat_{code}:count=")


class DirectoryTest(unittest.TestCase):
    """Its `address` is where users go by default."""

    address = ""

    def setUp(self) -> None:
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def start(self, redis: Directory) -> Directory:
        self.addCleanup(redis.kill)
        redis.start(self.folder)
        return redis

    def impostor(self, respond: Callable[[bytes], bytes]) -> Impostor:
        impostor = Impostor(respond)
        self.addCleanup(impostor.close)
        return impostor

    def user(
        self, address: str = "", timeout_s: float = 20, file: object = None, **variables: str
    ) -> User:
        arguments = [address or self.address, str(int(timeout_s * 1000))]
        user = User([*arguments, str(file)] if file else arguments, variables)
        self.addCleanup(user.end)
        return user

    def ok(self, answer: Answer) -> Answer:
        self.assertEqual((answer.status, answer.text, answer.trouble), (OK, "", ""))
        return answer

    def fails(self, answer: Answer, status: int, pattern: str) -> None:
        self.assertRegex(answer.text, pattern)
        self.assertEqual(answer.status, status, answer.text)

    def has_trouble(self, answer: Answer, pattern: str) -> Answer:
        self.assertEqual(answer.status, OK, answer.text)
        self.assertRegex(answer.trouble, pattern)
        return answer


class WithRedis(DirectoryTest):
    def setUp(self) -> None:
        super().setUp()
        self.redis = self.start(Directory())
        self.address = self.redis.address
