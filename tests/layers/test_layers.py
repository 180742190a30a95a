"""The tree keeps to its layers, and the check notices a tree that does not."""

import tempfile
import unittest
from pathlib import Path

import layers

ROOT = Path(__file__).resolve().parents[2]
HEADERS = ["include/quiesce/api.h", "src/base/list.h", "src/peer/peer.h", "cli/options.h"]
HEADERS += ["src/link/private.h"]


def violations_with(source, line):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        for name, text in (dict.fromkeys(HEADERS, "") | {source: line}).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return list(layers.violations(root))


class Layers(unittest.TestCase):
    def test_the_tree_keeps_to_its_layers(self):
        found = list(layers.violations(ROOT))
        self.assertFalse(found, "\n" + "\n".join(found))

    def test_the_check_reads_the_real_layers(self):
        seen = {layers.layer_of(header) for _, _, header in layers.includes(ROOT)}
        self.assertLessEqual(set(layers.STACK), seen)

    def test_what_is_allowed_passes(self):
        for source, line in [
            ("src/peer/life.c", '#include "base/list.h"'),
            ("src/peer/life.c", '#include "peer.h"'),
            ("src/base/list.c", "#include <stdlib.h>"),
            ("src/services/rpc/call.c", "#include <quiesce/api.h>"),
            ("cli/main.c", '#include "options.h"'),
        ]:
            with self.subTest(source=source, line=line):
                self.assertEqual(violations_with(source, line), [])

    def test_each_kind_of_violation_is_noticed(self):
        for source, line, complaint in [
            ("src/base/list.c", '#include "peer/peer.h"', "may not include"),
            ("src/base/list.c", "#  include <peer/peer.h>", "may not include"),
            ("src/transport/tcp/lane.c", '#include "../../peer/peer.h"', "may not include"),
            ("include/quiesce/peer.h", '#include "base/list.h"', "may not include"),
            ("src/services/cache/table.c", '#include "peer/peer.h"', "may not include"),
            ("src/peer/life.c", '#include "link/private.h"', "may not include"),
            ("cli/main.c", '#include "../src/base/list.h"', "may not include"),
            ("examples/hello.c", '#include "cli/options.h"', "may not include"),
            ("src/os/clock.c", "/* Replaced in sim/clock.c. */", "may not know"),
            ("src/extra/thing.c", "", "is in no layer"),
        ]:
            with self.subTest(source=source, line=line):
                (found,) = violations_with(source, line)
                self.assertRegex(found, f"^{source}:.*{complaint}")


if __name__ == "__main__":
    unittest.main()
