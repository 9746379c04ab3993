"""One model of a launched script: which backward passes train it, and where its steps end.

An optimizer's step ends a step. Where none comes, the next backward pass settles what became of
the last. A place in the code whose gradient has once led to an update is known to train.
"""

from collections import deque
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from ..capture.hooks import Capture
from ..capture.model import WatchedModel
from ..errors import warn
from ..flight import FlightRecorder
from ..log.facts import DroppedBlocks, MovingObjective, Updates
from ..quantities.presets import resolve
from ..step.block import Block
from ..step.optimizers import held_by, holds_any
from ..watching import schedule
from ..watching.attachment import Options
from ..watching.cycle import StepCycle
from ..watching.obstacles import withhold_for_unseen_update
from ..watching.presence import Ending
from .model_log import ModelLog, Surroundings
from .passes import Pass
from .weights import EarlierWeights, Sample

MOST_PASSES = 1024  # in one step. More are no accumulation, and would fill the memory
ANALYSIS_PASSES = 8  # in a row, in eval mode or for the inputs' sake, with no update
FORGOTTEN_PASSES = 3  # at the end of a script whose optimizer never stepped
DRAFT_STEPS = 32  # without an update, after which it is no warm-up
SAME_PATTERN = 2  # updates in a row before which as many passes were cleared


@dataclass
class _Undecided:
    """The passes since the last step ended."""

    places: set[Hashable] = field(default_factory=set)
    count: int = 0
    all_analysis: bool = True
    served_another: bool = False  # another model's optimizer stepped right after the last one
    weights: EarlierWeights | None = None


class Trainee:
    """Only the model's own hooks keep it alive, so a finished fold can be freed."""

    def __init__(
        self,
        module: nn.Module,
        quantities: Any,
        ignored: list[str],
        around: Surroundings,
        on_collected: Callable[["Trainee"], None],
    ) -> None:
        self.module, self.model = module, WatchedModel(module)
        self.optimizers: list[Any] = []
        self.tokenizer: Any = None
        self.stated_step = 0
        self.span = range(0)  # the script's backward passes, from its first to its latest
        self._steps_in_closed_logs = 0
        self.is_bystander = False
        self.called_through_ddp = False
        self.has_new_optimizer = False
        self.log: ModelLog | None = None
        self.capture = Capture(self.model)
        self._quantities, self._ignored, self._around = quantities, ignored, around
        self._on_collected: Callable[[Trainee], None] | None = on_collected
        self._forget()
        self.capture.errors, self.capture.owner = [], self
        self.capture.attach()
        self.expect_first_step()

    def _forget(self) -> None:
        self.training_places: set[Hashable] = set()
        self._other_places: set[Hashable] = set()  # their passes are not watched
        self._idle_places: set[Hashable] = set()
        self._skipped: Hashable | None = None  # the place of the latest pass, if it was not watched
        self._undecided = _Undecided()
        self._by_optimizer = self._by_hand = False
        self._cleared = 0  # passes since the last update
        self._cleared_before: deque[tuple[int, int]] = deque(maxlen=SAME_PATTERN)
        self._sample: Sample | None = None

    @property
    def cycle(self) -> StepCycle | None:
        return None if self.log is None else self.log.attached.cycle

    @property
    def is_training(self) -> bool:
        return self.log is not None and not self.log.is_draft

    @property
    def steps(self) -> int:
        return self._steps_in_closed_logs + (self.cycle.steps_ended if self.cycle else 0)

    def _gauges(self) -> list[Any]:
        return resolve(deepcopy(self._quantities))

    def expect_first_step(self) -> None:
        """The next forward pass may begin a new log."""
        if self.cycle is not None:
            self.cycle.also_prepare(0)
        else:
            due = [gauge for gauge in self._gauges() if gauge.due(0)]
            schedule.prepare(self.capture, schedule.needs_of(due) | schedule.FIRST_CHECKS)

    # Backward passes

    def admits(self, place: Hashable, backward: Pass) -> bool:
        """Settle what came before, and tell whether this pass is to be watched."""
        through_ddp, self.called_through_ddp = self.called_through_ddp, False
        if self.cycle is not None and (self.cycle.passes_over_blocks or self.cycle.in_block):
            return False
        is_known = place in self.training_places
        # One rank may take a gradient by itself, and would then wait for the others for ever.
        is_private = self.model.ddp is not None and not through_ddp and not is_known
        if place in self._other_places or is_private or backward.loss is None:
            self._skipped = place if backward.loss is not None else None
            return False
        if self.cycle is not None and self.cycle.is_open:
            self._settle(place)
        if self._begins_anew(place, backward):
            self.end_training(Ending.TIDY)
        self._skipped = None
        return not self.is_bystander and place not in self._other_places

    def _begins_anew(self, place: Hashable, backward: Pass) -> bool:
        has_new_optimizer, self.has_new_optimizer = self.has_new_optimizer, False
        if self.log is None or self.log.attached.cycle.is_open:
            return False
        if self.log.is_draft:  # the steps so far were a warm-up
            return place not in self._idle_places and not self._seems_analysis(backward)
        return has_new_optimizer and self._sample is not None and self._sample.has_changed()

    def _seems_analysis(self, backward: Pass) -> bool:
        in_eval_mode = not any(module.training for module in self.model.module_names)
        return in_eval_mode or backward.asks_for_input_gradients

    def enter(self, place: Hashable, backward: Pass, block: ExitStack) -> None:
        """Open a block, which closing `block` leaves."""
        assert backward.loss is not None
        if self.log is None:
            self.model.refresh()
            self.optimizers = [self.model.zero.optimizer] if self.model.zero else self.optimizers
            options = Options(self._gauges(), FlightRecorder(), self._ignored, self.tokenizer)
            options.keep_text, options.budget = self._around.keep_text, self._around.budget
            self.log = ModelLog(
                self.capture, self.optimizers, options, self.stated_step, self._around
            )
        cycle, undecided = self.log.attached.cycle, self._undecided
        if backward.final:
            self._trains_at({place})
        undecided.places.add(place)
        undecided.count, undecided.served_another = undecided.count + 1, False
        undecided.all_analysis &= place not in self.training_places and self._seems_analysis(
            backward
        )
        cycle.scaler = backward.scaler
        block.enter_context(self.log.quiet_while_draft())
        block.enter_context(
            cycle.backward(backward.loss, Block(backward.loss, backward.final, **backward.options))
        )

    def left_block(self) -> None:
        cycle, undecided = self.cycle, self._undecided
        if cycle is None or cycle.open_step is None:
            self._undecided = _Undecided()
        elif cycle.open_step.moved_early:  # optimizers step inside the backward pass
            self._updated()
        else:
            if undecided.weights is None and not self._by_optimizer:
                copy = self._by_hand or not self.optimizers
                undecided.weights = EarlierWeights(self.model.trainable, copy)
            if cycle.has_usual_blocks:
                cycle.also_prepare(cycle.number + 1)
            if self.log is not None and self.log.is_draft:
                cycle.also_prepare(0)

    def trains_only_others_at(self, place: Hashable) -> bool:
        return self.is_training and place in self._other_places

    def takes_turns(self) -> None:
        """With a model that its loss passes through, or the other way round."""
        if self.log is not None:
            self.log.note(MovingObjective(why="another model trains in turn"))

    def served_another(self) -> None:
        self._undecided.served_another = True

    # Steps that no optimizer ends

    def _settle(self, next_place: Hashable | None) -> None:
        assert self.cycle is not None and self.cycle.open_step is not None
        undecided, gradient = self._undecided, self.cycle.open_step.view.gradient
        places = undecided.places
        is_known = not places.isdisjoint(self.training_places)
        is_loop = next_place in places or not places.isdisjoint(self._idle_places)
        moved = undecided.weights is not None and undecided.weights.have_moved()
        # With an optimizer about, a move between two different passes is a probe, such as SAM's.
        if moved and (is_known or is_loop or not self.optimizers):
            self._updated_by_hand()
        elif moved or gradient.was_dropped():
            is_step = is_known or (is_loop and self._could_be_first_step())
            if is_step and gradient.is_synchronised():
                self._ended_idle()
            else:
                self._discard(for_good=bool(self.training_places) and not is_known)
        elif undecided.served_another and not self.optimizers:
            self.is_bystander = not self.is_training  # as a perceptual loss's network is
        elif undecided.all_analysis and self.training_places and undecided.count >= ANALYSIS_PASSES:
            self._discard(for_good=True)
        elif undecided.count >= MOST_PASSES:
            self._piled_up()

    def _could_be_first_step(self) -> bool:
        has_another_purpose = self._undecided.all_analysis or self._undecided.served_another
        return bool(self.optimizers) and not (self.training_places or has_another_purpose)

    def _quietly(self) -> AbstractContextManager[None]:
        return nullcontext() if self.log is None else self.log.quiet_while_draft()

    def _end_step(self) -> None:
        self._undecided = _Undecided()
        if self.cycle is not None and self.cycle.is_open:
            with self._quietly():
                self.cycle.end_step()

    def _updated_by_hand(self) -> None:
        weights, self._by_hand = self._undecided.weights, True
        assert weights is not None and self.cycle is not None and self.cycle.open_step is not None
        self._trains_at(self._undecided.places)
        if not weights.is_copy:
            withhold_for_unseen_update(self.cycle.open_step.view)
        with weights.put_back():
            self._end_step()

    def _ended_idle(self) -> None:
        """The gradient was cleared unused: a skipped update, or a forgotten one."""
        assert self.log is not None
        self._idle_places |= self._undecided.places
        self._cleared += self._undecided.count
        self._end_step()
        if self.log.attached.cycle.steps_ended >= DRAFT_STEPS:
            self.log.publish()

    def _piled_up(self) -> None:
        assert self.log is not None
        if not self.optimizers or self._undecided.all_analysis:
            self._discard(for_good=True)
            return
        self.log.publish()
        attached, count = self.log.attached, self._undecided.count
        attached.events.fact(Updates(idle="piling up", since=attached.cycle.number, passes=count))
        self._end_step()

    def _discard(self, for_good: bool) -> None:
        assert self.log is not None
        undecided, self._undecided = self._undecided, _Undecided()
        if for_good or undecided.served_another:
            self._other_places |= undecided.places - self.training_places
        self.log.attached.cycle.discard()
        if self.log.is_draft and not self.log.attached.cycle.steps_ended:
            self._close_log(Ending.EXCEPTION)  # so that its checks start afresh

    # Optimizers

    def _trains_at(self, places: set[Hashable]) -> None:
        self.training_places |= places
        if self.log is not None:
            self.log.publish()

    def adopt(self, optimizer: Any) -> None:
        """It is about to step, so it replaces any that holds the same parameters."""
        if all(optimizer is not other for other in self.optimizers):
            held = set(held_by(optimizer))
            kept = [other for other in self.optimizers if not holds_any(other, held)]
            self.optimizers = [*kept, optimizer]
            if self.log is not None:
                self.log.attached.use_optimizers(self.optimizers)

    def before_update(self, optimizer: Any) -> None:
        """The step's gradient is complete, though a `GradScaler` may yet skip the update."""
        cycle = self.cycle
        if cycle is not None and cycle.in_block:
            return
        if cycle is not None and cycle.is_open:
            self.adopt(optimizer)
            self._updated()
        elif self._skipped is not None:
            self._other_places.discard(self._skipped)
            self.training_places.add(self._skipped)
            self._skipped = None
            warn("One step was not logged, since its backward pass did not look like training.")
        self._by_optimizer = True

    def _updated(self) -> None:
        assert self.log is not None
        attached, kept = self.log.attached, self._undecided.count
        self._trains_at(self._undecided.places)
        self._by_optimizer = True
        cleared, self._cleared = self._cleared, 0
        self._cleared_before.append((attached.cycle.number, cleared))
        counts = [count for _, count in self._cleared_before]
        if cleared and counts == [cleared] * SAME_PATTERN and self._idle_places:
            since, self._idle_places = self._cleared_before[0][0], set()
            attached.events.fact(DroppedBlocks(since=since, kept=kept, dropped=cleared))
        self._end_step()

    def after_update(self) -> None:
        self._sample = Sample(self.model.trainable.values())

    # The end

    def end_training(self, ending: Ending) -> None:
        """Close the log. A later backward pass would open another."""
        try:
            if self.log is not None and (
                ending is Ending.TIDY or self.log.attached.ranks.size == 1
            ):
                self._settle_at_the_end(ending)
        finally:
            self._close_log(ending)
            self._forget()

    def _settle_at_the_end(self, ending: Ending) -> None:
        if self.cycle is not None and self.cycle.is_open:
            self._settle(None)
        if self.log is None or self.is_bystander:
            return
        cycle, undecided = self.log.attached.cycle, self._undecided
        if not undecided.places.isdisjoint(self.training_places | self._idle_places):
            if cycle.has_usual_blocks:  # and not the rest of an epoch, which no step would use
                self._end_step()
        elif cycle.is_open and self._could_be_first_step():
            if ending is Ending.EXCEPTION:
                self._updated()
            elif undecided.count >= FORGOTTEN_PASSES:
                self._piled_up()
        cycle.discard()

    def _close_log(self, ending: Ending) -> None:
        log, self.log = self.log, None
        if log is not None:
            self._steps_in_closed_logs += 0 if log.is_draft else log.attached.cycle.steps_ended
            log.close(ending)
            self.expect_first_step()

    def let_go(self, ending: Ending) -> None:
        self._on_collected = None
        try:
            if self.log is not None and self.log.is_draft and self.log.attached.cycle.steps_ended:
                self.log.publish()  # no training followed, so these steps were no warm-up
            self.end_training(ending)
        finally:
            self.capture.detach()
            self.capture.owner = None

    def __del__(self) -> None:
        if getattr(self, "log", None) is not None and self._on_collected is not None:
            self._on_collected(self)
