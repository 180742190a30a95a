"""Transfers over RDMA outlive lost lanes and narrow paths. They run in the guest."""

import fcntl
import subprocess
import unittest
from pathlib import Path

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


def ip(*commands: str) -> None:
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


def add_routed_lane() -> str:
    """Joins two new ports with an MTU of 9000 through a router with 1500. Returns the server's."""
    for link, own, other in (("c3", 1, 2), ("s3", 2, 1)):
        ip(
            f"link add {link} address 2:0:0:0:3:{own} mtu 9000 type veth"
            f" peer name via{link} address 2:0:0:0:4:{own} mtu 1500",
            f"address add 203.0.113.{own}/24 dev {link}",
            f"link set {link} up",
            f"link set via{link} up",
            f"neighbour add 203.0.113.{other} lladdr 2:0:0:0:4:{own} dev {link}",
            f"route add 203.0.113.{other} dev {link} src 203.0.113.{own} table 3{own}",
            f"rule add pref 10 iif lo to 203.0.113.{other} lookup 3{own}",
            f"neighbour add 203.0.113.{own} lladdr 2:0:0:0:3:{own} dev via{link}",
            f"route add 203.0.113.{own} dev via{link} table 4{other}",
            f"rule add pref 10 iif via{link} lookup 4{own}",
        )
        Link(link)  # Behind a queue, the sender hears nothing of a packet that is dropped.
        subprocess.run(
            ["rdma", "link", "add", f"r{link}", "type", "rxe", "netdev", link], check=True
        )
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    return "203.0.113.2"


def packets_refused_by(link: str) -> int:
    return int(Path(f"/sys/class/net/{link}/statistics/rx_dropped").read_text())


class MtuTest(ProgramTest):
    def assert_file_crosses(self, host: str) -> None:
        receiver, address = self.listen("recv", f"rdma://{host}:0", self.target, "--no-auth")
        self.send_and_finish(receiver, address, self.file_of(BLOCK), "--timeout", "15s")
        self.assert_holds(self.target, BLOCK)
        self.target.unlink()

    def test_a_file_crosses_between_ports_whose_mtus_differ(self) -> None:
        lane = guest_lanes()[1]
        for link in (lane.from_server.name, lane.from_client.name):
            with self.subTest(link):
                ip(f"link set {link} mtu 1500")
                try:
                    self.assert_file_crosses(lane.server_host)
                finally:
                    ip(f"link set {link} mtu 9000")

    def test_a_file_crosses_a_router_that_drops_large_packets(self) -> None:
        self.assert_file_crosses(add_routed_lane())
        self.assertGreater(packets_refused_by("viac3"), 0)

    def test_a_file_crosses_a_route_with_a_small_mtu_either_way(self) -> None:
        host = guest_lanes()[1].server_host
        for link, own, other in (("c2", 1, 2), ("s2", 2, 1)):
            route = f"198.51.100.{other} dev {link} src 198.51.100.{own} table 2{own}"
            with self.subTest(link):
                ip(f"route change {route} mtu lock 1500")
                try:
                    self.assert_file_crosses(host)
                finally:
                    ip(f"route change {route}")


class Cgroup(ProgramTest):
    """The guest's cgroups are its own, so a test may make real ones."""

    def test_a_cache_node_that_is_too_big_for_its_cgroup_is_refused(self) -> None:
        root = self.target.parent
        subprocess.run(["mount", "-t", "cgroup2", "none", root], check=True)
        self.addCleanup(subprocess.run, ["umount", "--lazy", root], check=True)
        (root / "cgroup.subtree_control").write_text("+memory")
        (root / "pod" / "node").mkdir(parents=True)
        (root / "pod" / "memory.max").write_text("16M")
        node = self.start(
            *("cache", "serve", "shm://node", "--memory", "256MiB"),
            preexec_fn=lambda: (root / "pod" / "node" / "cgroup.procs").write_text("0"),
        )
        self.fails(node, "memory limit is 16 MiB.*pod/memory.max")


if __name__ == "__main__":
    unittest.main()
