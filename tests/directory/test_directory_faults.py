"""A Redis that is full, read-only, frozen or gone, and servers that are not Redis."""

import unittest

from directory_harness import (
    FAILED,
    INCOMPATIBLE,
    ROSTER,
    TIMED_OUT,
    UNREACHABLE,
    A,
    B,
    DirectoryTest,
    WithRedis,
    figure,
    find_line,
)

from tests.soak.directory import HOST, steady_port, wait_until

TIMEOUT_S = 0.5


class Outages(WithRedis):
    def check_takes_no_writes(self, stop_writes, words):
        node = self.user()
        self.ok(self.user().update(B, lifetime_ms=1))
        epoch = self.ok(node.update(A, adds=[1], checks=True)).index_epoch
        stop_writes()
        self.fails(node.update(A, prunes=True), FAILED, words)
        self.has_trouble(node.update(A, lifetime_ms=0, adds=[2]), words)
        self.assertEqual(self.ok(node.update(A, lifetime_ms=0, checks=True)).index_epoch, epoch)
        found = self.ok(self.user().find([1, 2]))
        self.assertEqual((found.addresses, found.holders), ([B, A], [[1], []]))
        return node

    def test_a_full_redis_keeps_its_roster_and_lets_a_node_leave(self):
        node = self.check_takes_no_writes(
            lambda: self.redis.ask("CONFIG", "SET", "maxmemory", 1), "OOM .*raise its maxmemory"
        )
        self.assertEqual(self.ok(node.update(A, withdraws=True)).version, None)
        self.assertEqual(self.ok(node.find()).addresses, [B])

    def test_a_replica_keeps_its_roster(self):
        node = self.check_takes_no_writes(
            lambda: self.redis.ask("REPLICAOF", HOST, steady_port()), "READONLY .*of the master"
        )
        self.redis.ask("REPLICAOF", "NO", "ONE")
        self.assertFalse(self.ok(node.update(A)).was_entered)

    def test_a_redis_that_cannot_save_keeps_its_roster(self):
        def break_snapshots():
            (self.folder / "dump.rdb").mkdir()
            self.redis.ask("CONFIG", "SET", "save", "3600 1")
            self.redis.ask("BGSAVE")
            wait_until(lambda: "bgsave_status:err" in self.redis.ask("INFO", "persistence"))

        self.check_takes_no_writes(break_snapshots, "MISCONF .*repair its disk")

    def test_a_frozen_redis_costs_all_queued_requests_one_timeout(self):
        user = self.user(timeout_s=TIMEOUT_S)
        wait_until(lambda: not user.find().status)
        self.redis.freeze()
        for answer in user.run(*[find_line([1])] * 8):
            self.fails(answer, TIMED_OUT, f"{HOST}:{self.redis.port} .*did not answer in time")
        self.assertTrue(TIMEOUT_S <= answer.seconds < 2 * TIMEOUT_S, answer.seconds)
        self.redis.thaw()
        wait_until(self.redis.answers)
        self.ok(user.find([1]))

    def test_a_node_learns_that_it_was_entered_by_a_heartbeat_that_timed_out(self):
        node = self.user(timeout_s=0.2)
        wait_until(lambda: not node.find().status)
        self.redis.freeze()
        self.fails(node.update(), TIMED_OUT, "in time")
        self.redis.thaw()
        wait_until(lambda: self.redis.ask("HEXISTS", ROSTER, A) == "1")
        wait_until(lambda: node.update().was_entered)

    def test_a_connection_that_was_closed_while_idle_is_made_again(self):
        user = self.user()
        self.ok(user.update(adds=[1]))
        self.assertEqual(self.redis.ask("CLIENT", "KILL", "TYPE", "normal"), "1")
        self.assertEqual(self.ok(user.find([1])).holders, [[1]])

    def test_a_redis_that_is_down_is_named_and_is_used_when_it_returns(self):
        node = self.user()
        before = self.ok(node.update(checks=True))
        self.redis.kill()
        self.fails(node.update(), UNREACHABLE, f"{HOST}:{self.redis.port} .*Connection refused")
        self.redis.start(self.folder)
        after = self.ok(node.update(checks=True, known=before.version))
        self.assertTrue(after.was_entered)
        self.assertNotEqual(after.index_epoch, before.index_epoch)

    def test_a_redis_with_too_many_clients_says_so(self):
        first = self.user()
        self.ok(first.find())
        self.redis.ask("CONFIG", "SET", "maxclients", 1)
        self.assertRegex(self.user().find().text, "max number of clients")
        first.end()
        wait_until(lambda: figure(self.redis, "stats", "rejected_connections:"))

    def test_several_hosts_must_be_a_cluster(self):
        user = self.user(f"{self.address},{HOST}:{self.redis.port}")
        self.fails(user.find(), INCOMPATIBLE, "several hosts only for a cluster")


class Impostors(DirectoryTest):
    def test_no_reply_takes_more_than_its_limit_or_reaches_a_terminal(self):
        for reply, status, words in [
            (b"HTTP/1.1 400 Bad Request\r\n", INCOMPATIBLE, "Protocol error"),
            (b"*2000000000\r\n", INCOMPATIBLE, "too large"),
            (b"*1\r\n" * 7 + b":1\r\n", INCOMPATIBLE, "too large"),
            (b"$500000000\r\n" + b"x" * 2_000_000, INCOMPATIBLE, "too large"),
            (b"*99\r\n" + (b"$500000\r\n" + b"x" * 500_000 + b"\r\n") * 99, INCOMPATIBLE, "large"),
            (b":1\r\n", INCOMPATIBLE, "wrong kind"),
            (b"-ERR \x1b[2J\xff\r\n", FAILED, r"ERR \?\[2J\?"),
        ]:
            with self.subTest(reply[:30]):
                impostor = self.impostor(lambda _, reply=reply: reply)
                self.fails(self.user(impostor.address).find(), status, words)

    def test_redirections_in_a_circle_end(self):
        def respond(request):
            return b"*0\r\n" if b"SLOTS" in request else b"-MOVED 1426 :%d\r\n" % impostor.port

        impostor = self.impostor(respond)
        self.fails(self.user(impostor.address).find(), FAILED, "MOVED 1426")


if __name__ == "__main__":
    unittest.main()
