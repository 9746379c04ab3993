"""Lays panels out on a page. Sizes are in inches."""

import math
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib import ticker
from matplotlib.axes import Axes

from ..diagnosis import Finding
from ..log.run import Run
from .names import clipped
from .panels import Panel
from .style import ALARM, GREY, Picture

COLUMNS = 4
CELL_WIDTH = 4.4
_MARGIN = 0.3
_LINE = 0.22


def cell_height(panel: Panel) -> float:
    return 3.7 if panel.tall else 2.5


def axes_box(panel: Panel, width: float, height: float) -> tuple[float, float, float, float]:
    """Left, bottom, width and height of a panel's axes within its cell."""
    left, right = (1.45, 0.65) if panel.tall else (0.8, 0.2)
    return left, 0.5, width - left - right, height - 1.1


def step_range(runs: Sequence[Run]) -> tuple[float, float]:
    steps = [run.scalars.index[end] for run in runs if len(run.scalars) for end in (0, -1)] or [0]
    margin = max(0.5, 0.02 * (max(steps) - min(steps)))
    return min(steps) - margin, max(steps) + margin


def dress(
    axes: Axes, panel: Panel, note: str, span: tuple[float, float], findings: Sequence[Finding] = ()
) -> None:
    """Title, note and step axis, with a line at each finding."""
    place: dict[str, Any] = {
        "xy": (0, 1),
        "xycoords": "axes fraction",
        "textcoords": "offset points",
    }
    indent = -46 if panel.tall else 0
    axes.annotate(panel.title, xytext=(indent, 21), fontsize=10.5, fontweight="bold", **place)
    axes.annotate(clipped(note, 64), xytext=(indent, 8), fontsize=8, color=GREY, **place)
    if panel.over_steps:
        axes.set_xlim(*span)
        axes.xaxis.set_major_locator(
            ticker.MaxNLocator(4 if panel.tall else 5, integer=True, min_n_ticks=1)
        )
        axes.xaxis.set_major_formatter("{x:.0f}")
        axes.set_xlabel("step", color=GREY, fontsize=8, labelpad=1)
        for finding in findings:
            colour = GREY if finding.severity == "note" else ALARM
            axes.axvline(finding.step, color=colour, linestyle="--", linewidth=1, zorder=1.5)


def resumptions(run: Run) -> list[int]:
    return run.events.loc[run.events["kind"] == "resume", "step"].tolist()


def draw_panel(axes: Axes, panel: Panel, run: Run, findings: Sequence[Finding]) -> None:
    dress(axes, panel, panel.draw(axes, run), step_range([run]), findings)
    for step in resumptions(run) if panel.over_steps else []:
        axes.axvline(step - 0.5, color=GREY, linewidth=0.8, zorder=1.5)


class Sheet:
    """A page that is filled from the top. Its height is known only at the end."""

    def __init__(self) -> None:
        self._texts: list[tuple[float, str, dict[str, Any]]] = []
        self._cells: list[tuple[Panel, float, float, float, float]] = []
        self._top = _MARGIN

    def write(self, text: str, size: float = 11, **look: Any) -> None:
        for line in textwrap.wrap(text, int(2050 / size), max_lines=4):
            self._texts.append((self._top, line, {"fontsize": size, **look}))
            self._top += _LINE * size / 11

    def section(self, heading: str, panels: Sequence[Panel]) -> None:
        self._top += 0.2
        self.write(heading, 15, fontweight="bold")
        tall = [panel for panel in panels if panel.tall]
        short = [panel for panel in panels if not panel.tall]
        fits_beside = 0 < len(short) % COLUMNS <= COLUMNS - len(tall) or not len(short) % COLUMNS
        for group in [short + tall] if fits_beside else [short, tall]:
            rows = math.ceil(len(group) / COLUMNS)
            per_row = COLUMNS if fits_beside else math.ceil(len(group) / max(1, rows))
            for start in range(0, len(group), max(1, per_row)):
                self._row(group[start : start + per_row])

    def _row(self, panels: Sequence[Panel]) -> None:
        height = max(map(cell_height, panels))
        width = CELL_WIDTH * COLUMNS / max(2, len(panels))
        self._top += height
        self._cells += [(p, i * width, self._top, width, height) for i, p in enumerate(panels)]

    def build(self) -> tuple[Picture, list[tuple[Panel, Axes]]]:
        wide, high = CELL_WIDTH * COLUMNS + _MARGIN, self._top + _MARGIN
        picture = Picture(figsize=(wide, high), dpi=100)
        for top, text, look in self._texts:
            picture.text(_MARGIN / wide, 1 - top / high, text, va="top", **look)
        placed: list[tuple[Panel, Axes]] = []
        for panel, x, bottom, width, height in self._cells:
            left, up, across, tall = axes_box(panel, width, height)
            box = ((x + left) / wide, (high - bottom + up) / high, across / wide, tall / high)
            shared = (
                next((a for p, a in placed if p.over_steps), None) if panel.over_steps else None
            )
            placed.append((panel, picture.add_axes(box, sharex=shared)))
        return picture, placed
