"""A sweep's rows as a table and as a plot."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.table import Table

Row = Mapping[str, Any]


def success_table(rows: Sequence[Row]) -> Table:
    table = Table("setting", "steps", "inferences", "success, %", f"less {rows[0]['setting']}", "less equal length")
    table.caption = "Inferences are per episode. Intervals are of 95%, and paired by layout for the differences."
    for row in rows:
        shortest, equal = row["against"].get("shortest"), row["against"].get("equal")
        table.add_row(
            row["setting"],
            f"{row['mean_steps']:.1f}",
            f"{row['mean_inferences']:.1f}",
            with_interval(row["success_rate"], row["interval"], ".1f", 100),
            shortest and with_interval(shortest["difference"], shortest["interval"], "+.1f", 100),
            equal and f"{with_interval(equal['difference'], equal['interval'], '+.1f', 100)}, {equal['setting']}",
        )
    return table


def error_table(rows: Sequence[Row]) -> Table:
    table = Table("setting", "steps", "error of the steps run", "less random cuts", "length against error")
    table.caption = "A cut that foresees the error has negative values in the last two columns."
    for row in rows:
        against = row.get("against")
        table.add_row(
            row["setting"],
            f"{row['mean_steps']:.1f}",
            f"{row['error']:.4f}",
            against and with_interval(against["difference"], against["interval"], "+.4f"),
            against and f"{row['correlation']:+.2f}",
        )
    return table


def with_interval(value: float, interval: Sequence[float] | None, form: str, factor: float = 1) -> str:
    text, *ends = (format(factor * number, form) for number in (value, *(interval or ())))
    return f"{text} ({' to '.join(ends)})" if ends else text


def plot(rows: Sequence[Row], path: Path) -> None:
    """Success against inferences or, from recorded episodes, the error against the length."""
    from matplotlib.figure import Figure

    closed = "success_rate" in rows[0]
    across, up, factor = ("mean_inferences", "success_rate", 100) if closed else ("mean_steps", "error", 1)
    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    for is_fixed, name, colour in (True, "fixed lengths", "grey"), (False, "ratios", "C0"):
        if not (line := [row for row in rows if bool(row["consensus"]["fixed_steps"]) == is_fixed]):
            continue
        xs, ys = [row[across] for row in line], [factor * row[up] for row in line]
        axes.plot(xs, ys, "o-", color=colour, label=name)
        for row, x, y in zip(line, xs, ys, strict=True):
            axes.annotate(row["setting"], (x, y), (4, -11 if is_fixed else 5), textcoords="offset points", color=colour)
            if closed:
                axes.vlines(x, *(factor * end for end in row["interval"]), color=colour, alpha=0.4)
    axes.set_xlabel("inferences an episode" if closed else "steps a chunk")
    axes.set_ylabel("success, %, with 95% intervals" if closed else "mean error of the steps run")
    axes.margins(x=0.12)
    axes.grid(alpha=0.3)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)
