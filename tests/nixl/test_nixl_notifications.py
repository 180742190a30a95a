"""Notifications come after their bytes, once and in order, and take bounded memory."""

import unittest

from nixl_harness import MIB, AgentTest, OverTcp, errors, pattern, reports, wait_until


class Notifications(AgentTest):
    def test_after_the_bytes_of_a_write(self):
        ours, theirs = self.here(), self.there()
        size = 32 * MIB
        source, end = theirs.allocate(size, 1), ours.allocate(size)
        theirs.load(ours.metadata())
        transfer = theirs.prepare("WRITE", source, end, "here", b"written")
        for _ in range(5):
            ours.arrays[end][:] = 0
            theirs.post(transfer)
            self.assertEqual(ours.notifications(1), [("there", b"written")])
            self.assertNotEqual(ours.arrays[end][-1], 0)
            self.assertTrue(ours.holds(end, 1))
            theirs.finish(transfer)

    def test_the_source_of_a_read_is_free_on_its_notification(self):
        ours, theirs = self.here(), self.there()
        source, end = ours.allocate(32 * MIB, 1), theirs.allocate(32 * MIB)
        theirs.load(ours.metadata())
        transfer = theirs.start("READ", end, source, "here", b"read")
        self.assertEqual(ours.notifications(1), [("there", b"read")])
        ours.arrays[source][::-4096] = 0
        theirs.finish(transfer)
        self.assertTrue(theirs.holds(end, 1))

    def test_none_for_a_transfer_that_failed(self):
        ours, theirs = self.here(), self.there()
        source, end = ours.allocate(64), theirs.allocate(64)
        ours.load(theirs.metadata())
        theirs.deregister(end)
        with self.refused("NotFound", "revoked"):
            ours.move("WRITE", source, end, "there", b"written")
        ours.notify("there", b"later")
        self.assertEqual(theirs.notifications(1), [("here", b"later")])

    def test_any_size_in_order(self):
        ours, theirs = self.here(), self.there()
        ours.load(theirs.metadata())
        messages = [pattern(size, 1).tobytes() for size in (16 * MIB, 1, 70000, 300)]
        messages += [b"", b"\0\xff\0"] + [b"%d" % number for number in range(10000)]
        for message in messages:
            ours.notify("there", message)
        self.assertTrue(theirs.notifications(len(messages)) == [("here", m) for m in messages])

    def test_too_long(self):
        with self.refused("InvalidParam", "send at most 16777216"):
            self.here().notify("here", bytes(16 * MIB + 1))

    def test_outlive_their_sender(self):
        ours, theirs = self.here(), self.there()
        theirs.load(ours.metadata())
        theirs.notify("here", b"first")
        self.assertEqual(ours.notifications(1), [("there", b"first")])
        theirs.notify("here", b"last")
        theirs.close()
        self.assertEqual(ours.notifications(1), [("there", b"last")])

    def test_outlive_a_sender_that_is_killed_while_the_receiver_is_frozen(self):
        ours, theirs = self.there("here"), self.there()
        source, end = theirs.allocate(64), ours.allocate(64)
        theirs.load(ours.metadata())
        theirs.move("WRITE", source, end, "here")
        ours.freeze()
        messages = [b"%d" % number for number in range(50)]
        for message in messages:
            theirs.notify("here", message)
        theirs.kill()
        ours.thaw()
        self.assertEqual(ours.notifications(50), [("there", message) for message in messages])

    def test_outlive_the_removal_of_their_receiver(self):
        ours, theirs = self.here(), self.there()
        ours.load(theirs.metadata())
        ours.notify("there", b"last")
        ours.remove("there")
        self.assertEqual(theirs.notifications(1), [("here", b"last")])

    def test_a_receiver_that_takes_none_stops_its_sender_and_loses_none(self):
        ours, theirs, other = self.here(), self.there(), self.there("other")
        ours.load(theirs.metadata())
        ours.load(other.metadata())
        sent = []

        def send():
            message = b"%d" % len(sent) + bytes(MIB)
            try:
                ours.notify("there", message)
            except errors.nixlBackendError:
                return False
            sent.append(("here", message))
            return True

        with reports() as written:
            wait_until(lambda: send() and len(sent) >= 90)  # The inbox and the outbox take 96.
            wait_until(lambda: not send())
            self.assertIn("has yet to take earlier notifications", written())
        self.assertLessEqual(len(sent), 96)
        ours.notify("other", b"unhindered")
        self.assertEqual(other.notifications(1), [("here", b"unhindered")])
        self.assertTrue(theirs.notifications(len(sent)) == sent)


class NotificationsOverTcp(OverTcp, Notifications):
    def test_a_sender_that_freezes_in_a_long_one_holds_up_no_other(self):
        """On shared memory the receiver would fetch it with no help from the sender."""
        receiver, slow, other = self.there(), self.there("slow"), self.here("other")
        for sender in (slow, other):
            sender.load(receiver.metadata())
            sender.notify("there", b"connected")
        receiver.notifications(2)
        receiver.freeze()
        slow.notify("there", bytes(16 * MIB))
        slow.notify("there", b"after")
        slow.freeze()
        receiver.thaw()
        for _ in range(2):
            other.notify("there", b"unhindered")
            self.assertEqual(receiver.notifications(1), [("other", b"unhindered")])
        slow.thaw()
        self.assertTrue(
            receiver.notifications(2) == [("slow", bytes(16 * MIB)), ("slow", b"after")]
        )


if __name__ == "__main__":
    unittest.main()
