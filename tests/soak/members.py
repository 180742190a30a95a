"""One `quiesce soak` process: what it says, what it uses, and the faults that it can suffer."""

import json
import os
import signal
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

BUILT_PROGRAM = Path(__file__).resolve().parents[2] / "build" / "bin" / "quiesce"
HANG_GUARD_S = 60
# Busy processes must not starve the relays, or a guest that runs beside them.
NICENESS = 10


class SoakError(Exception):
    pass


def wait_until(condition: Callable[[], object], complaint: str) -> None:
    deadline = time.monotonic() + HANG_GUARD_S
    while not condition():
        if time.monotonic() > deadline:
            raise SoakError(f"{complaint} within {HANG_GUARD_S} s")
        time.sleep(0.02)


@dataclass(frozen=True)
class Sample:
    time_s: float
    figures: dict[str, int]


class Member:
    def __init__(self, name: str, command: list[str]) -> None:
        self.name = name
        self.address = ""
        self.totals: dict[str, int] = {}
        self.findings: list[str] = []
        self.last_lines: deque[str] = deque(maxlen=5)
        self.samples: list[Sample] = []
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        os.setpriority(os.PRIO_PROCESS, self.process.pid, max(NICENESS, os.nice(0)))
        self.folder = Path(f"/proc/{self.process.pid}")
        self.reader = threading.Thread(target=self._read, daemon=True)
        self.reader.start()

    def _read(self) -> None:
        for line in map(str.strip, self.process.stderr or ()):
            if line.startswith("so far:"):
                pairs = (word.split("=") for word in line.split()[2:])
                self.totals = {name: int(number) for name, number in pairs}
            elif line.startswith("listening on "):
                self.address = line.split()[-1]
            elif line.startswith("found "):
                self.findings.append(line)
            else:
                self.last_lines.append(line)

    def checked_count(self) -> int:
        """Messages and reads whose bytes were checked, as of the latest report."""
        return self.totals.get("messages", 0) + self.totals.get("reads", 0)

    def check(self, expected_status: int | None = None) -> None:
        status = self.process.poll()
        if status is not None:
            self.reader.join()
        if self.findings:
            raise SoakError(f"the {self.name} " + "; ".join(self.findings))
        if status != expected_status:
            raise SoakError(f"the {self.name} ended with {status}: " + "; ".join(self.last_lines))

    def _status(self) -> dict[str, str]:
        lines = (self.folder / "status").read_text().splitlines()
        return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}

    def sample(self) -> None:
        """Takes nothing from a process that is starting or dying."""
        if not self.address and not self.checked_count():
            return
        try:
            status = self._status()
            figures = {
                "resident KiB": int(status["VmRSS"].split()[0]),
                "private KiB": int(status["RssAnon"].split()[0]),
                "descriptors": len(os.listdir(self.folder / "fd")),
            }
        except (OSError, KeyError):
            return
        self.samples.append(Sample(time.monotonic(), figures))

    def freeze(self, length_s: float) -> bool:
        self.check()
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: self._status()["State"].startswith("T"), f"the {self.name} did not stop")
        time.sleep(length_s)
        self.process.send_signal(signal.SIGCONT)
        return True

    def close(self) -> None:
        with self.process:
            self.process.kill()
            self.reader.join()

    def kill(self) -> None:
        self.close()
        self.check(-signal.SIGKILL)

    def stop(self) -> None:
        self.process.terminate()
        wait_until(lambda: self.process.poll() is not None, f"the {self.name} did not end")
        report = self.process.stdout.read() if self.process.stdout else ""
        self.close()
        self.totals = json.loads(report) if report else self.totals
        self.check(0)
