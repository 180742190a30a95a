"""Real Redis servers on loopback: one alone, one with TLS, or a cluster."""

import contextlib
import random
import signal
import socket
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

HOST = "127.0.0.1"
# Below the kernel's own choices, so that no connection takes the port while its server is down.
STEADY_PORTS = range(10_000, 32_768)
# A server of a cluster talks to the others on a port this far above its own.
BUS_OFFSET = 10_000
SLOTS = 16_384
HANG_GUARD_S = 60
ROSTER = "quiesce:2:{roster}"


def is_free(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_server((HOST, port)):
        return True
    return False


def steady_port(with_bus: bool = False) -> int:
    while True:
        port = random.SystemRandom().choice(STEADY_PORTS)
        wanted = [port, port + BUS_OFFSET] if with_bus else [port]
        if all(each in STEADY_PORTS and is_free(each) for each in wanted):
            return port


def wait_until(condition: Callable[[], object]) -> None:
    deadline_s = time.monotonic() + HANG_GUARD_S
    while not condition():
        if time.monotonic() > deadline_s:
            raise TimeoutError(f"waited {HANG_GUARD_S} s in vain")
        time.sleep(0.005)


class Certificates:
    """A new authority in a folder, with one certificate for servers and one for clients."""

    def __init__(self, folder: Path, names: str = f"IP:{HOST},DNS:localhost") -> None:
        self.folder = folder
        self.authority = self._issue("authority")
        signed = ["-CA", self.authority, "-CAkey", self.key_of(self.authority)]
        signed += ["-addext", "basicConstraints=CA:FALSE"]
        self.server = self._issue("server", *signed, "-addext", f"subjectAltName={names}")
        self.client = self._issue("client", *signed)
        # What a process needs in its environment to use a server that has these.
        self.variables = {
            "QUIESCE_DIRECTORY_CA_FILE": self.authority,
            "QUIESCE_DIRECTORY_CERT_FILE": self.client,
            "QUIESCE_DIRECTORY_KEY_FILE": self.key_of(self.client),
        }

    @staticmethod
    def key_of(certificate: str) -> str:
        return str(Path(certificate).with_suffix(".key"))

    def _issue(self, name: str, *options: str) -> str:
        path = str(self.folder / f"{name}.pem")
        command = ["openssl", "req", "-x509", "-noenc", "-subj", f"/CN={name}", "-newkey", "ec"]
        command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", self.key_of(path)]
        subprocess.run([*command, "-out", path, *options], check=True, capture_output=True)
        return path


class Directory:
    """One server, which keeps nothing on disk. Run its `command` yourself, or call start()."""

    def __init__(self, password: str = "", tls: Certificates | None = None, port: int = 0) -> None:
        self.port = port or steady_port()
        self.address = f"{'rediss' if tls else 'redis'}://{HOST}:{self.port}"
        self.login = ["--no-auth-warning", "--pass", password] if password else []
        self.command = ["redis-server", "--bind", HOST, "--port", "0" if tls else str(self.port)]
        self.command += ["--save", "", "--logfile", "/dev/null", "--requirepass", password]
        self.process: subprocess.Popen[bytes] | None = None
        if tls:
            self.command += ["--tls-port", str(self.port), "--tls-ca-cert-file", tls.authority]
            self.command += ["--tls-cert-file", tls.server]
            self.command += ["--tls-key-file", tls.key_of(tls.server)]
            self.login += ["--tls", "--cacert", tls.authority, "--cert", tls.client]
            self.login += ["--key", tls.key_of(tls.client)]

    def ask(self, *words: object) -> str:
        command = ["redis-cli", "-h", HOST, "-p", str(self.port), *self.login, *map(str, words)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=HANG_GUARD_S)
        return result.stdout.strip()

    def answers(self) -> bool:
        return self.ask("PING") == "PONG"

    def listed_addresses(self) -> set[str]:
        return set(self.ask("HKEYS", ROSTER).split()) - {"version"}

    def start(self, folder: Path) -> None:
        self.process = subprocess.Popen(self.command, cwd=folder)
        wait_until(self.answers)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()

    def freeze(self) -> None:
        assert self.process
        status = Path(f"/proc/{self.process.pid}/status")
        self.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: "State:\tT" in status.read_text())

    def thaw(self) -> None:
        assert self.process
        self.process.send_signal(signal.SIGCONT)


class RedisCluster:
    """Three masters, each with a third of the slots and a replica. It runs within `with`."""

    def __init__(
        self,
        folder: Path,
        password: str = "",
        tls: Certificates | None = None,
        has_replicas: bool = True,
        node_timeout_ms: int = 1000,
    ) -> None:
        self.folder = folder
        self.servers: list[Directory] = []
        taken: set[int] = set()
        while len(self.servers) < (6 if has_replicas else 3):
            port = steady_port(with_bus=True)
            if taken & {port, port + BUS_OFFSET}:
                continue
            taken |= {port, port + BUS_OFFSET}
            server = Directory(password, tls, port)
            settings = {
                "cluster-enabled": "yes",
                "cluster-config-file": f"nodes-{port}.conf",
                "cluster-node-timeout": node_timeout_ms,
                "cluster-require-full-coverage": "no",
                "cluster-replica-validity-factor": 0,
                "cluster-allow-replica-migration": "no",
                "dbfilename": f"copy-{port}.rdb",
                "masterauth": password,
                "repl-diskless-sync-delay": 0,
            } | ({"tls-cluster": "yes", "tls-replication": "yes"} if tls else {})
            for name, value in settings.items():
                server.command += [f"--{name}", str(value)]
            self.servers.append(server)
        scheme = self.servers[0].address.split("//")[0]
        self.address = f"{scheme}//" + ",".join(f"{HOST}:{each.port}" for each in self.servers)

    def __enter__(self) -> Self:
        try:
            for server in self.servers:
                server.start(self.folder)
            self.form()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: Any) -> None:
        for server in self.servers:
            server.kill()

    def form(self) -> None:
        """Joins the servers, which must all be running."""
        masters = self.servers[:3]
        for number, server in enumerate(self.servers):
            server.ask("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        for number, master in enumerate(masters):
            slots = range(number * SLOTS // 3, (number + 1) * SLOTS // 3)
            master.ask("CLUSTER", "ADDSLOTS", *slots)
        for number, server in enumerate(self.servers):
            for other in self.servers[:number]:
                server.ask("CLUSTER", "MEET", HOST, other.port)
        for master, replica in zip(masters, self.servers[3:], strict=False):
            self._replicate(master, replica)
        wait_until(self.is_whole)

    @staticmethod
    def _replicate(master: Directory, replica: Directory) -> None:
        """The replica refuses until it has heard of the master."""
        name = master.ask("CLUSTER", "MYID")
        wait_until(lambda: replica.ask("CLUSTER", "REPLICATE", name) == "OK")

    def is_whole(self) -> bool:
        """Whether each server serves and knows the others' roles, and each replica has a copy."""
        replicas = len(self.servers) - 3
        return all(
            f"cluster_state:ok\ncluster_slots_assigned:{SLOTS}" in server.ask("CLUSTER", "INFO")
            and server.ask("CLUSTER", "NODES").count("slave") == replicas
            and "master_link_status:down" not in server.ask("INFO", "replication")
            for server in self.servers
        )

    def master_of(self, key: str, informant: Directory | None = None) -> Directory:
        """As one server sees it, by default the first."""
        informant = informant or self.servers[0]
        slot = int(informant.ask("CLUSTER", "KEYSLOT", key))
        for line in informant.ask("CLUSTER", "NODES").splitlines():
            words = line.split()
            spans = [span.split("-") for span in words[8:] if not span.startswith("[")]
            if any(int(span[0]) <= slot <= int(span[-1]) for span in spans):
                return next(each for each in self.servers if f":{each.port}@" in words[1])
        raise LookupError(f"slot {slot} has no master")
