"""Help, wrong usage, info, and keys."""

import re
import resource
import unittest

from cli_harness import MIB, TCP, ProgramTest, both_transports, host_and_port, limited

COMMANDS = ["info", "keygen", "send", "recv", "perf serve", "perf run", "soak serve", "soak run"]
COMMANDS += ["cache serve", "cache put", "cache get", "cache delete", "cache stat"]


class Usage(ProgramTest):
    def test_help_covers_every_command(self) -> None:
        overview = self.succeeds(self.start("--help")).decode()
        for command in COMMANDS:
            self.assertIn(f"  {command} ", overview)
            text = self.succeeds(self.start(*command.split(), "--help")).decode()
            self.assertIn(f"Usage: quiesce {command}", text)
            self.assertIn("--timeout TIME", text)

    def test_version(self) -> None:
        self.assertRegex(self.succeeds(self.start("--version")), rb"^quiesce \d+\.\d+\.\d+\n$")

    def test_wrong_usage_exits_2_and_names_the_mistake(self) -> None:
        cases = {
            "": "command is missing",
            "fly": "'fly' is not a command",
            "perf": "'perf' is not a command",
            "perf walk": "'perf walk' is not a command",
            "send shm://a": "FILE is missing",
            "send shm://a b c": "'c' is one operand too many",
            "send shm://a b --fast": "'--fast' is not an option",
            "send shm://a b --timeout": "--timeout needs a value",
            "send shm://a b --timeout soon": "--timeout cannot be 'soon'",
            "send shm://a b --timeout 0s": "from 1 ms",
            "send shm://a b --timeout -1s": "--timeout cannot be",
            "send shm://a b --timeout 99999999999999999999s": "--timeout cannot be",
            "recv shm://a - --json": "both go to standard output",
            "perf run shm://a --test speed": "latency.stream.read.write",
            "perf run shm://a --size 2G": "to 1 GiB",
            "perf run shm://a --size 1.5": "--size cannot be",
            "perf run shm://a --size 17179869184G": "--size cannot be",
            "perf run shm://a --count 0": "--count cannot be",
            "perf run shm://a --window 1025": "to 1024",
        }
        for words, pattern in cases.items():
            with self.subTest(words):
                self.fails(self.start(*words.split()), pattern, status=2)

    def test_control_characters_stay_out_of_messages(self) -> None:
        process = self.start("send", "shm://a", self.folder / "a\nb\x1b[2J")
        self.fails(process, re.escape("a?b?[2J"))

    def test_output_that_cannot_be_written_is_a_failure(self) -> None:
        with open("/dev/full", "wb") as full:
            self.fails(self.start("info", stdout=full), "standard output: No space left")


class Info(ProgramTest):
    def test_names_the_choice_the_addresses_and_the_limit(self) -> None:
        lower = limited(resource.RLIMIT_MEMLOCK, MIB // 16)
        report = self.reports(self.start("info", "--json", preexec_fn=lower))
        self.assertEqual(report["local_transport"], "shm")
        self.assertEqual(report["locked_memory_bytes"], MIB // 16)
        self.assertIn("127.0.0.1", [entry["address"] for entry in report["addresses"]])
        self.assertIn(b"locked memory  64 KiB", self.succeeds(self.start("info", preexec_fn=lower)))

    def test_agrees_with_what_rdma_addresses_do(self) -> None:
        report = self.reports(self.start("info", "--json"))
        rdma = report["transports"]["rdma"]
        self.assertEqual(report["remote_transport"], "rdma" if rdma["usable"] else "tcp")
        if rdma["usable"]:
            self.assertTrue(report["rdma_ports"])
            for port in report["rdma_ports"]:
                self.assertIsInstance(port["addresses"], list)
            return
        self.assertIn(rdma["reason"], self.succeeds(self.start("info")).decode())
        self.fails(self.start("recv", "rdma://127.0.0.1:0", self.target), "RDMA device")
        self.fails(self.start("send", "rdma://127.0.0.1:1", "/dev/null"), "RDMA device")


class Keys(ProgramTest):
    def test_keygen_writes_a_fresh_private_key_and_replaces_none(self) -> None:
        self.succeeds(self.start("keygen", self.target))
        key = self.target.read_bytes()
        self.assertRegex(key, rb"\A[0-9a-f]{64}\n\Z")
        self.assertEqual(self.target.stat().st_mode & 0o777, 0o600)
        self.assertNotEqual(self.succeeds(self.start("keygen", "-")), key)
        self.fails(self.start("keygen", self.target), "File exists")
        self.assert_holds(self.target, key)

    def test_only_the_holder_of_the_key_gets_in(self) -> None:
        source = self.file_of(b"secret")
        key = self.file_of(b"0123456789abcdef\n", "key")
        same = self.file_of(b"0123456789abcdef\r\n", "same")
        other = self.file_of(b"fedcba9876543210\n", "other")
        for address in both_transports():
            with self.subTest(address):
                self.environment["QUIESCE_KEY_FILE"] = ""
                receiver, address = self.listen("recv", address, "-", "--key-file", key)
                patient = ("send", address, source, "--timeout", "1h")
                self.fails(self.start(*patient), "key")
                self.environment["QUIESCE_KEY_FILE"] = str(same)
                self.fails(self.start(*patient, "--key-file", other), "key")
                self.succeeds(self.start(*patient))
                self.assertEqual(self.succeeds(receiver), b"secret")

    def test_a_bad_key_file_is_explained(self) -> None:
        receive = ("recv", TCP, self.target, "--key-file")
        self.fails(self.start(*receive, self.folder / "absent"), "absent")
        self.fails(self.start(*receive, self.file_of(b"fifteen letters\n")), "16")

    def test_listening_beyond_this_machine_takes_a_key_or_consent(self) -> None:
        receive = ("recv", "tcp://0.0.0.0:0", self.target)
        self.fails(self.start(*receive), "--key-file.*--no-auth")
        receiver, address = self.listen(*receive, "--no-auth")
        self.send_and_finish(receiver, f"tcp://127.0.0.1:{host_and_port(address)[1]}", "/dev/null")


if __name__ == "__main__":
    unittest.main()
