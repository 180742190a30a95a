"""Parameters, keys, and metadata that is damaged."""

import os
import re
import tempfile
import unittest
from pathlib import Path
from unittest import mock

from nixl_harness import Agent, AgentTest, OverTcp, Place, api, reports

DEFAULTS = {"address": "127.0.0.1:0", "key_file": "", "no_auth": "false", "timeout_ms": "30000"}
GRANT_BYTES = 48


class Parameters(OverTcp, AgentTest):
    def key_file(self, letter):
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "key"
        path.write_text(32 * letter)
        return str(path)

    def check_write(self, ours, theirs):
        source, end = ours.allocate(64, 1), theirs.allocate(64)
        ours.load(theirs.metadata())
        ours.move("WRITE", source, end, theirs.name)
        self.assertTrue(theirs.holds(end, 1))

    def test_defaults_keep_to_this_machine(self):
        ours, theirs = Agent("here"), Agent("there")
        self.assertEqual(ours.nixl.get_plugin_params("QUIESCE"), DEFAULTS)
        self.assertEqual(ours.nixl.get_backend_params("QUIESCE"), DEFAULTS)
        self.assertIn(b" 127.0.0.1:", ours.metadata())
        self.check_write(ours, theirs)

    def test_a_variable_gives_the_default_and_a_parameter_overrides_it(self):
        with mock.patch.dict(os.environ, QUIESCE_NIXL_ADDRESS="shm://from-variable"):
            agent = api.nixl_agent("as vLLM does", api.nixl_agent_config(backends=["QUIESCE"]))
            self.assertIn(b"shm://from-variable", agent.get_agent_metadata())
            self.assertIn(b"shm://given", self.here(address="shm://given").metadata())

    def test_bad_values(self):
        for name, value, cause in (
            *(("timeout_ms", bad, "whole milliseconds") for bad in ("", "0", "-1", "1s", 30 * "9")),
            ("no_auth", "perhaps", "true or false"),
            ("address", "udp://127.0.0.1:0", "cannot listen on 'udp"),
            ("key_file", "/no/such/key", "/no/such/key"),
        ):
            with self.subTest(value), self.refused("Backend", cause):
                self.here(**{name: value})

    def test_an_unknown_parameter_is_reported(self):
        with reports() as written:
            self.here(timeout="5")
            self.assertIn("unknown parameter 'timeout'", written())

    def test_other_machines_need_a_key_or_no_auth(self):
        with self.refused("Backend", "set key_file, or no_auth"):
            self.here(address="0.0.0.0:0")
        self.check_write(self.here(), self.here("open", address="0.0.0.0:0", no_auth="true"))
        key = self.key_file("a")
        self.check_write(self.here(key_file=key), self.there(address="0.0.0.0:0", key_file=key))

    def test_a_wrong_key_is_refused_each_time(self):
        ours, theirs = (
            self.here(key_file=self.key_file("a")),
            self.there(key_file=self.key_file("b")),
        )
        for _ in range(2):
            with self.refused("NotAllowed", "key"):
                self.check_write(ours, theirs)

    def test_memory_that_cannot_be_registered(self):
        ours = self.here()
        with self.refused("Backend", "cannot register"):
            ours.register(Place(0, 4096))
        with self.refused("Backend", "only DRAM and VRAM"):
            ours.nixl.register_memory([(0, 4096, 0, "")], "FILE", backends=["QUIESCE"])


class Metadata(OverTcp, AgentTest):
    def setUp(self):
        self.ours, self.theirs = self.here(), self.here("there")
        self.source, self.end = self.ours.allocate(4321, 1), self.theirs.allocate(4321)
        self.metadata = self.theirs.metadata()

    def check_sound_metadata_still_loads(self):
        self.ours.load(self.metadata)
        self.ours.move("WRITE", self.source, self.end, "there")
        self.assertTrue(self.theirs.holds(self.end, 1))

    def test_damaged_contact(self):
        """Each change keeps the size, so that NIXL's own framing holds."""
        for old, new, cause in (
            (b"nixl/1", b"nixl/2", "another version"),
            (b"(?<=nixl/1 ).", b"x", "damaged"),
            (b" tcp", b"_tcp", "damaged"),
            (b"tcp:", b"tcp\0", "damaged"),
            (b"tcp:", b"\x1b[m:", "cannot connect to agent 'there'"),
        ):
            with self.subTest(new), self.refused("InvalidParam", cause):
                self.ours.load(re.sub(old, new, self.metadata, count=1))
        self.check_sound_metadata_still_loads()

    def test_damaged_grant(self):
        size = self.end.size.to_bytes(8, "little")
        start = self.metadata.index(self.end.address.to_bytes(8, "little") + size) + 24
        blank = self.metadata[:start] + bytes(GRANT_BYTES) + self.metadata[start + GRANT_BYTES :]
        larger = self.metadata.replace(size, (1 << 20).to_bytes(8, "little"), 1)
        for damaged in (blank, larger):
            with self.refused("InvalidParam", "the metadata for .* is damaged"):
                self.ours.load(damaged)
        self.check_sound_metadata_still_loads()


if __name__ == "__main__":
    unittest.main()
