"""Kills a cache node with a small disk at random points, and checks every key after each restart.

A block must be whole and right, or a miss. A deletion that succeeded must last. The seed fixes the
choices, but not where in the node's work a kill lands. PYTHONPATH must have the built package.
"""

import argparse
import contextlib
import itertools
import random
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import quiesce

from .ledger import Ledger
from .members import BUILT_PROGRAM, HANG_GUARD_S, SoakError

DISK_BYTES = 2 << 20
MOST_THREADS = 3
ACTIONS = ("put", "fetch", "delete")
MIX = ("put", "put", "put", "fetch", "delete")
PHASES = (*ACTIONS, "drain", "start")
LONGEST_DELAY_S = 0.008
DELAY_OCTAVES = 6
# How many more nodes a short run may start, to fit in the evidence that it still lacks.
SPARE_LIVES = 100
EVIDENCE = (
    *(f"kills in a {phase}" for phase in PHASES),
    *("survivors", "deleted from disk", "survivors with new bytes"),
)


class Kills:
    def __init__(self, program: Path, chance: random.Random) -> None:
        self.program = program
        self.chance = chance
        self.totals: Counter[str] = Counter()
        self.ledger = Ledger(self._fork_chance(), self.totals)
        self.start_s = 0.0  # How long the latest start took.

    def _fork_chance(self) -> random.Random:
        return random.Random(self.chance.getrandbits(64))

    def kill_count(self) -> int:
        return sum(self.totals[f"kills in a {phase}"] for phase in PHASES)

    def unreached(self) -> list[str]:
        has_wrapped = self.totals["bytes that reached the disk"] > DISK_BYTES
        missing = [name for name in EVIDENCE if not self.totals[name]]
        return missing if has_wrapped else [*missing, "a disk that wraps"]

    def run(self, kill_count: int) -> None:
        with (
            tempfile.TemporaryDirectory(prefix="cache-kills-") as folder,
            quiesce.Worker(timeout=HANG_GUARD_S) as worker,
        ):
            disk = Path(folder) / "disk"
            for phase in itertools.islice(itertools.cycle(PHASES), 2 * kill_count + SPARE_LIVES):
                if self.kill_count() >= kill_count and not self.unreached():
                    break
                if phase == "start":
                    self._kill_in_start(disk)
                    continue
                with self._checked_node(worker, disk) as (node, cache):
                    self._kill_at_work(node, cache, phase)
            with self._checked_node(worker, disk):
                pass
        if self.kill_count() < kill_count or self.unreached():
            raise SoakError(f"after {self.kill_count()} kills the run lacks {self.unreached()}")

    @contextlib.contextmanager
    def _node(self, disk: Path) -> Iterator[subprocess.Popen[str]]:
        command = [self.program, "cache", "serve", "tcp://127.0.0.1:0"]
        command += ["--memory", "512KiB", "--disk", disk, "--disk-size", DISK_BYTES]
        command += ["--threads", self.chance.randint(1, MOST_THREADS)]
        with subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True) as node:
            try:
                yield node
            finally:
                node.kill()

    @contextlib.contextmanager
    def _checked_node(
        self, worker: quiesce.Worker, disk: Path
    ) -> Iterator[tuple[subprocess.Popen[str], quiesce.Cache]]:
        with self._node(disk) as node:
            began_s = time.monotonic()
            has_spoken = select.select([node.stderr], [], [], HANG_GUARD_S)[0]
            line = node.stderr.readline() if has_spoken else ""
            if not line.startswith("listening on "):
                raise SoakError(f"the node did not start: {line}")
            self.start_s = time.monotonic() - began_s
            with worker.cache(line.split()[-1]) as cache:
                self.ledger.check_all(cache)
                self.totals["torn blocks, which were misses"] += cache.stats().disk_errors
                yield node, cache

    def _kill_in_start(self, disk: Path) -> None:
        """Some fall on the making of a new file."""
        if self.chance.random() < 0.25:
            disk.unlink()
            self.ledger = Ledger(self._fork_chance(), self.totals)
        with self._node(disk) as node:
            time.sleep(self.chance.uniform(0, self.start_s))
            node.kill()
            said = node.communicate()[1]
        if node.returncode != -signal.SIGKILL:
            raise SoakError(f"the node did not start: {said}")
        self.totals["kills in a start" if not said else "kills that came late"] += 1

    def _kill_at_work(self, node: subprocess.Popen[str], cache: quiesce.Cache, phase: str) -> None:
        """The node writes to its disk behind any of these."""

        def kill() -> None:
            node.kill()
            node.wait()
            cache.close()  # It would wait for the node to come back.

        for action in self.chance.choices(MIX, k=self.chance.randint(5, 40)):
            getattr(self.ledger, action)(cache)
        longest_s = LONGEST_DELAY_S / 2 ** self.chance.randrange(DELAY_OCTAVES)
        killer = threading.Timer(self.chance.uniform(0, longest_s), kill)
        actions = self.chance.sample(MIX, len(MIX)) if phase == "drain" else [phase]
        if phase == "drain":
            node.terminate()
        killer.start()
        with contextlib.suppress(quiesce.ClosedError, quiesce.PeerError, quiesce.AccessError):
            for action in itertools.cycle(actions):
                getattr(self.ledger, action)(cache)
        killer.join()
        if node.returncode == -signal.SIGKILL:
            self.totals[f"kills in a {phase}"] += 1
        elif phase == "drain" and node.returncode == 0:
            self.totals["kills that came late"] += 1
        else:
            raise SoakError(f"the node ended with {node.returncode}: {node.stderr.read()}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m tests.soak.kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="default 200")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="default random")
    parser.add_argument("--program", type=Path, default=BUILT_PROGRAM)
    options = parser.parse_args()
    print(f"{options.kills} kills of a node with a disk, seed {options.seed}", flush=True)
    kills = Kills(options.program, random.Random(options.seed))
    verdict = "passed"
    try:
        kills.run(options.kills)
    except SoakError as error:
        verdict = f"FAILED: {error}"
    for name, total in sorted(kills.totals.items()):
        print(f"{name:<32}{total:>12}")
    print(f"\nkills {verdict}")
    return 0 if verdict == "passed" else 1


if __name__ == "__main__":
    sys.exit(main())
