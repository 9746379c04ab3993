"""Histograms of all the elements of all the per-example gradients."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from .. import metrics
from ..errors import UsageError
from ..numerics.factors import matrix_shape
from ..numerics.tiles import Index
from ..step.needs import Need
from ..step.readings import Reading, Readings
from ..step.view import Step
from ..support.arguments import require_count
from .base import Quantity, Schedule
from .presets import in_presets

Range = Sequence[float]


class _Axis:
    """Linear bins, or signed-logarithmic ones: two a decade, and one around zero."""

    def __init__(self, bins: int | None, span: Range | None, decades: tuple[int, int]) -> None:
        if (bins is None) != (span is None):
            raise UsageError("Pass bins= and range= together for linear bins, or neither.")
        self._low, self._span = decades[0], span
        if span is None:
            side = torch.logspace(
                *decades, 2 * (decades[1] - decades[0]) + 1, dtype=torch.float64, device="cpu"
            )
            self.edges = torch.cat([-side.flip(0), side])
        elif len(span) == 2 and -math.inf < span[0] < span[1] < math.inf:
            self.edges = torch.linspace(
                span[0], span[1], require_count("bins", bins) + 1, dtype=torch.float64, device="cpu"
            )
        else:
            raise UsageError(f"range is {span!r}. Pass (low, high) with low < high.")
        self.bins = len(self.edges) - 1

    def index(self, values: Tensor) -> Tensor:
        """Each value's bin. Outliers go to the end bins, and NaN to one past the last."""
        if self._span is None:
            middle = self.bins // 2
            level = values.abs().log10_().mul_(2).add_(1 - 2 * self._low).floor_().clamp_(0, middle)
            place = level.copysign_(values).add_(middle)
        else:
            low, high = self._span
            place = (values - low).mul_(self.bins / (high - low)).floor_().clamp_(0, self.bins - 1)
        return place.nan_to_num_(self.bins).int()


class _Histogram(Quantity):
    needs = frozenset({Need.REPLAY})
    axes: list[_Axis]

    def counts(self, step: Step) -> Tensor:
        """All the histograms that are due are filled in one replay."""
        counts = step.shared("histograms", lambda: _count(step))[self]
        return counts.view([axis.bins + 1 for axis in self.axes])[(slice(-1),) * len(self.axes)]


def _count(step: Step) -> dict[_Histogram, Tensor]:
    due = [quantity for quantity in step.due if isinstance(quantity, _Histogram)]
    device = next(iter(step.parameters.values())).device
    counts = {
        q: torch.zeros(math.prod(a.bins + 1 for a in q.axes), dtype=torch.int64, device=device)
        for q in due
    }

    def add(name: str, rows: Index, tile: Tensor) -> None:
        for quantity, total in counts.items():
            index = quantity.axes[0].index(tile)
            for axis in quantity.axes[1:]:
                parameter = step.parameters[name].detach()
                weights = parameter.reshape(matrix_shape(parameter.shape))[rows].to(tile)
                index.mul_(axis.bins + 1).add_(axis.index(weights))
            total += torch.bincount(index.flatten(), minlength=len(total)).to(device)

    step.examples.visit(add)
    return {
        quantity: step.ranks.add("histogram", total).cpu() for quantity, total in counts.items()
    }


@in_presets(full=10)
class GradHist1d(_Histogram):
    """Counts of all g_nj, in `run.arrays("grad_hist_1d")`."""

    def __init__(
        self,
        every: Schedule = 1,
        *,
        bins: int | None = None,
        range: Range | None = None,
        offset: int = 0,
    ) -> None:
        super().__init__(every, offset=offset)
        self.axes = [_Axis(bins, range, (-12, 4))]

    def measure(self, step: Step) -> Readings:
        arrays = {"counts": self.counts(step), "edges": self.axes[0].edges}
        return {metrics.GRAD_HIST_1D: Reading(arrays=arrays)}


@in_presets(full=10)
class GradHist2d(_Histogram):
    """Counts of the pairs (g_nj, θ_j), in `run.arrays("grad_hist_2d")`."""

    def __init__(
        self,
        every: Schedule = 1,
        *,
        bins: Sequence[int] | int | None = None,
        range: Sequence[Range] | None = None,
        offset: int = 0,
    ) -> None:
        super().__init__(every, offset=offset)
        counts = list(bins) if isinstance(bins, Sequence) else [bins, bins]
        spans = [None, None] if range is None else list(range)
        are_spans = all(span is None or isinstance(span, Sequence) for span in spans)
        if len(counts) != 2 or len(spans) != 2 or not are_spans:
            raise UsageError(
                "bins and range each take two entries: the gradient's, then the parameter's."
            )
        self.axes = [_Axis(counts[0], spans[0], (-12, 4)), _Axis(counts[1], spans[1], (-4, 3))]

    def measure(self, step: Step) -> Readings:
        edges = {"edges": self.axes[0].edges, "parameter_edges": self.axes[1].edges}
        return {metrics.GRAD_HIST_2D: Reading(arrays={"counts": self.counts(step), **edges})}
