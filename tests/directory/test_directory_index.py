"""The index of blocks that lie away from their homes."""

import random
import unittest

from directory_harness import (
    GROUPS,
    TOO_BIG,
    WithRedis,
    calls,
    find_line,
    update_line,
)


class Index(WithRedis):
    def test_it_agrees_with_a_model(self):
        chance = random.Random(1)
        digests = [0, 2**64 - 1, *(chance.getrandbits(64) for _ in range(60))]
        ids = [0, 2**64 - 1, *(chance.getrandbits(64) for _ in range(14))]
        model = {digest: [] for digest in digests}
        user = self.user()
        longest = 0
        for _ in range(60):
            id = chance.choice(ids)
            changes = [(chance.choice("++++-"), chance.choice(digests)) for _ in range(80)]
            for digest, sign in {digest: sign for sign, digest in changes}.items():
                others = [holder for holder in model[digest] if holder != id]
                model[digest] = [id, *others] if sign == "+" else others
                longest = max(longest, len(model[digest]))
                del model[digest][8:]
            line = update_line(id=id, lifetime_ms=0, changes=[f"{s}{d}" for s, d in changes])
            updated, found = user.run(line, find_line(digests * 2))
            self.ok(updated)
            self.assertEqual(self.ok(found).holders, [model[digest] for digest in digests * 2])
        self.assertEqual(longest, 9)

    def test_entries_have_a_lifetime_and_go_with_their_last_holder(self):
        user = self.user()
        self.ok(user.update(id=1, lifetime_ms=0, adds=[0xAB]))
        key = self.redis.ask("KEYS", "*")
        self.assertRegex(key, r"^quiesce:2:\{\w+\}:00000000000000ab$")
        self.assertIn(int(self.redis.ask("TTL", key)), range(3500, 3601))
        self.ok(user.update(id=2, lifetime_ms=0, adds=[0xAB]))
        self.redis.ask("EXPIRE", key, 1000)
        self.ok(user.update(id=1, lifetime_ms=0, changes=["-171"]))
        self.assertIn(int(self.redis.ask("TTL", key)), range(900, 1001))
        self.ok(user.update(id=2, lifetime_ms=0, changes=["-171"]))
        self.assertEqual(self.redis.ask("DBSIZE"), "0")

    def test_the_longest_requests_are_split_and_lose_nothing(self):
        user = self.user()
        # The last change falls in a second exchange, and undoes one of the first.
        self.ok(user.update(adds=[*range(3000), *[5] * 65536, 131_071], changes=["-7"]))
        held = {*range(3000), 131_071} - {7}
        found = self.ok(user.find(range(131_072))).holders
        self.assertEqual({digest for digest, ids in enumerate(found) if ids == [1]}, held)
        self.fails(user.find(range(131_073)), TOO_BIG, "at most 131072")

    def test_a_lookup_is_one_read_for_each_group_and_one_for_the_version(self):
        user = self.user()
        known = self.ok(user.update(adds=range(0, 2000, 3))).version
        self.redis.ask("CONFIG", "RESETSTAT")
        self.assertEqual(self.ok(user.find(range(2000), known)).holders[1998], [1])
        counts = [calls(self.redis, name) for name in ("mget", "hmget", "hgetall", "eval")]
        self.assertEqual(counts, [len(GROUPS), 1, 0, 0])

    def test_a_value_of_another_shape_counts_as_no_holder(self):
        user = self.user()
        self.ok(user.update(adds=[1, 2, 3]))
        for digest, value in ((1, "short"), (2, "x" * 72)):
            self.redis.ask("SET", self.redis.ask("KEYS", f"*:{digest:016x}"), value)
        self.assertEqual(self.ok(user.find([1, 2, 3])).holders, [[], [], [1]])

    def test_the_epoch_changes_when_any_group_is_lost(self):
        user = self.user()
        first = self.ok(user.update(checks=True)).index_epoch
        self.assertEqual(self.ok(self.user().update(lifetime_ms=0, checks=True)).index_epoch, first)
        marks = self.redis.ask("KEYS", "*:mark").split()
        self.assertEqual(len(marks), len(GROUPS))
        epochs = {0, first}
        for loss in (["DEL", min(marks)], ["DEL", max(marks)], ["FLUSHALL"]):
            self.redis.ask(*loss)
            epochs.add(self.ok(user.update(checks=True)).index_epoch)
        self.assertEqual(len(epochs), 5)


if __name__ == "__main__":
    unittest.main()
