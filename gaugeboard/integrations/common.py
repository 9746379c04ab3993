"""What the callbacks share."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from itertools import takewhile
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..arguments import is_one_number, known_causes, require_budget
from ..errors import warn
from ..flight import FlightRecorder
from ..log.folders import holds_log, trainings_in
from ..metrics import ALWAYS_OURS
from ..quantities.base import Quantity
from ..quantities.presets import resolve
from ..watching.board import Board

PREFIX = "gaugeboard/"


def prefixed(scalars: Mapping[str, float]) -> dict[str, float]:
    return {PREFIX + name: value for name, value in scalars.items()}


def evaluation_results(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The single numbers among them, under names that the board does not use itself."""
    return {
        f"eval_{name}" if name in ALWAYS_OURS else name: float(value)
        for name, value in metrics.items()
        if is_one_number(value)
    }


class BoardCallback:
    """Opens a board when training begins. It is then at `board`.

    Args:
        stop_on_error: End the training after the step on which an error is found.
        log_to_trainer: Also hand the scalars to the framework's own loggers.

    The other arguments are `Board`'s.
    """

    def __init__(
        self,
        *,
        log_dir: str | os.PathLike[str] | None = None,
        quantities: str | Iterable[Quantity] = "standard",
        stop_on_error: bool = False,
        log_to_trainer: bool = True,
        strict: bool = False,
        tokenizer: Any = None,
        flight_recorder: FlightRecorder | None = None,
        ignore: str | Iterable[str] = (),
        keep_text: bool = True,
        budget: float | None = None,
    ) -> None:
        self.board: Board | None = None
        self._stop_on_error, self._log_to_trainer = stop_on_error, log_to_trainer
        chosen = resolve(quantities)  # a wrong name is better refused now than after the set-up
        self._options: dict[str, Any] = {
            "log_dir": log_dir,
            "quantities": quantities if isinstance(quantities, str) else chosen,
            "ignore": known_causes(ignore),
            "strict": strict,
            "tokenizer": tokenizer,
            "flight_recorder": flight_recorder,
            "keep_text": keep_text,
            "budget": require_budget(budget),
        }
        self._folder: Path | None = None  # that of the latest training
        # The user's own gauges serve every training, and each must start them afresh.
        kept = [*([] if isinstance(quantities, str) else chosen), *filter(None, [flight_recorder])]
        self._first_states = [(observer, deepcopy(observer.state_dict())) for observer in kept]

    def _open(
        self, model: nn.Module, optimizer: Any, scaler: Any, step: int, *, retry: bool = False
    ) -> Board:
        """`retry` says that an unfinished training is being started over, and is to be replaced."""
        earlier, options = self.board, dict(self._options)
        start_step = step or None
        if earlier is not None:
            replace = earlier.step == 0 or (retry and not earlier.closed)
            earlier.close()  # the last training may have ended in an exception
            if step or replace:
                options["log_dir"], start_step = self._folder, step
            for observer, state in self._first_states if not step else ():
                observer.load_state_dict(deepcopy(state))
        elif step:
            options["log_dir"] = self._latest_folder()
        if start_step is None and (latest := self._latest_folder()) and holds_log(latest):
            options["log_dir"] = next(f for f in self._folders() if not holds_log(f))
            warn(f"{latest} already holds a log, so this one goes to {options['log_dir']}.")
        self.board = Board(model, optimizer, scaler=scaler, start_step=start_step, **options)
        self._folder = options["log_dir"] or self.board.log_dir
        return self.board

    def _folders(self) -> Iterator[Path]:
        """`log_dir`, and then a subfolder for each further training."""
        if (given := self._options["log_dir"]) is not None:
            yield from trainings_in(Path(given))

    def _latest_folder(self) -> Path | None:
        used = list(takewhile(holds_log, self._folders()))
        return used[-1] if used else next(self._folders(), None)

    @contextmanager
    def _block(self, loss: Tensor, **options: Any) -> Iterator[None]:
        """`board(loss)` for a loop that the user did not write, and so cannot have misused. A
        backward pass that it refuses goes on unwatched."""
        assert self.board is not None
        with ExitStack() as block:
            with self.board.guarded("Watching a backward pass"):
                block.enter_context(self.board(loss, **options))
            yield
            with self.board.guarded("Watching a backward pass"):
                block.close()

    def _log_metrics(self, metrics: Mapping[str, Any]) -> None:
        if self.board is not None and not self.board.closed:
            self.board.log(**evaluation_results(metrics))

    def _should_stop(self) -> bool:
        if not self._stop_on_error or self.board is None:
            return False
        errors = [finding for finding in self.board.findings if finding.severity == "error"]
        if errors:
            warn(f"Stopping, since stop_on_error is set. {errors[0].headline}")
        return self.board.found_error()
