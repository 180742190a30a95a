"""A transfer over two RDMA lanes outlives the loss of each. It runs in the guest."""

import fcntl
import subprocess
import unittest

from cli_harness import MIB, Process, ProgramTest, feed, noise, wait_until

from tests.soak.links import Link, guest_lanes

BLOCK = noise(MIB)
# Far more than handshakes and probes come to.
PAYLOAD_BYTES = MIB // 4


class LaneTest(ProgramTest):
    receiver: Process
    sender: Process

    def send_block(self) -> None:
        """Each block differs, so that one in the wrong place would show."""
        turn = len(self.sent) // MIB
        block = BLOCK[turn:] + BLOCK[:turn]
        self.sent += block
        feed(self.sender, block)
        wait_until(lambda: self.draft_size(self.receiver) == len(self.sent))

    def send_until_all_carry(self, links: list[Link]) -> None:
        goals = {link: link.sent_bytes() + PAYLOAD_BYTES for link in links}

        def all_have_carried() -> bool:
            self.send_block()
            return all(link.sent_bytes() >= goal for link, goal in goals.items())

        wait_until(all_have_carried)

    def send_through_cut(self, link: Link, other: Link) -> None:
        link.cut()
        before = link.sent_bytes()
        self.send_until_all_carry([other])
        while not link.dropped_packets():
            self.send_until_all_carry([other])
        self.send_until_all_carry([other])
        self.assertLess(link.sent_bytes() - before, PAYLOAD_BYTES)
        link.heal()

    def start_transfer(self) -> list[Link]:
        lanes = guest_lanes()
        links = [lane.from_client for lane in lanes]
        places = ",".join(f"rdma://{lane.server_host}:0" for lane in lanes)
        self.sent = bytearray()
        self.receiver, address = self.listen("recv", places, self.target, "--no-auth")
        self.sender = self.start("send", address, "-", "--json")
        # Only a message of several slices is striped, and the sender forwards what one read gives.
        fcntl.fcntl(self.sender.stdin, fcntl.F_SETPIPE_SZ, MIB)
        self.send_until_all_carry(links)
        return links

    def finish_transfer(self) -> None:
        self.assertEqual(self.reports(self.sender)["transport"], "rdma")
        self.succeeds(self.receiver)
        self.assert_holds(self.target, bytes(self.sent))

    def test_a_pipe_arrives_whole_while_each_lane_is_cut_and_healed(self) -> None:
        links = self.start_transfer()
        for link, other in (links, reversed(links)):
            self.send_through_cut(link, other)
            self.send_until_all_carry(links)
        self.finish_transfer()

    def test_a_pipe_arrives_whole_while_the_receiver_loses_a_device_and_gets_it_back(self) -> None:
        links = self.start_transfer()
        # This returns only once every process has let go of the device.
        subprocess.run(["rdma", "link", "del", "rs1"], check=True)
        self.send_until_all_carry(links[1:])
        subprocess.run(["rdma", "link", "add", "rs1", "type", "rxe", "netdev", "s1"], check=True)
        self.send_until_all_carry(links)
        self.finish_transfer()


if __name__ == "__main__":
    unittest.main()
