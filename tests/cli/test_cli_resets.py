"""A transfer over TCP outlives its connections."""

import random
import unittest

from cli_harness import MIB, TCP, ProgramTest, noise

from tests.soak.relay import Relay

RESETS = 100
FILE_BYTES = 32 * MIB


class Resetter:
    """Cuts the stream short at random bytes, counted over both directions and all connections."""

    def __init__(self) -> None:
        self.chance = random.Random(RESETS)
        self.relay = None
        self.bytes_left = self._pick_distance()

    def _pick_distance(self) -> int:
        """Some fall within a handshake. Together they are shorter than the file."""
        return self.chance.randrange(400 if self.chance.random() < 0.2 else FILE_BYTES // RESETS)

    def __call__(self, chunk: bytearray, _from_client: bool) -> bool:
        # Two cuts can fall on one connection, so it is the relay that counts.
        if self.relay.resets >= RESETS or len(chunk) <= self.bytes_left:
            self.bytes_left -= len(chunk)
            return False
        del chunk[self.bytes_left :]
        self.bytes_left = self._pick_distance()
        return True


class ResetTest(ProgramTest):
    def test_a_file_arrives_whole_through_a_hundred_resets(self) -> None:
        data = noise(FILE_BYTES)
        receiver, address = self.listen("recv", TCP, self.target)
        resetter = Resetter()
        relay = resetter.relay = self.enterContext(Relay(address, resetter))
        self.send_and_finish(receiver, relay.address, self.file_of(data))
        self.assert_holds(self.target, data)
        self.assertGreaterEqual(relay.resets, RESETS)


if __name__ == "__main__":
    unittest.main()
