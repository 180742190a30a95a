"""The manual's programs run, its links lead somewhere, and it agrees with the code.

Every C or Python block is a whole program. A `text` block that comes next is its exact output.
"""

import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import yaml

from scripts import api_reference

ROOT = Path(__file__).resolve().parents[2]
LIBRARIES = Path(os.environ["QUIESCE_BUILD_DIR"]) / "lib"
README = ROOT / "README.md"
PAGES = [README, *sorted((ROOT / "docs").glob("*.md"))]
HEADERS = "".join(path.read_text() for path in (ROOT / "include" / "quiesce").glob("*.h"))
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
API_NAME = re.compile(r"\b(?:qs_[a-z_]*[a-z]|QS_[A-Z_]*[A-Z])\b")
NOT_PROGRAMS = {"sh", "text", "cmake", "yaml"}


def programs(language):
    """Yields each program's place, its source, and its output if the page gives that."""
    for page in PAGES:
        text = page.read_text() if page != api_reference.PAGE else ""
        blocks = list(BLOCK.finditer(text))
        for block, following in zip(blocks, [*blocks[1:], None], strict=False):
            if block[1] == language:
                line = text.count("\n", 0, block.start()) + 1
                output = following[2] if following and following[1] == "text" else None
                yield f"{page.name}:{line}", block[2], output


def prose(page):
    return BLOCK.sub("", page.read_text())


def links(page):
    return re.findall(r"\]\((?!https?://)([^)#]*)#?([^)]*)\)", prose(page))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


class Programs(unittest.TestCase):
    def run_command(self, *command, source=None):
        result = subprocess.run(command, input=source, capture_output=True, text=True, timeout=60)
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def check_all(self, language, run):
        found = list(programs(language))
        self.assertTrue(found)
        for place, source, output in found:
            with self.subTest(place):
                self.assertEqual(run(source), output)

    def test_c(self):
        program = Path(self.enterContext(tempfile.TemporaryDirectory())) / "program"
        flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", "-o", program]
        linking = [f"-L{LIBRARIES}", f"-Wl,-rpath,{LIBRARIES}", "-lquiesce"]

        def build_and_run(source):
            self.run_command(os.environ["CC"], *flags, "-xc", "-", *linking, source=source)
            return self.run_command(program)

        self.check_all("c", build_and_run)

    def test_python(self):
        command = [sys.executable, "-B", "-W", "error", "-"]
        self.check_all("python", lambda source: self.run_command(*command, source=source))

    def test_no_block_escapes_by_its_label(self):
        for page in PAGES:
            labels = {label for label, _ in BLOCK.findall(page.read_text())}
            self.assertLessEqual(labels, {"c", "python", *NOT_PROGRAMS}, page.name)


class Operations(unittest.TestCase):
    manifest, rules = (text for _, text, _ in programs("yaml"))

    def test_promtool_accepts_the_alert_rules(self):
        with tempfile.NamedTemporaryFile("w") as file:
            print(self.rules, file=file, flush=True)
            subprocess.run(["promtool", "check", "rules", file.name], check=True)

    def test_the_rules_name_metrics_that_exist(self):
        source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.c"))
        names = re.findall(
            r"quiesce_(?:cache_|transport_|volume_)?(\w+?)(?:_total|_bucket)?\b", self.rules
        )
        self.assertGreater(len(names), 5)
        for name in names:
            self.assertRegex(source, rf'FIGURE_\w+\([\w ]+, {name},|"quiesce_{name}')

    def test_the_manifests_command_has_only_real_options(self):
        (container,) = yaml.safe_load(self.manifest)["spec"]["template"]["spec"]["containers"]
        program = LIBRARIES.parent / "bin" / container["command"][0]
        subprocess.run(
            [program, *container["command"][1:], "--help"], check=True, capture_output=True
        )


class Links(unittest.TestCase):
    def test_each_leads_somewhere(self):
        known = {page: anchors(page) for page in PAGES}
        for page in PAGES:
            for path, anchor in set(links(page)):
                with self.subTest(f"{page.name}: {path}#{anchor}"):
                    target = (page.parent / path).resolve() if path else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in known[target])

    def test_readme_has_every_page(self):
        linked = {ROOT / path for path, _ in links(README)}
        self.assertEqual(set(PAGES) - linked - {README}, set())


class Agreement(unittest.TestCase):
    def test_reference_is_current(self):
        is_current = api_reference.PAGE.read_text() == api_reference.render()
        self.assertTrue(is_current, "docs/api.md is behind the headers: run `make docs`")

    def test_reference_has_every_call(self):
        calls = set(re.findall(r"^QS_API [^(]*?(\w+)\(", HEADERS, re.MULTILINE))
        self.assertIn("qs_send", calls)
        self.assertEqual(calls - anchors(api_reference.PAGE), set())

    def test_names_are_in_the_headers(self):
        known = set(API_NAME.findall(HEADERS))
        for page in PAGES:
            with self.subTest(page.name):
                self.assertEqual(set(API_NAME.findall(page.read_text())) - known, set())

    def test_architecture_names_real_functions_and_files(self):
        page = (ROOT / "docs" / "architecture.md").read_text()
        source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.[ch]"))
        functions = set(re.findall(r"`(\w+)\(\)`", page))
        paths = set(re.findall(r"`(\w+/[\w/.]*)`", page))
        self.assertTrue(functions and paths)
        self.assertEqual(functions - set(re.findall(r"(\w+)\(", source)), set())
        for path in paths:
            self.assertTrue((ROOT / path).exists() or (ROOT / "src" / path).exists(), path)

    def test_every_status_is_explained(self):
        header = (ROOT / "include" / "quiesce" / "status.h").read_text()
        page = (ROOT / "docs" / "errors.md").read_text()
        explained = set(re.findall(r"^\| `(QS_\w+)` \| (-\d+) \|", page, re.MULTILINE))
        self.assertIn(("QS_AGAIN", "-1"), explained)
        self.assertEqual(explained, set(re.findall(r"(QS_\w+) = (-\d+)", header)))

    def test_frames_have_their_numbers_and_fields(self):
        wire = ROOT / "src" / "wire"
        types = re.findall(r"^    FRAME_(\w+)(?: = 1)?,$", (wire / "frame.h").read_text(), re.M)
        counts = dict(re.findall(r"\[FRAME_(\w+)\] = \{(\d+)", (wire / "frame.c").read_text()))
        page = (ROOT / "docs" / "protocol.md").read_text()
        described = re.findall(r"^\| (\d+) \| ([A-Z_]+) \| (\d+) \|", page, re.MULTILINE)
        self.assertIn(("1", "HELLO", "4"), described)
        self.assertEqual(described, [(str(n), t, counts[t]) for n, t in enumerate(types, 1)])


if __name__ == "__main__":
    unittest.main()
