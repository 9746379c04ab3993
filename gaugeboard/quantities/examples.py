"""Gauges that tell one example from another."""

import math
from contextlib import suppress

from ..errors import Unavailable
from ..needs import Need
from ..statistics.examples import Examples
from ..step import Step
from .base import Quantity, Reading, Readings, Schedule, ratio, require_positive


def loss_columns(step: Step) -> Readings:
    if step.example_losses is None:
        return {}
    losses, counts = (column.tolist() for column in step.example_losses)
    known = [loss if count else None for loss, count in zip(losses, counts, strict=True)]
    return {"loss": Reading(examples=known), "tokens": Reading(examples=counts)}


class ExampleGradients(Quantity):
    """For each example: its loss, its tokens, ‖g_n‖, and its cosine with the sum of the others."""

    needs = frozenset({Need.EXAMPLE_NORMS, Need.EXAMPLE_DOTS})

    def measure(self, step: Step) -> Readings:
        examples = step.examples
        readings = {
            **loss_columns(step),
            "grad_norm": Reading(examples=examples.sq_norms.sqrt().tolist()),
        }
        with suppress(Unavailable):  # the norms stand without the cosines
            readings["cosine"] = Reading(
                examples=_cosines(examples), estimate=examples.dots_are_estimated
            )
        return readings


def _cosines(examples: Examples) -> list[float | None]:
    size, cosines = examples.size, []
    for own, dot in zip(examples.sq_norms.tolist(), examples.dots.tolist(), strict=True):
        others = examples.difference(size**2 * examples.grad_sq_norm + own, 2 * size * dot)
        cosine = ratio(size * dot - own, math.sqrt(own * others)) if size > 1 else None
        cosines.append(math.copysign(1, cosine) if cosine and abs(cosine) > 1 else cosine)
    return cosines


class Clipping(Quantity):
    """What DP-SGD's per-example clipping at `max_norm` would do. Nothing is clipped."""

    needs = frozenset({Need.EXAMPLE_NORMS, Need.EXAMPLE_DOTS, Need.REPLAY})

    def __init__(self, max_norm: float, every: Schedule = 1, *, offset: int = 0) -> None:
        super().__init__(every, offset=offset)
        self.max_norm = require_positive("max_norm", max_norm)

    def measure(self, step: Step) -> Readings:
        examples = step.examples
        lengths = examples.sq_norms.sqrt()
        if lengths.isnan().any():
            return {"clipped_share": math.nan, "clipping_cosine": math.nan}
        share = float((lengths > self.max_norm).double().mean())
        if share == 0:
            return {"clipped_share": 0.0, "clipping_cosine": 1.0 if examples.grad_sq_norm else None}
        if step.model.sharded:
            return {"clipped_share": share}
        weights = (self.max_norm / lengths).clamp(max=1)
        length = math.sqrt(examples.weighted_sq_norm(weights) * examples.grad_sq_norm)
        return {
            "clipped_share": share,
            "clipping_cosine": ratio(float((weights * examples.dots).mean()), length),
        }
