"""A volume on RDMA, on a block device and on a full disk. It runs in the guest."""

import os
import unittest

from cli_harness import MIB, noise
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

    def test_a_block_device_is_changed_at_any_offset(self):
        data = bytearray(noise(MIB))
        backing = self.file_of(data)
        device = self.succeeds(self.tool("losetup", "--find", "--show", backing)).decode().strip()
        self.image.symlink_to(device)
        self.serve(PLACES[0], "--no-auth")
        self.attach()
        changes = ("write -P 65 100 70000", "write -z 512 20k", "write -zu 200k 9k")
        self.succeeds(self.qemu_io(*changes, "discard 512k 256k", "read -P 65 21k 4k"))
        self.detach()
        data[100:70100] = b"A" * 70000
        for start, size in ((512, 20 << 10), (200 << 10, 9 << 10), (512 << 10, 256 << 10)):
            data[start : start + size] = bytes(size)
        self.assert_holds(backing, data)

    def test_a_full_disk_gives_enospc(self):
        small = self.target.parent
        self.succeeds(self.tool("mount", "-t", "tmpfs", "-o", "size=64k", "small", small))
        self.addCleanup(lambda: self.succeeds(self.tool("umount", "--lazy", small)))
        self.image = small / "image"
        self.make_image(MIB)
        self.serve(PLACES[0], "--no-auth")
        self.attach()
        errors = self.finish(self.tool("nbdcopy", self.file_of(noise(MIB)), self.uri), 1)[1]
        self.assertIn("No space left on device", errors)


if __name__ == "__main__":
    unittest.main()
