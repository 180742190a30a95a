"""A handful of the kills that a node with a disk must outlive."""

import random
import unittest

from cli_harness import PROGRAM

from tests.soak.kills import Kills


class FewKills(unittest.TestCase):
    def test_a_kill_in_each_phase_leaves_no_wrong_block(self):
        kills = Kills(PROGRAM, random.Random(1))
        kills.run(5)
        self.assertEqual(kills.unreached(), [])


if __name__ == "__main__":
    unittest.main()
