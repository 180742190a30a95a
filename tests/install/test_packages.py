"""The slow ways to get Quiesce: the packages in build/packages, and git's latest commit.

Nothing is installed on this machine. The packages are unpacked in a temporary folder.
"""

import re
import sys
import unittest

from install_harness import ROOT, InFolder, UsersOfPrefix, run

PACKAGES = ROOT / "build" / "packages"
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


class Wheel(InFolder):
    def test_wheel_imports(self):
        (wheel,) = PACKAGES.glob("*.whl")
        run(sys.executable, "-m", "zipfile", "--extract", wheel, self.folder)
        show = "import quiesce; print(quiesce.__version__)"
        version = run(sys.executable, "-P", "-c", show, PYTHONPATH=self.folder).strip()
        self.assertTrue(wheel.name.startswith(f"quiesce-{version}-"), wheel)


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
