"""The provider on real verbs."""

import os
import socket
import subprocess
import unittest
from pathlib import Path

from cli_harness import noise
from fabric_harness import FabricTest

from bench.mpi import MPICH

TESTS = Path(os.environ["QUIESCE_PROGRAM"]).with_name("quiesce-fabric-test")


class GuestTest(FabricTest):
    def setUp(self):
        super().setUp()
        key = self.file_of(noise(32).hex().encode(), "key")
        key.chmod(0o600)
        host = os.environ["QUIESCE_TEST_RDMA_HOST"]
        self.set_parameters(transport="rdma", interface=host, key_file=key)

    def test_netpipe_on_verbs(self):
        self.check_netpipe("rdma")

    def test_windows_on_verbs(self):
        self.check_windows(MPICH, {"rdma"}, [[]] * 2)

    def test_atomics_counters_and_orders_on_verbs(self):
        for pattern in ("each_*", "they_keep_*", "by_default_*", "reads_writes_*", "a_read_f*"):
            subprocess.run([TESTS, pattern], env=self.environment, check=True)

    def test_regions_are_registered_with_the_nic(self):
        subprocess.run([TESTS, "--pinning"], env=self.environment, check=True)


if __name__ == "__main__":
    # The guest has no name, and Open MPI refuses the kernel's stand-in for one.
    if socket.gethostname() == "(none)":
        socket.sethostname("localhost")
    unittest.main()
