"""Hooks into torch, and hears of new models and optimizers and of what frameworks tell."""

import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..capture.deliveries import LEDGER
from ..capture.torch_private import autograd, modules
from ..patching import wrapped
from ..step.optimizers import held_by
from ..watching.optimizer_calls import OptimizerCalls
from ..watching.presence import OPEN_BOARDS, Ending
from .backward_calls import BackwardCalls
from .logs import Logs
from .manners import Manners
from .optimizer_steps import OptimizerSteps
from .roster import Roster, Statement

if TYPE_CHECKING:
    from .trainee import Trainee


class Orders(NamedTuple):
    quantities: Any
    ignored: list[str]
    steps: int | None
    script: str
    keep_text: bool
    budget: float | None


class Follower:
    def __init__(self, orders: Orders, logs: Logs) -> None:
        self.users_logs: list[Path] = []  # of boards that the script made itself
        self.last_writers: list[Any] = []  # of the logs that were open until the end
        self._orders, self._logs, self._manners = orders, logs, Manners()
        self._roster = Roster(self._new_trainee, self._manners)
        self._passes = BackwardCalls(self._roster, self._manners, orders.steps, self._users_steps)
        self._steps = OptimizerSteps(self._roster, self._manners, self._passes)
        self._calls = OptimizerCalls(self._steps)
        self._earlier_boards = weakref.WeakSet(OPEN_BOARDS)
        self._has_users_board = False
        self.announced = self._passes.announced

    @property
    def saw_training(self) -> bool:
        """On this rank, which need not be the one that has the log."""
        return self._has_users_board or self._roster.finished_steps > 0

    @contextmanager
    def hooked(self) -> Iterator[None]:
        """torch has global hooks for module calls and optimizer steps, and none for the rest."""
        backward = autograd.never_compiled(self._passes.backward)
        with (
            LEDGER.opened(),
            modules.before_every_call(self._module_called),
            wrapped(Tensor, "backward", backward),
            wrapped(torch.autograd, "backward", backward),
            wrapped(Optimizer, "__init__", self._optimizer_made),
            wrapped(torch.amp.GradScaler, "scale", self._passes.scale),
            wrapped(torch.amp.GradScaler, "step", self._steps.scaler_step),
        ):
            try:
                yield
            finally:
                self._calls.close(remove_hooks=True)

    def close(self, tidy: bool) -> None:
        if self._manners.is_on:
            self._manners.is_on = False
            logs = (trainee.log for trainee in self._roster.trainees)
            self.last_writers = [log.attached.events.writer for log in logs if log is not None]
            self._roster.clear(Ending.TIDY if tidy else Ending.EXCEPTION)
        self.is_left_to_user()

    def give_up(self, why: str) -> None:
        self._manners.say_once(why)
        self.close(tidy=True)

    # The script's own boards

    def _users_boards(self) -> list[Any]:
        return [b for b in OPEN_BOARDS if b not in self._earlier_boards or b.cycle.in_block]

    def is_left_to_user(self) -> bool:
        """Whether the script has a board of its own, in which case we stop watching."""
        for board in self._users_boards():
            self._has_users_board = True
            if board.events.writer is not None and board.events.folder not in self.users_logs:
                self.users_logs.append(board.events.folder)
        if self._has_users_board and self._manners.is_on:
            self.close(tidy=True)
        return self._has_users_board

    def _users_steps(self) -> int:
        boards = self._users_boards() if self.is_left_to_user() else []
        return max((board.cycle.steps_ended for board in boards), default=0)

    # New models

    def _new_trainee(self, module: nn.Module) -> "Trainee":
        from .model_log import Surroundings
        from .trainee import Trainee

        orders = self._orders
        around = Surroundings(
            self._logs, self._calls, orders.script, orders.keep_text, orders.budget
        )
        return Trainee(module, orders.quantities, orders.ignored, around, self._roster.collected)

    def _module_called(self, module: nn.Module, args: Any) -> None:
        if torch.compiler.is_compiling() or not torch.is_grad_enabled():
            return
        roster = self._roster
        is_news = module not in roster.known and autograd.backward_id() == autograd.NO_BACKWARD
        if is_news and self._manners.listens and not torch.jit.is_tracing():
            with self._manners.working():
                if not self.is_left_to_user() and (trainee := roster.called(module)) is not None:
                    trainee.capture.join(module, args, modules.keywords_of_call())
        if (owner := roster.ddp_owners.get(id(module))) and (trainee := owner()):
            trainee.called_through_ddp = True

    def _optimizer_made(self, original: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        original(optimizer, *args, **kwargs)
        if self._manners.listens:
            with self._manners.working():
                if not self.is_left_to_user():
                    self._roster.optimizer_made(optimizer, list(held_by(optimizer)))

    # What frameworks tell

    def training_starts(self, model: nn.Module, step: int, tokenizer: Any = None) -> None:
        if self._manners.listens:
            with self._manners.working():
                for trainee in self._roster.within(model):
                    trainee.end_training(Ending.TIDY)
                self._roster.statement = Statement(weakref.ref(model), step, tokenizer)

    def log(self, model: nn.Module, read: Callable[[], Mapping[str, Any]]) -> None:
        """`read` gives a framework's own metrics."""
        if self._manners.listens:
            with self._manners.working():
                from ..integrations.common import evaluation_results

                numbers = evaluation_results(read())
                for trainee in self._roster.within(model) if numbers else []:
                    if trainee.log is not None:
                        trainee.log.attached.log(numbers)

    def training_ends(self, model: nn.Module) -> None:
        if self._manners.listens:
            self._roster.statement = None
            for trainee in self._roster.within(model):
                self._roster.remove(trainee)
