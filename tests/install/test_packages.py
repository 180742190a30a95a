"""The slow ways to get Quiesce: the packages in build/packages, and git's latest commit.

Nothing is installed on this machine. The packages are unpacked in a temporary folder.
"""

import json
import re
import sys
import unittest
import zipfile
from pathlib import Path

from install_harness import ROOT, InFolder, UsersOfPrefix, copy_sources, run

PACKAGES = ROOT / "build" / "packages"
OLDEST_PYTHON, NEWEST_PYTHON = "3.11", "3.15"
USER = ROOT / "tests" / "install" / "wheel_user.py"
# Those in tests/python that need only the standard library.
SUITES = [
    *["test_python_calls", "test_python_cancels", "test_python_channels", "test_python_closing"],
    *["test_python_endings", "test_python_restarts", "test_python_serving"],
]
DEPENDS = {
    "libquiesce1": {"libc6", "libibverbs1", "librdmacm1", "libssl3", "liburing2"},
    "libquiesce-dev": {
        "libquiesce1",
        "libibverbs-dev",
        "librdmacm-dev",
        "libssl-dev",
        "liburing-dev",
    },
    "quiesce": {"libquiesce1", "libcjson1", "libmicrohttpd12", "libsystemd0"},
    "nbdkit-plugin-quiesce": {"libquiesce1", "nbdkit"},
    "libfabric-provider-quiesce": {"libquiesce1", "libfabric1"},
}


class DebianPackages(UsersOfPrefix, InFolder):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        for package in PACKAGES.glob("*.deb"):
            run("dpkg-deb", "--extract", package, cls.folder / "root")
        cls.prefix = cls.folder / "root" / "usr"

    def test_program_moves_a_file(self):
        self.assert_program_moves_a_file(**self.on_library_path())

    def test_each_depends_on_what_it_needs(self):
        for name, needs in DEPENDS.items():
            (package,) = PACKAGES.glob(f"{name}_*.deb")
            field = run("dpkg-deb", "--field", package, "Depends")
            # Some releases put a suffix on libraries' names.
            found = {word.removesuffix("t64") for word in re.findall(r"[\w.-]+", field)}
            self.assertLessEqual(needs, found, name)

    def test_services_get_a_user_and_options_and_do_not_start(self):
        (package,) = PACKAGES.glob("quiesce_*.deb")
        script = run("dpkg-deb", "--info", package, "postinst")
        self.assertIn("systemd-sysusers", script)
        self.assertNotRegex(script, r"_dh_action=start|invoke start")
        self.assertIn("/etc/quiesce/cache.env", run("dpkg-deb", "--info", package, "conffiles"))
        for unit in ("quiesce-cache.service", "quiesce-volume@.service"):
            text = (self.prefix.parent / "lib" / "systemd" / "system" / unit).read_text()
            self.assertIn("ExecStart=/usr/bin/quiesce ", text)

    def test_apt_can_install_them(self):
        plan = run("apt-get", "--simulate", "--reinstall", "install", *PACKAGES.glob("*.deb"))
        for name in DEPENDS:
            self.assertIn(f"Inst {name} ", plan)


def find_python(version):
    folder = run(ROOT / "scripts" / "find-tool", f"python{version.replace('.', '')}", timeout=900)
    return Path(folder.strip(), "bin", f"python{version}")


def install(wheel, python, environment, run=run):
    run(python, "-m", "venv", environment)
    run(environment / "bin" / "pip", "--isolated", "install", "--no-index", wheel)


class WheelWithOnlyLibc:
    """Tests for an InFolder. They see libc, one Python, the wheel and the tests, and no more."""

    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        cls.python = find_python(cls.version)
        (wheel,) = PACKAGES.glob("*.whl")
        install(wheel, cls.python, cls.folder / "environment", cls.run_apart)

    @classmethod
    def run_apart(cls, *command):
        libc = re.findall(r"(?m)^.*/(?:ld-|lib)[^/]*\.so\.\d$", run("dpkg", "--listfiles", "libc6"))
        visible = [*libc, cls.python.parents[1], PACKAGES, ROOT / "tests"]
        return run(
            *["bwrap", "--unshare-all", "--die-with-parent", "--proc", "/proc", "--dev", "/dev"],
            *["--tmpfs", "/tmp", "--bind", cls.folder, cls.folder, "--chdir", cls.folder],
            *(word for path in visible for word in ("--ro-bind", path, path)),
            *["--clearenv", "--setenv", "PATH", cls.folder / "environment" / "bin"],
            *["--setenv", "PYTHONPATH", ROOT / "tests" / "python", *command],
            timeout=600,
        )

    def test_package_and_program_serve_a_user(self):
        run(
            *["openssl", "req", "-x509", "-newkey", "ed25519", "-noenc", "-subj", "/CN=test"],
            *["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", self.folder / "key.pem"],
            *["-out", self.folder / "certificate.pem"],
        )
        self.run_apart("python", "-B", USER)

    def test_package_passes_its_own_tests(self):
        self.run_apart("python", "-B", "-m", "unittest", *SUITES)


class WheelOnOldestPython(WheelWithOnlyLibc, InFolder):
    version = OLDEST_PYTHON


class WheelOnNewestPython(WheelWithOnlyLibc, InFolder):
    version = NEWEST_PYTHON


class Wheel(InFolder):
    def setUp(self):
        (self.wheel,) = PACKAGES.glob("*.whl")

    def test_tags_promise_the_oldest_python_and_any_distribution(self):
        self.assertIn(f"-cp{OLDEST_PYTHON.replace('.', '')}-abi3-manylinux_", self.wheel.name)

    def test_each_bundled_library_has_its_licence(self):
        with zipfile.ZipFile(self.wheel) as archive:
            names = "\n".join(archive.namelist())
        libraries = re.findall(r"(?m)^quiesce\.libs/(.*)-\w{8}(\.so.*)$", names)
        self.assertIn("libcrypto", dict(libraries))
        for stem, suffix in libraries:
            package = run("dpkg", "--search", f"*/{stem}{suffix}").partition(":")[0]
            self.assertIn(f"/licenses/bundled/{package}.copyright", names)
        self.assertIn("/licenses/bundled/LGPL-2.1", names)

    def test_rdma_works_through_the_systems_libraries(self):
        programs = self.folder / "environment" / "bin"
        install(self.wheel, sys.executable, programs.parent)
        both = ["sh", "-c", '"$0/python" -B "$1" && "$0/quiesce" info --json', programs]
        tests = ROOT / "tests"
        command = [tests / "guest" / "with-verbs", *both, tests / "python" / "test_verbs.py"]
        report = json.loads(run(*command, timeout=660, PYTHONPATH=""))
        self.assertTrue(report["transports"]["rdma"]["usable"], report)


class WheelFromLaterHeaders(InFolder):
    def check_on_oldest_python(self, version):
        folder = self.folder / version
        copy_sources(folder)
        pip = [find_python(version), "-m", "pip"]
        run(*pip, "wheel", "--no-deps", "--wheel-dir", folder, folder, timeout=900)
        (wheel,) = folder.glob("*.whl")
        install(wheel, find_python(OLDEST_PYTHON), folder / "environment")
        python = [folder / "environment" / "bin" / "python", "-B"]
        run(*python, USER, "StableAbi", PYTHONPATH="")
        run(*python, "-m", "unittest", *SUITES, timeout=600, PYTHONPATH=ROOT / "tests" / "python")

    def test_headers_that_take_none_as_immortal(self):
        self.check_on_oldest_python("3.12")

    def test_newest_headers(self):
        self.check_on_oldest_python(NEWEST_PYTHON)


class FetchContent(InFolder):
    def test_hello_builds_from_a_git_url(self):
        commit = run("git", "-C", ROOT, "rev-parse", "HEAD").strip()
        finding = f"""
        include(FetchContent)
        FetchContent_Declare(Quiesce GIT_REPOSITORY "file://{ROOT}" GIT_TAG {commit})
        FetchContent_MakeAvailable(Quiesce)
        """
        self.assert_cmake_builds_hello(finding, self.folder)


if __name__ == "__main__":
    unittest.main()
