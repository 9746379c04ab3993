"""A callback for transformers' `Trainer` and `Seq2SeqTrainer`."""

import atexit
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from transformers import Trainer, TrainerCallback

from ..errors import UsageError, warn
from ..imports import after_import
from .common import BoardCallback, prefixed
from .trainer_loop import TrainerLoop, obstacle, tokenizer_of, without_timings
from .trl_datasets import PACKING_MODULE, noting_what_is_packed

_STATE_FILE = "gaugeboard.safetensors"

# TRL packs a dataset as its trainer is built, which is before there is a callback.
_TAPS = ExitStack()
atexit.register(_TAPS.close)
_TAPS.enter_context(
    after_import({PACKING_MODULE: lambda trl: _TAPS.enter_context(noting_what_is_packed(trl))})
)


class GaugeboardCallback(BoardCallback, TrainerCallback):
    """`trainer.add_callback(GaugeboardCallback(trainer, log_dir=...))`"""

    def __init__(self, trainer: Trainer, **options: Any) -> None:
        if not isinstance(trainer, Trainer):
            raise UsageError(
                f"trainer is a {type(trainer).__name__}. Build the Trainer first, then call "
                "trainer.add_callback(GaugeboardCallback(trainer))."
            )
        super().__init__(**{"tokenizer": tokenizer_of(trainer), **options})
        self._trainer = trainer
        self._loop: TrainerLoop | None = None
        self._unreported: dict[str, float] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._let_go()
        trainer, accelerator = self._trainer, self._trainer.accelerator
        if (why := obstacle(trainer)) is not None:
            warn(why)
            return
        board = self._open(
            trainer.model_wrapped,
            trainer.optimizer,
            accelerator.scaler,
            state.global_step,
            retry=args.auto_find_batch_size,
        )
        if state.global_step:
            with board.guarded("Restoring the board's state"):
                board.load_state(_state_path(args, state), missing_ok=True)
        self._loop = TrainerLoop(trainer, self._block)
        if self._log_to_trainer:
            board.add_listener(lambda _, scalars: self._unreported.update(scalars))
            self._loop.wrap(trainer, "log", self._log)

    def _let_go(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close()

    def _log(self, original: Any, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if "loss" in logs:
            logs.update(prefixed(self._unreported))
            self._unreported.clear()
        original(logs, *args, **kwargs)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.board is not None and not self.board.closed and self._loop is not None:
            if self.board.step < state.global_step:
                self.board.end_step(next_step=state.global_step)  # its last pass went unwatched
            with self.board.guarded("Reading TRL's metrics"):
                self._log_metrics(self._loop.trl.new_metrics())
        control.should_training_stop |= self._should_stop()

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any
    ) -> None:
        self._log_metrics(without_timings(metrics))

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self.board is not None and not self.board.closed:
            with self.board.guarded("Saving the board's state"):
                if _state_path(args, state).parent.is_dir():
                    self.board.save_state(_state_path(args, state))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._let_go()
        if self.board is not None:
            self.board.close()


def _state_path(args: Any, state: Any) -> Path:
    return Path(args.output_dir, f"checkpoint-{state.global_step}", _STATE_FILE)
