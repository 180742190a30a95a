"""Runs `quiesce volume serve`, nbdkit with the plugin named by QUIESCE_PLUGIN, and NBD's tools."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from cli_harness import HANG_GUARD_S, MIB, Process, ProgramTest, read_line, wait_until

PLUGIN = Path(os.environ["QUIESCE_PLUGIN"]).resolve()
# nbdkit can load a sanitized plugin only after the sanitizer's own library.
PRELOAD = os.environ.get("QUIESCE_PLUGIN_PRELOAD", "")
SANITIZER = {"LD_PRELOAD": PRELOAD, "ASAN_OPTIONS": "detect_leaks=0"} if PRELOAD else {}
DEPTH = 32
# fio reads back each batch of this many writes before it goes on.
BATCH = 32
MAX_BLOCK_BYTES = 64 << 10
# So large that fio never writes a place twice, where the first write could hide a lost one.
ENDLESS_BYTES = 64 << 30


def freeze(process: Process) -> None:
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED)


class VolumeTest(ProgramTest):
    server: Process
    nbdkit: Process

    def setUp(self) -> None:
        super().setUp()
        self.image = self.folder / "image"
        self.use_host("first")
        self.environment["PATH"] += ":/usr/sbin:/sbin"

    def use_host(self, name: str) -> None:
        """Picks the nbdkit that later calls start or use."""
        self.socket = self.folder / f"{name}.socket"
        self.uri = f"nbd+unix:///?socket={self.socket}"
        self.log = self.folder / f"{name}.log"

    def tool(self, *words: object, **options) -> Process:
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": self.environment}
        command = [str(word) for word in words]
        process = self.enterContext(
            subprocess.Popen(command, cwd=self.folder, **(defaults | options))
        )
        self.addCleanup(process.kill)
        return process

    def make_image(self, size: int) -> None:
        self.image.touch()
        os.truncate(self.image, size)

    def serve(self, address: str, *options: object) -> None:
        self.serve_options = options
        self.server, self.address = self.listen("volume", "serve", address, self.image, *options)
        self.id = read_line(self.server).removeprefix("volume id ")

    def start_nbdkit(self, *words: object, **options) -> Process:
        fixed = ("--exit-with-parent", "--unix", self.socket, "--threads", DEPTH)
        return self.tool(
            "nbdkit", *fixed, PLUGIN, *words, env=self.environment | SANITIZER, **options
        )

    def attach(self, *parameters: str, **options) -> None:
        """Shows the volume at `self.uri`."""
        debug = ("--verbose", "-D", "nbdkit.backend.datapath=0")
        with self.log.open("wb") as log:
            self.nbdkit = self.start_nbdkit(
                f"address={self.address}", *parameters, *debug, stderr=log, **options
            )
        # The plugin connects once to check its address, and again to serve.
        line = f"the volume is on {self.address.partition(':')[0]}"
        wait_until(lambda: self.log.read_text().count(line) == 2 or self.nbdkit.poll() is not None)
        self.assertIsNone(self.nbdkit.poll(), self.log.read_text())

    def detach(self) -> dict[str, int]:
        """Stops both sides, and returns the plugin's counts."""
        self.nbdkit.terminate()
        self.assertEqual(self.nbdkit.wait(HANG_GUARD_S), 0, self.log.read_text()[-4000:])
        self.server.terminate()
        self.succeeds(self.server)
        counts = re.findall(r"(\d+) (requests|retries|lane failures)", self.log.read_text())
        return {name: int(count) for count, name in counts}

    def start_fio(self, *options: str) -> Process:
        return self.tool(
            *("fio", "--name=verify", "--ioengine=nbd", f"--uri={self.uri}", f"--iodepth={DEPTH}"),
            *("--rw=randwrite", "--verify=crc32c", "--verify_fatal=1", "--thread"),
            *("--output-format=json", "--output=fio.json", *options),
        )

    def finish_fio(self, fio: Process) -> dict:
        self.succeeds(fio)
        text = (self.folder / "fio.json").read_text()
        (job,) = json.loads(text[text.index("{") :])["jobs"]
        self.assertEqual(job["error"], 0)
        self.assertGreater(job["iodepth_level"][str(DEPTH)], 0)
        self.assertGreater(job["read"]["io_bytes"], 0)
        return job

    def check_fio_verifies(self, address: str, size: int, *options: str) -> None:
        self.make_image(size)
        self.serve(address, *options)
        self.attach()
        job = self.finish_fio(self.start_fio("--bsrange=512-128k", "--fsync=64"))
        self.assertGreaterEqual(job["read"]["io_bytes"], size - MIB)
        self.assertEqual(self.detach()["retries"], 0)

    def begin_load(self, address: str, *options: str) -> None:
        """Starts a fio that writes and verifies until end_load()."""
        self.make_image(ENDLESS_BYTES)
        self.serve(address, *options)
        self.attach()
        self.fio = self.start_fio(
            f"--bsrange=4k-{MAX_BLOCK_BYTES}", f"--verify_backlog={BATCH}", "--trigger-file=stop"
        )
        self.await_verified_batch()

    def await_verified_batch(self) -> None:
        """Returns once the writes now in flight have been read back."""
        goal = self.image.stat().st_blocks + (DEPTH + BATCH) * MAX_BLOCK_BYTES // 512
        wait_until(lambda: self.image.stat().st_blocks > goal or self.fio.poll() is not None)
        if self.fio.poll() is not None:
            self.fail(f"fio ended early: {self.fio.communicate()}\n{self.log.read_text()[-4000:]}")

    def kill_and_restart(self) -> None:
        self.server.kill()
        self.serve(self.address, *self.serve_options)
        self.await_verified_batch()

    def end_load(self) -> dict[str, int]:
        (self.folder / "stop").touch()
        self.finish_fio(self.fio)
        return self.detach()

    def qemu_io(self, *commands: str) -> Process:
        words = [word for command in commands for word in ("-c", command)]
        return self.tool("qemu-io", "--format=raw", *words, self.uri)

    def check_fence_outlives_a_restart(self) -> None:
        """The first host is frozen, a second takes over, and the first wakes first."""
        self.attach()
        first = self.nbdkit
        self.succeeds(self.qemu_io("write -P 65 0 512"))
        freeze(first)
        self.use_host("second")
        self.attach("take-over=true", "label=standby")
        self.succeeds(self.qemu_io("write -P 66 0 512"))
        freeze(self.nbdkit)
        self.server.kill()
        self.serve(self.address, *self.serve_options)

        first.send_signal(signal.SIGCONT)
        self.use_host("first")
        self.assertIn(b"not permitted", self.finish(self.qemu_io("write -P 67 0 512"), 1)[0])
        self.assertIn(f"fenced: standby (pid {self.nbdkit.pid} on ", self.log.read_text())
        self.nbdkit.send_signal(signal.SIGCONT)
        self.use_host("second")
        self.succeeds(self.qemu_io("read -P 66 0 512", "write -P 68 0 512", "flush"))

    def extents(self) -> list[tuple[int, int, str]]:
        found = json.loads(self.succeeds(self.tool("nbdinfo", "--map", "--json", self.uri)))
        return [(extent["offset"], extent["length"], extent["description"]) for extent in found]

    def size(self) -> int:
        return int(self.succeeds(self.tool("nbdinfo", "--size", self.uri)))
