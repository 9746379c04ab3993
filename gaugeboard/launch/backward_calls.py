"""Puts a block around each call of `backward()`, for each model that it may train."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..capture.callers import callers, package_of, users_lines
from ..capture.torch_private import autograd
from .endings import StepsTaken
from .manners import Manners
from .passes import Pass, listed
from .roster import Roster

if TYPE_CHECKING:
    from .trainee import Trainee

Blocks = list[tuple["Trainee", ExitStack]]

_WRAPPERS = (__name__, autograd.__name__, "gaugeboard.patching")
_REPLAYING = ("gaugeboard.capture.replay", "gaugeboard.verification")


class BackwardCalls:
    def __init__(
        self, roster: Roster, manners: Manners, steps: int | None, users_steps: Callable[[], int]
    ) -> None:
        """`users_steps()` are those that the script's own board has watched, if it has one."""
        self.unfollowed: str | None = "the gradients do not come from a call of backward()"
        self.reached_one_model = False  # and nothing else that an optimizer could hold
        self._roster, self._manners = roster, manners
        self._steps, self._users_steps = steps, users_steps
        self._announced: tuple[Any, bool | None, dict[str, Any]] | None = None
        self._scaled: tuple[Any, weakref.ref[Tensor] | None, Any] | None = None
        self._latest: list[weakref.ref[Trainee]] = []
        self._count = 0

    @property
    def latest(self) -> list["Trainee"]:
        """Those that the last pass reached."""
        return [trainee for ref in self._latest if (trainee := ref()) is not None]

    @contextmanager
    def announced(self, loss: Any, *, final: bool | None, **options: Any) -> Iterator[None]:
        """A framework is about to backpropagate this loss. The outermost one knows most."""
        outer = self._announced
        self._announced = outer or (loss, final, options)
        try:
            yield
        finally:
            self._announced = outer

    def scale(self, original: Any, scaler: Any, outputs: Any) -> Any:
        """Stands in for `GradScaler.scale`."""
        scaled = original(scaler, outputs)
        if not torch.compiler.is_compiling() and self._manners.listens:
            result = weakref.ref(scaled) if isinstance(scaled, Tensor) else None
            self._scaled = scaler, result, outputs
        return scaled

    def backward(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """Stands in for `Tensor.backward` and `torch.autograd.backward`."""
        manners, blocks = self._manners, Blocks()
        if autograd.backward_id() != autograd.NO_BACKWARD or not manners.in_own_process:
            return original(*args, **kwargs)
        if not manners.in_own_thread:
            manners.say_once("More than one thread calls backward(). Only the first is watched.")
        if manners.is_busy or not manners.in_own_thread or _is_a_replay():
            return original(*args, **kwargs)
        self._stop_after(self._users_steps())
        if manners.is_on:
            self._enter(args[0] if args else kwargs.get("tensors"), kwargs.get("inputs"), blocks)
        manners.is_busy = True  # Tensor.backward calls the other one
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            self._leave(blocks, error)
            raise
        self._leave(blocks, None)
        return result

    def _describe(self, roots: Any, inputs: Any) -> Pass:
        tensors = [root for root in listed(roots) if isinstance(root, Tensor)]
        loss = tensors[0] if len(tensors) == 1 and tensors[0].numel() == 1 else None
        (scaler, scaled, unscaled), self._scaled = self._scaled or (None, None, None), None
        if loss is not None and scaled is not None and scaled() is loss:
            loss = unscaled
        announced, final, options = self._announced or (None, None, {})
        if isinstance(announced, Tensor) and loss is not None:
            loss = announced
        loss = None if loss is None or loss.grad_fn is None else loss
        # An iterator would be used up by a look at it.
        named = listed(inputs) if isinstance(inputs, Tensor | list | tuple | dict) else None
        return Pass(tensors, named, users_lines(), loss, scaler, final, options)

    def _enter(self, roots: Any, inputs: Any, blocks: Blocks) -> None:
        admitted: list[Trainee] = []
        with self._manners.working():
            backward = self._describe(roots, inputs)
            reached = self._roster.reached_by(backward)
            # The same line may serve a generator and its critic, but not with the same graph.
            place = backward.lines, len(reached)
            self._latest = list(map(weakref.ref, reached))
            self.unfollowed = _why_unfollowed(backward, reached)
            if len(reached) == 1 and not reached[0].optimizers:
                self.reached_one_model = backward.leaves <= reached[0].model.parameter_set
            admitted = [trainee for trainee in reached if trainee.admits(place, backward)]
            trains_some = any(place in trainee.training_places for trainee in reached)
            if trains_some and any(trainee.trains_only_others_at(place) for trainee in reached):
                for trainee in reached:
                    trainee.takes_turns()
        self._count += 1
        for trainee in admitted:
            trainee.span = range(trainee.span.start or self._count, self._count + 1)
            if trainee.cycle is None or not trainee.cycle.is_open:
                self._stop_after(self._roster.steps_up_to(trainee))
        for trainee in admitted:
            self._manners.keep_to_this_thread()
            with self._manners.working(), ExitStack() as block:
                self._roster.brief(trainee)
                trainee.enter(place, backward, block)
                blocks.append((trainee, block.pop_all()))

    def _leave(self, blocks: Blocks, error: BaseException | None) -> None:
        self._manners.is_busy = False
        for trainee, block in reversed(blocks):
            with self._manners.working():
                if error is None:
                    block.close()
                else:
                    traceback = error.__traceback__
                    block.__exit__(type(error), error, traceback)
                    error.__traceback__ = traceback
            with self._manners.working():
                trainee.left_block()

    def _stop_after(self, steps: int) -> None:
        if self._steps is not None and steps >= self._steps:
            raise StepsTaken


def _why_unfollowed(backward: Pass, reached: list["Trainee"]) -> str | None:
    if not reached:
        return "its tensors belong to no torch.nn.Module"
    return "backward() is not called on one scalar loss" if backward.loss is None else None


def _is_a_replay() -> bool:
    """By a board of the user's, or by `gaugeboard.verify`."""
    names = (f.f_globals.get("__name__") for f in callers() if package_of(f) != "torch")
    return next((name for name in names if name not in _WRAPPERS), None) in _REPLAYING
