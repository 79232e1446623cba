"""Writes each program of the manual to DIRECTORY/NAME.cpp, and prints their names as a CMake list.

Each file compiles alone. Each also has a namespace of its own, so that all can be compiled as one.
"""

import re
import sys
from pathlib import Path

from manual import Program, programs

INCLUDE = re.compile(r"^#include .*$", re.MULTILINE)
MAIN = re.compile(r"^(int main\(.*?)^}$", re.MULTILINE | re.DOTALL)


def source_of(program: Program) -> str:
    lines = [line for block in program.blocks for line in INCLUDE.findall(block.text)]
    lines.append(f"namespace page_{program.name} {{")
    for block in program.blocks:
        # In a namespace, main() is an ordinary function, which has to return.
        body = MAIN.sub(r"\1return 0; }", INCLUDE.sub("", block.text))
        lines += [f'#line {block.line} "{program.page}"', body]
    lines.append("}")
    if program.runs:
        lines.append('#include "programs.hpp"')
        lines.append(
            f'const bool has_{program.name} = add_program("{program.name}", page_{program.name}::main);'
        )
    return "\n".join(lines) + "\n"


def main(directory: Path) -> None:
    for program in programs():
        path, source = directory / f"{program.name}.cpp", source_of(program)
        if not path.exists() or path.read_text(encoding="utf-8") != source:  # or all would be compiled again
            path.write_text(source, encoding="utf-8")
    print(";".join(program.name for program in programs()), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
