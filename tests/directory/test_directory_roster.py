"""The roster: joining, renewing and leaving, and who may have an address."""

import unittest
from itertools import chain
from pathlib import Path

from directory_harness import (
    AGAIN,
    BAD_ADDRESS,
    IN_USE,
    INVALID,
    LAPSES,
    NO_RESOURCES,
    ROSTER,
    A,
    B,
    C,
    WithRedis,
    calls,
)

from tests.soak.directory import wait_until

BOOT = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
LARGEST = 2**64 - 1
FAR_FUTURE_MS = 2**42


class RosterTest(WithRedis):
    def plant(self, address, identity="f/1/1", lapses_ms=FAR_FUTURE_MS):
        """Enters a node that runs somewhere else."""
        self.redis.ask("HSET", ROSTER, address, f"1 1 {identity} 1 1 1024 1 0 0")
        self.redis.ask("HSETNX", ROSTER, "version", "7 1")
        self.redis.ask("ZADD", LAPSES, lapses_ms, address)

    def lapse(self, address):
        self.redis.ask("ZADD", LAPSES, "XX", 1, address)


class LifeCycle(RosterTest):
    def test_a_reader_gets_each_member_whole_in_the_order_of_joining(self):
        reader = self.user()
        self.assertIsNone(self.ok(reader.find()).version)
        details = {"id": LARGEST, "incarnation": LARGEST - 1, "memory": 2**60 + 1, "workers": 12}
        self.assertTrue(self.ok(self.user().update(B, state=1, **details)).was_entered)
        self.ok(self.user().update(A))
        roster = self.ok(reader.find())
        self.assertEqual(roster.addresses, [B, A])
        expected = {"address": B, "state": 1, "nearness": 2, "joined": 1, **details}
        self.assertEqual(roster.members[0], expected)
        self.assertEqual((roster.members[1]["joined"], roster.version[1]), (2, 2))
        self.assertEqual([self.redis.ask("TTL", key) for key in (ROSTER, LAPSES)], ["-1", "-1"])

    def test_only_a_change_raises_the_version_and_only_then_is_the_roster_read(self):
        node = self.user()
        known = self.ok(node.update(state=1)).version
        reads = calls(self.redis, "hgetall")
        again = self.ok(node.update(state=1, known=known, prunes=True))
        self.assertEqual((again.version, again.was_entered), (None, False))
        self.assertIsNone(self.ok(self.user().find(known=known)).version)
        self.assertIsNone(self.ok(self.user().update(known=known, lifetime_ms=0)).version)
        self.assertEqual(calls(self.redis, "hgetall"), reads)

        settled = self.ok(node.update(known=known))
        self.assertEqual((settled.version, settled.was_entered), ([known[0], 2], False))
        self.assertEqual((settled.members[0]["state"], settled.members[0]["joined"]), (0, 1))
        reborn = self.ok(node.update(known=known, incarnation=2))
        self.assertEqual((reborn.members[0]["joined"], reborn.was_entered), (3, True))
        self.assertEqual(self.ok(self.user().update(B, known=known, lifetime_ms=0)).addresses, [A])

    def test_a_member_whose_time_is_up_stays_until_one_prunes(self):
        node, silent = self.user(), self.user()
        self.ok(node.update(A))
        self.ok(silent.update(B, lifetime_ms=1))
        lapses_s = float(self.redis.ask("ZSCORE", LAPSES, B)) / 1000
        wait_until(lambda: float("{}.{:0>6}".format(*self.redis.ask("TIME").split())) > lapses_s)
        self.assertEqual(self.ok(node.update(A)).addresses, [A, B])
        pruned = self.ok(node.update(A, prunes=True))
        self.assertEqual((pruned.addresses, pruned.version[1]), ([A], 3))
        self.assertTrue(self.ok(silent.update(B)).was_entered)

    def test_a_clean_end_withdraws(self):
        node = self.user()
        epoch = self.ok(node.update()).version[0]
        node.end(f"leave {A}\n")
        wait_until(lambda: self.redis.ask("HEXISTS", ROSTER, A) == "0")
        roster = self.ok(self.user().find())
        self.assertEqual((roster.version, roster.members), ([epoch, 2], []))
        self.assertEqual(self.redis.ask("EXISTS", LAPSES), "0")

    def test_any_node_may_take_the_address_of_one_that_is_away(self):
        self.ok(self.user().update(A, state=2))
        self.assertEqual(self.ok(self.user().find()).members[0]["state"], 2)
        taken = self.ok(self.user().update(A, incarnation=2))
        self.assertEqual((taken.was_entered, taken.members[0]["state"]), (True, 0))

    def test_a_lost_roster_gets_a_new_epoch(self):
        node = self.user()
        known = self.ok(node.update()).version
        self.redis.ask("FLUSHALL")
        self.assertEqual(self.ok(self.user().find(known=known)).version, [0, 0])
        after = self.ok(node.update(known=known))
        self.assertTrue(after.was_entered)
        self.assertNotIn(after.version[0], (0, known[0]))

    def test_a_roster_that_went_back_in_time_never_repeats_a_version(self):
        self.ok(self.user().update(A))
        self.redis.ask("COPY", ROSTER, "older")
        node = self.user()
        known = self.ok(node.update(B)).version
        self.assertEqual(self.redis.ask("RENAME", "older", ROSTER), "OK")
        after = self.ok(node.update(B, known=known))
        self.assertEqual(after.addresses, [A, B])
        self.assertNotEqual(after.version[0], known[0])

    def test_members_still_lapse_after_their_times_were_evicted(self):
        node = self.user()
        self.ok(self.user().update(B))
        self.assertEqual(self.redis.ask("DEL", LAPSES), "1")
        self.assertEqual(self.ok(node.update(A, prunes=True)).addresses, [B, A])
        self.lapse(B)
        self.assertEqual(self.ok(node.update(A, prunes=True)).addresses, [A])

    def test_malformed_records_are_skipped(self):
        self.ok(self.user().update(A))
        good = "1 1 f/1/1 1 1 1024 1 0 0"
        fields = {
            "192.0.2.9:1": "",
            "192.0.2.9:2": good[:-2],
            "192.0.2.9:3": good.replace("1024", str(2**64)),
            "192.0.2.9:4": good.replace("1024 1", "1024 0"),
            "192.0.2.9:5": good.replace("f/1/1", "f" * 80),
            "192.0.2.9:6\x1b[2J": good,
            "x" * 2000 + ":1": good,
            B: f"{good} words of a later release",
        }
        self.redis.ask("HSET", ROSTER, *(word for pair in fields.items() for word in pair))
        self.assertEqual(self.redis.ask("HLEN", ROSTER), str(len(fields) + 2))
        self.assertEqual(self.ok(self.user().find()).addresses, [A, B])

    def test_a_member_that_readers_would_skip_is_refused(self):
        self.fails(self.user().update(workers=0), INVALID, "workers")

    def test_a_full_roster_takes_a_node_only_in_place_of_a_lapsed_one(self):
        crowd = [f"198.51.100.1:{port}" for port in range(1, 4096)]
        records = [(name, f"{n} 1 f/1/1 1 1 1024 1 0 0") for n, name in enumerate(crowd)]
        self.redis.ask("HSET", ROSTER, "version", "7 4095", *chain(*records))
        self.redis.ask("ZADD", LAPSES, *chain(*((FAR_FUTURE_MS, name) for name in crowd)))
        self.assertEqual(self.ok(self.user().update(A)).addresses, [*crowd, A])
        late = self.user()
        self.fails(late.update(B), NO_RESOURCES, "4096 nodes")
        self.lapse(crowd[0])
        self.assertEqual(self.ok(late.update(B)).addresses, [*crowd[1:], A, B])


class Claims(RosterTest):
    def test_two_live_nodes_never_share_an_address(self):
        first, second = self.user(), self.user()
        self.ok(first.update(id=5, adds=[9]))
        self.fails(second.update(id=5, incarnation=2, changes=["-9"]), AGAIN, "earlier node")
        self.ok(first.update(id=5, lifetime_ms=1_200_000))
        self.fails(second.update(id=5, incarnation=2), IN_USE, f"another node is listed at {A}")
        self.ok(second.update(withdraws=True))
        found = self.ok(second.find([9]))
        self.assertEqual((found.members[0]["incarnation"], found.holders), (1, [[5]]))

    def test_a_dead_predecessor_in_this_namespace_is_replaced_at_once(self):
        first = self.user()
        self.ok(first.update())
        first.kill()
        after = self.ok(self.user().update(incarnation=2))
        self.assertTrue(after.was_entered)
        self.assertEqual([(m["incarnation"], m["joined"]) for m in after.members], [(2, 2)])

    def test_a_predecessor_elsewhere_is_replaced_when_it_lapses(self):
        self.plant(A, identity=f"{BOOT}/1/1")
        node = self.user()
        self.fails(node.update(incarnation=2), AGAIN, "wait for its listing to lapse")
        self.lapse(A)
        self.assertEqual(self.ok(node.update(incarnation=2)).members[0]["incarnation"], 2)

    def test_a_node_that_lost_its_address_does_not_take_it_back(self):
        first, second = self.user(), self.user()
        self.ok(first.update())
        self.lapse(A)
        self.ok(second.update(incarnation=2))
        second.kill()
        self.fails(first.update(), AGAIN, "earlier node")

    def test_a_wildcard_is_never_listed(self):
        self.fails(self.user().update("0.0.0.0:7471"), BAD_ADDRESS, "wildcard")
        self.assertEqual(self.redis.ask("EXISTS", ROSTER), "0")

    def test_nearness_follows_machine_namespace_and_transport(self):
        self.plant(A)
        self.plant(B, identity=f"{BOOT}/1/1")
        self.ok(self.user().update(f"{C},shm://c"))
        roster = self.ok(self.user().update("shm://d,127.0.0.1:7471"))
        self.assertEqual([member["nearness"] for member in roster.members], [0, 1, 2, 3])


if __name__ == "__main__":
    unittest.main()
