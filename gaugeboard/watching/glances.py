"""Under `auto`, most of a steady loop's fast steps get only a glance.

A glance logs the loss, the rate and the gradient's norm. Its forward pass is recorded all the same,
and its loss is read before the backward pass. So a step that looks wrong is still watched in full.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from torch import Tensor

from .. import metrics
from ..capture.hooks import Capture
from ..capture.ranks import world_rank
from ..flight import FlightRecorder
from ..log.facts import SampledSteps
from ..log.format import Record
from ..numerics.sums import joint_sq_norm, sq_norms_of
from ..numerics.transfers import all_to_host
from ..step.block import Block
from ..step.norms import on_the_host
from ..step.observer import Glance, Phase
from ..step.optimizers import learning_rate
from ..step.view import Step
from .dispatch import Dispatcher
from .on_demand import OnDemandBudget

FIRST_STEPS = 200  # are all watched in full
STEADY_STEPS = 10
FAST = 0.05  # seconds for a plain step
STRIDES = (10, 20, 50, 100, 200)  # steps. Two of them are watched in full
AGE_OVER_STRIDE = 20
_GOLDEN = (5**0.5 - 1) / 2


class Glances:
    def __init__(
        self,
        capture: Capture,
        dispatcher: Dispatcher,
        budget: OnDemandBudget,
        recorder: FlightRecorder,
    ) -> None:
        self._capture, self._dispatcher, self._budget = capture, dispatcher, budget
        self._recorder, self._first_step = recorder, dispatcher.events.step
        self._steady, self._stride, self._loss_limit = 0, 0, math.inf
        self._has_begun = self._is_fresh = False
        self._loss = 0.0
        self.was_updated = False  # an optimizer has stepped since the last step

    def step_ended(self, step: Step) -> None:
        """Call after each step that was watched in full."""
        self._steady = self._steady + 1 if self.was_updated and _is_plain(step) else 0
        self.was_updated, self._stride = False, 0
        age = step.number + 1 - self._first_step
        if age < FIRST_STEPS or self._steady < STEADY_STEPS:
            return
        wall, ours = self._budget.usual
        if ours > self._budget.share * wall and wall - ours < FAST:
            wanted = 2 * ours / (self._budget.share * (wall - ours) or math.ulp(1))
            allowed = [stride for stride in STRIDES if stride * AGE_OVER_STRIDE <= age]
            self._stride = next((each for each in allowed if each >= wanted), allowed[-1])
            self._loss_limit = self._recorder.loss_limit()

    def is_planned(self, number: int) -> bool:
        """The second step of a stride moves about, so that it meets every batch of an epoch."""
        if not self._stride or self._budget.has_call_for(number):
            return False
        count, place = divmod(number, self._stride)
        return place not in (0, 1 + int(count * _GOLDEN % 1 * (self._stride - 1)))

    def begin(self, loss: Tensor, block: Block, number: int) -> bool:
        """Tells whether a glance will do, and if so puts its hooks in place."""
        model, self._loss = self._capture.model, float(block.loss)
        is_spike = self._loss > self._loss_limit and self._recorder.would_trace("spike", number)
        is_odd = is_spike or not math.isfinite(self._loss) or block.final is False
        if is_odd or not self.was_updated or self._capture.errors or not model.is_unchanged():
            return False
        block.backward.listen(loss, self._capture, block.hooks)
        block.hooks.enter_context(loss.register_hook(partial(setattr, block.backward, "factor")))
        self._is_fresh = all(p.grad is None for p in model.trainable.values())
        return True

    def end(self, block: Block, number: int, optimizers: Sequence[Any], scaler: Any) -> Record:
        assert block.backward.factor is not None
        events, self.was_updated = self._dispatcher.events, False
        events.step = number
        if not self._has_begun:
            self._has_begun = True
            events.fact(SampledSteps())
        scale = float(scaler.get_scale()) if scaler is not None and scaler.is_enabled() else None
        grads = {n: p.grad for n, p in self._capture.model.trainable.items() if p.grad is not None}
        wanted = [block.backward.factor, *([joint_sq_norm([*grads.values()])] if grads else [])]
        factor, *each = (value.item() for value in all_to_host(wanted))
        if math.inf in each:
            each = list(on_the_host(grads, sq_norms_of(grads)).values())
        loss, norm = self._loss * factor / (scale or 1), math.sqrt(sum(each)) / (scale or 1)
        # If `.grad` was there before the pass, it may hold more than this step's gradient.
        glance = Glance(number, loss, norm, self._is_fresh, scale, block, self._capture, events)
        self._dispatcher.notify(Phase.GLANCE, glance)
        self._steady *= math.isfinite(norm) or scale is not None
        self._stride *= bool(self._steady)
        scalars = {
            metrics.LOSS: loss,
            metrics.LR: learning_rate(optimizers[0]),
            metrics.LOSS_SCALE: scale,
            metrics.GRAD_NORM: norm if self._is_fresh else None,
        }
        return Record(number, {name: x for name, x in scalars.items() if x is not None})


def _is_plain(step: Step) -> bool:
    """One pass in one process, with a finite gradient that is read off `.grad`."""
    model, blocks = step.model, step.batch.blocks
    is_alone = world_rank() is None and not (model.sharded or model.replicated)
    if not is_alone or len(blocks) != 1 or blocks[0].groups is not None or step.withheld:
        return False
    is_read = step.gradient.is_measured and not step.gradient.stale and bool(step.optimizers)
    return is_read and math.isfinite(step.loss + (0 if step.loss_scale else step.grad_sq_norm))
