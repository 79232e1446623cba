"""The manual's pages, and the programs in them."""

import re
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

FENCE = re.compile(r"^```(\S*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
CPP = ("cpp", "c++")


@dataclass
class Block:
    line: int
    text: str


@dataclass
class Program:
    """A C++ block that starts with #include, and those after it on its page that do not."""

    name: str
    page: Path
    blocks: list[Block] = field(default_factory=list)
    output: str = ""  # the `text` blocks among and after them

    @property
    def runs(self) -> bool:
        return any("int main(" in block.text for block in self.blocks)


def programs_of(page: Path) -> list[Program]:
    text = page.read_text(encoding="utf-8")
    stem = page.stem.lower().replace("-", "_")
    programs: list[Program] = []
    for fence in FENCE.finditer(text):
        language, body = fence.groups()
        if language in CPP:
            if not programs or body.startswith("#include"):
                programs.append(Program(f"{stem}_{len(programs) + 1}" if programs else stem, page))
            programs[-1].blocks.append(Block(text.count("\n", 0, fence.start(2)) + 1, body))
        elif language == "text" and programs:
            programs[-1].output += body
    return programs


def programs() -> list[Program]:
    return [program for page in PAGES for program in programs_of(page)]


def prose_of(page: Path) -> str:
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def rows_of(name: str) -> list[list[str]]:
    """The cells of every table of a page of docs/, without the headings."""
    tables = re.findall(r"^\|---.*\n((?:\|.*\n)+)", prose_of(ROOT / "docs" / name), re.MULTILINE)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for table in tables for row in table.splitlines()]


def code_in(text: str) -> list[str]:
    return re.findall(r"`([^`]+)`", text)
