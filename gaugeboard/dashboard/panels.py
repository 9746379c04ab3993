"""The kinds of panel, and how each is drawn."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from matplotlib import colors, ticker
from matplotlib.axes import Axes

from .. import metrics
from ..log.run import Run
from .names import readable, row_labels
from .style import ALARM, COLOUR_MAP, COLOURS, DASHES, GREY, number

ESTIMATES_NOTE = " · hollow marks are estimates"
MAX_POINTS = 2000
MAX_COLUMNS = 120  # each stays wider than a pixel, so that a one-step spike shows


@dataclass
class Panel:
    title: str
    reading: str  # how to read it

    tall: ClassVar[bool] = False
    over_steps: ClassVar[bool] = True

    def has_data(self, run: Run) -> bool:
        raise NotImplementedError

    def draw(self, axes: Axes, run: Run) -> str:
        """Returns a note to print under the title."""
        raise NotImplementedError


def thinned(series: pd.Series) -> pd.Series:
    """Each stretch's lowest and highest point, so that spikes survive."""
    if len(series) <= MAX_POINTS:
        return series
    finite = series[np.isfinite(series)]
    stretches = finite.groupby(np.arange(len(finite)) * (MAX_POINTS // 2) // max(1, len(finite)))
    return finite.loc[np.union1d(stretches.idxmin(), stretches.idxmax())]


def draw_series(axes: Axes, series: pd.Series, look: int, label: str) -> None:
    """A line, with a cross for each value that is not finite: below for −inf, and else above."""
    shown = thinned(series).replace([np.inf, -np.inf], np.nan)
    axes.plot(
        shown.index,
        shown.clip(-1e150, 1e150),
        color=COLOURS[look % len(COLOURS)],
        linestyle=DASHES[look % len(DASHES)],
        linewidth=1.4 if len(shown) < 500 else 0.7,
        marker="o" if shown.count() <= 40 else "",
        markersize=3.5,
        label=label,
    )
    mark_nonfinite(axes, series.index[~(series < np.inf)].to_numpy())
    mark_nonfinite(axes, series.index[series == -np.inf].to_numpy(), height=0)


def mark_estimates(axes: Axes, run: Run, series: pd.Series, look: int) -> bool:
    """Hollow marks on a metric's estimates. Tells whether it has any."""
    if series.name not in run.estimated:
        return False
    rough = series[run.estimated[series.name].loc[series.index]]
    if len(rough):
        colour = COLOURS[look % len(COLOURS)]
        axes.plot(thinned(rough), "o", color=colour, markerfacecolor="white", markersize=5)
    return len(rough) > 0


def mark_nonfinite(axes: Axes, steps: np.ndarray, height: float = 1) -> None:
    if len(steps):
        stretches = (steps - steps[0]) * 200 // (steps[-1] - steps[0] + 1)
        steps = steps[np.unique(stretches, return_index=True)[1]]
        place = axes.get_xaxis_transform()
        axes.plot(
            steps,
            np.full(len(steps), height),
            "x",
            color=ALARM,
            transform=place,
            clip_on=False,
            scaley=False,
        )


def _symmetric_log(axes: Axes, values: np.ndarray, usual: float) -> None:
    """The linear part is as tall as the gap between two ticks, so that their labels stay apart."""
    first = int(np.floor(np.log10(max(usual, 1e-150))))
    ends = {sign: (sign * values).max() for sign in (-1, 1)}
    decades = {sign: np.log10(end) - first for sign, end in ends.items() if end >= 10.0**first}
    stride = max(1, int(np.ceil(sum(decades.values()) / 4)))
    axes.set_yscale("symlog", linthresh=10.0**first, linscale=stride)
    ticks = [
        sign * 10.0 ** (first + k)
        for sign, count in decades.items()
        for k in range(0, int(count) + 1, stride)
    ]
    axes.yaxis.set_major_locator(ticker.FixedLocator(sorted([0, *ticks])))


def choose_scale(axes: Axes, values: np.ndarray) -> None:
    """Logarithmic where the values span more than a linear axis can show."""
    values = values[np.isfinite(values)]
    sizes = np.abs(values[values != 0])
    if not len(values):
        axes.set_yticks([])
    elif len(sizes) and np.ptp(values) <= 1e-6 * sizes.max():
        axes.set_ylim(*np.sort([0, 2 * values[0].clip(-1e150, 1e150)]))
    elif len(sizes) and values.min() > 0 and sizes.max() > 30 * sizes.min():
        axes.set_yscale("log")
    elif len(sizes) and sizes.max() > 300 * np.median(sizes):
        _symmetric_log(axes, values.clip(-1e150, 1e150), min(np.median(sizes), 1e147))
    narrow = len(sizes) and 1e-6 * sizes.max() < np.ptp(values) < 0.02 * sizes.max()
    axes.yaxis.set_major_formatter(lambda value, _: number(value, digits=7 if narrow else 4))
    axes.yaxis.set_minor_formatter(ticker.NullFormatter())
    axes.grid(axis="y", color="#eaecf0", linewidth=0.8)


@dataclass
class Lines(Panel):
    metrics: dict[str, str]  # with their labels
    levels: dict[float, str] = field(default_factory=dict)  # lines to judge them by

    def has_data(self, run: Run) -> bool:
        return any(metric in run.scalars for metric in self.metrics)

    def series(self, run: Run) -> dict[str, pd.Series]:
        return {label: run.series(m) for m, label in self.metrics.items() if m in run.scalars}

    def draw(self, axes: Axes, run: Run) -> str:
        lines, estimates = self.series(run), False
        for look, (label, series) in enumerate(lines.items()):
            draw_series(axes, series, look, label)
            estimates |= mark_estimates(axes, run, series, look)
        for level, label in self.levels.items():
            axes.axhline(level, color=GREY, linestyle=":", linewidth=1, label=label)
        choose_scale(axes, np.concatenate([*lines.values(), list(self.levels)]))
        if len(lines) + len(self.levels) > 1:
            axes.legend(loc="best", handlelength=1.8, labelspacing=0.2)
        first = next(iter(lines.values()))
        note = f"{first.name}: last {number(first.iloc[-1], digits=3).replace('nan', 'NaN')}"
        return note + ESTIMATES_NOTE * estimates


class Rates(Lines):
    """A line for each of the first few different rates among the parameter groups."""

    def series(self, run: Run) -> dict[str, pd.Series]:
        if metrics.LR not in run.layer_metrics:
            return super().series(run)
        groups = run.per_layer(metrics.LR).T.drop_duplicates().head(len(COLOURS))
        return {str(name): rates.dropna().rename(metrics.LR) for name, rates in groups.iterrows()}


class Sharpness(Lines):
    """With the stability limit, where the optimizer has a known one."""

    def series(self, run: Run) -> dict[str, pd.Series]:
        lines = super().series(run)
        limit = (
            run.series(metrics.ADAPTIVE_SHARPNESS) / run.series(metrics.STABILITY_RATIO)
        ).dropna()
        return {**lines, "stability limit": limit.rename(None)} if len(limit) else lines


def _edges(steps: np.ndarray) -> np.ndarray:
    """Each reading holds until the next."""
    last = np.median(np.diff(steps)) if len(steps) > 1 else 1
    return np.append(steps, steps[-1] + last) - 0.5


def _pool(steps: np.ndarray, table: np.ndarray, how: np.ufunc) -> tuple[np.ndarray, np.ndarray]:
    starts = np.unique(np.arange(MAX_COLUMNS) * len(steps) // MAX_COLUMNS)
    return _edges(steps)[[*starts, -1]], how.reduceat(table, starts)


def _mesh(axes: Axes, x: Any, y: Any, values: np.ndarray, log: bool, reverse: bool = False) -> None:
    shown = values[np.isfinite(values)]
    positive = shown[shown > 0]
    norm = colors.Normalize(*((shown.min(), shown.max()) if len(shown) else (0, 1)))
    if log and len(positive) and positive.max() > 30 * positive.min():
        norm = colors.LogNorm(max(positive.min(), positive.max() * 1e-12), positive.max())
        values = np.maximum(values, norm.vmin or 0)
    colour_map = COLOUR_MAP + "_r" * reverse
    mesh = axes.pcolormesh(x, y, values, cmap=colour_map, norm=norm, rasterized=True)
    if len(shown):
        bar = axes.figure.colorbar(
            mesh, cax=axes.inset_axes((1.02, 0, 0.03, 1)), format=ticker.FuncFormatter(number)
        )
        bar.ax.minorticks_off()
        bar.ax.tick_params(labelsize=7, length=2, pad=1)


@dataclass
class HeatMap(Panel):
    metric: str
    low_is_bad: bool = False
    log: bool = True

    tall = True

    def has_data(self, run: Run) -> bool:
        return self.metric in run.layer_metrics and run.per_layer(self.metric).size > 0

    def draw(self, axes: Axes, run: Run) -> str:
        frame = run.per_layer(self.metric)
        steps, table = frame.index.to_numpy(), frame.to_numpy()
        total = run.series(self.metric)
        spoiled = np.isin(steps, total.index[~np.isfinite(total)])
        bad = np.isinf(table) | (np.isnan(table) & spoiled[:, None])
        worst = np.fmin if self.low_is_bad else np.fmax
        x, values = _pool(steps, np.where(bad, np.nan, table) if bad.any() else table, worst)
        y = np.arange(table.shape[1] + 1) - 0.5
        _mesh(axes, x, y, values.T, self.log, self.low_is_bad)
        if bad.any():
            marks = np.where(_pool(steps, bad, np.logical_or)[1].T, 1, np.nan)
            axes.pcolormesh(x, y, marks, cmap=colors.ListedColormap([ALARM]), rasterized=True)
        labels = row_labels(list(frame.columns), room=24)
        axes.set_yticks(list(labels), list(labels.values()), fontsize=7)
        axes.set_ylim(y[-1], y[0])
        extremes = pd.Series(worst.reduce(values), frame.columns).dropna()
        if extremes.empty:
            return "never finite"
        name = extremes.idxmin() if self.low_is_bad else extremes.idxmax()
        return (
            f"{'lowest' if self.low_is_bad else 'highest'}: {readable(name)}, "
            f"{number(extremes[name], digits=3)}"
        )


@dataclass
class ExampleCloud(Panel):
    column: str

    def has_data(self, run: Run) -> bool:
        return self.column in run.examples and run.examples[self.column].notna().any()

    def draw(self, axes: Axes, run: Run) -> str:
        values = run.examples[self.column].dropna()
        shown = thinned(values)
        steps = run.examples["step"]
        axes.plot(steps[shown.index], shown, ".", color=COLOURS[0], alpha=0.55, markersize=5)
        mark_nonfinite(axes, steps[values.index[np.isinf(values)]].to_numpy())
        choose_scale(axes, values.to_numpy())
        return "one dot an example"


def _bin_labels(edges: np.ndarray) -> tuple[list[int], list[str]]:
    places = np.unique(np.linspace(0, len(edges) - 1, 8).round().astype(int)).tolist()
    return places, [number(edges[place], digits=1) for place in places]


@dataclass
class Histogram(Panel):
    """Bins are drawn equally wide, whatever their edges."""

    metric: str

    tall = True

    def has_data(self, run: Run) -> bool:
        return bool(run.arrays(self.metric))

    def draw(self, axes: Axes, run: Run) -> str:
        readings = run.arrays(self.metric)
        edges = readings[max(readings)]["edges"]
        alike = {s: r["counts"] for s, r in readings.items() if np.array_equal(r["edges"], edges)}
        x, counts = _pool(np.array(list(alike)), np.array(list(alike.values())), np.maximum)
        _mesh(axes, x, np.arange(len(edges)), np.where(counts, counts, np.nan).T, log=True)
        axes.set_yticks(*_bin_labels(edges))
        return "colour is the count"


class JointHistogram(Histogram):
    over_steps = False

    def draw(self, axes: Axes, run: Run) -> str:
        step, last = max(run.arrays(self.metric).items(), key=lambda item: item[0])
        counts = last["counts"]
        x, y = np.arange(counts.shape[1] + 1), np.arange(counts.shape[0] + 1)
        _mesh(axes, x, y, np.where(counts, counts, np.nan), log=True)
        axes.set_xticks(*_bin_labels(last["parameter_edges"]), fontsize=7)
        axes.set_yticks(*_bin_labels(last["edges"]))
        return f"step {step}: gradient (up) by weight (across)"
