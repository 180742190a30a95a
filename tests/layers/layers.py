"""The rule for which folder may include which."""

import re
from collections.abc import Iterator
from pathlib import Path

PUBLIC = "include/quiesce"
# Each may include itself and those before it.
FOLDERS = "base os wire engine memory transport link peer access message worker"
STACK = [PUBLIC, *(f"src/{folder}" for folder in FOLDERS.split())]
# Each may include itself, the public API, src/base and the thread pool.
SERVICES = ["src/services/rpc", "src/services/runner", "src/services/cache", "src/services/volume"]
# Each may include itself and the public API.
USERS = [*SERVICES, "cli", "integrations", "python", "examples"]

THREAD_POOL = Path("src/os/thread_pool.h")
# A header of this name is for its own folder alone.
PRIVATE = "private.h"

INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')
SIMULATOR = re.compile(r"\bsim/")


def layer_of(path: Path) -> str | None:
    return next((layer for layer in STACK + USERS if path.is_relative_to(layer)), None)


def allowed_layers(layer: str) -> list[str]:
    if layer in STACK:
        return STACK[: STACK.index(layer) + 1]
    return [PUBLIC, "src/base", layer] if layer in SERVICES else [PUBLIC, layer]


def files_under(root: Path, *folders: str) -> list[Path]:
    paths = {path for folder in folders for path in (root / folder).rglob("*") if path.is_file()}
    return sorted(path.relative_to(root) for path in paths)


def numbered_lines(path: Path) -> Iterator[tuple[int, str]]:
    return enumerate(path.read_text(errors="replace").splitlines(), start=1)


def find_header(root: Path, source: Path, name: str) -> Path | None:
    """Gives the project's file that an include names, or None for a system header."""
    for folder in (source.parent, Path("src"), Path("include"), Path()):
        header = (root / folder / name).resolve()
        if header.is_file() and header.is_relative_to(root):
            return header.relative_to(root)
    return None


def includes(root: Path) -> Iterator[tuple[Path, int, Path]]:
    """Yields the file, line and header of each include of a project's file by a layer."""
    for source in files_under(root, *STACK, *USERS):
        for number, line in numbered_lines(root / source):
            if (match := INCLUDE.match(line)) and (header := find_header(root, source, match[1])):
                yield source, number, header


def may_include(layer: str, header: Path) -> bool:
    if header.name == PRIVATE:
        return layer_of(header) == layer
    return layer_of(header) in allowed_layers(layer) or (
        layer in SERVICES and header == THREAD_POOL
    )


def violations(root: Path) -> Iterator[str]:
    for source, number, header in includes(root):
        layer = layer_of(source)
        if layer and not may_include(layer, header):
            yield f"{source}:{number}: {layer} may not include {header}"
    for source in files_under(root, "src", "include"):
        if source.suffix in (".c", ".h") and not layer_of(source):
            yield f"{source}: is in no layer: move it, or add its folder to tests/layers/layers.py"
        for number, line in numbered_lines(root / source):
            if SIMULATOR.search(line):
                yield f"{source}:{number}: the library may not know of sim/"
