"""A volume on RDMA, on a block device and on a full disk. It runs in the guest."""

import os
import unittest

from cli_harness import MIB, noise, read_line, stop
from volume_harness import VolumeTest

from tests.soak.links import guest_lanes

LANES = guest_lanes()
PLACES = [f"rdma://{lane.server_host}:0" for lane in LANES]
MAX_CUTS = 10


class Guest(VolumeTest):
    def test_writes_keep_their_order(self):
        self.succeeds(self.tool(os.environ["QUIESCE_VOLUME_TEST"], PLACES[0], "order"))

    def test_fio_verifies(self):
        self.check_fio_verifies(PLACES[0], 6 * MIB, "--no-auth")

    def busiest_lane(self):
        before = {lane: lane.from_client.sent_bytes() for lane in LANES}
        self.await_verified_batch()
        return max(LANES, key=lambda lane: lane.from_client.sent_bytes() - before[lane])

    def work_through_a_cut(self):
        """Tells whether it cost a lane. Short transfers keep to one, and may just have left it."""
        lane = self.busiest_lane()
        lane.from_client.cut()
        try:
            self.await_verified_batch()
            was_lost = f"lost rdma://{lane.server_host}:" in self.log.read_text()
            return was_lost and lane.from_client.dropped_packets() > 0
        finally:
            lane.from_client.heal()

    def test_fio_verifies_while_a_lane_is_cut_and_the_server_is_killed(self):
        self.begin_load(",".join(PLACES), "--no-auth")
        self.assertTrue(any(self.work_through_a_cut() for _ in range(MAX_CUTS)))
        self.kill_and_restart()
        counts = self.end_load()
        self.assertGreaterEqual(counts["lane failures"], 2)
        self.assertGreater(counts["retries"], 0)

    def use_device_on(self, backing, *options):
        losetup = self.tool("losetup", "--find", "--show", *options, backing)
        self.image.unlink(missing_ok=True)
        self.image.symlink_to(self.succeeds(losetup).decode().strip())

    def small_folder(self):
        small = self.target.parent
        self.succeeds(self.tool("mount", "-t", "tmpfs", "-o", "size=64k", "small", small))
        self.addCleanup(lambda: self.succeeds(self.tool("umount", "--lazy", small)))
        return small

    def id_of_device_on(self, backing, *options):
        self.use_device_on(backing, *options)
        self.serve(PLACES[0], "--no-auth", "--read-only")
        stop(self.server)
        return self.id

    def test_a_device_is_known_by_what_it_is_and_not_by_its_number(self):
        backing = self.file_of(bytes(MIB))
        first = self.id_of_device_on(backing)
        self.assertEqual(self.id_of_device_on(backing, "--read-only"), first)
        self.assertNotEqual(self.id_of_device_on(backing, "--offset=4096"), first)
        self.assertNotEqual(self.id_of_device_on(self.file_of(bytes(MIB), "copy")), first)
        (self.folder / "copy").unlink()
        self.serve(PLACES[0], "--no-auth")
        self.assertIn("changes at a reboot; give --id", read_line(self.server))

    def test_writes_that_a_device_lost_are_never_flushed(self):
        """The device is larger than the file system under it, so its syncs really fail."""
        self.image = self.small_folder() / "backing"
        self.make_image(MIB)
        backing, self.image = self.image, self.folder / "image"
        self.use_device_on(backing)
        self.serve(PLACES[0], "--no-auth")
        self.attach()
        for size, status in ((4096, 0), (MIB, 1)):
            self.succeeds(self.tool("nbdcopy", self.file_of(noise(size)), self.uri))
            self.server.kill()
            self.serve(self.address, "--no-auth")
            self.finish(self.tool("nbdcopy", "--flush", self.file_of(b""), self.uri), status)
        self.assertIn("failed a sync", self.log.read_text())

    def test_a_block_device_is_changed_at_any_offset(self):
        data = bytearray(noise(MIB))
        backing = self.file_of(data)
        self.use_device_on(backing)
        self.serve(PLACES[0], "--no-auth")
        self.attach()
        changes = ("write -P 65 100 70000", "write -z 512 20k", "write -zu 200k 9k")
        self.succeeds(self.qemu_io(*changes, "discard 512k 256k", "read -P 65 21k 4k"))
        self.detach()
        data[100:70100] = b"A" * 70000
        for start, size in ((512, 20 << 10), (200 << 10, 9 << 10), (512 << 10, 256 << 10)):
            data[start : start + size] = bytes(size)
        self.assert_holds(backing, data)

    def test_a_device_is_fenced_through_a_restart_has_no_holes_and_can_grow(self):
        backing = self.file_of(b"")
        os.truncate(backing, MIB)
        self.use_device_on(backing)
        self.serve(PLACES[0], "--no-auth")
        self.check_fence_outlives_a_restart()
        self.assertEqual(self.extents(), [(0, MIB, "data")])
        os.truncate(backing, 2 * MIB)
        self.succeeds(self.tool("losetup", "--set-capacity", self.image.resolve()))
        self.succeeds(self.qemu_io("write -P 65 1M 4k", "read -P 65 1M 4k"))

    def test_a_device_with_a_stated_id_needs_a_state_folder_to_leave_and_come_back(self):
        backing = self.file_of(bytes(MIB))
        for host, status, *options in (("first", 1), ("second", 0, "--state-dir", self.folder)):
            self.use_host(host)
            self.use_device_on(backing)
            self.serve(PLACES[0], "--no-auth", "--id", host, *options)
            self.attach()
            stop(self.server)
            self.use_device_on(backing)
            self.serve(self.address, *self.serve_options)
            self.finish(self.qemu_io("write 0 512"), status)
            self.assertEqual("needs --state-dir" in self.log.read_text(), bool(status))
            self.nbdkit.kill()
            stop(self.server)

    def test_a_full_disk_gives_enospc(self):
        self.image = self.small_folder() / "image"
        self.make_image(MIB)
        self.serve(PLACES[0], "--no-auth")
        self.attach()
        errors = self.finish(self.tool("nbdcopy", self.file_of(noise(MIB)), self.uri), 1)[1]
        self.assertIn("No space left on device", errors)


if __name__ == "__main__":
    unittest.main()
