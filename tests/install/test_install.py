"""An installed tree, moved after its installation, serves its users with no help from the build."""

import os
import shlex
import subprocess
import tempfile
import unittest
from pathlib import Path

HELLO = Path(__file__).resolve().parents[2] / "examples" / "hello.c"
CMAKE = os.environ["CMAKE"]
CONSUMER = f"""
cmake_minimum_required(VERSION 3.21)
project(Hello C)
find_package(Quiesce CONFIG REQUIRED)
add_executable(hello "{HELLO}")
target_link_libraries(hello PRIVATE Quiesce::quiesce)
"""


def run(*command, **variables):
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )
    if result.returncode != 0:
        raise AssertionError(f"{command} gave {result.returncode}:\n{result.stdout}{result.stderr}")
    return result.stdout


class InstalledTree(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve()
        first = cls.folder / "first"
        run(CMAKE, "--install", os.environ["QUIESCE_BUILD_DIR"], "--prefix", first)
        cls.prefix = first.rename(cls.folder / "moved")

    def assert_runs_on_installed_library(self, program, *arguments):
        self.assertIn(f"=> {self.prefix}/", run("ldd", program))
        run(program, *arguments)

    def test_program_runs(self):
        self.assert_runs_on_installed_library(self.prefix / "bin" / "quiesce", "info")

    def test_hello_builds_with_pkg_config(self):
        (description,) = self.prefix.rglob("quiesce.pc")
        search = {"PKG_CONFIG_PATH": str(description.parent)}
        flags = shlex.split(run("pkg-config", "--cflags", "--libs", "quiesce", **search))
        libraries = run("pkg-config", "--variable=libdir", "quiesce", **search).strip()
        hello = self.folder / "hello"
        run(os.environ["CC"], HELLO, "-o", hello, *flags, f"-Wl,-rpath,{libraries}")
        self.assert_runs_on_installed_library(hello)

    def test_hello_builds_with_cmake(self):
        source = self.folder / "consumer"
        build = source / "build"
        source.mkdir()
        (source / "CMakeLists.txt").write_text(CONSUMER)
        run(CMAKE, "-G", "Ninja", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={self.prefix}")
        run(CMAKE, "--build", build)
        self.assert_runs_on_installed_library(build / "hello")


if __name__ == "__main__":
    unittest.main()
