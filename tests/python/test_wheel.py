"""The package builds from a git URL into a wheel, which serves a clean virtual environment."""

import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy

from tests.install.install_harness import ROOT, copy_sources

ENVIRONMENT = {
    name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))
}
PIP = [sys.executable, "-m", "pip", "--isolated", "--no-cache-dir", "--disable-pip-version-check"]
USER = """
import quiesce
async def use(worker: quiesce.Worker) -> None:
    blocks: quiesce.Blocks = worker.cache("shm://a").exists([b"key"], timeout=1)
    size: str = (await worker.recv_async(1)).size
"""


def attempt(*command, folder=None, **variables):
    return subprocess.run(
        command,
        cwd=folder,
        env=ENVIRONMENT | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=400,
    )


def run(*command, folder=None):
    result = attempt(*command, folder=folder)
    assert result.returncode == 0, f"{command} gave {result.returncode}:\n{result.stdout}"
    return result.stdout


def commit_working_tree(repository):
    """What is tested is the tree as it stands, whether or not that is committed, or in git."""
    copy_sources(repository)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Test"]):
        run(*git, *arguments, folder=repository)


class Wheel(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.repository = cls.folder / "repository"
        commit_working_tree(cls.repository)
        options = ["--no-build-isolation", "--no-index", "--no-deps", "--wheel-dir", cls.folder]
        run(*PIP, "wheel", *options, f"git+file://{cls.repository}")
        (cls.wheel,) = cls.folder.glob("*.whl")
        environment = cls.folder / "environment"
        run(sys.executable, "-m", "venv", "--without-pip", environment)
        cls.python = environment / "bin" / "python"
        run(*PIP, "--python", cls.python, "install", "--no-index", cls.wheel)
        (cls.extension,) = environment.glob("lib/*/site-packages/quiesce/_native.abi3.so")
        # The example needs NumPy, and gets nothing else of the system's.
        (cls.extension.parents[1] / "numpy").symlink_to(Path(numpy.__file__).parent)

    def test_example_shares_pages(self):
        output = run(self.python, ROOT / "examples" / "kv_cache.py", folder=self.folder)
        self.assertIn("fetched 12 pages, computed 6\nevery page is right", output)

    def test_wheel_is_abi3_and_has_the_librarys_version(self):
        show = "import quiesce; print(quiesce.__version__)"
        version = run(self.python, "-c", show, folder=self.folder).strip()
        self.assertTrue(self.wheel.name.startswith(f"quiesce-{version}-cp311-abi3-"), self.wheel)

    def test_program_is_installed(self):
        self.assertIn("shm   usable", run(self.python.with_name("quiesce"), "info"))

    def test_library_is_inside_and_hidden(self):
        self.assertNotRegex(run("ldd", self.extension), "libquiesce|libibverbs|librdmacm")
        symbols = run("nm", "--dynamic", "--defined-only", "--just-symbols", self.extension)
        self.assertEqual(symbols.split(), ["PyInit__native"])

    def test_type_checker_sees_both_forms(self):
        options = ["--python-executable", self.python, "--cache-dir", os.devnull, "-c", USER]
        findings = attempt(sys.executable, "-m", "mypy", *options, folder=self.folder).stdout
        self.assertRegex(findings, r'^<string>:5: .*type "int".*\nFound 1 error')

    def test_missing_headers_are_named(self):
        hidden = {"PKG_CONFIG_LIBDIR": os.devnull, "PKG_CONFIG_PATH": ""}
        result = attempt(sys.executable, "setup.py", "build_ext", folder=self.repository, **hidden)
        self.assertNotEqual(result.returncode, 0)
        self.assertIn("apt-get install libibverbs-dev librdmacm-dev liburing-dev", result.stdout)


if __name__ == "__main__":
    unittest.main()
