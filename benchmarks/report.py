"""Write the manual's tables of figures, and the chart of its benchmarks page."""

import csv
import re
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.harness import misses_target

FOLDER = Path(__file__).parents[1] / "docs" / "figures"
HEADER = ["Step", "Input", "ms", "Peak MB", "Copies", "Speedup", "Fastest peer"]


def worst_first(rows):
    return sorted(rows, key=lambda row: row.get("speedup", float("inf")))


def _cells(row):
    def number(key, scale=1):
        return f"{float(f'{row[key] * scale:.3g}'):g}" if key in row else ""

    numbers = [
        number("seconds", 1e3),
        f"{row['megabytes']:.1f}",
        number("copies"),
        number("speedup"),
    ]
    return [row["name"], row["input"], *numbers, row.get("peer", "")]


def _target(row):
    parts = [f"{row['speedup_target']:.3g}x"] if row["speedup_target"] else []
    parts += [f"{row['copies_target']:g} copies"] if row["copies_target"] else []
    return ", ".join(parts) + " (missed)" * misses_target(row)


def write_table(name, lines, *, digits=3, complete=True, quiet=False):
    """Print a header and rows as they come, and write them to docs/figures.

    A table that is not `complete`, as for want of the test data, leaves the manual's as it is.
    """
    table = []
    for line in lines:
        table.append([f"{x:.{digits}f}" if isinstance(x, float | np.floating) else x for x in line])
        if not quiet:
            print(*table[-1], sep=" | ", flush=True)
    if complete:
        with open(FOLDER / name, "w", newline="", encoding="utf-8") as file:
            csv.writer(file, lineterminator="\n").writerows(table)
    print(f"Wrote {name}.\n" if complete else f"Left {name} as it is: this run lacks a part.\n")


def _chart(rows):
    ratios = {}
    for row in worst_first(rows):
        if "speedup" in row:
            ratios.setdefault(re.match(r"\w+", row["name"])[0], []).append(row["speedup"])
    figure, axes = plt.subplots(figsize=(7, 1 + 0.19 * len(ratios)), layout="constrained")
    for name, values in ratios.items():
        axes.plot(values, [name] * len(values), "o-", color="C0", markersize=3, linewidth=0.6)
    axes.axvline(1, color="black", linewidth=1)
    axes.axvline(2, color="black", linewidth=0.6, linestyle=":")
    axes.set(xscale="log", xlabel="times faster than the fastest peer; one dot for each case")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.tick_params(axis="y", labelsize=8)
    axes.margins(y=0.01)
    figure.savefig(FOLDER / "benchmarks.png", dpi=110)


def save(rows):
    targeted = [row for row in rows if _target(row)]
    lines = [[*HEADER, "Target"], *([*_cells(row), _target(row)] for row in targeted)]
    write_table("targets.csv", lines, quiet=True)
    others = [row for row in worst_first(rows) if not _target(row)]
    write_table("benchmarks.csv", [HEADER, *map(_cells, others)], quiet=True)
    _chart(rows)
