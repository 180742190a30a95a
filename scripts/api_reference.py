"""Writes docs/api.md from the public headers. `make docs` runs it."""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "api.md"
# These come first, in the order that a newcomer needs them.
READING_ORDER = (
    "quiesce types status worker peer memory operation event message access atomic rpc channel task"
)
PREAMBLE = """# API reference

`make docs` writes this page from [the headers](../include/quiesce), so edit those. Start with the
[tutorial](tutorial.md).
"""

COMMENT = r"/\*.*?\*/"
TOKEN = re.compile(
    rf"\s*(?:(?P<comment>{COMMENT})|(?P<directive>#(?:\\\n|[^\n])*)|QS_(?:BEGIN|END)_DECLS"
    rf"|(?P<code>[^;{{#]+(?:\{{(?:{COMMENT}|[^}}])*\}}[^;]*)?;))",
    re.DOTALL,
)
MEMBER = re.compile(
    rf"\s*(?P<before>(?:{COMMENT}\s*)*)(?P<code>[^,;/]+)[,;]?\s*(?P<after>/\*\*<.*?\*/)?", re.DOTALL
)
CPLUSPLUS = re.compile(r"#ifdef __cplusplus.*?#(?:else|endif)", re.DOTALL)
DEFINE = re.compile(r"#define (QS_\w+(?:\([^)]*\))?)\s*(.*)")
INITIALISER = re.compile(r"#define (\w+)\(\.\.\.\).*struct_size = sizeof\((\w+)\)")
PLUMBING = ("QS_API", "QS_BEGIN_DECLS", "QS_END_DECLS")
NAME = re.compile(r"`[^`]*`|@p \w+|\b(?:qs|QS)_\w+(?:\(\))?")


@dataclass
class Item:
    """A constant, a declaration, or with no code a paragraph."""

    text: str
    code: str = ""

    @property
    def is_constant(self) -> bool:
        return self.code.startswith("#define")

    @property
    def name(self) -> str:
        found = re.search(r"(\w+)\s*\{|\(\*(\w+)\)|(\w+)[(;]", self.code)
        return found[found.lastindex or 0] if found and not self.is_constant else ""


def one_line(text: str) -> str:
    return " ".join(text.replace("\\\n", " ").split())


def comment_text(comment: str) -> str:
    inner = re.sub(r"^/\*+<?|@file|\*/$", "", comment.strip())
    return re.sub(r"(?m)^ *\* ?", "", inner).strip()


def parse(header: Path) -> Iterator[Item]:
    source = CPLUSPLUS.sub("", header.read_text()).rstrip()
    position, text = 0, ""
    while position < len(source):
        token = TOKEN.match(source, position)
        if not token:
            raise ValueError(f"{header}: cannot read {source[position:][:60]!r}; simplify it")
        position = token.end()
        comment, code = token["comment"], token["code"] or one_line(token["directive"] or "")
        if comment and comment.startswith("/**") and "@file" not in comment:
            text = comment_text(comment)
        elif comment and "clang-format" not in comment:
            yield Item(comment_text(comment))
        elif made := INITIALISER.match(code):
            yield Item(f"`{made[1]}(.field = value, ...)` makes a {made[2]}. {text}".strip())
            text = ""
        elif token["code"] or ((define := DEFINE.match(code)) and define[1] not in PLUMBING):
            yield Item(text, code)
            text = ""


class Writer:
    def __init__(self, names: set[str]) -> None:
        self.names = names

    def mark(self, found: re.Match[str]) -> str:
        word = found[0].removeprefix("@p ").strip("`")
        target = word.removesuffix("()")
        return f"[`{word}`](#{target})" if target in self.names else f"`{word}`"

    def prose(self, text: str) -> str:
        text = re.sub(r"@retval (.+?)  +", r"- Returns \1: ", text)
        text = re.sub(r"@param (\w+) +", r"- `\1`: ", text).replace("@return ", "- Returns: ")
        return NAME.sub(self.mark, re.sub(r"\n +", "\n  ", text))

    def row(self, *cells: str) -> str:
        return "| " + " | ".join(one_line(cell).replace("|", "\\|") for cell in cells) + " |"

    def table(self, titles: list[str], rows: list[str]) -> str:
        return "\n".join([self.row(*titles), "|---" * len(titles) + "|", *rows])

    def constant(self, item: Item) -> str:
        name, value = DEFINE.findall(item.code)[0]
        return self.row(f"`{name}`", f"`{value}`", self.prose(item.text))

    def members(self, code: str) -> Iterator[str]:
        for member in MEMBER.finditer(code[code.index("{") + 1 : code.rindex("}")].strip()):
            text = ""
            for comment in re.findall(COMMENT, member["before"] + (member["after"] or ""), re.S):
                if comment.startswith("/**"):
                    text = comment_text(comment)
                else:
                    yield self.row("", f"*{self.prose(comment_text(comment))}*")
            yield self.row(f"`{one_line(member['code']).replace('* ', '*')}`", self.prose(text))

    def declaration(self, item: Item) -> Iterator[str]:
        if item.name:
            yield f"### {item.name}"
        if item.code and "{" not in item.code:
            indent = "\n" + " " * len("QS_API ") if item.code.startswith("QS_API") else "\n"
            yield "```c\n" + item.code.removeprefix("QS_API ").replace(indent, "\n") + "\n```"
        if item.text:
            yield self.prose(item.text)
        if "{" in item.code:
            title = "Value" if "enum" in item.code.partition("{")[0].split() else "Field"
            yield self.table([title, "Means"], list(self.members(item.code)))

    def section(self, header: str, items: list[Item]) -> Iterator[str]:
        yield f"## {header}"
        for is_constant, group in groupby(items, lambda item: item.is_constant):
            if is_constant:
                yield self.table(["Macro", "Value", "Means"], list(map(self.constant, group)))
            else:
                yield from (block for item in group for block in self.declaration(item))

    def contents(self, header: str, items: list[Item]) -> str:
        calls = ", ".join(item.name for item in items if item.code.startswith("QS_API"))
        return self.row(f"[{header}](#{header.replace('.', '')})", self.prose(calls))


def render(folder: Path = ROOT / "include" / "quiesce") -> str:
    rank = {stem: index for index, stem in enumerate(READING_ORDER.split())}
    paths = sorted(folder.glob("*.h"), key=lambda path: (rank.get(path.stem, len(rank)), path))
    headers = {path.name: list(parse(path)) for path in paths}
    writer = Writer({item.name for items in headers.values() for item in items})
    blocks = [writer.table(["Header", "Calls"], [writer.contents(*h) for h in headers.items()])]
    for header, items in headers.items():
        blocks += writer.section(header, items)
    return PREAMBLE + "\n" + "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    try:
        PAGE.write_text(render())
    except ValueError as error:
        sys.exit(str(error))
