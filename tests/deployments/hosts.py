"""Hosts that are network namespaces, on one bridge. The test's own process is the switch."""

import contextlib
import ctypes
import itertools
import os
import select
import socket
import subprocess
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from cli_harness import Process, ProgramTest, wait_until

SWITCH = "192.0.2.254"
REDIS_PORT = 6379
CLONE_NEWNET = 0x40000000

libc = ctypes.CDLL(None, use_errno=True)
os.environ["PATH"] += ":/usr/sbin:/sbin"
numbers = itertools.count(1)


def run(command: str, **options: Any) -> str:
    return subprocess.run(
        command.split(), check=True, stdout=subprocess.PIPE, **options
    ).stdout.decode()


def make_switch() -> None:
    """Refuses to touch a network that has anything in it, as a real machine's does."""
    if " br0:" in run("ip -oneline link") and SWITCH in run("ip -oneline address"):
        return
    if run("ip -oneline link show up") or run("ip -oneline address"):
        raise RuntimeError("run this under: unshare --user --map-root-user --net --mount")
    run("ip link set lo up")
    run("ip link add name br0 up type bridge")
    run(f"ip address add {SWITCH}/24 dev br0")


class Host:
    """It has only loopback until it is plugged in, so a test chooses its interfaces' order."""

    def __init__(self) -> None:
        self.number = next(numbers)
        self.address = f"192.0.2.{self.number}"
        self.port = f"port{self.number}"
        self.holder = subprocess.Popen(
            ["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.DEVNULL
        )
        self.namespace = Path(f"/proc/{self.holder.pid}/ns/net")
        wait_until(lambda: self.namespace.readlink() != Path("/proc/self/ns/net").readlink())
        self.run("ip link set lo up")

    def close(self) -> None:
        self.holder.communicate()

    def enter(self) -> None:
        """Moves the calling thread here. It suits preexec_fn."""
        with self.namespace.open() as namespace:
            if libc.setns(namespace.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), "cannot enter a host's network")

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Sockets and threads that are made meanwhile stay on this host."""
        with Path("/proc/thread-self/ns/net").open() as before:
            self.enter()
            try:
                yield
            finally:
                libc.setns(before.fileno(), CLONE_NEWNET)

    def run(self, command: str) -> str:
        return run(command, preexec_fn=self.enter)

    def _bring_up(self, name: str, address: str) -> None:
        self.run(f"ip address add {address} dev {name}")
        self.run(f"ip link set {name} up")
        wait_until(lambda: "state UP" in self.run(f"ip link show {name}"))

    def plug_in(self) -> None:
        far_end = f"peer name eth0 netns {self.holder.pid}"
        run(f"ip link add name {self.port} up master br0 type veth {far_end}")
        self._bring_up("eth0", f"{self.address}/24")

    def add_dead_end(self, name: str, address: str) -> None:
        """An interface that works, and leads to no other host."""
        self.run(f"ip link add name {name} type veth peer name {name}-end")
        self.run(f"ip link set {name}-end up")
        self._bring_up(name, address)

    def add_container_bridge(self) -> None:
        self.run("ip link add name docker0 type bridge")
        self.run("ip link add name container up master docker0 type veth peer name container-end")
        self.run("ip link set container-end up")
        self._bring_up("docker0", "172.17.0.1/16")

    def limit_rate(self, rate: str) -> None:
        """In both directions."""
        queue = f"root tbf rate {rate} burst 32k latency 50ms"
        run(f"tc qdisc add dev {self.port} {queue}")
        self.run(f"tc qdisc add dev eth0 {queue}")

    def vanish(self) -> None:
        """From now on no packet leaves it, not even a reset."""
        run(f"ip link set {self.port} nomaster")


class Proxy:
    """A TCP proxy on the switch. It keeps a connection open when its target vanishes.

    `tamper` takes each chunk and whether the client sent it, and gives what to pass on.
    """

    def __init__(
        self,
        target: tuple[str, int],
        tamper: Callable[[bytes, bool], bytes] = lambda chunk, _: chunk,
    ) -> None:
        self.tamper = tamper
        self.target = target
        self.connections = 0
        self.listener = socket.create_server((SWITCH, 0))
        self.address = f"{SWITCH}:{self.listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        self.listener.shutdown(socket.SHUT_RDWR)
        self.listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                self.connections += 1
                threading.Thread(target=self._relay, args=(client,), daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        with client, contextlib.suppress(OSError), socket.create_connection(self.target) as server:
            while True:
                for source in select.select([client, server], [], [])[0]:
                    if not (data := source.recv(1 << 16)):
                        return
                    (server if source is client else client).sendall(
                        self.tamper(data, source is client)
                    )


class DeploymentTest(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        make_switch()
        self.key_file = self.file_of(b"a key that every host of the test has", "key")
        self.key_file.chmod(0o600)
        self.environment["QUIESCE_KEY_FILE"] = str(self.key_file)

    def bare_host(self) -> Host:
        host = Host()
        self.addCleanup(host.close)
        return host

    def host(self) -> Host:
        host = self.bare_host()
        host.plug_in()
        return host

    def start_redis(self, host: Host) -> str:
        command = ["redis-server", "--port", str(REDIS_PORT), "--protected-mode", "no"]
        command += ["--save", "", "--logfile", "/dev/null"]
        process = subprocess.Popen(command, cwd=self.folder, preexec_fn=host.enter)
        self.enterContext(process)
        self.addCleanup(process.kill)
        ping = ["redis-cli", "-h", host.address, "PING"]
        wait_until(lambda: subprocess.run(ping, capture_output=True).stdout == b"PONG\n")
        return f"redis://{host.address}:{REDIS_PORT}"

    def start_node(self, host: Host, at: str, *options: object) -> Process:
        return self.start("cache", "serve", at, "--memory", "64M", *options, preexec_fn=host.enter)

    def serve(self, host: Host, at: str, *options: object) -> tuple[Process, str]:
        return self.listen("cache", "serve", at, "--memory", "64M", *options, preexec_fn=host.enter)

    def cache(self, *words: object) -> dict[str, Any]:
        """Runs one of the cache's commands on the switch."""
        return self.reports(self.start("cache", *words, "--json", "--timeout", "10s"))
