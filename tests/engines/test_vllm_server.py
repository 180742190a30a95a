"""Runs the commands of docs/inference.md, and so two engines behind vLLM's HTTP server."""

import json
import re
import subprocess
import tempfile
import unittest
from pathlib import Path

import engine_harness
from engine_harness import BUILD, MODEL, ROOT, Engine, vllm_environment, vllm_programs

PAGE = (ROOT / "docs" / "inference.md").read_text()
INSTALL, START, SHARE, HANDOFF = re.findall(r"^```sh\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
OUTPUT = re.findall(r"^```text\n(.*?)^```$", PAGE, re.MULTILINE | re.DOTALL)
# The page is for a GPU.
ON_THE_CPU = """
vllm() {
    command vllm "$@" --dtype float32 --enforce-eager --max-model-len 512 \
        --kv-cache-memory-bytes 128M >&2
}
quiesce() { command quiesce "$@" >&2; }
"""


class Manual(unittest.TestCase):
    def test_it_installs_the_release_that_is_tested(self):
        self.assertIn(vllm_programs().parent.name.replace("-", "=="), INSTALL)

    def test_the_readme_has_the_same_flag(self):
        [flag] = re.findall(r"'\{.*?\}'", START, re.DOTALL)[:1]
        [shown] = re.findall(r"'\{.*?\}'", (ROOT / "README.md").read_text(), re.DOTALL)
        self.assertEqual(json.loads(shown[1:-1]), json.loads(flag[1:-1]))

    def test_its_commands_print_what_it_says_and_what_vllm_alone_generates(self):
        printed = self.run_script(ON_THE_CPU + START + SHARE + HANDOFF)
        self.assertEqual(printed, "".join(OUTPUT))

        prompts = [
            {"text": sentence * int(count), "tokens": None}
            for sentence, count in re.findall(r"printf '(.*)%.0s' \{1\.\.(\d+)\}", PAGE)
        ]
        with Engine() as engine:
            shared, handed = map(engine.decode, engine.generate(prompts)["tokens"])
        answers = [json.loads(line) for line in printed.splitlines() if line.startswith('"')]
        self.assertEqual(answers, [shared, shared, handed])

    def run_script(self, script):
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        environment = vllm_environment()
        environment["PATH"] = f"{BUILD / 'bin'}:{vllm_programs()}:{environment['PATH']}"
        with (folder / "out").open("w") as out, (folder / "log").open("w") as log:
            shell = subprocess.Popen(
                ["bash", "-e", "-o", "pipefail", "-c", script],
                env=environment,
                stdout=out,
                stderr=log,
                start_new_session=True,
            )
        try:
            status = shell.wait(3 * engine_harness.PATIENCE_S)
        finally:
            engine_harness.end_group(shell)
        self.assertEqual(status, 0, (folder / "log").read_text()[-8000:])
        return (folder / "out").read_text()


if __name__ == "__main__":
    engine_harness.main(MODEL)
