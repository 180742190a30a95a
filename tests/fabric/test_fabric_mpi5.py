"""MPICH 5 and Open MPI 5, with windows: on one host, and on two that are network namespaces."""

import os
import sys
import unittest

from fabric_harness import FabricTest
from hosts import Host, make_switch

from bench.mpi import MPICH, OPEN_MPI


class Jobs:
    def setUp(self):
        super().setUp()
        make_switch()

    def two_hosts(self):
        hosts = [Host(), Host()]
        for host in hosts:
            self.addCleanup(host.close)
            host.plug_in()
        # Open MPI's ranks reach their launcher over TCP, and that is on the switch.
        self.environment["PMIX_MCA_ptl_base_if_include"] = "br0"
        return [["nsenter", f"--net={host.namespace}"] for host in hosts]

    def test_on_shared_memory_with_no_parameters(self):
        self.check_windows(self.mpi, {"shm"}, [[]] * 3)

    def test_on_tcp(self):
        self.set_parameters(transport="tcp")
        self.check_windows(self.mpi, {"tcp"}, [[]] * 3)

    def test_on_two_hosts_with_only_a_key(self):
        key = self.file_of(b"k" * 32, "key")
        key.chmod(0o600)
        self.set_parameters(key_file=key)
        first, second = self.two_hosts()
        self.check_windows(self.mpi, {"shm", "tcp"}, [first, first, second])

    def test_two_hosts_without_a_key_are_told_so(self):
        job = self.start_windows(self.mpi, self.two_hosts())
        text = self.output(job, succeeds=False)
        self.assertRegex(text, "quiesce: a peer is on another host.*FI_QUIESCE_KEY_FILE")
        self.assertNotIn("is right", text)


class MpichTest(Jobs, FabricTest):
    mpi = MPICH


class OpenMpiTest(Jobs, FabricTest):
    mpi = OPEN_MPI


if __name__ == "__main__":
    if "QUIESCE_TEST_SWITCH" not in os.environ:
        # They are fetched while there is a network.
        found = {f"QUIESCE_{it.tool.upper()}_DIR": str(it.folder) for it in (MPICH, OPEN_MPI)}
        unshare = ["unshare", "--user", "--map-root-user", "--net"]
        variables = os.environ | found | {"QUIESCE_TEST_SWITCH": "1"}
        os.execvpe(unshare[0], [*unshare, *sys.orig_argv], variables)
    unittest.main()
