"""A cluster of three masters: finding it, resharding it, and masters that freeze or die."""

import tempfile
import unittest
from pathlib import Path

from directory_harness import (
    FAILED,
    GROUPS,
    ROSTER,
    TIMED_OUT,
    A,
    DirectoryTest,
    calls,
    errors,
)

from tests.soak.directory import HOST, RedisCluster, steady_port, wait_until

TIMEOUT_S = 0.5
PASSWORD = "secret"
HELD = [[1]] * len(GROUPS)


class Cluster(DirectoryTest):
    """It has a password, which each connection to a further master must use too."""

    @classmethod
    def setUpClass(cls):
        folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        # No master is given up for dead, so each test finds the cluster as it was.
        cluster = RedisCluster(folder, PASSWORD, has_replicas=False, node_timeout_ms=60_000)
        cls.cluster = cls.enterClassContext(cluster)
        cls.masters = cluster.servers
        cls.address = cls.masters[2].address

    def setUp(self):
        super().setUp()
        for master in self.masters:
            master.ask("FLUSHALL")
            master.ask("CONFIG", "RESETSTAT")

    def member(self, address="", timeout_s=20):
        return self.user(address, timeout_s, QUIESCE_DIRECTORY_PASSWORD=PASSWORD)

    def freeze(self, *masters):
        for master in masters:
            self.addCleanup(master.thaw)
            master.freeze()

    def start_move(self, key):
        """Starts moving a key's slot to another master, and gives the steps that are left."""
        source = self.cluster.master_of(key)
        target = self.masters[self.masters.index(source) - 1]
        slot = source.ask("CLUSTER", "KEYSLOT", key)
        source_id, target_id = source.ask("CLUSTER", "MYID"), target.ask("CLUSTER", "MYID")
        self.assertEqual(target.ask("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id), "OK")
        self.assertEqual(source.ask("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id), "OK")

        def move(*keys):
            words = ["MIGRATE", HOST, target.port, "", 0, 20_000, "AUTH", PASSWORD, "KEYS", *keys]
            self.assertEqual(source.ask(*words), "OK")

        def finish():
            for master in (target, *self.masters):
                self.assertEqual(master.ask("CLUSTER", "SETSLOT", slot, "NODE", target_id), "OK")

        return source, move, finish

    def test_any_seed_leads_to_all_masters_with_no_redirection(self):
        self.ok(self.member().update(adds=GROUPS, checks=True))
        dead_first = self.masters[1].address.replace("//", f"//{HOST}:{steady_port()},")
        found = self.ok(self.member(dead_first).find(GROUPS))
        self.assertEqual((found.addresses, found.holders), ([A], HELD))
        self.assertEqual([errors(master, "MOVED") for master in self.masters], [0, 0, 0])
        self.assertTrue(all(calls(master, "mget") >= 4 for master in self.masters))
        marks = [key for master in self.masters for key in master.ask("KEYS", "*:mark").split()]
        slots = [int(self.masters[0].ask("CLUSTER", "KEYSLOT", key)) for key in marks]
        self.assertEqual(sorted(slot // 1024 for slot in slots), list(GROUPS))
        self.fails(self.member(f"{self.address}/1").find(), FAILED, "ERR (SELECT|DB index)")

    def test_the_roster_is_followed_through_a_resharding(self):
        node = self.member(timeout_s=TIMEOUT_S)
        wait_until(lambda: not node.update().status)
        known = self.ok(node.find()).version
        source, move, finish = self.start_move(ROSTER)
        move(ROSTER)
        self.assertEqual(self.ok(node.find()).addresses, [A])
        self.assertGreater(errors(source, "ASK"), 0)
        split = node.update(known=known)
        self.fails(split, FAILED, "TRYAGAIN .*resharding")
        self.assertGreaterEqual(split.seconds, TIMEOUT_S)
        move(f"{ROSTER}:lapses")
        self.assertIsNone(self.ok(node.update(known=known)).version)
        finish()
        for _ in range(3):
            self.assertIsNone(self.ok(node.update(known=known)).version)
        self.assertEqual(errors(source, "MOVED"), 1)

    def test_a_group_of_the_index_is_followed_through_a_resharding(self):
        node = self.member()
        epoch = self.ok(node.update(adds=[*GROUPS, 24], checks=True)).index_epoch
        first = "".join(master.ask("KEYS", f"*:{8:016x}") for master in self.masters)
        source, move, finish = self.start_move(first)
        move(first)
        self.assertEqual(self.ok(node.find(GROUPS)).holders, HELD)
        split = self.has_trouble(node.find([8, 24, 9]), "TRYAGAIN")
        self.assertEqual(split.holders, [[], [], [1]])
        move(*source.ask("KEYS", first[:-16] + "*").split())
        finish()
        self.assertEqual(self.ok(node.find([8, 24])).holders, [[1], [1]])
        self.assertEqual(self.ok(node.update(checks=True)).index_epoch, epoch)

    def test_frozen_masters_cost_one_timeout_together_and_are_then_skipped(self):
        home = self.cluster.master_of(ROSTER)
        others = [master for master in self.masters if master is not home]
        self.ok(self.member().update(lifetime_ms=0, adds=GROUPS))
        node = self.member(timeout_s=TIMEOUT_S)
        wait_until(lambda: node.find(GROUPS).holders == HELD)
        kept = int(home.ask("DBSIZE"))
        self.freeze(*others)
        first = self.has_trouble(node.find(GROUPS), "did not answer in time")
        self.assertTrue(TIMEOUT_S <= first.seconds < 2 * TIMEOUT_S, first.seconds)
        self.assertEqual(first.holders.count([1]), kept)
        second = self.has_trouble(node.update(adds=GROUPS, checks=True), "did not answer in time")
        self.assertEqual((second.addresses, second.index_epoch), ([A], 0))
        self.assertLess(second.seconds, TIMEOUT_S)

    def test_a_frozen_seed_delays_nobody_and_a_frozen_roster_costs_one_timeout(self):
        home = self.cluster.master_of(ROSTER)
        other = self.masters[self.masters.index(home) - 1]
        self.freeze(other)
        seeds = f"{other.address},{HOST}:{home.port}"
        self.assertLess(self.ok(self.member(seeds).update()).seconds, 10)
        other.thaw()
        self.freeze(home)
        answer = self.member(other.address, TIMEOUT_S).find(GROUPS)
        self.fails(answer, TIMED_OUT, f":{home.port} ")
        self.assertLess(answer.seconds, 2 * TIMEOUT_S)


if __name__ == "__main__":
    unittest.main()
