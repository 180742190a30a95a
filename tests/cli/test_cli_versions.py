"""A peer on shared memory that speaks version 1 of the protocol is refused at once, both ways."""

import socket
import struct
import unittest

from cli_harness import HANG_GUARD_S, ProgramTest, shm

NOTICE = struct.Struct("=II24x")
SEGMENT = 1
OLD_VERSION = 1


def socket_name(address):
    return "\0quiesce/" + address.removeprefix("shm://")


class Versions(ProgramTest):
    def setUp(self):
        super().setUp()
        self.old = self.enterContext(socket.socket(socket.AF_UNIX))
        self.old.settimeout(HANG_GUARD_S)

    def test_a_dialer_does_not_wait_for_its_deadline(self):
        address = shm()
        self.old.bind(socket_name(address))
        self.old.listen()
        sender = self.start("send", address, "/dev/null", "--timeout=1h")
        with self.old.accept()[0] as connection:
            connection.sendall(NOTICE.pack(SEGMENT, OLD_VERSION))
            self.fails(sender, "version 1 and this side version 2; upgrade the older")

    def test_a_listener_answers_with_its_version(self):
        self.old.connect(socket_name(self.listen("recv", shm(), self.target)[1]))
        self.old.sendall(NOTICE.pack(SEGMENT, OLD_VERSION))
        self.assertEqual(NOTICE.unpack(self.old.recv(NOTICE.size)), (SEGMENT, 2))


if __name__ == "__main__":
    unittest.main()
