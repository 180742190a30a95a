"""The guest reports a command faithfully: if it did not, every test on verbs could pass unseen."""

import os
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

HERE = Path(__file__).resolve().parent


def run_in_guest(*command, **variables):
    return subprocess.run(
        [HERE / "run", *command],
        cwd=HERE,
        env=os.environ | variables,
        capture_output=True,
        text=True,
    )


class Guest(unittest.TestCase):
    def test_arguments_variables_output_and_status_cross(self):
        words = ["two words", "it's", "", "$HOME *", "two\nlines"]
        script = 'printf "[%s]" "$@" "$CI" "$ASAN_OPTIONS" "$PWD"; echo complaint >&2; exit 7'
        result = run_in_guest("sh", "-c", script, "sh", *words, CI="true", ASAN_OPTIONS="a=1 b=2")
        self.assertEqual(result.returncode, 7, result.stderr)
        expected = [*words, "true", "a=1 b=2", HERE]
        self.assertEqual(result.stdout, "".join(f"[{word}]" for word in expected))
        self.assertIn("complaint\n", result.stderr)

    def test_with_verbs_takes_a_local_device_and_hides_its_links(self):
        # Seen from inside the guest, its devices are local ones.
        result = run_in_guest("./with-verbs", "env")
        self.assertIn("QUIESCE_TEST_RDMA_HOST=192.0.2.1\n", result.stdout, result.stderr)
        self.assertIn("QUIESCE_TEST_RDMA_HOST2=198.51.100.1\n", result.stdout)
        self.assertNotIn("_LINK", result.stdout)

    def test_a_guest_boots_again_only_if_it_died_before_the_command(self):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        emulator = folder / "qemu-system-x86_64"
        second_boot = f'test -e "$0.booted" && exec {shutil.which(emulator.name)} "$@"'
        emulator.write_text(f'#!/bin/sh\n{second_boot}\ntouch "$0.booted"\n')
        emulator.chmod(0o755)
        crash = "echo ran; sync; echo b >/proc/sysrq-trigger"
        result = run_in_guest("sh", "-c", crash, PATH=f"{folder}:{os.environ['PATH']}")
        self.assertEqual((result.returncode, result.stdout), (125, "ran\n"), result.stderr)

    def test_a_command_that_hangs_fails(self):
        result = run_in_guest("sleep", "infinity", QUIESCE_GUEST_TIMEOUT_S="1")
        self.assertEqual(result.returncode, 124, result.stderr)


if __name__ == "__main__":
    unittest.main()
