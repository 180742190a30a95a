"""Where the programs run: their machines, network namespace, cores and lifetimes."""

import os
import re
import select
import shlex
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, TypeVar, cast

ROOT = Path(__file__).resolve().parents[1]
GUEST = ROOT / "tests" / "guest" / "run"
# The server's address on the first lane. It is set in the guest alone.
GUEST_ADDRESS = os.environ.get("QUIESCE_TEST_RDMA_HOST")
LOOPBACK = "127.0.0.1"
HANG_GUARD_S = 120
ISOLATED = "QUIESCE_BENCH_ISOLATED"
# No signal crosses a remote shell, so a server there is ended by the end of its input.
UNTIL_INPUT_ENDS = ("bash", "-c", 'exec "$@" < <(exec 2>/dev/null; cat; kill $$)', "bash")

Variables = Mapping[str, str]
Ready = Callable[[str], str | None]
Kept = TypeVar("Kept")


class BenchError(Exception):
    """A failure whose text is for the user."""


def isolate(needs_guest: bool = False) -> bool:
    """Starts this program again in a namespace with loopback alone. Tells whether it is in one."""
    if ISOLATED in os.environ or GUEST_ADDRESS:
        return True
    if needs_guest:
        # Its kernel is downloaded once. A failure is reported by the part that boots it.
        subprocess.run([GUEST.with_name("prepare")], capture_output=True)
    raise_loopback = ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"]
    for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        enter = [*unshare, *raise_loopback]
        if subprocess.run([*enter, "true"], capture_output=True).returncode == 0:
            command = [*enter, sys.executable, *sys.orig_argv[1:]]
            os.execvpe(command[0], command, {**os.environ, ISOLATED: "1"})
    return False


def run_in_guest(module: str, *options: str) -> None:
    command = [str(GUEST), "python3", "-B", "-m", module, *options]
    if subprocess.run(command, cwd=ROOT).returncode != 0:
        raise BenchError("the run in the guest failed")


def output_of(command: Sequence[object], timeout_s: float = HANG_GUARD_S) -> str:
    """Runs a command to its end, and gives its standard output."""
    words = [str(word) for word in command]
    try:
        result = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=timeout_s
        )
    except subprocess.TimeoutExpired:
        raise BenchError(f"{shlex.join(words)} ran for over {timeout_s} s") from None
    except OSError as error:
        raise BenchError(f"cannot run {words[0]}: {error.strerror}") from None
    if result.returncode != 0:
        raise BenchError(f"{shlex.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def announced(output: str) -> str | None:
    """The address of a server of the `quiesce` program, once it has printed that."""
    match = re.search(r"^listening on (\S+)\n", output, re.MULTILINE)
    return match[1] if match else None


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def is_listening(port: int, sockets: str) -> bool:
    """Reads /proc/net/tcp, because a server may take a trial connection for its one client."""
    return f":{port:04X} 00000000:0000 0A " in sockets


def listener(port: int) -> str | None:
    return LOOPBACK if is_listening(port, Path("/proc/net/tcp").read_text()) else None


class Process:
    """A program that runs until its context ends. It can be told lines, and its output read."""

    def __init__(self, command: Sequence[str], output: IO[bytes] | int) -> None:
        self.name = shlex.join(command)
        self.child = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=output, stderr=subprocess.STDOUT, bufsize=0
        )
        self.input = cast(IO[bytes], self.child.stdin)
        self.address = ""

    def tell(self, line: str) -> None:
        # A program that has ended is noticed by whoever awaits its answer.
        with suppress(BrokenPipeError):
            self.input.write(f"{line}\n".encode())

    def read_until(self, pattern: str) -> str:
        """Gives what it has printed since the last call, once that matches."""
        output = cast(IO[bytes], self.child.stdout)
        text = ""
        while not re.search(pattern, text, re.MULTILINE):
            is_ready = select.select([output], [], [], HANG_GUARD_S)[0]
            if not is_ready or not (more := output.read(65536)):
                raise BenchError(f"{self.name} gave no result:\n{text}")
            text += more.decode(errors="replace")
        return text

    def stop(self, by_signal: bool = True) -> None:
        self.input.close()
        if by_signal:
            self.child.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.child.wait(timeout=10)
        self.child.kill()
        self.child.wait()
        if self.child.stdout:
            self.child.stdout.close()


@dataclass(frozen=True)
class Host:
    """Runs every server on one core and every client on another."""

    server_core: int
    client_core: int
    quiesce: Path
    # Where servers listen, and what runs a command line there if that is another machine.
    address: str = GUEST_ADDRESS or LOOPBACK
    remote_shell: Sequence[str] = ()
    _kept: dict[Hashable, Any] = field(default_factory=dict)
    _cleanup: ExitStack = field(default_factory=ExitStack)

    def program(self, name: str) -> Path:
        """One of the programs that are built beside `quiesce`."""
        path = self.quiesce.with_name(name)
        if not path.is_file():
            raise BenchError(f"{path} does not exist: run `make`")
        return path

    def listen_address(self, transport: str, name: str = "perf") -> str:
        if transport == "shm":
            return f"shm://bench-{name}-{os.getpid()}"
        return f"{transport}://{self.address}:0"

    def at_server(self, command: Sequence[str]) -> list[str]:
        return [*self.remote_shell, shlex.join(command)] if self.remote_shell else [*command]

    def run_client(self, command: Sequence[str], variables: Variables) -> str:
        """Gives the command's standard output."""
        return output_of(_pinned(self.client_core, command, variables))

    @contextmanager
    def start_client(self, command: Sequence[str], variables: Variables) -> Iterator[Process]:
        client = Process(_pinned(self.client_core, command, variables), subprocess.PIPE)
        try:
            yield client
        finally:
            client.stop()

    @contextmanager
    def start_server(
        self, command: Sequence[str], variables: Variables, ready: Ready
    ) -> Iterator[Process]:
        """Yields the server once `ready`, given its output so far, returns its address."""
        guard = UNTIL_INPUT_ENDS if self.remote_shell else ()
        words = self.at_server([*guard, *_pinned(self.server_core, command, variables)])
        with tempfile.NamedTemporaryFile() as log:
            server = Process(words, log.file)
            try:
                deadline_s = time.monotonic() + HANG_GUARD_S
                while (address := ready(Path(log.name).read_text())) is None:
                    if server.child.poll() is not None or time.monotonic() > deadline_s:
                        output = Path(log.name).read_text()
                        raise BenchError(f"{server.name} did not start:\n{output}")
                    time.sleep(0.002)
                server.address = address
                yield server
            finally:
                server.stop(by_signal=not self.remote_shell)

    @contextmanager
    def serve(self, command: Sequence[str], variables: Variables, ready: Ready) -> Iterator[str]:
        with self.start_server(command, variables, ready) as server:
            yield server.address

    def keep(self, key: Hashable, start: Callable[[], AbstractContextManager[Kept]]) -> Kept:
        """Enters a context that is slow to start at its first use, and stays until release()."""
        if key not in self._kept:
            self._kept[key] = self._cleanup.enter_context(start())
        return cast(Kept, self._kept[key])

    def release(self) -> None:
        self._kept.clear()
        self._cleanup.close()


def _pinned(core: int, command: Sequence[str], variables: Variables) -> list[str]:
    """Leaves out the user's own tuning, which would change one side unseen."""
    unset = [f"--unset={name}" for name in os.environ if name.startswith(("UCX_", "QUIESCE_"))]
    settings = [f"{name}={value}" for name, value in variables.items()]
    return ["env", *unset, *settings, "taskset", "--cpu-list", str(core), *command]
