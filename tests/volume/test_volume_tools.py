"""fio, nbdcopy and QEMU's tools on a volume."""

import resource
import signal
import unittest
from pathlib import Path

from cli_harness import MIB, TCP, limited, noise, shm, stop, wait_until
from volume_harness import VolumeTest, freeze

SOURCES = Path(__file__).resolve().parents[2] / "src"
RESTARTS = 3


class OnOneTransport:
    def test_fio_verifies(self):
        self.check_fio_verifies(self.place(), 16 * MIB)

    def test_fio_verifies_while_the_server_is_killed_and_restarted(self):
        self.begin_load(self.place())
        for _ in range(RESTARTS):
            self.kill_and_restart()
        counts = self.end_load()
        self.assertGreaterEqual(counts["lane failures"], RESTARTS)
        self.assertGreater(counts["retries"], 0)

    def test_a_client_goes_on_with_a_copy_only_if_it_is_given_the_id(self):
        self.make_image(MIB)
        self.serve(self.place())
        self.attach("timeout=500ms")
        first_id = self.id
        stop(self.server)
        self.succeeds(self.tool("cp", "--archive", self.image, "copy"))
        self.image = self.folder / "copy"
        self.serve(self.address)

        def is_refused():
            self.assertEqual(self.qemu_io("write -P 65 0 512").wait(), 1)
            return f"has the volume {self.id}, not {first_id}" in self.log.read_text()

        wait_until(is_refused)
        self.assert_holds(self.image, bytes(MIB))
        stop(self.server)
        self.serve(self.address, "--id", first_id)
        wait_until(lambda: self.qemu_io("write -P 65 0 512", "flush").wait() == 0)
        self.assert_holds(self.image, (b"A" * 512).ljust(MIB, b"\0"))

    def test_a_copied_file_system_is_the_same(self):
        size = 24 * MIB
        self.succeeds(self.tool("mkfs.ext4", "-q", "-d", SOURCES, "source", f"{size >> 10}k"))
        # The source's holes must be zeroed, not skipped.
        self.image.write_bytes(b"\xff" * size)
        self.serve(self.place())
        self.attach()
        self.succeeds(self.tool("nbdcopy", "--flush", "source", self.uri))
        self.succeeds(
            self.tool("qemu-img", "compare", "-f", "raw", "-F", "raw", "source", self.uri)
        )
        self.detach()
        self.assert_holds(self.image, (self.folder / "source").read_bytes())
        self.succeeds(self.tool("e2fsck", "-fn", self.image))


class SharedMemory(OnOneTransport, VolumeTest):
    def place(self):
        return shm()


class Tcp(OnOneTransport, VolumeTest):
    def place(self):
        return TCP


class Shape(VolumeTest):
    def test_holes_are_mapped_and_a_copy_skips_them(self):
        self.make_image(1024 * MIB)
        self.serve(shm())
        self.attach()
        self.succeeds(self.qemu_io("write -P 65 512M 1M"))
        hole = "hole,zero"
        expected = [(0, 512 * MIB, hole), (512 * MIB, MIB, "data"), (513 * MIB, 511 * MIB, hole)]
        self.assertEqual(self.extents(), expected)
        self.succeeds(self.tool("nbdinfo", "--can", "cache", self.uri))
        self.succeeds(self.tool("nbdcopy", self.uri, "copy"))
        self.succeeds(
            self.tool("qemu-img", "compare", "-f", "raw", "-F", "raw", "copy", self.image)
        )
        self.assertLess(self.detach()["requests"], 200)

    def test_new_connections_see_an_image_that_has_grown(self):
        self.make_image(MIB)
        self.serve(shm())
        self.attach()
        self.make_image(2 * MIB)
        self.succeeds(self.qemu_io("write -P 65 1M 1M"))
        stop(self.server)
        self.make_image(3 * MIB)
        self.serve(self.address)
        self.assertEqual(self.size(), 3 * MIB)
        self.succeeds(self.qemu_io("write -P 66 2M 1M", "flush"))
        self.assert_holds(self.image, bytes(MIB) + b"A" * MIB + b"B" * MIB)


class Failures(VolumeTest):
    def test_a_timeout_is_an_io_error_and_service_resumes(self):
        self.make_image(MIB)
        self.serve(shm())
        self.attach("timeout=500ms")
        freeze(self.server)
        self.assertIn("Input/output error", self.finish(self.tool("nbdcopy", self.uri, "-"), 1)[1])
        self.assertIn("timed out while connected", self.log.read_text())
        self.server.send_signal(signal.SIGCONT)
        wait_until(lambda: self.qemu_io("write -f -P 66 1 3", "read -P 66 1 3").wait() == 0)
        self.assert_holds(self.image, b"\0BBB".ljust(MIB, b"\0"))

    def test_a_limit_on_file_size_is_a_full_disk(self):
        self.make_image(4096 * MIB)
        lower = limited(resource.RLIMIT_FSIZE, 2048 * MIB)
        self.server, self.address = self.listen(
            "volume", "serve", TCP, self.image, preexec_fn=lower
        )
        self.attach()
        self.assertIn(b"No space left", self.finish(self.qemu_io("write 3G 512"), 1)[0])
        self.assertIn("ulimit -f", self.log.read_text())

    def test_a_read_only_volume_is_shown_as_one(self):
        self.image.write_bytes(noise(MIB))
        self.serve(shm(), "--read-only")
        self.attach()
        self.succeeds(self.tool("nbdinfo", "--is", "read-only", self.uri))
        self.assertTrue(self.succeeds(self.tool("nbdcopy", self.uri, "-")) == noise(MIB))


if __name__ == "__main__":
    unittest.main()
