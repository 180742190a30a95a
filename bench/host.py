"""Where the programs run: their network namespace, their cores and their lifetimes."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

HANG_GUARD_S = 120
ISOLATED = "QUIESCE_BENCH_ISOLATED"

Variables = Mapping[str, str]


class BenchError(Exception):
    """A failure whose text is for the user."""


def isolate() -> bool:
    """Starts this program again in a namespace with loopback alone. Tells whether it is in one."""
    if ISOLATED in os.environ:
        return True
    raise_loopback = ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"]
    for unshare in (["unshare", "--net"], ["unshare", "--net", "--map-root-user"]):
        enter = [*unshare, *raise_loopback]
        if subprocess.run([*enter, "true"], capture_output=True).returncode == 0:
            command = [*enter, sys.executable, *sys.orig_argv[1:]]
            os.execvpe(command[0], command, {**os.environ, ISOLATED: "1"})
    return False


@dataclass(frozen=True)
class Host:
    """Runs every server on one core and every client on another."""

    server_core: int
    client_core: int
    quiesce: Path
    ucx_perftest: Path

    def run_client(self, command: Sequence[str], variables: Variables) -> str:
        """Gives the command's standard output."""
        try:
            result = subprocess.run(
                _pinned(self.client_core, command),
                env=_environment(variables),
                capture_output=True,
                text=True,
                timeout=HANG_GUARD_S,
            )
        except subprocess.TimeoutExpired:
            raise BenchError(f"{shlex.join(command)} ran for over {HANG_GUARD_S} s") from None
        if result.returncode != 0:
            raise BenchError(f"{shlex.join(command)} failed:\n{result.stdout}{result.stderr}")
        return result.stdout

    @contextmanager
    def serve(
        self, command: Sequence[str], variables: Variables, ready: Callable[[str], str | None]
    ) -> Iterator[str]:
        """Yields the server's address once `ready`, given its output so far, returns one."""
        with tempfile.NamedTemporaryFile() as log:
            server = subprocess.Popen(
                _pinned(self.server_core, command),
                env=_environment(variables),
                stdout=log,
                stderr=log,
            )
            try:
                deadline_s = time.monotonic() + HANG_GUARD_S
                while (address := ready(Path(log.name).read_text())) is None:
                    if server.poll() is not None or time.monotonic() > deadline_s:
                        output = Path(log.name).read_text()
                        raise BenchError(f"{shlex.join(command)} did not start:\n{output}")
                    time.sleep(0.005)
                yield address
            finally:
                _stop(server)


def _pinned(core: int, command: Sequence[str]) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *command]


def _environment(variables: Variables) -> dict[str, str]:
    """Leaves out the user's own tuning, which would change one side unseen."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("UCX_", "QUIESCE_"))
    }
    return {**inherited, **variables}


def _stop(server: subprocess.Popen[bytes]) -> None:
    server.terminate()
    try:
        server.wait(timeout=10)
    except subprocess.TimeoutExpired:
        server.kill()
        server.wait()
