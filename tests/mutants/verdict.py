"""What a run of the simulator says of a mutant."""

import re
from dataclasses import dataclass

BROKEN_PROMISE = re.compile(r"(?:^|(?<=ERROR: ))broken promise.*", re.MULTILINE)
SANITIZER = re.compile(r"^SUMMARY: \w+Sanitizer: .*|^\S+: runtime error: .*", re.MULTILINE)
REPLAY = re.compile(r"^(?:seed|For a trace: .*) (\d+)(?: failed|$)", re.MULTILINE)


@dataclass(frozen=True)
class Verdict:
    caught: bool
    text: str


def judge(status: int, output: str) -> Verdict:
    """Only a promise checker or a sanitizer counts: a run may also fail for some other reason."""
    if status == 0:
        return Verdict(False, "every seed passed")
    replay = REPLAY.search(output)
    seed = f"seed {replay[1]}" if replay else "no seed named"
    if cause := SANITIZER.search(output) or (status == 1 and BROKEN_PROMISE.search(output)):
        return Verdict(True, f"{seed}: {cause[0]}")
    last = (output[: replay.start() if replay else None].splitlines() or ["no output"])[-1]
    return Verdict(False, f"{seed}: failed with status {status}, by no promise checker: {last}")
