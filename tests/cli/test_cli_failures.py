"""Transfers that fail: each side says why in one line, and an older file is left alone."""

import os
import resource
import signal
import socket
import unittest

from cli_harness import (
    MIB,
    TCP,
    ProgramTest,
    Relay,
    both_transports,
    limited,
    noise,
    output_of,
    read_exactly,
    read_line,
    shm,
)


class Failures(ProgramTest):
    def setUp(self) -> None:
        super().setUp()
        self.target.write_bytes(b"older")

    def tearDown(self) -> None:
        self.assert_holds(self.target, b"older")
        self.assertEqual(os.listdir(self.target.parent), ["target"])

    def test_a_wrong_address(self) -> None:
        for address in ("udp://127.0.0.1:1", "tcp://127.0.0.1", "127.0.0.1:65536", "shm://"):
            with self.subTest(address):
                self.fails(self.start("recv", address, self.target), "address", status=2)
                self.fails(self.start("send", address, "/dev/null"), "address", status=2)

    def test_nobody_listens(self) -> None:
        reserved = self.enterContext(socket.socket())
        reserved.bind(("127.0.0.1", 0))
        for address in (shm(), f"tcp://127.0.0.1:{reserved.getsockname()[1]}"):
            with self.subTest(address):
                self.fails(self.start("send", address, "/dev/null", "--timeout=200ms"), "listen")

    def test_a_busy_address(self) -> None:
        for address in both_transports():
            with self.subTest(address):
                address = self.listen("recv", address, "-")[1]
                self.fails(self.start("recv", address, self.target), "in use|already|else listens")

    def test_too_few_descriptors(self) -> None:
        lower = limited(resource.RLIMIT_NOFILE, 6)
        self.fails(self.start("recv", TCP, self.target, preexec_fn=lower), "ulimit -n")

    def test_bad_paths_fail_before_any_connection(self) -> None:
        loop = self.folder / "loop"
        loop.symlink_to("loop")
        cases = {
            self.folder / "absent" / "file": "No such file",
            self.folder: "Is a directory",
            self.target / "file": "Not a directory",
            self.folder / ("n" * 300): "too long",
            loop: "symbolic links",
        }
        for path, pattern in cases.items():
            for command in ("send", "recv"):
                with self.subTest(command=command, pattern=pattern):
                    self.fails(self.start(command, shm(), path), pattern)

    def test_a_full_disk_is_reported_on_both_sides(self) -> None:
        for size in (1, 9 * MIB):
            for address in both_transports():
                with self.subTest(size=size, address=address):
                    receiver, address = self.listen("recv", address, "/dev/full")
                    sender = self.start("send", address, self.file_of(noise(size)))
                    self.fails(sender, "the receiver failed: .*No space left on device; free")
                    self.fails(receiver, "No space left on device; free")

    def test_a_write_that_fails_half_way(self) -> None:
        lower = limited(resource.RLIMIT_FSIZE, 16 * MIB)
        receiver, address = self.listen("recv", TCP, self.target, preexec_fn=lower)
        self.fails(self.start("send", address, self.file_of(bytes(24 * MIB))), "ulimit -f")
        self.fails(receiver, "target: File too large")

    def test_a_read_error_reaches_the_receiver(self) -> None:
        receiver, address = self.listen("recv", TCP, self.target)
        self.fails(self.start("send", address, "/proc/self/mem"), "Input/output error")
        self.fails(receiver, "the sender failed: cannot read")

    def test_damage_on_the_way_is_caught(self) -> None:
        receiver, address = self.listen("recv", TCP, self.target)
        relay = Relay(address, damage_at=MIB + 12345)
        self.fails(self.start("send", relay.address, self.file_of(noise(2 * MIB))), "checksum")
        self.fails(receiver, "checksum")

    def test_a_reader_that_leaves(self) -> None:
        reading, writing = os.pipe()
        receiver, address = self.listen("recv", shm(), "-", stdout=writing)
        os.close(reading)
        os.close(writing)
        self.fails(self.start("send", address, self.file_of(b"data")), "Broken pipe")
        self.fails(receiver, "Broken pipe")

    def test_a_reader_that_takes_nothing(self) -> None:
        receiver, address = self.listen("recv", TCP, "-")
        sender = self.start("send", address, self.file_of(noise(9 * MIB)), "--timeout", "1s")
        self.assertEqual(len(read_exactly(output_of(receiver), 1)), 1)
        self.fails(sender, "has taken no data for 1 s")
        self.fails(receiver, "the sender failed: .*has taken no data")

    def test_a_signal_ends_both_sides_at_once(self) -> None:
        for number, address in zip((signal.SIGTERM, signal.SIGINT), both_transports(), strict=True):
            for victim, role in enumerate(("receiver", "sender")):
                with self.subTest(address=address, role=role):
                    sides = self.begin_transfer(address, "--timeout", "1h")[:2]
                    sides[victim].send_signal(number)
                    self.fails(sides[victim], "stopped by a signal")
                    self.fails(sides[1 - victim], f"the {role} failed: stopped by a signal")

    def test_a_signal_ends_a_receiver_that_waits(self) -> None:
        fifo = self.folder / "fifo"
        os.mkfifo(fifo)
        for path in (self.target, fifo):
            receiver = self.listen("recv", TCP, path)[0]
            receiver.terminate()
            self.fails(receiver, "stopped by a signal")

    def test_a_death_on_shared_memory_is_known_without_a_timeout(self) -> None:
        for victim, role in enumerate(("receiver", "sender")):
            sides = self.begin_transfer(shm(), "--timeout", "1h")[:2]
            sides[victim].kill()
            self.fails(sides[1 - victim], f"lost the {role}: .*exited")

    def test_a_server_stops_cleanly_with_its_last_messages_unconfirmed(self) -> None:
        server, address = self.listen("soak", "serve", TCP, "--timeout", "1h")
        client = self.start("soak", "run", address, "--duration", "1h", "--progress", "10ms")
        for _ in range(3):
            read_line(client)
        client.send_signal(signal.SIGSTOP)
        server.terminate()
        self.succeeds(server)

    def test_a_frozen_or_dead_peer(self) -> None:
        cases = []
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for victim, role in enumerate(("receiver", "sender")):
                for address in both_transports() if number == signal.SIGSTOP else [TCP]:
                    sides = self.begin_transfer(address, "--timeout", "1s")[:2]
                    sides[victim].send_signal(number)
                    cases.append((number, role, sides[victim], sides[1 - victim]))
        for number, role, stricken, survivor in cases:
            with self.subTest(signal=number.name, role=role, words=survivor.args):
                cause = "frozen" if number == signal.SIGSTOP else "dead"
                self.fails(survivor, f"the {role} has not answered for 1 s and is {cause}")
                if number == signal.SIGSTOP:
                    stricken.send_signal(signal.SIGCONT)
                    self.fails(stricken, "the (sender|receiver)")


if __name__ == "__main__":
    unittest.main()
