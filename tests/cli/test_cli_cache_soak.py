"""A few seconds of the cache's soak, and proof that its client sees wrong bytes."""

import random
import subprocess
import unittest

from cache_harness import CacheTest
from cli_harness import PROGRAM, wait_until

from tests.soak.cache import SimpleCache
from tests.soak.members import Member


class Soak(CacheTest):
    def test_every_fault_happens_and_no_byte_is_wrong(self):
        cluster = SimpleCache(PROGRAM, random.Random(1))
        self.addCleanup(cluster.close)
        cluster.run(1)
        self.assertEqual(cluster.unreached(), [])

    def start_load(self, address):
        load = Member("client", [str(PROGRAM.with_name("quiesce-cache-load")), address])
        self.addCleanup(load.close)
        return load

    def test_one_wrong_bit_is_found(self):
        block = ("block-20", "--namespace", "left")
        source = self.serve(memory="256M")[1]
        filler = self.start_load(source)
        wait_until(lambda: self.start_get(source, *block).wait() == 0)
        filler.process.kill()
        damaged = bytearray(self.target.read_bytes())
        damaged[-1] ^= 1
        address = self.serve(memory="256M")[1]
        load = self.start_load(address)

        def is_found():
            subprocess.run([PROGRAM, "cache", "delete", address, *block], capture_output=True)
            self.put(address, block[0], damaged, *block[1:])
            return load.findings

        wait_until(is_found)
        self.assertEqual(set(load.findings), {"found corrupt: block-20: its bytes are wrong"})
        load.process.terminate()
        self.assertEqual(load.process.wait(), 1)


if __name__ == "__main__":
    unittest.main()
