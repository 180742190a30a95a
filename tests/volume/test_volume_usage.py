"""Wrong usage of `quiesce volume serve` and of the plugin, and keys."""

import os
import resource
import unittest

from cli_harness import MIB, TCP, shm
from volume_harness import VolumeTest


class Usage(VolumeTest):
    def setUp(self):
        super().setUp()
        self.make_image(MIB)

    def plugin_fails(self, pattern, *parameters):
        self.assertRegex(self.finish(self.start_nbdkit(*parameters), 1)[1], pattern)

    def test_the_server_names_each_mistake(self):
        os.mkfifo(self.folder / "fifo")
        cases = [
            ((TCP,), "FILE is missing", 2),
            ((TCP, "-"), "FILE cannot be '-'", 2),
            ((TCP, self.folder / "absent"), "absent: No such file.*truncate", 1),
            ((TCP, self.folder), "regular file or a block device", 1),
            ((TCP, self.folder / "fifo"), "regular file or a block device", 1),
            ((TCP, self.image, "--id", "a/b"), "'a/b' cannot be a volume's id", 1),
            (
                (TCP, self.image, "--state-dir", "absent"),
                "'absent' as the state folder: No such",
                1,
            ),
            (("nonsense", self.image), "nonsense", 2),
        ]
        for words, pattern, status in cases:
            with self.subTest(words):
                self.fails(self.start("volume", "serve", *words), pattern, status)

    def test_an_image_has_one_writer_and_any_readers(self):
        self.serve(shm(), "--json")
        second = ("volume", "serve", shm(), self.image, "--timeout", "20ms")
        self.fails(self.start(*second), "busy; stop the other server")
        self.listen(*second, "--read-only")
        self.server.terminate()
        expected = {"id": self.id, "lane_failures": 0, "refused_lanes": 0}
        self.assertEqual(self.reports(self.server), expected)

    def test_the_plugin_names_each_mistake(self):
        address = f"address={shm()}"
        self.plugin_fails("address= is missing")
        self.plugin_fails("nonsense", "address=nonsense")
        self.plugin_fails("'speed' is not a parameter", address, "speed=1")
        self.plugin_fails("boolean", address, "take-over=perhaps")
        self.plugin_fails("read-only client cannot take over", address, "take-over=1", "-r")
        self.plugin_fails("cannot be a client's label", address, "label=")
        self.plugin_fails("absent", address, "key-file=absent")
        self.plugin_fails("cannot connect", address, "timeout=20ms")
        for time in ("", "soon", "0", "-1s", "1e3", "5 parsecs", "9000h"):
            self.plugin_fails("timeout= takes a time", address, f"timeout={time}")

    def test_the_plugin_insists_on_an_id(self):
        self.serve(shm(), "--id", "vol-a")
        self.assertEqual(self.id, "vol-a")
        self.plugin_fails("has the volume vol-a, not vol-b", self.address, "id=vol-b", "timeout=.5")
        self.attach("id=vol-a", "timeout=1m30s")

    def test_the_plugin_raises_its_limit_on_open_files(self):
        self.serve(shm())
        self.attach(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (40, 400)))
        self.assertEqual(resource.prlimit(self.nbdkit.pid, resource.RLIMIT_NOFILE), (400, 400))

    def test_the_plugin_gives_up_on_another_kind_of_server(self):
        address = self.listen("soak", "serve", shm())[1]
        self.plugin_fails("is a volume server|cannot connect", address, "timeout=200ms")

    def test_the_plugin_takes_a_key_from_its_parameter_before_the_variable(self):
        self.serve(TCP, "--key-file", self.file_of(b"0123456789abcdef", "key"))
        self.plugin_fails("key", self.address)
        self.environment["QUIESCE_KEY_FILE"] = "key"
        self.file_of(b"fedcba9876543210", "other")
        self.plugin_fails("key", self.address, "key-file=other")
        self.attach()
        self.assertEqual(self.size(), MIB)


if __name__ == "__main__":
    unittest.main()
