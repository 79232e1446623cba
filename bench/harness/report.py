"""Results as a Markdown table, and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from .model import Entrant, Result, Spread, Unit

# For each unit, its multiples from the largest down.
MULTIPLES = {
    Unit.TIME: ((1, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")),
    Unit.RATE: ((1e6, "M/s"), (1e3, "k/s"), (1, "/s")),
    Unit.BANDWIDTH: ((1e9, "GB/s"), (1e6, "MB/s"), (1e3, "kB/s")),
    Unit.MEMORY: ((2**20, "MiB"), (2**10, "KiB")),
    Unit.SHARE: ((0.01, "%"),),
}
HEADINGS = ("Row", "Work", "Belay", "Against", "Limit", "Ratio (quartiles)", "Target", "Met")


def _rounded(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 999 else f"{value:.0f}"


def quantity(value: float, unit: Unit) -> str:
    scale, name = next((each for each in MULTIPLES[unit] if value >= each[0]), MULTIPLES[unit][-1])
    return f"{_rounded(value / scale)} {name}"


def _figure(result: Result, entrant: Entrant | None) -> str:
    spread = result.spread(entrant)
    if entrant is None or spread is None:
        return "failed" if entrant in result.failures else ""
    text = quantity(spread.median, result.row.unit)
    if len(result.samples[entrant]) > 1 and spread.median > 0:
        text += f" ±{(spread.upper_quartile - spread.lower_quartile) / 2 / spread.median:.0%}"
    return text if entrant == result.row.belay else f"{text}, {entrant.label}"


def _ratio(ratio: Spread) -> str:
    return f"{_rounded(ratio.median)}x ({_rounded(ratio.lower_quartile)} to {_rounded(ratio.upper_quartile)})"


def _cells(result: Result) -> Sequence[str]:
    row, rival = result.row, result.best_rival()
    target = "" if row.ceiling is None else f"< {quantity(row.ceiling, row.unit)}"
    if row.target is not None:
        target = f"{'≥' if row.unit.more_is_better else '≤'} {row.target:g}x"
    figures = [_figure(result, entrant) for entrant in (row.belay, rival, row.limit)]
    verdict = {True: "yes", False: "NO", None: "?" if target else ""}[result.met()]
    return [row.name, row.title, *figures, _ratio(result.ratio(rival)) if rival else "", target, verdict]


def table(results: Sequence[Result]) -> str:
    lines = [HEADINGS, *map(_cells, results)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=False)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)


def as_json(result: Result) -> dict[str, object]:
    def entry(entrant: Entrant) -> dict[str, object]:
        spread = result.spread(entrant)
        return {
            "label": entrant.label,
            **(asdict(spread) if spread else {}),
            "samples": result.samples.get(entrant, []),
            "failure": result.failures.get(entrant),
        }

    row, rival = result.row, result.best_rival()
    return {
        "name": row.name,
        "title": row.title,
        "unit": row.unit.value,
        "belay": entry(row.belay),
        "rivals": [entry(each) for each in row.rivals],
        "limit": entry(row.limit) if row.limit else None,
        "best_rival": rival.label if rival else None,
        "ratio": asdict(result.ratio(rival)) if rival else None,
        "target": row.target,
        "ceiling": row.ceiling,
        "met": result.met(),
    }
