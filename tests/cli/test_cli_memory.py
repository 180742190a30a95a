"""A cache node that cannot fit is refused. The cgroups here are plain folders."""

import os
import subprocess
import unittest

from cli_harness import MIB, PROGRAM, TCP, Process, ProgramTest, read_line

UNLIMITED_V1 = 9223372036854771712
# Files are bound over the process's own, in a mount namespace that it alone has.
BIND = 'for name in cgroup mountinfo; do mount -n --bind $name /proc/$$/$name; done; exec "$@"'


class Memory(ProgramTest):
    def make_groups(self, version: int, group: str, files: dict[str, object], root: str) -> None:
        mount = self.folder / "c groups"
        for name, value in files.items():
            (mount / name).parent.mkdir(parents=True, exist_ok=True)
            (mount / name).write_text(f"{value}\n")
        kind = "cgroup2 cgroup2 rw" if version == 2 else "cgroup cgroup rw,cpu,memory"
        escaped = str(mount).replace(" ", "\\040")
        (self.folder / "mountinfo").write_text(
            f"1 0 8:1 / / rw - ext4 /dev/sda rw\n2 1 0:9 {root} {escaped} rw shared:1 - {kind}\n"
        )
        own = f"0::{group}" if version == 2 else f"4:cpu,memory:{group}\n0::/"
        (self.folder / "cgroup").write_text(f"5:pids:/other\n{own}\n")

    def serve(self, memory: str) -> Process:
        user = [] if os.geteuid() == 0 else ["--map-root-user"]
        node = [PROGRAM, "cache", "serve", TCP, "--memory", memory]
        process = self.enterContext(
            subprocess.Popen(
                ["unshare", *user, "--mount", "sh", "-ec", BIND, "sh", *node],
                cwd=self.folder,
                env=self.environment,
                stderr=subprocess.PIPE,
            )
        )
        self.addCleanup(process.kill)
        return process

    def assert_limit_is_64_mib(self, file: str) -> None:
        for memory in ("256MiB", "64MiB"):
            node = self.serve(memory)
            self.assertRegex(read_line(node), f"memory limit is 64 MiB.*or raise .*/{file}$")
            self.finish(node, 1)
        self.assertIn("listening on", read_line(self.serve("16MiB")))

    def test_version_2(self) -> None:
        files = {"a/memory.max": 99 * MIB, "a/b/memory.max": 64 * MIB, "c/memory.max": MIB}
        self.make_groups(2, "/a/b", files, "/")
        self.assert_limit_is_64_mib("a/b/memory.max")

    def test_an_ancestor(self) -> None:
        self.make_groups(2, "/a/b", {"a/memory.max": 64 * MIB, "a/b/memory.max": "max"}, "/")
        self.assert_limit_is_64_mib("a/memory.max")

    def test_a_container_with_a_limit_that_throttles(self) -> None:
        self.make_groups(2, "/", {"memory.max": "max", "memory.high": 64 * MIB}, "/")
        self.assert_limit_is_64_mib("memory.high")

    def test_version_1(self) -> None:
        files = {"a/memory.limit_in_bytes": 64 * MIB, "a/b/memory.limit_in_bytes": UNLIMITED_V1}
        self.make_groups(1, "/docker/a/b", files, "/docker")
        self.assert_limit_is_64_mib("a/memory.limit_in_bytes")

    def test_a_hidden_ancestor_in_version_1(self) -> None:
        files = {
            "memory.limit_in_bytes": UNLIMITED_V1,
            "memory.stat": f"cache 0\nhierarchical_memory_limit {64 * MIB}",
        }
        self.make_groups(1, "/pod/a", files, "/pod/a")
        self.assert_limit_is_64_mib("memory.stat")


if __name__ == "__main__":
    unittest.main()
