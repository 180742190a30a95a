"""The `quiesce` command that pip installs. It is outside the package, which is slow to import."""

import os
import sys


def main() -> None:
    """Becomes the program, so that signals and the exit status need no relay."""
    program = os.path.join(os.path.dirname(__file__), "quiesce", "bin", "quiesce")
    try:
        os.execv(program, sys.argv)
    except OSError as error:
        sys.exit(f"quiesce: cannot run {program}: {error.strerror}; install the package again")
