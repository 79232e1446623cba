"""That what the pages quote and point to is still in the tree."""

import re
import unittest
from pathlib import Path

from manual import PAGES, ROOT, code_in, prose_of, rows_of

DOCS = ROOT / "docs"


def sources(*folders: str) -> list[Path]:
    return [path for folder in folders for path in (ROOT / folder).rglob("*.[ch]pp")]


def code_of(*folders: str) -> str:
    text = "\n".join(path.read_text(encoding="utf-8") for path in sources(*folders))
    return re.sub(r"(^|\s)//.*", "", text, flags=re.MULTILINE)


def links_of(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor of each link within the tree."""
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page))
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


def anchors_of(page: Path) -> list[str]:
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def spelt(initialiser: str) -> str:
    """A field's default in C++, as options.md writes it."""
    if shift := re.fullmatch(r"std::size_t\{(\d+)\} << (\d+)", initialiser):
        unit = {"10": "KiB", "20": "MiB", "30": "GiB"}.get(shift[2])
        return f"{shift[1]} {unit}" if unit else str(int(shift[1]) << int(shift[2]))
    if time := re.fullmatch(r"std::chrono::(\w*)seconds\((\d+)\)", initialiser):
        return time[2] + {"": " s", "milli": " ms", "micro": " µs"}[time[1]]
    return "None" if initialiser in ("", "nullptr", "Duration::max()") else initialiser.split("::")[-1]


class Pages(unittest.TestCase):
    def expect_names(self, names: list[str], code: str) -> None:
        self.assertTrue(names)
        words = set(re.findall(r"\w+", code))
        self.assertEqual([name for name in names if not words.issuperset(name.split("::"))], [])

    def test_links_lead_somewhere(self) -> None:
        for page in [*PAGES, *ROOT.glob("bench/*.md"), *ROOT.glob("tests/*/*.md")]:
            for target, anchor in links_of(page):
                with self.subTest(page=page.name, target=target.name, anchor=anchor):
                    self.assertTrue(target.exists())
                    if anchor:
                        self.assertIn(anchor, anchors_of(target))

    def test_readme_links_every_page(self) -> None:
        linked = {target for target, _ in links_of(ROOT / "README.md")}
        self.assertEqual({*DOCS.glob("*.md"), ROOT / "bench/README.md"} - linked, set())

    def test_quoted_messages_are_those_of_the_source(self) -> None:
        joined = re.sub(r'"\s*\n\s*"', "", code_of("include", "src", "tools"))
        literals = "\n".join(re.findall(r'"((?:[^"\\\n]|\\.)*)"', joined)).replace('\\"', '"')
        cells = [row[0] for row in rows_of("troubleshooting.md") if re.fullmatch("`.*`", row[0])]
        messages = [message for cell in cells for message in code_in(cell)]
        self.assertTrue(messages)
        # What varies is a field of a format, or is appended to the literal.
        patterns = {
            text: r"(?:(?:\{[^}\n]*\})+|$)".join(map(re.escape, text.split("…"))) for text in messages
        }
        self.assertEqual(
            [text for text in messages if not re.search(patterns[text], literals, re.MULTILINE)], []
        )

    def test_every_option_is_listed_with_its_default(self) -> None:
        header = (ROOT / "include/belay/options.hpp").read_text(encoding="utf-8")
        declared = {}
        for prefix, body in re.findall(r"^struct (\w*)Options \{(.*?)^\};", header, re.MULTILINE | re.DOTALL):
            for kind, name, value in re.findall(
                r"^    (\w[^=\n]*) (\w+)(?: = (.*)|\{\});", body, re.MULTILINE
            ):
                if not kind.endswith("Options"):
                    declared[f"{prefix.lower()}.{name}".lstrip(".")] = spelt(value)
        rows = [[cell.strip("`") for cell in row] for row in rows_of("options.md")]
        self.assertIn("secret", declared)
        self.assertEqual({row[0]: row[1] for row in rows if re.fullmatch(r"[a-z_.]+", row[0])}, declared)

    def test_calls_to_port_to_are_public(self) -> None:
        self.expect_names(
            [name for row in rows_of("porting.md") for name in code_in(row[-1])], code_of("include")
        )

    def test_architecture_names_files_and_functions_that_exist(self) -> None:
        quoted = code_in(prose_of(DOCS / "architecture.md"))
        files = [name for name in quoted if re.search(r"\.[ch]pp$", name)]
        paths = sources("include", "src", "tests")
        self.assertTrue(files)
        self.assertEqual([file for file in files if not any(path.match(file) for path in paths)], [])
        self.expect_names(
            [name for name in quoted if re.fullmatch(r"\w+(::\w+)+", name)], code_of("include", "src")
        )


if __name__ == "__main__":
    unittest.main()
