"""How much longer the real update could have been."""

import math

import torch
from torch import Tensor

from .. import metrics
from ..capture import free_memory
from ..capture.replay.passes import Replay
from ..numerics.line_search import crossing
from ..numerics.sums import sq_distances_of
from ..step import optimizers
from ..step.hessian import NEEDS_CLOSURE
from ..step.needs import Need
from ..step.objective import can_replay, note_criterion, replayed_terms
from ..step.readings import Reading, Readings
from ..step.view import Step
from ..support.arguments import require_positive
from ..support.progress import PROGRESS, Task, leaving_out
from .base import Quantity, Schedule
from .presets import in_presets

MOST_WIDENED_BYTES = 2**30  # more trainable weights in half precision are not copied to float32
_USUAL_PASSES = 12
_NOISE = 8  # units in the last place of the loss


@in_presets(
    standard={"every": 250, "after_growth": 4.0},
    full={"every": 10, "after_growth": 4.0},
    auto=250,
)
class CriticalRate(Quantity):
    """The multiple of the real update at which the batch's loss is back where it was before it.

    It is found to a factor of 1 + `tol`, by forward passes on a copy of the weights. With
    `after_growth`, it is also due when the rate has grown that many times since it last was.
    """

    needs = frozenset({Need.WEIGHTS})
    cost = 3.0

    def __init__(
        self,
        every: Schedule = 1,
        *,
        tol: float = 0.05,
        after_growth: float | None = None,
        offset: int = 0,
    ) -> None:
        super().__init__(every, offset=offset)
        self.tol = require_positive("tol", tol)
        self.after_growth = after_growth and require_positive("after_growth", after_growth)
        self._last_rate: float | None = None
        self._extra_step: int | None = None
        self._is_waiting = False  # for an update

    def due(self, step: int) -> bool:
        return step == self._extra_step or super().due(step)

    def is_called_for(self, step: Step) -> bool:
        return step.loss_spiked

    def begin(self, step: Step) -> None:
        if self in step.due:
            self._last_rate = step.lr
        elif self.after_growth and (step.lr or 0) > self.after_growth * (self._last_rate or 0):
            self._extra_step = step.number + 1 if step.number >= self.offset else None

    def before_backward(self, step: Step) -> None:
        note_criterion(step.batch.blocks[-1], step.batch.capture)

    def after_measure(self, step: Step) -> None:
        replayable = all(can_replay(block.backward) for block in step.batch.blocks)
        self._is_waiting = False
        if step.model.sharded or step.model.replicated:
            self.absent_if = "a model that is split over devices cannot be run on other weights"
        elif not all(step.ranks.gather("replayable", replayable)):
            self.absent_if = f"the loss cannot be computed again. {NEEDS_CLOSURE}"
        elif math.isfinite(step.loss):
            self.absent_if, self._is_waiting = "no update followed", True
            step.update.start(None)

    def after_optimizer(self, step: Step) -> Readings:
        """Here the next batch has not yet taken its memory."""
        stepped = set(map(id, step.update.stepped))
        if not all(id(optimizer) in stepped for optimizer in step.optimizers):
            return {}
        return self._search(step, optimizers.learning_rate(step.optimizers[0]))

    def after_update(self, step: Step) -> Readings:
        return self._search(step, step.lr)

    def _search(self, step: Step, rate: float | None) -> Readings:
        was_waiting, self._is_waiting = self._is_waiting, False
        if not was_waiting:
            return {}
        before = step.update.start(None)
        if any(p.shape != before[name].shape for name, p in step.parameters.items()):
            self.absent_if = "a parameter was resized"
            return {}
        moves = sq_distances_of({n: (p, before[n]) for n, p in step.parameters.items()}).floats()
        length = sum(step.ranks.gather("moved", sum(moves.values())))
        if not 0 < length < math.inf:
            self.absent_if = "the update is not finite" if length else "no update followed"
            return {}
        PROGRESS.plan(Task("finding the highest safe rate", leaving_out(self.name), _USUAL_PASSES))
        line = _LossAlongUpdate(step, before)
        start = line.loss(0.0)
        is_estimate = not all(step.ranks.gather("exact", line.is_exact))
        noise = line.precision * abs(start)
        multiple = crossing(lambda c: line.loss(c) - start, noise, self.tol)
        if not 0 < multiple < math.inf:
            self.absent_if = (
                "the batch's loss never rises along the update"
                if multiple
                else "no multiple of the update lowers this batch's loss, as momentum can cause"
            )
            return {}
        return {
            metrics.CRITICAL_MULTIPLE: Reading(multiple, estimate=is_estimate),
            metrics.CRITICAL_RATE: Reading(multiple * rate, estimate=is_estimate) if rate else None,
        }


class _LossAlongUpdate:
    """The step's loss along its update, with the step's own dropout."""

    def __init__(self, step: Step, before: dict[str, Tensor]) -> None:
        self._step, self._before = step, before
        half = sum(p.nbytes for p in step.parameters.values() if p.element_size() < 4)
        self.is_exact = widen = half <= MOST_WIDENED_BYTES
        for device, size in free_memory.bytes_by_device(before.values()).items():
            free_memory.Allowance().require(size, device)
        trial = {name: torch.empty_like(weight) for name, weight in before.items()}
        self._replay = Replay(step.batch.capture, float32=widen, weights=trial)
        self._terms, _ = replayed_terms(self._replay, step.batch.blocks, step.unit, None, False)
        dtype = torch.float64 if step.model.dtypes == {torch.float64} else torch.float32
        self.precision = _NOISE * torch.finfo(dtype).eps if widen else 1e-3

    def loss(self, multiple: float) -> float:
        for name, trial in self._replay.trainable.items():
            ends = self._before[name].to(trial), self._step.parameters[name].detach().to(trial)
            torch.lerp(*ends, multiple, out=trial.data)
        total = 0.0
        with self._replay.active(), torch.no_grad():
            for term in self._terms:
                value, as_in_the_step = term()
                total += float(value)
                self.is_exact &= as_in_the_step or multiple != 0
        return sum(self._step.ranks.gather("loss on the line", total))
