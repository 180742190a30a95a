"""Two hosts, each an nbdkit, and one volume."""

import socket
import unittest

from cli_harness import MIB, TCP, shm
from volume_harness import VolumeTest, freeze


class Writers(VolumeTest):
    def setUp(self):
        super().setUp()
        self.make_image(MIB)

    def test_a_frozen_writer_keeps_the_volume_and_a_killed_one_frees_it(self):
        self.serve(TCP)
        self.attach()
        first = self.nbdkit
        freeze(first)
        self.use_host("second")
        errors = self.finish(self.start_nbdkit(self.address), 1)[1]
        self.assertIn(f"writer already: nbdkit (pid {first.pid} on {socket.gethostname()})", errors)
        first.kill()
        first.wait()
        self.attach()
        self.succeeds(self.qemu_io("write 0 512"))

    def test_readers_attach_beside_the_writer(self):
        self.serve(shm())
        self.attach()
        for index, word in enumerate(("-r", "-fr", "--readonly", "--read-o", "read-only=true")):
            self.use_host(f"reader{index}")
            self.attach(word)
            self.succeeds(self.tool("nbdinfo", "--is", "read-only", self.uri))
        self.use_host("first")
        self.succeeds(self.qemu_io("write 0 512"))

    def test_a_takeover_that_cannot_start_fences_nobody(self):
        self.serve(shm())
        self.attach()
        errors = self.finish(self.start_nbdkit(self.address, "take-over=true"), 1)[1]
        self.assertIn("already in use", errors)
        self.succeeds(self.qemu_io("write 0 512"))

    def test_a_fence_outlives_a_restart(self):
        self.serve(TCP)
        self.check_fence_outlives_a_restart()

    def test_a_shared_volume_takes_every_writer(self):
        self.serve(shm(), "--shared")
        for host in ("first", "second"):
            self.use_host(host)
            self.attach()
        for host, command in (("first", "write -P 65 0 1k"), ("second", "write -P 66 0 512")):
            self.use_host(host)
            self.succeeds(self.qemu_io(command))
        self.assert_holds(self.image, (b"B" * 512 + b"A" * 512).ljust(MIB, b"\0"))


if __name__ == "__main__":
    unittest.main()
