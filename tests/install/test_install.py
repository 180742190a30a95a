"""An installed tree, moved after its installation, serves its users with no help from the build."""

import os
import re
import subprocess
import unittest

from install_harness import CC, CMAKE, ROOT, InFolder, UsersOfPrefix, run

COMPLETE = """
source "$1"
COMP_LINE=$2 COMP_POINT=${#2}
compopt() { echo FILES; }
_quiesce quiesce
printf '%s\\n' "${COMPREPLY[@]}"
"""


class InstalledTree(UsersOfPrefix, InFolder):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        first = cls.folder / "first"
        run(CMAKE, "--install", os.environ["QUIESCE_BUILD_DIR"], "--prefix", first)
        cls.prefix = first.rename(cls.folder / "moved")
        cls.program = cls.prefix / "bin" / "quiesce"

    def test_program_moves_a_file(self):
        self.assert_program_moves_a_file()

    def test_systemd_accepts_the_units(self):
        folder = self.folder / "units"
        folder.mkdir()
        for unit in self.prefix.glob("lib/systemd/system/*.service"):
            # The units name the prefix that was configured, and this tree has moved since.
            text, count = re.subn(r"(?<=ExecStart=)\S+", str(self.program), unit.read_text())
            self.assertEqual(count, 1)
            (folder / unit.name).write_text(text)
        units = [folder / "quiesce-cache.service", folder / "quiesce-volume@example.service"]
        result = subprocess.run(
            ["systemd-analyze", "verify", "--man=no", *units], capture_output=True, text=True
        )
        self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))

    def declared_functions(self):
        headers = sorted(self.prefix.glob("include/quiesce/*.h"))
        text = run(CC, "-E", "-P", f"-I{self.prefix}/include", *headers)
        names = set(re.findall(r"\b(qs_\w+)\((?!\*)", text))
        self.assertIn("qs_worker_open", names)
        return names

    def symbols(self, library, *options):
        listing = run("nm", "--defined-only", "--extern-only", *options, self.installed(library))
        return set(re.findall(r"^\w+ \w (\S+)$", listing, re.MULTILINE))

    def test_version_script_lists_what_the_headers_declare(self):
        listed = set(re.findall(r"(\w+);", (ROOT / "abi" / "quiesce.map").read_text()))
        self.assertEqual(listed, self.declared_functions(), "run: make abi-baseline")

    def test_shared_library_exports_the_api_alone_under_the_listed_versions(self):
        nodes = dict(re.findall(r"(\S+) \{([^}]*)", (ROOT / "abi" / "quiesce.map").read_text()))
        expected = {
            f"{name}@@{node}" for node in nodes for name in re.findall(r"(\w+);", nodes[node])
        }
        self.assertIn("qs_version@@QUIESCE_1.0", expected)
        self.assertEqual(self.symbols("libquiesce.so", "--dynamic") - set(nodes), expected)

    def test_static_library_is_machine_code_and_exports_the_api_alone(self):
        self.assertEqual(self.symbols("libquiesce.a"), self.declared_functions())
        self.assertNotIn(".gnu.lto_", run("readelf", "--sections", "--wide", self.installed("*.a")))

    def test_every_function_links_from_cplusplus(self):
        uses = "".join(f"auto use_{name} = {name};\n" for name in self.declared_functions())
        source, program = self.folder / "user.cpp", self.folder / "user"
        source.write_text(f"#include <quiesce/quiesce.h>\n{uses}int main() {{}}\n")
        compiler = [os.environ.get("CXX", "c++"), "-std=c++17", f"-I{self.prefix}/include"]
        run(*compiler, source, self.installed("libquiesce.so"), "-o", program)
        run(program, **self.on_library_path())

    def rendered(self, page):
        command = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=500n", self.installed(page)]
        result = subprocess.run(command, capture_output=True, text=True, check=True)
        self.assertEqual(result.stderr, "")
        return " ".join(result.stdout.split())

    def commands(self):
        """The options of each command. The table's source says how many there must be."""
        names = re.findall(r"^  ([a-z]+(?: [a-z]+)?) ", run(self.program, "--help"), re.MULTILINE)
        table = set(re.findall(r"&\w+_command\b", (ROOT / "cli" / "main.c").read_text()))
        self.assertEqual(len(names), len(table))
        helps = {name: run(self.program, *name.split(), "--help") for name in names}
        return {name: re.findall(r"^  (--.*)\n +(.*)", text, re.M) for name, text in helps.items()}

    def test_manual_has_every_command_and_option(self):
        page, _, shared = self.rendered("quiesce.1").partition("OPTIONS OF EVERY COMMAND")
        for command, options in self.commands().items():
            (section,) = re.findall(rf" quiesce {command} .*", page.partition("COMMANDS")[2])
            for form, meaning in options:
                self.assertIn(f"{form} {meaning}", section + shared)
        self.assertIn("shm://NAME", self.rendered("quiesce.7"))

    def test_plugins_manual_has_every_parameter(self):
        text = run("nbdkit", self.installed("nbdkit-quiesce-plugin.so"), "--help")
        pattern = r"\b[a-z-]+=[A-Z]+\b"
        page = self.rendered("nbdkit-quiesce-plugin.1")
        own = text.rpartition("nbdkit-quiesce-plugin.so")[2]
        self.assertEqual(set(re.findall(pattern, page)), set(re.findall(pattern, own)))

    def test_providers_manual_has_every_parameter(self):
        folder = self.installed("libquiesce-fi.so").parent
        listing = run("fi_info", "-g", "QUIESCE", FI_PROVIDER_PATH=folder)
        pattern = r"FI_QUIESCE_\w+"
        page = self.rendered("fi_quiesce.7")
        self.assertEqual(set(re.findall(pattern, page)), set(re.findall(pattern, listing)))

    def complete(self, line):
        script = self.installed("completions/quiesce")
        path = f"{self.program.parent}:{os.environ['PATH']}"
        return set(run("bash", "-c", COMPLETE, "-", script, f"quiesce {line}", PATH=path).split())

    def test_completion_offers_every_command_and_option(self):
        for command, options in self.commands().items():
            self.assertIn(command.split()[-1], self.complete(command[:-1]))
            self.assertEqual(
                self.complete(f"{command} -"), {form.split()[0] for form, _ in options}
            )

    def test_completion_knows_values_and_operands(self):
        for line, expected in {
            "perf ": {"serve", "run"},
            "perf run a:1 --memory ": {"pool", "heap"},
            "perf run --memory=h": {"heap"},
            "send ": set(),
            "send --timeout 5s ": set(),
            "send --json tcp://a:1 ": {"FILES"},
            "send --key-file ": {"FILES"},
            "nonsense ": set(),
        }.items():
            self.assertEqual(self.complete(line), expected, line)


if __name__ == "__main__":
    unittest.main()
