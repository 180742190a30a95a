"""A cluster of three masters and three replicas, whose masters are replaced."""

import unittest

from directory_harness import GROUPS, OK, ROSTER, A, DirectoryTest, figure

from tests.soak.directory import Certificates, RedisCluster, wait_until

TIMEOUT_S = 0.5
HELD = [[1]] * len(GROUPS)


class Failover(DirectoryTest):
    def setUp(self):
        super().setUp()
        self.cluster = self.enterContext(RedisCluster(self.folder))
        self.masters, self.replicas = self.cluster.servers[:3], self.cluster.servers[3:]
        self.assertIs(self.cluster.master_of(ROSTER), self.masters[0])
        # Its one seed is the roster's master, so it must have learnt of the others by itself.
        self.node = self.user(self.masters[0].address, TIMEOUT_S)
        self.before = self.ok(self.node.update(adds=GROUPS, checks=True))
        for master, replica in zip(self.masters, self.replicas, strict=True):
            sent = figure(master, "replication", "master_repl_offset:")
            wait_until(
                lambda r=replica, s=sent: figure(r, "replication", "slave_repl_offset:") >= s
            )

    def beat(self):
        answer = self.node.update(known=self.before.version, checks=True)
        self.assertLess(answer.seconds, 2 * TIMEOUT_S)
        return answer

    def check_recovery(self, number):
        wait_until(lambda: self.beat().index_epoch)
        self.assertIn("role:master", self.replicas[number].ask("INFO", "replication"))
        after = self.ok(self.beat())
        self.assertEqual((after.version, after.index_epoch), (None, self.before.index_epoch))
        found = self.ok(self.node.find(GROUPS))
        self.assertEqual((found.addresses, found.holders), ([A], HELD))

    def test_the_rosters_master_dies(self):
        self.masters[0].kill()
        self.assertRegex(self.beat().text, "Connection refused")
        self.check_recovery(0)

    def test_the_rosters_master_freezes(self):
        self.masters[0].freeze()
        self.assertRegex(self.beat().text, "did not answer in time")
        self.check_recovery(0)

    def test_heartbeats_go_on_while_another_master_is_replaced(self):
        self.masters[1].freeze()
        self.has_trouble(self.beat(), "did not answer in time")

        def is_replaced():
            answer = self.beat()
            self.assertEqual(answer.status, OK, answer.text)
            return answer.index_epoch

        wait_until(is_replaced)
        self.check_recovery(1)

    def test_a_planned_failover_is_followed_at_once(self):
        self.assertEqual(self.replicas[0].ask("CLUSTER", "FAILOVER"), "OK")
        wait_until(lambda: "role:slave" in self.masters[0].ask("INFO", "replication"))
        self.ok(self.beat())
        self.check_recovery(0)

    def test_a_master_that_restarts_empty_changes_the_index_epoch(self):
        self.replicas[2].kill()
        self.masters[2].kill()
        self.has_trouble(self.beat(), "Connection refused")
        (self.folder / f"copy-{self.masters[2].port}.rdb").unlink(missing_ok=True)
        self.masters[2].start(self.folder)
        wait_until(lambda: self.beat().index_epoch)
        self.assertNotEqual(self.beat().index_epoch, self.before.index_epoch)

    def test_a_master_that_was_skipped_is_used_again(self):
        self.replicas[1].kill()
        self.masters[1].freeze()
        self.has_trouble(self.beat(), "did not answer in time")
        self.masters[1].thaw()
        wait_until(lambda: self.beat().index_epoch == self.before.index_epoch)

    def test_a_cluster_that_is_down_says_so(self):
        self.masters[1].kill()
        self.masters[2].kill()
        wait_until(lambda: "CLUSTERDOWN" in self.beat().text)


class WithTls(DirectoryTest):
    def test_each_master_and_its_successor_are_reached_with_tls_and_the_password(self):
        tls = Certificates(self.folder)
        cluster = self.enterContext(RedisCluster(self.folder, "secret", tls))
        node = self.user(cluster.address, QUIESCE_DIRECTORY_PASSWORD="secret", **tls.variables)
        self.ok(node.update(adds=GROUPS))
        cluster.master_of(ROSTER).kill()
        self.assertRegex(node.update().text, "Connection refused")
        wait_until(lambda: node.update(adds=GROUPS, checks=True).index_epoch)
        self.assertEqual(self.ok(node.find(GROUPS)).holders, HELD)


if __name__ == "__main__":
    unittest.main()
