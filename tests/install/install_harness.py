"""What a user does with an installed Quiesce, wherever it came from."""

import os
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
HELLO = ROOT / "examples" / "hello.c"
CMAKE = os.environ.get("CMAKE", "cmake")
CC = os.environ.get("CC", "cc")
CONSUMER = """
cmake_minimum_required(VERSION 3.21)
project(Hello C)
{finding}
add_executable(shared "{hello}")
target_link_libraries(shared PRIVATE Quiesce::quiesce)
add_executable(static "{hello}")
target_link_libraries(static PRIVATE Quiesce::quiesce-static)
"""


def run(*command, timeout=120, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=timeout
    )
    if result.returncode != 0:
        raise AssertionError(f"{command} gave {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


def copy_sources(folder):
    """Copies what pip builds from, set to build with no optimisation, which is far quicker."""
    for name in ("cli", "docs", "include", "python", "src"):
        shutil.copytree(ROOT / name, folder / name)
    for name in (".gitignore", "MANIFEST.in", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, folder)
    (folder / "setup.cfg").write_text("[build_ext]\ndebug = 1\n")


class InFolder(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve()

    def assert_says_hello(self, program, library_under=None, **variables):
        libraries = run("ldd", program, **variables)
        if library_under:
            self.assertIn(f"libquiesce.so.1 => {library_under}/", libraries)
        else:
            self.assertNotIn("libquiesce", libraries)
        self.assertIn('received "hello"', run(program, **variables))

    def assert_cmake_builds_hello(self, finding, library_under, *options):
        source = Path(tempfile.mkdtemp(dir=self.folder))
        build = source / "build"
        (source / "CMakeLists.txt").write_text(CONSUMER.format(finding=finding, hello=HELLO))
        run(CMAKE, "-G", "Ninja", "-S", source, "-B", build, *options)
        run(CMAKE, "--build", build, timeout=900)
        self.assert_says_hello(build / "shared", library_under)
        self.assert_says_hello(build / "static")


class UsersOfPrefix:
    """Tests for an InFolder that has an installed tree at `prefix`."""

    def installed(self, name):
        (path,) = self.prefix.rglob(name)
        return path

    def on_library_path(self):
        return {"LD_LIBRARY_PATH": self.installed("libquiesce.so").parent}

    def compile_hello(self, name, *options, linking=()):
        search = self.installed("quiesce.pc").parent
        flags = run("pkg-config", *options, "--cflags", "--libs", "quiesce", PKG_CONFIG_PATH=search)
        run(CC, HELLO, "-o", self.folder / name, *linking, *shlex.split(flags))
        return self.folder / name

    def test_hello_builds_with_pkg_config(self):
        self.assert_says_hello(self.compile_hello("shared"), self.prefix, **self.on_library_path())

    def test_hello_links_statically_with_no_link_time_optimisation(self):
        hello = self.compile_hello("static", "--static", linking=["-static", "-fno-lto"])
        self.assertIn('received "hello"', run(hello))

    def test_hello_builds_with_cmake(self):
        finding = "find_package(Quiesce 1.0 CONFIG REQUIRED)"
        self.assert_cmake_builds_hello(finding, self.prefix, f"-DCMAKE_PREFIX_PATH={self.prefix}")

    def test_plugin_and_provider_load(self):
        variables = self.on_library_path()
        plugin = self.installed("nbdkit-quiesce-plugin.so")
        self.assertIn("name=quiesce\n", run("nbdkit", plugin, "--dump-plugin", **variables))
        variables["FI_PROVIDER_PATH"] = self.installed("libquiesce-fi.so").parent
        self.assertIn("provider: quiesce\n", run("fi_info", "-p", "quiesce", **variables))

    def assert_program_moves_a_file(self, **variables):
        program, copy = self.prefix / "bin" / "quiesce", self.folder / "copy"
        self.assertIn(f"libquiesce.so.1 => {self.prefix}/", run("ldd", program, **variables))
        command = [program, "recv", "tcp://127.0.0.1:0", copy]
        pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL}
        with subprocess.Popen(command, env=os.environ | variables, text=True, **pipes) as receiver:
            try:
                address = receiver.stderr.readline().removeprefix("listening on ").strip()
                run(program, "send", address, program, **variables)
                self.assertEqual(receiver.wait(30), 0)
            finally:
                receiver.kill()
        self.assertEqual(copy.read_bytes(), program.read_bytes())
