"""What every serving command does with signals, and with its limit on open files."""

import fcntl
import resource
import signal
import socket
import time
import unittest
from collections.abc import Iterator
from pathlib import Path

from cli_harness import (
    HANG_GUARD_S,
    MIB,
    TCP,
    Process,
    ProgramTest,
    both_transports,
    host_and_port,
    open_files,
    read_line,
    shm,
    wait_until,
)

STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def pester(process: Process) -> None:
    """Signals it for as long as it lives."""
    deadline = time.monotonic() + HANG_GUARD_S
    while process.poll() is None and time.monotonic() < deadline:
        for number in STOP_SIGNALS:
            process.send_signal(number)


def handles_sigterm(process: Process) -> bool:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return bool(int(status.partition("SigCgt:")[2].split()[0], 16) >> (signal.SIGTERM - 1) & 1)


class Servers(ProgramTest):
    def servers(self, address: str) -> Iterator[tuple[object, ...]]:
        yield "volume", "serve", address, self.file_of(bytes(MIB))
        yield "cache", "serve", address, "--memory", "1.1Mi"
        yield "perf", "serve", address
        yield "soak", "serve", address

    def test_no_later_signal_cuts_a_stop_short(self) -> None:
        for address in both_transports():
            for words in self.servers(address):
                with self.subTest(words):
                    server = self.listen(*words, "--json")[0]
                    pester(server)
                    self.assertTrue(self.reports(server))

    def test_signals_during_the_start_give_a_clean_stop(self) -> None:
        for words in self.servers(TCP):
            with self.subTest(words):
                server = self.start(*words, "--json")
                # No pause between looks, or the start would be over.
                deadline = time.monotonic() + HANG_GUARD_S
                while not handles_sigterm(server):
                    self.assertLess(time.monotonic(), deadline)
                pester(server)
                self.assertTrue(self.reports(server))

    def test_a_volume_that_waits_for_its_lock_stops_cleanly(self) -> None:
        image = self.file_of(bytes(MIB))
        with image.open("rb") as holder:
            fcntl.flock(holder, fcntl.LOCK_EX)
            server = self.start("volume", "serve", TCP, image, "--json")
            wait_until(lambda: "poll" in Path(f"/proc/{server.pid}/wchan").read_text())
            server.terminate()
        self.assertTrue(self.reports(server))

    def test_a_repeated_signal_still_tells_the_other_side_why(self) -> None:
        for address in both_transports():
            receiver, sender, _ = self.begin_transfer(address)
            sender.send_signal(signal.SIGSTOP)
            pester(receiver)
            self.fails(receiver, "stopped by a signal")
            sender.send_signal(signal.SIGCONT)
            self.fails(sender, "the receiver failed: stopped by a signal")

    def listen_with_limits(self, hard: int, *words: object) -> tuple[Process, str]:
        server, address = self.listen(
            *words, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, hard))
        )
        if words[0] == "volume":
            self.assertIn("volume id", read_line(server))
        return server, address

    def crowd(self, address: str) -> list[socket.socket]:
        place = host_and_port(address)
        return [self.enterContext(socket.create_connection(place)) for _ in range(60)]

    def test_more_clients_get_in_than_the_soft_limit_allows(self) -> None:
        for words in (*self.servers(TCP), ("recv", TCP, self.target)):
            with self.subTest(words):
                server, address = self.listen_with_limits(400, *words)
                self.assertEqual(resource.prlimit(server.pid, resource.RLIMIT_NOFILE), (400, 400))
                self.crowd(address)
                wait_until(lambda server=server: len(open_files(server)) > 60)

    def test_the_hard_limit_is_named_once_and_service_goes_on(self) -> None:
        for words in self.servers(TCP):
            with self.subTest(words):
                server, address = self.listen_with_limits(50, *words)
                clients = self.crowd(address)
                self.assertRegex(read_line(server), "limit of 50 open files; raise the hard limit")
                # The next in line gets in, and the one after it meets the limit again.
                before = set(open_files(server))
                clients[0].close()
                wait_until(lambda server=server, before=before: set(open_files(server)) - before)
                server.terminate()
                self.assertNotIn("open files", self.finish(server, 0)[1])

    def test_the_hard_limit_is_named_on_shared_memory(self) -> None:
        """A lane takes a socket and then memory, and either can be the one too many."""
        for spare in range(2):
            server, address = self.listen("perf", "serve", shm())
            limit = len(open_files(server)) + spare
            resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (limit, limit))
            self.start("perf", "run", address)
            self.assertIn(f"limit of {limit} open files", read_line(server))


if __name__ == "__main__":
    unittest.main()
