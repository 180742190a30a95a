"""Once NIXL hands memory back, nothing touches it, though the other side is frozen mid-transfer."""

import unittest

from nixl_harness import MIB, AgentTest, OverTcp, Raised, wait_until

SIZE = 128 * MIB
REUSED = 0xA5  # No pattern has this byte.
ATTEMPTS = 10


class Quiet(AgentTest):
    def connect(self, initiator, target):
        """Gives a function that waits until the target has dealt with all that came before."""
        here, there = initiator.allocate(8 * MIB), target.allocate(8 * MIB)
        initiator.load(target.metadata())

        def round_trip():
            initiator.move("WRITE", here, there, target.name)
            initiator.move("READ", here, there, target.name)

        round_trip()
        return round_trip

    def check_pending_read(self, hand_back, **parameters):
        """
        The first use of a grant needs its owner, so this read waits even on shared memory.
        Another agent's read, which is left alone, shows that the target answers when it wakes.
        """
        ours, theirs, witness = self.here(**parameters), self.there(), self.here("witness")
        source = theirs.allocate(16 * MIB, 1)
        end, witness_end = ours.allocate(16 * MIB), witness.allocate(16 * MIB)
        round_trip = self.connect(ours, theirs)
        self.connect(witness, theirs)

        theirs.freeze()
        transfer = ours.start("READ", end, source, "there", b"read")
        witness_transfer = witness.start("READ", witness_end, source, "there")
        self.assertEqual(ours.state(transfer), "PROC")
        hand_back(ours, transfer, end)
        ours.arrays[end][:] = REUSED
        self.assertEqual(witness.state(witness_transfer), "PROC")
        theirs.thaw()

        witness.finish(witness_transfer)
        self.assertTrue(witness.holds(witness_end, 1))
        ours.load(theirs.metadata())
        round_trip()
        self.assertEqual(ours.count(end, REUSED), end.size)
        self.assertEqual(theirs.notifications(), [])

    def test_release_of_a_pending_read(self):
        self.check_pending_read(lambda ours, transfer, _: ours.release(transfer))

    def test_deregistration_under_a_pending_read(self):
        self.check_pending_read(lambda ours, _, end: ours.deregister(end))

    def test_removal_of_the_target_of_a_pending_read(self):
        self.check_pending_read(lambda ours, *_: ours.remove("there"))

    def test_deadline_of_a_pending_read(self):
        def time_out(ours, transfer, _):
            with self.refused("Backend", "a read from agent 'there' .* failed: .*deadline"):
                ours.finish(transfer)

        self.check_pending_read(time_out, timeout_ms="2000")

    def interrupt(self, start, frozen, hand_back, array):
        """Freezes an agent and takes the array back, with its first bytes there but not all."""
        for _ in range(ATTEMPTS):
            array[:] = 0
            transfer = start()
            wait_until(lambda: array[0] != 0)
            frozen.freeze()
            hand_back(transfer)
            was_under_way = not array.all()
            array[:] = REUSED
            frozen.thaw()
            if was_under_way:
                return transfer
        return self.fail("the transfer always finished before it was interrupted")

    def test_release_in_the_middle_of_a_read(self):
        ours, theirs = self.here(), self.there()
        source, end = theirs.allocate(SIZE, 1), ours.allocate(SIZE)
        round_trip = self.connect(ours, theirs)
        self.interrupt(
            lambda: ours.start("READ", end, source, "there"), theirs, ours.release, ours.arrays[end]
        )
        round_trip()
        self.assertEqual(ours.count(end, REUSED), SIZE)

    def test_release_of_a_pending_write(self):
        ours, theirs = self.here(), self.there()
        source, end = ours.allocate(SIZE, 1), theirs.allocate(SIZE)
        round_trip = self.connect(ours, theirs)
        ours.move("WRITE", source.part(0, MIB), end.part(0, MIB), "there")
        theirs.freeze()
        transfer = ours.start("WRITE", source, end, "there", b"written")
        self.assertEqual(ours.state(transfer), "PROC")
        ours.release(transfer)
        ours.arrays[source][:] = REUSED
        theirs.thaw()
        round_trip()
        self.assertEqual(theirs.count(end, REUSED), 0)
        self.assertEqual(theirs.notifications(), [])

    def test_deregistration_in_the_middle_of_a_frozen_agents_write(self):
        ours, theirs = self.here(), self.there()
        source, end = theirs.allocate(SIZE, 1), ours.allocate(SIZE)
        ours.deregister(end)
        self.connect(theirs, ours)

        def start():
            ours.register(end)
            theirs.remove("here")
            theirs.load(ours.metadata())
            return theirs.start("WRITE", source, end, "here")

        transfer = self.interrupt(start, theirs, lambda _: ours.deregister(end), ours.arrays[end])
        with self.assertRaisesRegex(Raised, "nixlNotFoundError"):
            theirs.finish(transfer)
        self.assertEqual(ours.count(end, REUSED), SIZE)


class QuietOverTcp(OverTcp, Quiet):
    pass


if __name__ == "__main__":
    unittest.main()
