"""The catalogue still fits the source, and the tools that change a copy of it judge rightly."""

import tempfile
import unittest
from pathlib import Path

from scripts.machines import find_machines
from scripts.scratch import ROOT, ToolError
from tests.mutants.catalogue import CATALOGUE, choose, parse
from tests.mutants.verdict import judge

REPLAY = "seed 7 failed; replay it with: quiesce-sim --seed 7\n"
MACHINE = """
enum door_step {
    DOOR_STEP_PUSH, /* Hard, if need be. */
    DOOR_STEP_PULL,
    DOOR_STEPS
};
static const uint8_t door_next[DOOR_STATES][DOOR_STEPS] = {
    /*             PUSH       PULL */
    [DOOR_SHUT] = {DOOR_OPEN, ILLEGAL},
    [DOOR_OPEN] = {DOOR_OPEN, DOOR_SHUT},
};
    door->state = door_next[door->state][step];
"""


def catalogue(find: str, file: str = "src/a.c") -> str:
    return (
        "[[mutant]]\nname = 'm'\nstory = 's'\n"
        f"[[mutant.edit]]\nfile = '{file}'\nfind = '{find}'\nreplace = 'X'\n"
    )


class Tools(unittest.TestCase):
    def setUp(self) -> None:
        self.root = Path(self.enterContext(tempfile.TemporaryDirectory()))
        (self.root / "src").mkdir()
        (self.root / "src/a.c").write_text("one two two")

    def test_every_find_matches_the_source_exactly_once(self) -> None:
        for mutant in parse(CATALOGUE.read_text()):
            with self.subTest(mutant.name):
                self.assertTrue(mutant.changes(ROOT))

    def test_an_edit_replaces_its_match(self) -> None:
        (mutant,) = choose(parse(catalogue("one")), ["m"])
        self.assertEqual(mutant.changes(self.root), {Path("src/a.c"): "X two two"})

    def test_a_bad_catalogue_is_an_error(self) -> None:
        for text, cause in [
            (catalogue("two"), "matches 2 times"),
            (catalogue("three"), "matches 0 times"),
            (catalogue("one", "src/b.c"), "there is no"),
            (catalogue("one", "src/../sim/a.c"), "not in src/"),
            (catalogue("one") * 2, "two mutants"),
            (catalogue("one").replace("story", "tale"), "wrong keys"),
            ("", "wrong keys"),
            ("[", "not TOML"),
        ]:
            with self.subTest(cause), self.assertRaisesRegex(ToolError, cause):
                parse(text)[0].changes(self.root)

    def test_an_unknown_name_is_an_error(self) -> None:
        with self.assertRaisesRegex(ToolError, "choose among m"):
            choose(parse(catalogue("one")), ["n"])

    def test_a_promise_checker_or_a_sanitizer_catches(self) -> None:
        for cause in [
            "broken promise 2: late",
            "SUMMARY: AddressSanitizer: heap-use-after-free",
            "src/a.c:1:2: runtime error: shift",
        ]:
            verdict = judge(1, f"trace\n{cause}\n{REPLAY}")
            self.assertEqual((verdict.caught, verdict.text), (True, f"seed 7: {cause}"))

    def test_no_other_failure_catches(self) -> None:
        self.assertFalse(judge(0, "broken promise 2\n").caught)
        self.assertFalse(judge(-6, "broken promise 2\n").caught)
        self.assertFalse(judge(1, f"Assertion failed\n{REPLAY}").caught)
        self.assertFalse(judge(1, "").caught)

    def test_the_librarys_state_machines_are_found(self) -> None:
        names = {machine.name for machine in find_machines(ROOT)}
        self.assertLessEqual({"op", "lane", "peer", "verbs"}, names)

    def test_a_table_gives_its_legal_cells_and_counting_moves_no_line(self) -> None:
        (self.root / "src/a.c").write_text(MACHINE)
        (machine,) = find_machines(self.root)
        self.assertEqual(
            [str(transition) for transition in machine.transitions],
            [
                "DOOR_SHUT + DOOR_STEP_PUSH -> DOOR_OPEN",
                "DOOR_OPEN + DOOR_STEP_PUSH -> DOOR_OPEN",
                "DOOR_OPEN + DOOR_STEP_PULL -> DOOR_SHUT",
            ],
        )
        counted = machine.with_counting(MACHINE).splitlines()
        for before, after in zip(MACHINE.splitlines(), counted, strict=False):
            self.assertIn(before.strip(), after)


if __name__ == "__main__":
    unittest.main()
