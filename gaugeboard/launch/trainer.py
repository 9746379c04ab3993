"""Tells the launcher what `Trainer` is doing, for the length of one `train()`."""

from typing import Any

from transformers import Trainer, TrainerCallback

from ..integrations.trainer_loop import TrainerLoop, obstacle, tokenizer_of, without_timings
from .follower import Follower


class TrainerNews(TrainerCallback):
    def __init__(self, trainer: Trainer, follower: Follower) -> None:
        self._trainer, self._follower = trainer, follower
        self._loop: TrainerLoop | None = None

    def __enter__(self) -> None:
        # Last, so that it wraps the trainer's methods after any callback of the user's has.
        self._trainer.callback_handler.callbacks.append(self)

    def __exit__(self, *_: Any) -> None:
        self._let_go()
        self._trainer.remove_callback(self)

    def _let_go(self) -> None:
        loop, self._loop = self._loop, None
        if loop is not None:
            loop.close()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._let_go()
        trainer, follower = self._trainer, self._follower
        if (why := obstacle(trainer)) is not None:
            follower.give_up(why)
        elif not follower.is_left_to_user():
            follower.training_starts(trainer.model, state.global_step, tokenizer_of(trainer))
            self._loop = TrainerLoop(trainer, follower.announced)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if self._loop is not None:
            self._follower.log(self._trainer.model, self._loop.trl.new_metrics)

    def on_evaluate(
        self, args: Any, state: Any, control: Any, metrics: Any = None, **_: Any
    ) -> None:
        self._follower.log(self._trainer.model, lambda: without_timings(metrics))

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._let_go()
        self._follower.training_ends(self._trainer.model)
