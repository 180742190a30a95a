"""Agents that freeze, vanish and restart, and handles that outlive what they name."""

import unittest

from nixl_harness import MIB, AgentTest, OverTcp, errors, reports, wait_until


class Peers(AgentTest):
    def connected_pair(self, **parameters):
        ours, theirs = self.here(), self.there(**parameters)
        source, end = ours.allocate(MIB, 1), theirs.allocate(MIB)
        ours.load(theirs.metadata())
        ours.move("WRITE", source, end, "there")
        return ours, theirs, source, end

    def check_successor(self, ours, source, successor):
        end = successor.allocate(MIB)
        ours.remove("there")
        ours.load(successor.metadata())
        ours.move("WRITE", source, end, "there", b"welcome")
        self.assertTrue(successor.holds(end, 1))
        self.assertEqual(successor.notifications(1), [("here", b"welcome")])

    def test_killed_during_a_transfer_and_replaced(self):
        ours, theirs, source, end = self.connected_pair()
        theirs.freeze()
        transfer = ours.start("WRITE", source, end, "there")
        self.assertEqual(ours.state(transfer), "PROC")
        with self.refused("RemoteDisconnect", "a write to agent 'there' .* failed"):
            theirs.kill()
            ours.finish(transfer)
        self.check_successor(ours, source, self.there())

    def test_gone_before_its_metadata_is_loaded(self):
        ours, theirs = self.here(), self.there()
        source, end = ours.allocate(64), theirs.allocate(64)
        metadata = theirs.metadata()
        theirs.kill()
        with self.refused("RemoteDisconnect", "agent 'there'"):
            ours.load(metadata)
            ours.move("WRITE", source, end, "there")

    def test_closed(self):
        ours, theirs, _, _ = self.connected_pair()
        theirs.close()
        with self.refused("RemoteDisconnect", "agent 'there'"):
            wait_until(lambda: ours.notify("there", b"anyone?"))

    def test_restarted_at_the_same_address(self):
        address = self.address()
        ours, theirs, source, end = self.connected_pair(address=address)
        theirs.kill()
        successor = self.there(address=address)
        bystander = successor.allocate(MIB)
        with self.refused("RemoteDisconnect", "agent 'there'"):
            ours.move("WRITE", source, end, "there", b"stale")
        self.assertEqual(successor.count(bystander, 0), MIB)
        self.check_successor(ours, source, successor)

    def test_a_notification_never_reaches_the_next_agent_at_an_address(self):
        address = self.address()
        ours, first = self.here(), self.there(address=address)
        metadata = first.metadata()
        first.kill()
        second = self.here("second", address=address)
        with reports() as written:
            ours.load(metadata)
            ours.notify("there", b"for the first")
            wait_until(lambda: "dropped a notification" in written())
        self.assertEqual(second.notifications(), [])

    def test_a_frozen_agent_holds_up_no_other_and_recovers(self):
        ours, theirs, source, end = self.connected_pair()
        other = self.there("other")
        other_end = other.allocate(MIB)
        ours.load(other.metadata())
        theirs.freeze()
        transfer = ours.start("WRITE", source, end, "there", b"late")
        ours.move("WRITE", source, other_end, "other")
        self.assertTrue(other.holds(other_end, 1))
        self.assertEqual(ours.state(transfer), "PROC")
        theirs.thaw()
        ours.finish(transfer)
        self.assertEqual(theirs.notifications(1), [("here", b"late")])

    def test_frozen_before_its_metadata_is_loaded(self):
        """The first deadline passes while connecting, and the same request works later."""
        ours, theirs = self.here(timeout_ms="1500"), self.there()
        source, end = ours.allocate(64, 1), theirs.allocate(64)
        metadata = theirs.metadata()
        theirs.freeze()
        ours.load(metadata)
        transfer = ours.prepare("WRITE", source, end, "there")
        with self.refused("Backend", "deadline"):
            ours.finish(ours.post(transfer))
        theirs.thaw()
        ours.finish(ours.post(transfer))
        self.assertTrue(theirs.holds(end, 1))

    def test_a_transfer_outlives_its_memory(self):
        ours, _, source, end = self.connected_pair()
        transfer = ours.prepare("WRITE", source, end, "there")
        ours.deregister(source)
        ours.register(source)
        with self.refused("NotFound", "has been deregistered"):
            ours.post(transfer)

    def test_a_prepared_list_outlives_its_memory(self):
        ours, _, source, end = self.connected_pair()
        local = ours.nixl.prep_xfer_dlist("NIXL_INIT_AGENT", ours.descriptors([source]))
        remote = ours.nixl.prep_xfer_dlist("there", ours.descriptors([end]))
        ours.deregister(source)
        with self.refused("NotFound", "has been deregistered"):
            ours.nixl.make_prepped_xfer("WRITE", local, [0], remote, [0])

    def test_a_transfer_outlives_its_target(self):
        ours, theirs, source, end = self.connected_pair()
        transfer = ours.prepare("WRITE", source, end, "there")
        ours.remove("there")
        ours.load(theirs.metadata())
        with reports(), self.assertRaises(errors.nixlNotFoundError):
            ours.post(transfer)


class PeersOverTcp(OverTcp, Peers):
    pass


if __name__ == "__main__":
    unittest.main()
