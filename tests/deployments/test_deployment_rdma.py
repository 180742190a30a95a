"""What a wildcard gives on a machine with RDMA ports. It runs in the guest."""

import os
import subprocess
import unittest

from cli_harness import ProgramTest, wait_until

PLAIN = "203.0.113.1"


def ip(command):
    return subprocess.run(["ip", *command.split()], check=True, stdout=subprocess.PIPE).stdout


class Wildcards(ProgramTest):
    def host_given(self, at):
        address = self.listen("recv", at, self.target, "--no-auth")[1]
        return address.split("://")[-1].split(":")[0]

    def test_an_rdma_port_comes_before_the_default_route(self):
        self.assertIn("QUIESCE_TEST_CLIENT_LINK2", os.environ, "run this through tests/guest/run")
        ip("link add name plain index 999 up type veth peer name plain-end")
        ip("link set plain-end up")
        ip(f"address add {PLAIN}/24 dev plain")
        ip("route add default dev plain")
        wait_until(lambda: b"state UP" in ip("link show plain"))

        self.assertEqual(self.host_given("tcp://0.0.0.0:0"), PLAIN)
        for at in ("0.0.0.0:0", "rdma://0.0.0.0:0"):
            self.assertRegex(self.host_given(at), r"^(192\.0\.2|198\.51\.100)\.[12]$")


if __name__ == "__main__":
    unittest.main()
