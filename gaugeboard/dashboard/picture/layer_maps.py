"""Draws the two views of the layers."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colors
from matplotlib.axes import Axes

from ..buckets import step_edges
from ..layers import LARGE_RATIO, LayerTable
from ..names import clipped, number, readable
from .drawing import MAX_COLUMNS, colour_bar, mesh
from .style import ALARM, CHANGE_MAP

_MOST_LABELS = 28


def _labelled(labels: Sequence[str], length: int) -> tuple[range, list[str]]:
    places = range(0, len(labels), -(-len(labels) // _MOST_LABELS))
    return places, [clipped(labels[place], length) for place in places]


def _mark_wrong(axes: Axes, x: np.ndarray, wrong: np.ndarray) -> None:
    if wrong.any():
        y, marks = np.arange(len(wrong) + 1) - 0.5, np.where(wrong, 1, np.nan)
        axes.pcolormesh(x, y, marks, cmap=colors.ListedColormap([ALARM]), rasterized=True)
        rows, columns = wrong.nonzero()
        axes.plot((x[columns] + x[columns + 1]) / 2, rows, "x", color="white", markersize=2.5)


def _label_rows(axes: Axes, labels: Sequence[str]) -> None:
    axes.set_yticks(*_labelled(labels, 26), fontsize=7)
    axes.set_ylim(len(labels) - 0.5, -0.5)


def draw_grid(axes: Axes, table: LayerTable, step: float, marked: str | None) -> str:
    """Depth against kind. Returns a note to print under the title."""
    step, values = table.at(step)
    depths, kinds = (list(dict.fromkeys(each)) for each in zip(*table.places, strict=True))
    cells = [(kinds.index(place.kind), depths.index(place.depth)) for place in table.places]
    grid = np.full((len(kinds), len(depths)), np.nan)
    grid[tuple(zip(*cells, strict=True))] = values
    x, y = (np.arange(len(each) + 1) - 0.5 for each in (depths, kinds))
    panel, wrong = table.panel, np.isinf(grid)
    mesh(axes, x, y, np.where(wrong, np.nan, grid), panel.large_change is None, panel.low_is_bad)
    _mark_wrong(axes, x, wrong)
    axes.set_xticks(*_labelled(depths, 12), fontsize=7, rotation=90)
    _label_rows(axes, kinds)
    if marked in table.names:
        axes.plot(*cells[table.names.index(marked)][::-1], "s", mfc="none", mec="black", ms=11)
    if wrong.any():
        return f"step {step}: {wrong.sum()} of {len(values)} are not finite"
    if np.isnan(values).all():
        return f"step {step}: no values"
    worst = int(np.nanargmin(values) if panel.low_is_bad else np.nanargmax(values))
    end = "lowest" if panel.low_is_bad else "highest"
    return f"step {step}, {end}: {readable(table.names[worst])}, {number(values[worst], digits=3)}"


def draw_changes(axes: Axes, table: LayerTable) -> str:
    """Each layer over time, against its own usual level."""
    buckets, rows = table.buckets(MAX_COLUMNS), table.rows()
    changes = table.changes(buckets)
    sizes, every = np.nan_to_num(np.abs(changes), nan=-1), np.arange(len(changes))
    shown = np.array([changes[every, np.array(own)[sizes[:, own].argmax(1)]] for _, own in rows])
    x, y = step_edges(buckets.first, buckets.last), np.arange(len(rows) + 1) - 0.5
    drawn = axes.pcolormesh(x, y, shown, cmap=CHANGE_MAP, vmin=-1, vmax=1, rasterized=True)
    large = table.panel.large_change
    ends = [f"−{large:g}", f"+{large:g}"] if large else [f"÷{LARGE_RATIO:g}", f"×{LARGE_RATIO:g}"]
    colour_bar(axes, drawn).set_ticks([-1, 0, 1], labels=[ends[0], "usual", ends[1]])
    _mark_wrong(axes, x, np.isinf(shown))
    _label_rows(axes, [label for label, _ in rows])
    pooled = len(rows) < len(table.names)
    return "a row shows its layer that moved furthest" if pooled else "against each layer's median"
