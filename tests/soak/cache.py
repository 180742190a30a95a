"""Three nodes of a cache with threads and disks, their directory and two self-checking clients.

After every fault the clients must fetch again, and every node must be listed and evict again.
"""

import json
import os
import random
import subprocess
import tempfile
from collections import Counter
from pathlib import Path

from .cluster import PEER_TIMEOUT_S, Cluster
from .directory import HOST, ROSTER, Directory, RedisCluster, steady_port
from .members import HANG_GUARD_S, Member, SoakError, wait_until

NODE_OPTIONS = ("--memory", "6MiB", "--listing-lifetime", "1s", "--timeout", str(PEER_TIMEOUT_S))
DISK_SIZE = "24MiB"
# Each thread's share of the memory must hold the clients' largest block.
MOST_THREADS = 3
NODE_TOTALS = (
    *("hits", "misses", "unreachable", "puts", "evictions", "expired_leases", "directory_failures"),
    *("disk_hits", "disk_writes", "disk_drops", "disk_errors"),
)
# Counts of the clients and of the nodes that show a run to have reached its hazards.
EVIDENCE = (
    *("pinned_reads", "deleted", "expired", "timed_out", "canaries_after_failure", "copied"),
    *("evictions", "expired_leases", "directory_failures", "unreachable", "disk_hits"),
    *("kept_over_kills", "kept_over_stops"),
)


class CacheCluster(Cluster):
    """A subclass adds the directory: its address, its servers and their faults."""

    directory_address: str

    def __init__(self, program: Path, chance: random.Random) -> None:
        super().__init__(program, chance)
        self.load = program.with_name("quiesce-cache-load")
        self.folder = tempfile.TemporaryDirectory(prefix="cache-soak-")
        self.redises: dict[str, Directory] = {}
        # The first two come back at their old addresses, and the third at a new one.
        self.nodes = {
            "shm node": f"shm://cache-soak-{os.getpid()}",
            "tcp node": f"tcp://{HOST}:{steady_port()}",
            "moving node": f"{HOST}:0",
        }
        self.servers = list(self.nodes)
        self.long_lived.append("shm node")
        # A process's resident pages include those of its peers' pools, which come and go.
        self.slacks = self.slacks | {"resident KiB": 32 * 1024}
        self.early_faults = ["kill the shm node"]
        self.faults = {
            "kill the shm node": lambda length_s: self._kill_node("shm node", length_s),
            "kill another node": lambda length_s: self._kill_node(self._pick_node(1), length_s),
            "stop a node": lambda length_s: self._stop_node(self._pick_node(1), length_s),
            "freeze a node": lambda length_s: self.members[self._pick_node(0)].freeze(length_s),
            **self.faults,
        }

    def unreached(self) -> list[str]:
        totals = sum((Counter(m.totals) for m in self.members.values()), self.killed_totals)
        return super().unreached() + [name for name in EVIDENCE if not totals[name]]

    def close(self) -> None:
        super().close()
        self.folder.cleanup()

    def _add_directory(self, address: str, redises: dict[str, Directory]) -> None:
        self.directory_address = address
        self.redises = redises
        self.servers[:0] = redises

    def _count_kept(self, name: str, total: str) -> None:
        """What is on a new node's disk, and was not written by it, has outlived the old one."""
        figures = self._stat(name)
        self.killed_totals[total] += max(figures["disk_blocks"] - figures["disk_writes"], 0)

    def _kill_node(self, name: str, length_s: float) -> bool:
        self._restart(name, length_s)
        self._count_kept(name, "kept_over_kills")
        return True

    def _stop_node(self, name: str, length_s: float) -> bool:
        """It must drain and end well, whatever its clients are doing."""
        self.members[name].stop()
        self._replace(name, length_s)
        self._count_kept(name, "kept_over_stops")
        return True

    def _pick_node(self, first: int) -> str:
        return self.chance.choice(list(self.nodes)[first:])

    def _pick_threads(self, name: str) -> int:
        """The number changes over restarts. The long-lived node always has several."""
        return self.chance.randint(2 if name in self.long_lived else 1, MOST_THREADS)

    def _start(self, name: str) -> None:
        if redis := self.redises.get(name):
            self.members[name] = Member(name, [*redis.command, "--dir", self.folder.name])
            wait_until(lambda: self._check() and redis.answers(), f"{name} did not answer")
        elif name in self.nodes:
            serve = [str(self.program), "cache", "serve", self.nodes[name], *NODE_OPTIONS]
            serve += ["--disk", f"{self.folder.name}/{name}", "--disk-size", DISK_SIZE]
            serve += ["--threads", str(self._pick_threads(name))]
            self.members[name] = Member(name, [*serve, "--directory", self.directory_address])
            self._await_address(self.members[name])
        elif os.access(self.load, os.X_OK):
            load = [str(self.load), self.directory_address, "--timeout", str(PEER_TIMEOUT_S)]
            self.members[name] = Member(name, [*load, "--seed", str(self.chance.getrandbits(32))])
        else:
            raise SoakError(f"cannot run {self.load}; run make soak-cache, which builds it")

    def _stat(self, name: str) -> dict[str, int]:
        node = self.members[name]
        command = [str(self.program), "cache", "stat", node.address, "--json"]
        result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_GUARD_S)
        if result.returncode != 0:
            node.check()
            raise SoakError(f"the {name} gave no figures: {result.stderr.strip()}")
        figures: dict[str, int] = json.loads(result.stdout)
        node.totals = {key: figures[key] for key in NODE_TOTALS}
        return figures

    def _await_eviction(self, name: str, old_count: int, occasion: str) -> None:
        def is_at_work() -> bool:
            self._check()
            figures = self._stat(name)
            return figures["listed_nodes"] == 1 and figures["evictions"] > old_count

        wait_until(is_at_work, f"the {name} was not listed and evicting after '{occasion}'")

    def _await_progress(self, occasion: str) -> None:
        before = {name: self._stat(name)["evictions"] for name in self.nodes}
        super()._await_progress(occasion)
        for name, count in before.items():
            self._await_eviction(name, count, occasion)

    def _stop_servers(self) -> None:
        wait_until(
            lambda: not any(self._stat(name)["held_bytes"] for name in self.nodes),
            "the nodes' memory was not free of leases",
        )
        super()._stop_servers()


class SimpleCache(CacheCluster):
    """With one Redis, which is ready at once."""

    def __init__(self, program: Path, chance: random.Random) -> None:
        super().__init__(program, chance)
        redis = Directory()
        self._add_directory(redis.address, {"Redis": redis})
        self.faults["kill Redis"] = lambda length_s: self._restart("Redis", length_s)
        self.faults["freeze Redis"] = lambda length_s: self.members["Redis"].freeze(length_s)


class ClusteredCache(CacheCluster):
    """With three masters and their replicas."""

    def __init__(self, program: Path, chance: random.Random) -> None:
        super().__init__(program, chance)
        self.cluster = RedisCluster(Path(self.folder.name))
        redises = {f"Redis {server.port}": server for server in self.cluster.servers}
        self._add_directory(self.cluster.address, redises)
        self.faults |= {
            "restart a master": lambda length_s: self._restart(self._pick_master(), length_s),
            "freeze a master": lambda length_s: self.members[self._pick_master()].freeze(length_s),
            "lose the roster's master": lambda _: self._fail_over(ROSTER),
            "lose any master": lambda _: self._fail_over(self._pick_key()),
        }

    def _pick_key(self) -> str:
        return str(self.chance.getrandbits(32))

    def _pick_master(self) -> str:
        return f"Redis {self.cluster.master_of(self._pick_key()).port}"

    def _fail_over(self, key: str) -> bool:
        """The master stays dead until its replica has taken over, and the cache works with that."""
        master = self.cluster.master_of(key)
        name = f"Redis {master.port}"
        witness = next(server for server in self.cluster.servers if server is not master)
        self.members.pop(name).kill()
        wait_until(
            lambda: self._check() and self.cluster.master_of(key, witness) is not master,
            f"no replica took over from {name}",
        )
        super()._await_progress("a failover")
        self._start(name)
        return True

    def _start(self, name: str) -> None:
        is_first_start = not any(node in self.members for node in self.nodes)
        if is_first_start and name in self.nodes:
            self.cluster.form()
        super()._start(name)

    def _await_progress(self, occasion: str) -> None:
        wait_until(self.cluster.is_whole, f"the Redis cluster was not whole after '{occasion}'")
        super()._await_progress(occasion)
