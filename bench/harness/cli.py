"""The command line, and the order of a run."""

import argparse
import json
import math
import shutil
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from . import machine, plot, report
from .machine import ProgramFailed
from .model import Result, Row
from .probes import PythonProbe, Setup, Ucx
from .rounds import play_round
from .rows import Peers, against_baseline, all_rows

EXAMPLES = """examples:
  ./dev bench                             everything
  ./dev bench shm.latency.8 --rounds 31   one row
  ./dev bench tcp '*.kv'                  the rows of tcp, and the KV cache on both
  ./dev bench --ucx /opt/ucx              against a UCX of your own"""


def _note(text: str) -> None:
    print(f"bench: {text}", file=sys.stderr)


def _positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < convert(text) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return convert(text)

    return number


def _program(text: str) -> Path:
    if found := shutil.which(text):
        return Path(found).resolve()
    raise argparse.ArgumentTypeError(f"{text} is not a program")


def _ucx_prefix(text: str) -> Path:
    if not Path(text, "lib/libucp.so.0").exists():
        raise argparse.ArgumentTypeError(f"{text} has no lib/libucp.so.0")
    return Path(text).resolve()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description="Measures Belay against UCX, libfabric and the machine's limits. `taskset` picks CPUs.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help="a row's name, its first parts, or a pattern [all]")
    add("--list", action="store_true", help="name the rows, and measure nothing")
    add("--rounds", type=_positive(int), metavar="COUNT", help="of each row [9; 3 for the plot's]")
    add("--seconds", type=_positive(float), default=0.04, help="of each measurement [0.04]")
    add(
        "--scale",
        type=_positive(float),
        default=1,
        help="multiplies the counts of pages, leases and so on [1]",
    )
    add(
        "--ucx",
        type=_ucx_prefix,
        metavar="PREFIX",
        help="of the UCX to beat [the one that Belay was built with]",
    )
    add(
        "--ucx-perftest",
        dest="ucx",
        type=lambda text: _program(text).parents[1],
        metavar="PATH",
        help="the same, by one of its programs",
    )
    add(
        "--fi-pingpong",
        type=_program,
        default=shutil.which("fi_pingpong"),
        metavar="PATH",
        help="instead of the one on $PATH",
    )
    add(
        "--build", type=Path, default=Path("build"), metavar="DIRECTORY", help="where Belay was built [build]"
    )
    add("--baseline", type=Path, metavar="DIRECTORY", help="another build of Belay, as each row's only rival")
    add(
        "--output",
        type=Path,
        metavar="DIRECTORY",
        help="for the table, the JSON and the plot [BUILD/bench-results]",
    )
    return parser


def _find_peers(options: argparse.Namespace, setup: Setup) -> Peers:
    peers = Peers(Ucx.find(options.ucx, setup), options.fi_pingpong)
    for name, found in (("build of belay_duel", peers.ucx), ("fi_pingpong", peers.fi_pingpong)):
        if not found:
            _note(f"there is no {name} to compare with")
    return peers


def _matches(row: Row, pattern: str) -> bool:
    return fnmatchcase(row.name, pattern) or fnmatchcase(row.name, f"{pattern}.*")


def _measure(rows: Sequence[Row], rounds: int, setup: Setup) -> list[Result]:
    results = [Result(row) for row in rows]
    for number in range(1, rounds + 1) if results else ():
        if sys.stderr.isatty():
            print(f"round {number} of {rounds}, for {len(rows)} rows", end="\r", file=sys.stderr)
        play_round(number, results, setup)
    return results


def _run(rows: Sequence[Row], options: argparse.Namespace, setup: Setup) -> bool:
    """Whether Belay and the probes of the limits all ran. A missed target is no failure, nor is a peer's."""
    output: Path = options.output or options.build / "bench-results"
    output.mkdir(parents=True, exist_ok=True)
    info = json.loads(machine.run([str(setup.programs / "belay"), "info", "--json"], setup.cpus))
    for transport in info["transports"]:
        if not transport["usable"] and any(row.transport == transport["name"] for row in rows):
            _note(f"leaving out {transport['name']}: {transport['problem']['cause']}")
            rows = [row for row in rows if row.transport != transport["name"]]
    in_python = [row for row in rows if isinstance(row.belay.probe, PythonProbe)]
    if in_python and not PythonProbe.can_run(setup):
        _note("leaving out Python: the build has no package")
        rows = [row for row in rows if row not in in_python]

    compared = _measure([row for row in rows if row.size is None], options.rounds or 9, setup)
    plotted = _measure([row for row in rows if row.size is not None], options.rounds or 3, setup)
    results = compared + plotted
    table = report.table(compared or plotted)
    print(table)
    for failure in dict.fromkeys(text for result in results for text in result.failures.values()):
        _note(failure)

    document = {
        "machine": machine.describe(),
        "cpus": setup.cpus,
        "belay": info,
        "seconds": setup.seconds,
        "rows": [report.as_json(result) for result in results],
    }
    (output / "table.md").write_text(table + "\n", encoding="utf-8")
    (output / "results.json").write_text(json.dumps(document, indent=1) + "\n")
    if plotted:
        (output / "by-size.svg").write_text(plot.svg(plotted), encoding="utf-8")
    _note(f"the results are in {output}")
    return all(entrant in result.row.rivals for result in results for entrant in result.failures)


def main() -> int:
    parser = _parser()
    options = parser.parse_intermixed_args()
    cpus = machine.choose_cpus()
    setup = Setup(options.build / "bin", cpus, options.seconds)
    rows = all_rows(_find_peers(options, setup), options.scale)
    for pattern in options.rows:
        if not any(_matches(row, pattern) for row in rows):
            parser.error(f"no row matches '{pattern}'; --list names them")
    rows = [row for row in rows if any(_matches(row, pattern) for pattern in options.rows or ["*"])]
    if options.baseline:
        if not (options.baseline / "bin/belay").is_file():
            parser.error(f"{options.baseline} is not a build of Belay: it has no bin/belay")
        rows = [against_baseline(row, options.baseline) for row in rows]
    if options.list:
        print("\n".join(f"{row.name:<28}{row.title}" for row in rows))
        return 0
    if cpus[0] == cpus[1]:
        parser.error("it needs two CPUs, and may use only one")
    try:
        return 0 if _run(rows, options, setup) else 1
    except (ProgramFailed, OSError) as failure:
        _note(str(failure))
        return 1
    except KeyboardInterrupt:
        return 130
