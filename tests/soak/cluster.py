"""Servers and two clients, and the faults that they go through."""

import random
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from pathlib import Path

from .members import Member, wait_until
from .networks import Fault, Network

PEER_TIMEOUT_S = 4
SAMPLE_INTERVAL_S = 0.2
# How long a short run may go on, to fit in the kinds of fault that it still lacks.
OVERTIME_S = 20
KILL_SERVER = "kill the server"
# Figures swing as connections come and go. So growth is when the last third's median passes the
# first third's peak by more than this.
SLACK = {"resident KiB": 4096, "private KiB": 2048, "descriptors": 2}


class Cluster(ABC):
    def __init__(self, program: Path, chance: random.Random) -> None:
        self.program = program
        self.chance = chance
        self.members: dict[str, Member] = {}
        self.killed_totals: Counter[str] = Counter()
        # The members that are not clients, in the order in which they start.
        self.servers: list[str] = []
        # The members whose growth is measured.
        self.long_lived = ["steady client"]
        self.slacks = SLACK
        self.faults: dict[str, Fault] = {
            "kill a client": lambda length_s: self._restart("mortal client", length_s),
            "freeze a client": lambda length_s: chance.choice(self.clients()).freeze(length_s),
        }
        # The faults that stop after the first third, so that their victim lives long.
        self.early_faults: list[str] = []
        self.injected: Counter[str] = Counter()
        self._ended = threading.Event()

    def clients(self) -> list[Member]:
        return [member for name, member in self.members.items() if name not in self.servers]

    def unreached(self) -> list[str]:
        """What the run must go through, and has not yet."""
        return [name for name in self.faults if not self.injected[name]]

    @abstractmethod
    def _start(self, name: str) -> None:
        """Returns once a server is ready."""

    def _await_address(self, member: Member) -> None:
        wait_until(lambda: self._check() and member.address, f"the {member.name} did not listen")

    def _restart(self, name: str, length_s: float) -> bool:
        self.members[name].kill()
        return self._replace(name, length_s)

    def _replace(self, name: str, length_s: float) -> bool:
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
        for name in (*self.servers, "steady client", "mortal client"):
            self._start(name)
        self._await_progress("start")
        threading.Thread(target=self._sample, daemon=True).start()
        start_s = time.monotonic()
        while (elapsed_s := time.monotonic() - start_s) < duration_s + OVERTIME_S:
            is_early = elapsed_s < duration_s / 3
            names = [name for name in self.faults if is_early or name not in self.early_faults]
            missing = [name for name in names if not self.injected[name]]
            if elapsed_s >= duration_s and set(self.unreached()) <= set(self.early_faults):
                break
            name = missing[0] if missing else self.chance.choice(names)
            self._inject(name, self._pick_length_s(name))
            if not missing:
                time.sleep(self.chance.uniform(0, 1))
        self._ended.set()
        for client in self.clients():
            client.stop()
        self._stop_servers()

    def _stop_servers(self) -> None:
        for name in reversed(self.servers):
            self.members[name].stop()

    def close(self) -> None:
        self._ended.set()
        for member in self.members.values():
            member.close()


class LinkCluster(Cluster):
    """`quiesce soak`, with one server."""

    def __init__(self, program: Path, network: Network, chance: random.Random) -> None:
        super().__init__(program, chance)
        self.network = network
        self.servers = ["server"]
        self.long_lived.append("server")
        self.early_faults = [KILL_SERVER]
        self.faults = {
            KILL_SERVER: lambda length_s: self._restart("server", length_s),
            "freeze the server": lambda length_s: self.members["server"].freeze(length_s),
            **self.faults,
            **network.faults,
        }

    def _start(self, name: str) -> None:
        if name == "server":
            words = ["serve", self.network.listen_address]
        else:
            words = ["run", self.network.client_address, "--duration", "8760h"]
            words += ["--progress", "100ms", "--seed", str(self.chance.getrandbits(32))]
        words += ["--json", "--no-auth", "--timeout", str(PEER_TIMEOUT_S)]
        member = self.members[name] = Member(name, [str(self.program), "soak", *words])
        if name == "server":
            self._await_address(member)
            self.network.server_listens(member.address)
