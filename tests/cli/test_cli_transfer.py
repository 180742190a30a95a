"""Transfers that succeed."""

import contextlib
import os
import pty
import resource
import socket
import time
import unittest

from cli_harness import (
    MIB,
    TCP,
    ProgramTest,
    both_transports,
    feed,
    host_and_port,
    limited,
    noise,
    output_of,
    read_exactly,
    read_some,
    shm,
)


class Files(ProgramTest):
    def test_files_of_every_shape_cross_every_kind_of_address(self) -> None:
        lower = limited(resource.RLIMIT_MEMLOCK, MIB // 16)
        for size in (0, 1, MIB // 2, 9 * MIB + 1):
            source = self.file_of(noise(size))
            for address, transport in ((shm(), "shm"), (TCP, "tcp"), ("127.0.0.1:0", "shm")):
                with self.subTest(size=size, address=address):
                    self.target.unlink(missing_ok=True)
                    receiver, address = self.listen("recv", "--json", address, self.target)
                    sender = self.start("send", address, source, "--json", preexec_fn=lower)
                    sent = self.reports(sender)
                    self.assert_holds(self.target, noise(size))  # Stored before the sender ends.
                    received = self.reports(receiver)
                    self.assertEqual((sent["transport"], sent["bytes"]), (transport, size))
                    for key in ("transport", "bytes", "xxh128"):
                        self.assertEqual(sent[key], received[key])
                    self.assertEqual(os.listdir(self.target.parent), ["target"])

    def test_the_report_names_the_fallback_and_the_standard_checksum(self) -> None:
        receiver, address = self.listen("recv", TCP, self.target)
        errors = self.finish(self.start("send", address.removeprefix("tcp://"), "/dev/null"), 0)[1]
        self.succeeds(receiver)
        self.assertRegex(errors, r"sent 0 B over tcp .* 99aa06d3014798d86001c324468d497f\n")
        self.assertRegex(errors, r"chose tcp: \S")
        self.assertNotIn("\r", errors)

    def test_the_sender_may_start_first(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as early:
            early.settimeout(60)
            address = f"tcp://127.0.0.1:{early.getsockname()[1]}"
            sender = self.start("send", address, self.file_of(b"early"))
            early.accept()[0].close()
        self.assertEqual(self.succeeds(self.listen("recv", address, "-")[0]), b"early")
        self.succeeds(sender)

    def test_an_older_file_is_replaced_and_keeps_its_permissions(self) -> None:
        self.target.write_bytes(b"a longer, older file")
        self.target.chmod(0o750)
        self.send_and_finish(*self.listen("recv", shm(), self.target), self.file_of(b"new"))
        self.assert_holds(self.target, b"new")
        self.assertEqual(self.target.stat().st_mode & 0o777, 0o750)

    def test_a_link_is_followed_even_to_a_file_that_is_not_there(self) -> None:
        link = self.folder / "link"
        link.symlink_to("out/target")
        for data in (b"first", b"second"):
            self.send_and_finish(*self.listen("recv", shm(), link), self.file_of(data))
            self.assertTrue(link.is_symlink())
            self.assert_holds(self.target, data)

    def test_redirected_output_is_appended_to_not_replaced(self) -> None:
        self.target.write_bytes(b"log")
        for name in ("-", "/dev/stdout"):
            with self.target.open("ab") as log:
                receiver, address = self.listen("recv", shm(), name, stdout=log)
            self.send_and_finish(receiver, address, self.file_of(b" more"))
        self.assert_holds(self.target, b"log more more")

    def test_messages_stay_out_of_the_file_if_standard_error_is_closed(self) -> None:
        address = shm()
        receiver = self.start("recv", address, self.target, preexec_fn=lambda: os.close(2))
        self.send_and_finish(receiver, address, self.file_of(b"data"))
        self.assert_holds(self.target, b"data")

    def test_a_terminal_gets_a_progress_bar(self) -> None:
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        receiver, address = self.listen("recv", shm(), self.target)
        sender = self.start("send", address, self.file_of(noise(MIB)), stderr=terminal)
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # A terminal ends with an error.
            while part := read_some(screen, 4096):
                shown += part
        self.succeeds(sender)
        self.succeeds(receiver)
        self.assertRegex(shown, rb"% \[[# ]+\] .* of 1 MiB.*\r\x1b\[Ksent 1 MiB")


class Pipes(ProgramTest):
    def test_a_pipe_passes_data_on_at_once_and_may_idle_past_the_timeout(self) -> None:
        pairs = []
        for address in both_transports():
            receiver, address = self.listen("recv", address, "-", "--timeout", "1s")
            pairs.append((self.start("send", address, "-"), receiver))
        for word in (b"before", b"after"):
            for sender, receiver in pairs:
                feed(sender, word)
                self.assertEqual(read_exactly(output_of(receiver), len(word)), word)
            if word == b"before":
                time.sleep(1.5)  # The idleness under test.
        for sender, receiver in pairs:
            self.succeeds(sender)
            self.assertEqual(self.succeeds(receiver), b"")

    def test_a_slow_reader_is_not_a_failure(self) -> None:
        data = noise(6 * MIB)
        receiver, address = self.listen("recv", TCP, "-", "--timeout", "1s")
        sender = self.start("send", address, self.file_of(data), "--timeout", "1s")
        start = b""
        for _ in range(15):  # Far less than one chunk in each timeout.
            start += read_exactly(output_of(receiver), 8192)
            time.sleep(0.1)
        self.assertIsNone(sender.poll())
        self.assertTrue(start + self.succeeds(receiver) == data)
        self.succeeds(sender)

    def test_a_fifo_is_written_to_and_its_reader_may_come_late(self) -> None:
        os.mkfifo(self.target)
        receiver, address = self.listen("recv", shm(), self.target)
        sender = self.start("send", address, self.file_of(noise(MIB)))
        self.assert_holds(self.target, noise(MIB))
        self.succeeds(sender)
        self.succeeds(receiver)
        self.assertTrue(self.target.is_fifo())

    def test_a_device_is_written_to(self) -> None:
        screen, terminal = pty.openpty()
        self.addCleanup(os.close, screen)
        self.addCleanup(os.close, terminal)
        self.send_and_finish(*self.listen("recv", TCP, os.ttyname(terminal)), self.file_of(b"hi"))
        self.assertEqual(read_exactly(screen, 2), b"hi")


class Strangers(ProgramTest):
    def test_other_clients_are_turned_away_and_disturb_nothing(self) -> None:
        for address in both_transports():
            with self.subTest(address):
                receiver, sender, address = self.begin_transfer(address)
                self.fails(self.start("send", address, self.file_of(b"other")), "busy")
                self.fails(self.start("perf", "run", address), "it is 'quiesce recv'")
                feed(sender, b"end")
                self.succeeds(sender)
                self.succeeds(receiver)
                self.assert_holds(self.target, noise(MIB) + b"end")

    def test_strays_do_not_use_up_the_transfer(self) -> None:
        receiver, address = self.listen("recv", TCP, self.target)
        self.enterContext(socket.create_connection(host_and_port(address)))
        with socket.create_connection(host_and_port(address)) as browser:
            browser.sendall(b"GET / HTTP/1.0\r\n\r\n" * 20)
        self.fails(self.start("perf", "run", address), "it is 'quiesce recv'")
        self.send_and_finish(receiver, address, self.file_of(b"real"))
        self.assert_holds(self.target, b"real")


if __name__ == "__main__":
    unittest.main()
