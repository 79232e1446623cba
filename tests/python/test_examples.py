"""The examples, and the Python of the manual."""

import re
import sys
from pathlib import Path

import pytest
from support import built, output_of, run_script, started

ROOT = Path(__file__).resolve().parents[2]
EXAMPLES = ROOT / "examples/python"

# A block, and the `text` block that follows it if it prints anything.
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.M | re.S)
BLOCKS = {
    f"{page.stem}-{number}": match.groups("")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    for number, match in enumerate(BLOCK.finditer(page.read_text(encoding="utf-8")), start=1)
}


@pytest.mark.parametrize(("serves", "calls"), [("Python", "Python"), ("Python", "C++"), ("C++", "Python")])
def test_echo_works_with_a_peer_in_either_language(address, serves, calls):
    def program(language):
        if language == "Python":
            return [sys.executable, EXAMPLES / "echo.py"]
        return [
            "env",
            "-u",
            "LD_PRELOAD",
            built("bin/example_echo"),
        ]  # It has a sanitizer of its own, if any.

    with started(*program(serves), "server", address) as server:
        listening = server.stdout.readline().removeprefix("listening on ").strip()
        with started(*program(calls), "client", listening) as client:
            assert output_of(client).endswith("echoed: hello by message\nechoed: hello by write and read\n")
        assert output_of(server) == "received: hello by message\nreceived: hello by write and read\n"


def test_data_loader(address):
    with started(sys.executable, EXAMPLES / "data_loader.py", address) as process:
        assert output_of(process).splitlines()[1:] == [
            "batch 1 has the mean 1.0",
            "batch 2 is late",
            "batch 3 has the mean 3.0",
        ]


@pytest.mark.parametrize("name", BLOCKS)
def test_the_manuals_programs_print_what_it_says(name, request, tmp_path):
    source, printed = BLOCKS[name]
    if "import torch" in source:
        request.getfixturevalue("torch")
    if "def test_" in source:
        (tmp_path / "test_block.py").write_text(source)
        with started(sys.executable, "-m", "pytest", "--quiet", cwd=tmp_path) as process:
            assert " passed" in output_of(process)
    else:
        assert run_script(source) == {"README-1": "hello over shm\n"}.get(name, printed)
