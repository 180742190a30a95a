"""A file that changes while it is sent fails on both sides, and any other arrives whole."""

import mmap
import os
import signal
import tempfile
import time
import unittest
from collections.abc import Callable
from pathlib import Path

from cli_harness import (
    MIB,
    TCP,
    Process,
    ProgramTest,
    both_transports,
    noise,
    open_files,
    output_of,
    read_exactly,
    shm,
    wait_until,
)

# More than the buffers of both sides hold.
DATA = noise(12 * MIB)
# A file's times are relied on once they are older than this.
TIME_STEP_S = 4


def rewrite(path: Path) -> None:
    with path.open("r+b") as file:
        file.write(b"other")


def append(path: Path) -> None:
    with path.open("ab") as file:
        file.write(b"more")


def rewrite_and_reset_the_times(path: Path) -> None:
    before = path.stat()
    rewrite(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


class Sources(ProgramTest):
    def hold_midway(self, address: str, source: Path) -> tuple[Process, Process]:
        """Returns a receiver and a sender that has read the start of the file, and not its end."""
        receiver, address = self.listen("recv", address, "-")
        sender = self.start("send", address, source)
        self.assertEqual(read_exactly(output_of(receiver), 1), DATA[:1])
        return receiver, sender

    def assert_both_fail(self, receiver: Process, sender: Process, how: str) -> None:
        pattern = f"{how} while it was being read; stop what writes"
        self.assertRegex(self.finish(receiver, 1)[1], f"the sender failed: .*{pattern}")
        self.fails(sender, pattern)

    def assert_arrives(self, receiver: Process, sender: Process) -> None:
        self.assertTrue(self.succeeds(receiver) == DATA[1:])
        self.succeeds(sender)

    def map(self, source: Path) -> mmap.mmap:
        with source.open("r+b") as file:
            return self.enterContext(mmap.mmap(file.fileno(), 0))

    def test_each_kind_of_change_fails_both_sides(self) -> None:
        changes: list[tuple[str, Callable[[Path], None]]] = [
            ("shrank", lambda path: os.truncate(path, 11 * MIB)),
            ("grew", append),
            ("changed", rewrite),
            ("changed", rewrite_and_reset_the_times),
        ]
        for address in both_transports():
            for how, change in changes:
                with self.subTest(address=address, change=change):
                    source = self.file_of(DATA)
                    sides = self.hold_midway(address, source)
                    change(source)
                    # A new time can show a moment before the new size.
                    self.assert_both_fail(*sides, f"({how}|changed)")

    def test_files_of_some_age(self) -> None:
        """They are judged by their times, where those tell."""
        in_memory = Path(self.enterContext(tempfile.TemporaryDirectory(dir="/dev/shm"))) / "file"
        in_memory.write_bytes(DATA)
        mapped, reset, quiet = (self.file_of(DATA, name) for name in ("mapped", "reset", "quiet"))
        mapping = self.map(mapped)
        mapping[0] = DATA[0]  # Later stores to this page do not reach the kernel.
        wait_until(lambda: time.time() > mapped.stat().st_ctime + TIME_STEP_S + 0.1)

        sides = self.hold_midway(shm(), mapped)
        mapping[0] ^= 1
        self.assert_both_fail(*sides, "changed")

        sides = self.hold_midway(shm(), in_memory)
        self.map(in_memory)[0] ^= 1
        self.assert_both_fail(*sides, "changed")

        sides = self.hold_midway(shm(), reset)
        rewrite_and_reset_the_times(reset)
        self.assert_both_fail(*sides, "changed")

        receiver, sender = self.hold_midway(shm(), quiet)
        self.assertTrue(self.succeeds(receiver) == DATA[1:])
        os.waitid(os.P_PID, sender.pid, os.WEXITED | os.WNOWAIT)
        read_bytes = int(Path(f"/proc/{sender.pid}/io").read_text().split()[1])
        self.assertLess(read_bytes, 2 * len(DATA))
        self.succeeds(sender)

    def test_the_receiver_keeps_its_older_file(self) -> None:
        self.target.write_bytes(b"older")
        source = self.file_of(DATA)
        receiver, address = self.listen("recv", TCP, self.target)
        receiver.send_signal(signal.SIGSTOP)
        sender = self.start("send", address, source)
        wait_until(lambda: any(name.startswith("socket:") for name in open_files(sender)))
        os.truncate(source, MIB)
        receiver.send_signal(signal.SIGCONT)
        self.assert_both_fail(receiver, sender, "shrank")
        self.assert_holds(self.target, b"older")
        self.assertEqual(os.listdir(self.target.parent), ["target"])

    def test_a_file_that_loses_its_name_arrives_as_it_was(self) -> None:
        source = self.file_of(DATA)
        sides = self.hold_midway(TCP, source)
        source.chmod(0o400)
        self.file_of(b"newer", "newer").replace(source)
        self.assert_arrives(*sides)

    def test_standard_input_is_sent_from_where_it_stands(self) -> None:
        receiver, address = self.listen("recv", TCP, "-")
        with self.file_of(b"skipped, sent").open("rb", buffering=0) as file:
            file.seek(9)
            self.succeeds(self.start("send", address, "-", stdin=file))
        self.assertEqual(self.succeeds(receiver), b"sent")

    def test_a_file_that_the_kernel_makes_up_is_a_stream(self) -> None:
        for path in ("/proc/sys/kernel/random/uuid", "/sys/class/net/lo/mtu"):
            receiver, address = self.listen("recv", TCP, "-")
            self.succeeds(self.start("send", address, path))
            self.assertRegex(self.succeeds(receiver), rb"\A[-0-9a-f]+\n\Z")


if __name__ == "__main__":
    unittest.main()
