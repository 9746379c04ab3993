"""Passes each optimizer's step to the models that it trains."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from ..capture.callers import users_line
from ..errors import Unavailable
from ..step.optimizers import held_by, holds_any, unwrap
from .backward_calls import BackwardCalls
from .manners import Manners
from .roster import Roster

if TYPE_CHECKING:
    from ..watching.cycle import StepCycle
    from .trainee import Trainee


class OptimizerSteps:
    """The subscriber of the launcher's `OptimizerCalls`."""

    def __init__(self, roster: Roster, manners: Manners, passes: BackwardCalls) -> None:
        self._roster, self._manners, self._passes = roster, manners, passes

    def concerns(self, optimizer: Any) -> bool:
        manners = self._manners
        return manners.is_on and manners.in_own_process and manners.in_own_thread

    def scaler_step(
        self, original: Any, scaler: Any, optimizer: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Stands in for `GradScaler.step`, which on an overflow does not call the optimizer."""
        if not torch.compiler.is_compiling() and self._manners.listens:
            self._gradient_is_complete(unwrap(optimizer))
        return original(scaler, optimizer, *args, **kwargs)

    def optimizer_called(self, optimizer: Any, has_closure: bool) -> None:
        if not has_closure:  # with one, the gradient may be yet to come
            self._gradient_is_complete(optimizer)
        self._tell_cycles(optimizer, lambda cycle: cycle.optimizer_called(optimizer, has_closure))

    def closure_returned(self, optimizer: Any) -> None:
        self._gradient_is_complete(optimizer)
        self._tell_cycles(optimizer, lambda cycle: cycle.closure_returned(optimizer))

    def optimizer_returned(self, optimizer: Any) -> None:
        self._tell_cycles(optimizer, lambda cycle: cycle.optimizer_returned(optimizer))
        if not self._manners.is_busy:  # as it is for an optimizer inside the backward pass
            with self._manners.working():
                for trainee in self._trained_by(optimizer):
                    trainee.after_update()
                self._roster.after_update()

    def _tell_cycles(self, optimizer: Any, action: Callable[["StepCycle"], None]) -> None:
        with self._manners.working():
            for trainee in self._trained_by(optimizer):
                if trainee.cycle is not None:
                    action(trainee.cycle)

    def _gradient_is_complete(self, optimizer: Any) -> None:
        with self._manners.working():
            own = self._trained_by(optimizer)
            for trainee in own:
                trainee.before_update(optimizer)
            for trainee in self._passes.latest:
                if trainee not in own:
                    trainee.served_another()
            if (why := self._passes.unfollowed) is not None and _has_gradients(optimizer):
                raise Unavailable(f"an optimizer steps at {users_line()}, but {why}")

    def _trained_by(self, optimizer: Any) -> list["Trainee"]:
        latest = self._passes.latest
        own = [
            trainee
            for trainee in self._roster.trainees
            if any(optimizer is other for other in trainee.optimizers)
            or (trainee in latest and holds_any(optimizer, trainee.model.parameter_set))
        ]
        if own or any(trainee.optimizers for trainee in latest):
            return own
        # It holds copies: the master weights of mixed precision, or else a mistake.
        return latest if len(latest) == 1 and self._passes.reached_one_model else []


def _has_gradients(optimizer: Any) -> bool:
    """A script may step once on nothing, to create the optimizer's state."""
    return any(parameter.grad is not None for parameter in held_by(optimizer))
