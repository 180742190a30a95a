"""The library's objects call only downward, and the check notices objects that do not."""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

import calls
import layers

ROOT = Path(__file__).resolve().parents[2]


def library_objects():
    """CMake puts the object of src/A/B.c in TARGET.dir/A/B.c.o."""
    files = Path(os.environ["QUIESCE_OBJECT_LIST"]).read_text().split(";")
    return {Path("src", file.split(".dir/")[-1].removesuffix(".o")): Path(file) for file in files}


def violations_of(*chains):
    """Compiles a file for each name, with a function that calls the next in its chain."""
    texts = {}
    for chain in chains:
        names = [Path(source).stem for source in chain]
        for source, name, callee in zip(chain, names, [*names[1:], None], strict=True):
            call = f"void {callee}(void); {callee}();" if callee else ""
            texts.setdefault(Path("src", source), f"void {name}(void) {{ {call} }}")
    with tempfile.TemporaryDirectory() as folder:
        objects = {source: Path(folder, f"{source.stem}.o") for source in texts}
        for source, text in texts.items():
            command = [os.environ.get("CC", "cc"), "-xc", "-c", "-", "-o", objects[source]]
            subprocess.run(command, input=text, text=True, check=True)
        return list(calls.violations(calls.read_graph(objects)))


class Calls(unittest.TestCase):
    def test_the_library_keeps_to_its_layers(self):
        graph = calls.read_graph(library_objects())
        called = {layers.layer_of(callee) for callees in graph.values() for callee in callees}
        self.assertLessEqual(set(layers.STACK) - {layers.PUBLIC}, called)
        found = list(calls.violations(graph))
        self.assertFalse(found, "\n" + "\n".join(found))

    def test_calls_downward_and_small_cycles_pass(self):
        ring = [f"link/f{i}.c" for i in range(calls.MOST_FILES_IN_CYCLE)]
        self.assertEqual(violations_of([*ring, ring[0]]), [])
        self.assertEqual(violations_of(["services/rpc/a.c", "peer/qs_b.c", "engine/c.c"]), [])

    def test_a_call_upward_is_noticed(self):
        self.assertEqual(
            violations_of(["engine/a.c", "peer/b.c"]),
            ["src/engine/a.c may not use b of src/peer/b.c"],
        )

    def test_a_service_may_not_use_what_is_private(self):
        (found,) = violations_of(["services/rpc/a.c", "peer/b.c"])
        self.assertIn("may not use b", found)

    def test_a_cycle_across_folders_is_noticed(self):
        (found,) = violations_of(["transport/a.c", "transport/tcp/b.c", "transport/a.c"])
        self.assertIn("spans folders", found)

    def test_a_large_cycle_is_noticed(self):
        ring = [f"link/f{i}.c" for i in range(calls.MOST_FILES_IN_CYCLE + 1)]
        (found,) = violations_of([*ring, ring[0]])
        self.assertIn("has 9 files", found)


if __name__ == "__main__":
    unittest.main()
