"""The prefill and decode processes, through each other's freeze and death."""

import signal
import subprocess
import sys
import time
import unittest
from pathlib import Path

from python_harness import PATIENCE_S, freeze, tcp_address

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"
PROMPT = "A prompt that is long enough to take several pages of keys and values."


class PrefillAndDecode(unittest.TestCase):
    def start(self, name):
        command = [sys.executable, "-B", EXAMPLES / f"{name}.py", self.address]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        process = self.enterContext(subprocess.Popen(command, text=True, **pipes))
        self.addCleanup(process.kill)
        return process

    def ask(self, decode):
        print(PROMPT, file=decode.stdin, flush=True)
        token, source = decode.stdout.readline().split(maxsplit=1)
        self.tokens.add(token)
        return source

    def await_handover(self, decode):
        deadline = time.monotonic() + PATIENCE_S
        while "from the prefill" not in self.ask(decode):
            self.assertLess(time.monotonic(), deadline)

    def test_each_survives_the_other_and_the_answer_never_changes(self):
        self.address = tcp_address()
        self.tokens = set()
        prefill = self.start("prefill")
        decode, other = self.start("decode"), self.start("decode")
        self.await_handover(decode)

        freeze(prefill)
        self.assertRegex(self.ask(decode), "computed here.*(timed out|deadline)")
        prefill.send_signal(signal.SIGCONT)
        self.await_handover(decode)

        # The decode process stops while its call waits, so it never releases those pages.
        for stop in (freeze, subprocess.Popen.kill):
            self.await_handover(other)
            freeze(prefill)
            print(PROMPT, file=other.stdin, flush=True)
            self.await_unread_input()
            stop(other)
            prefill.send_signal(signal.SIGCONT)
            self.await_handover(decode)
            if stop is freeze:
                other.send_signal(signal.SIGCONT)
                self.tokens.add(other.stdout.readline().split()[0])

        prefill.kill()
        prefill.wait()
        self.assertIn("computed here", self.ask(decode))
        self.start("prefill")
        self.await_handover(decode)
        self.assertEqual(len(self.tokens), 1)

    def await_unread_input(self):
        """Waits until one of the prefill process's connections holds more than a heartbeat."""
        port = f":{int(self.address.rpartition(':')[2]):04X}"
        deadline = time.monotonic() + PATIENCE_S
        while not any(
            fields[1].endswith(port) and int(fields[4].partition(":")[2], 16) > len(PROMPT)
            for fields in map(str.split, Path("/proc/net/tcp").read_text().splitlines()[1:])
        ):
            self.assertLess(time.monotonic(), deadline)
