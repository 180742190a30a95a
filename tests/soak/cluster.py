"""One server and two clients, and the faults that they go through."""

import random
import threading
import time
from collections import Counter
from pathlib import Path

from .members import Member, wait_until
from .networks import Fault, Network

PEER_TIMEOUT_S = 4
SAMPLE_INTERVAL_S = 0.2
# How long a short run may go on, to fit in the kinds of fault that it still lacks.
OVERTIME_S = 20
KILL_SERVER = "kill the server"


class Cluster:
    def __init__(self, program: Path, network: Network, chance: random.Random) -> None:
        self.program = program
        self.network = network
        self.chance = chance
        self.members: dict[str, Member] = {}
        self.killed_totals: Counter[str] = Counter()
        self.faults: dict[str, Fault] = {
            KILL_SERVER: lambda length_s: self._restart("server", length_s),
            "kill a client": lambda length_s: self._restart("mortal client", length_s),
            "freeze the server": lambda length_s: self.members["server"].freeze(length_s),
            "freeze a client": lambda length_s: chance.choice(self.clients()).freeze(length_s),
            **network.faults,
        }
        self.injected = dict.fromkeys(self.faults, 0)
        self._ended = threading.Event()

    def clients(self) -> list[Member]:
        return [member for name, member in self.members.items() if name != "server"]

    def _start(self, name: str) -> None:
        if name == "server":
            words = ["serve", self.network.listen_address]
        else:
            words = ["run", self.network.client_address, "--duration", "8760h"]
            words += ["--progress", "100ms", "--seed", str(self.chance.getrandbits(32))]
        words += ["--json", "--no-auth", "--timeout", str(PEER_TIMEOUT_S)]
        member = self.members[name] = Member(name, [str(self.program), "soak", *words])
        if name == "server":
            wait_until(lambda: self._check() and member.address, "the server did not listen")
            self.network.server_listens(member.address)

    def _restart(self, name: str, length_s: float) -> bool:
        self.members[name].kill()
        self.killed_totals.update(self.members[name].totals)
        time.sleep(length_s / 4)
        self._start(name)
        return True

    def _check(self) -> bool:
        for member in self.members.values():
            member.check()
        return True

    def _await_progress(self, occasion: str) -> None:
        # Twice, since the first report may tell of data from before the fault.
        for _ in range(2):
            self._await_more_data(occasion)

    def _await_more_data(self, occasion: str) -> None:
        before = [(client, client.checked_count()) for client in self.clients()]
        wait_until(
            lambda: self._check() and all(client.checked_count() > old for client, old in before),
            f"no progress after '{occasion}'",
        )

    def _sample(self) -> None:
        while not self._ended.wait(SAMPLE_INTERVAL_S):
            for member in list(self.members.values()):
                member.sample()

    def _inject(self, name: str, length_s: float) -> None:
        self.injected[name] += self.faults[name](length_s)
        self._await_progress(name)

    def _pick_length_s(self, name: str) -> float:
        """Short at first, so that a short run has every fault. Later some outlast the peers."""
        if not self.injected[name]:
            return 0.2
        if self.chance.random() < 0.15:
            return PEER_TIMEOUT_S + self.chance.uniform(-0.5, 2)
        return self.chance.uniform(0.01, 2)

    def run(self, duration_s: float) -> None:
        for name in ("server", "steady client", "mortal client"):
            self._start(name)
        self._await_progress("start")
        threading.Thread(target=self._sample, daemon=True).start()
        start_s = time.monotonic()
        while (elapsed_s := time.monotonic() - start_s) < duration_s + OVERTIME_S:
            names = [n for n in self.faults if n != KILL_SERVER or elapsed_s < duration_s / 3]
            missing = [name for name in names if not self.injected[name]]
            if elapsed_s >= duration_s and not missing:
                break
            name = missing[0] if missing else self.chance.choice(names)
            self._inject(name, self._pick_length_s(name))
            if not missing:
                time.sleep(self.chance.uniform(0, 1))
        self._ended.set()
        for member in (*self.clients(), self.members["server"]):
            member.stop()

    def close(self) -> None:
        self._ended.set()
        for member in self.members.values():
            member.process.kill()
            member.process.wait()
