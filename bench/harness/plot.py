"""Latency and bandwidth by size, drawn by gnuplot."""

import subprocess
from collections.abc import Callable, Sequence

from .machine import ProgramFailed
from .model import Entrant, Result, Unit

PREAMBLE = """
set terminal svg size {width},640 font "sans-serif,13" background "white"
set multiplot layout 2,{columns}
set logscale xy
set xrange [6:1.4e6]
set xtics ("8 B" 8, "128 B" 128, "2 KiB" 2048, "16 KiB" 16384, "128 KiB" 131072, "1 MiB" 1048576) nomirror
set ytics nomirror
set border 3
set grid ytics linecolor "#d0d0d0" dashtype solid
set key bottom right
"""
PANELS = (
    (Unit.TIME, "a message, one way", "µs", 1e6),
    (Unit.BANDWIDTH, "writes, one at a time", "GB/s", 1e-9),
)
CURVES: Sequence[tuple[Callable[[Result], Entrant | None], str, str]] = (
    (lambda result: result.row.belay, "Belay", 'linecolor "#0b6bcb" linewidth 2.5 pointtype 7'),
    (Result.best_rival, "UCX", 'linecolor "#d9730d" linewidth 1.5 pointtype 5'),
    (lambda result: result.row.limit, "", 'linecolor "#707070" dashtype 2 pointtype 6'),
)


def _panel(results: Sequence[Result], factor: float) -> str:
    curves, data = [], ""
    for entrant_of, label, style in CURVES:
        points = [
            (result, entrant, spread)
            for result in results
            if (entrant := entrant_of(result)) and (spread := result.spread(entrant))
        ]
        if points:
            curves.append(f'"-" with linespoints {style} pointsize 0.6 title "{label or points[0][1].label}"')
            data += (
                "".join(f"{result.row.size} {spread.median * factor}\n" for result, _, spread in points)
                + "e\n"
            )
    return f"plot {', '.join(curves)}\n{data}" if curves else "set multiplot next\n"


def svg(results: Sequence[Result]) -> str:
    """A column for each transport. Raises ProgramFailed."""
    transports = sorted({result.row.transport for result in results})
    script = PREAMBLE.format(width=480 * len(transports), columns=len(transports))
    for unit, title, axis, factor in PANELS:
        for transport in transports:
            script += f'set title "{transport}: {title}"\nset ylabel "{axis}"\n'
            script += _panel(
                [each for each in results if (each.row.unit, each.row.transport) == (unit, transport)], factor
            )
    try:
        drawn = subprocess.run(
            ["gnuplot"], input=script + "unset multiplot\n", capture_output=True, encoding="utf-8", check=True
        )
    except FileNotFoundError as error:
        raise ProgramFailed("there is no plot, as gnuplot is not installed") from error
    except subprocess.CalledProcessError as error:
        raise ProgramFailed(f"gnuplot failed: {error.stderr.strip()}") from error
    return drawn.stdout
