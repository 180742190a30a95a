"""Reads mutants.toml, and applies a mutant's edits to text."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scripts.scratch import ToolError

CATALOGUE = Path(__file__).resolve().with_name("mutants.toml")
SEEDS = "1..3000"
CORE_WORKLOAD = ("quiesce-sim", "--seeds", SEEDS)
# The folders that have a workload of their own.
OWN_WORKLOADS = {
    "src/services/volume": ("quiesce-sim-volume", "--seeds", SEEDS),
    "src/services/rpc/channel": (
        "quiesce-scenarios",
        "rxe",
        "no_call_runs_twice_unless_it_is_idempotent",
    ),
}


@dataclass(frozen=True)
class Edit:
    file: Path
    find: str
    replace: str


@dataclass(frozen=True)
class Mutant:
    name: str
    story: str
    edits: list[Edit]

    @property
    def workload(self) -> tuple[str, ...]:
        """The program that must catch it, and its arguments."""
        for folder, workload in OWN_WORKLOADS.items():
            if any(edit.file.is_relative_to(folder) for edit in self.edits):
                return workload
        return CORE_WORKLOAD

    def changes(self, root: Path) -> dict[Path, str]:
        """Gives the new text of each file. An edit sees the result of those before it."""
        texts: dict[Path, str] = {}
        for number, edit in enumerate(self.edits, start=1):
            where = f"{self.name}, edit {number}"
            if edit.file.parts[:1] != ("src",) or ".." in edit.file.parts:
                raise ToolError(f"{where}: {edit.file} is not in src/: mutate only the library")
            if not (root / edit.file).is_file():
                raise ToolError(f"{where}: there is no {edit.file}: give its present path")
            text = texts[edit.file] if edit.file in texts else (root / edit.file).read_text()
            if (matches := text.count(edit.find)) != 1:
                raise ToolError(
                    f"{where}: its find matches {matches} times in {edit.file}: make it match once"
                )
            if edit.find == edit.replace:
                raise ToolError(f"{where}: it changes nothing: give another replacement")
            texts[edit.file] = text.replace(edit.find, edit.replace)
        return texts


def fields(table: Any, where: str, **types: type) -> list[Any]:
    if not isinstance(table, dict) or {key: type(value) for key, value in table.items()} != types:
        wanted = ", ".join(f"{key} ({kind.__name__})" for key, kind in types.items())
        raise ToolError(f"{where} has the wrong keys or types: give exactly {wanted}")
    return [table[key] for key in types]


def parse_mutant(table: Any, number: int) -> Mutant:
    name, story, tables = fields(table, f"mutant {number}", name=str, story=str, edit=list)
    if not tables:
        raise ToolError(f"{name} has no edit: add a [[mutant.edit]]")
    rows = [fields(edit, f"an edit of {name}", file=str, find=str, replace=str) for edit in tables]
    return Mutant(name, story, [Edit(Path(file), find, replace) for file, find, replace in rows])


def parse(text: str) -> list[Mutant]:
    try:
        (tables,) = fields(tomllib.loads(text), "the catalogue", mutant=list)
    except tomllib.TOMLDecodeError as error:
        raise ToolError(f"the catalogue is not TOML: {error}") from None
    mutants = [parse_mutant(table, number) for number, table in enumerate(tables, start=1)]
    names = [mutant.name for mutant in mutants]
    if twice := [name for name in names if names.count(name) > 1]:
        raise ToolError(f"two mutants are named {twice[0]}: rename one")
    return mutants


def choose(mutants: list[Mutant], names: list[str]) -> list[Mutant]:
    """Gives those that are named, or all if none is."""
    known = {mutant.name: mutant for mutant in mutants}
    if unknown := [name for name in names if name not in known]:
        raise ToolError(f"no mutant is named {unknown[0]!r}: choose among {', '.join(known)}")
    return [known[name] for name in dict.fromkeys(names or known)]
