"""fio on a volume, through the engine named by QUIESCE_FIO_ENGINE."""

import os
import unittest

from cli_harness import MIB, TCP, shm
from volume_harness import DEPTH, SANITIZER, VolumeTest

ENGINE = os.environ["QUIESCE_FIO_ENGINE"]


class Engine(VolumeTest):
    def setUp(self):
        super().setUp()
        self.make_image(4 * MIB)

    def fio(self, *options):
        return self.tool(
            *("fio", "--name=job", f"--ioengine=external:{ENGINE}", f"--iodepth={DEPTH}"),
            *("--output-format=json", "--output=fio.json", *options),
            env=self.environment | SANITIZER,
        )

    def test_it_verifies_what_it_wrote(self):
        for address, *options in ((shm(), "--fsync=64"), (TCP, "--thread", "--iodepth_batch=8")):
            self.image = self.folder / address[:3]
            self.make_image(4 * MIB)
            self.serve(address)
            verify = ("--rw=randwrite", "--bsrange=512-64k", "--verify=crc32c", "--verify_fatal=1")
            job = self.finish_fio(self.fio(f"--address={self.address}", *verify, *options))
            self.assertGreater(job["read"]["io_bytes"], 3 * MIB)
            self.assertGreater(self.image.stat().st_blocks * 512, 3 * MIB)

    def test_it_reads_beside_a_writer_and_writes_only_by_taking_over(self):
        self.serve(shm())
        self.attach()
        self.succeeds(self.qemu_io("write 0 4M"))
        address = f"--address={self.address}"
        self.finish_fio(self.fio(address, "--rw=randread"))
        self.assertIn("writer already: nbdkit", self.finish(self.fio(address, "--rw=trim"), 1)[1])
        self.succeeds(self.fio(address, "--rw=trim", "--bs=1M", "--take_over=1"))
        self.assert_holds(self.image, bytes(4 * MIB))

    def test_it_names_each_mistake(self):
        self.serve(shm(), "--read-only")
        address = f"--address={self.address}"
        for pattern, *options in (
            ("address= is missing",),
            ("soon", address, "--request_timeout=soon"),
            ("the volume is read-only", address, "--rw=write"),
        ):
            self.assertIn(pattern, self.finish(self.fio(*options), 1)[1])


if __name__ == "__main__":
    unittest.main()
