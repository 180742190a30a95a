"""
Finds the state machines in src/, and makes their transitions visible to gcov.

A machine is a table NAME_next[STATES][STEPS] with an enum NAME_step and one line that sets a state
from it. In a copy of the source, that line first calls a function with a line for each legal cell.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from scripts.scratch import ToolError

COMMENT = re.compile(r"/\*.*?\*/", re.DOTALL)
TABLE = re.compile(r"\b(\w+)_next\[\w+\]\[\w+\] = \{(.*?)\n\};", re.DOTALL)
ROW = re.compile(r"\[(\w+)\]\s*=\s*\{([^}]*)\}")
NAME = re.compile(r"\w+")


@dataclass(frozen=True)
class Transition:
    state: str
    step: str
    target: str

    def __str__(self) -> str:
        return f"{self.state} + {self.step} -> {self.target}"


@dataclass(frozen=True)
class Machine:
    name: str
    file: Path
    transitions: list[Transition]

    @property
    def counter_file(self) -> Path:
        return Path(f"tests/transitions/{self.name}.h")

    def counter_text(self) -> str:
        lines = [f"void count_{self.name}(unsigned state, unsigned step) {{ static int taken;"]
        for cell in self.transitions:
            lines += [f"if (state == {cell.state} && step == {cell.step})", "    taken++;"]
        return "\n".join([*lines, "}", ""])

    def missing(self, lines_run: set[int]) -> list[Transition]:
        """Takes the numbers of the counter file's lines that ran."""
        return [cell for i, cell in enumerate(self.transitions) if 3 + 2 * i not in lines_run]

    def with_counting(self, text: str) -> str:
        """Every line keeps its number."""
        counter = f"count_{self.name}"
        text, setters = re.subn(
            rf"\S+ = {self.name}_next\[([^]]+)\]\[([^]]+)\];",
            rf"{{ void {counter}(unsigned, unsigned); {counter}(\1, \2); \g<0> }}",
            text,
        )
        if setters != 1:
            raise ToolError(f"{self.file}: {setters} lines set a state from its table: keep one")
        return f'{text}#include "{"../" * (len(self.file.parts) - 1)}{self.counter_file}"\n'


def legal_cells(name: str, table: str, all_text: str) -> list[Transition]:
    enum = re.search(rf"enum {name}_step \{{(.*?)\}}", all_text, re.DOTALL)
    steps = NAME.findall(enum[1])[:-1] if enum else []
    rows = [(state, NAME.findall(cells)) for state, cells in ROW.findall(table)]
    if not rows or any(len(cells) != len(steps) for _, cells in rows):
        raise ToolError(f"cannot read {name}_next: give each row a cell for each {name}_step")
    return [
        Transition(state, step, target)
        for state, cells in rows
        for step, target in zip(steps, cells, strict=True)
        if not target.endswith("ILLEGAL")
    ]


def find_machines(root: Path) -> list[Machine]:
    texts = {path: COMMENT.sub("", path.read_text()) for path in sorted(root.glob("src/**/*.[ch]"))}
    all_text = "".join(texts.values())
    return [
        Machine(name, path.relative_to(root), legal_cells(name, table, all_text))
        for path, text in texts.items()
        for name, table in TABLE.findall(text)
    ]
