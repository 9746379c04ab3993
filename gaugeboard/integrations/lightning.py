"""A callback for Lightning."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from lightning.pytorch import Callback
from torch import Tensor

from .. import metrics
from ..capture.deliveries import LEDGER
from ..errors import LogError
from ..log.reader import load
from .common import BoardCallback, prefixed


class LightningCallback(BoardCallback, Callback):
    """`lightning.Trainer(callbacks=[LightningCallback(log_dir=...)])`"""

    _following: ExitStack | None = None

    def on_fit_start(self, trainer: Any, module: Any) -> None:
        """The first epoch's iterator is made before `on_train_start`."""
        self._stop_following()
        self._following = ExitStack()
        self._following.enter_context(LEDGER.opened(module))

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        self._stop_following()

    def _stop_following(self) -> None:
        following, self._following = self._following, None
        if following is not None:
            following.close()

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._open_block = ExitStack()
        self._logger_steps: dict[int, int] = {}  # where our latest steps lie on the loggers' axis
        scaler = getattr(trainer.precision_plugin, "scaler", None)
        step = trainer.global_step
        if step and not module.automatic_optimization:
            step = trainer.strategy.broadcast(self._our_step(step))
        board = self._open(trainer.strategy.model, list(trainer.optimizers), scaler, step)
        if self._log_to_trainer:
            board.add_listener(partial(self._to_loggers, trainer))

    def _our_step(self, global_step: int) -> int:
        """Lightning counts each optimizer's step, though several may share one gradient."""
        with suppress(LogError):
            if (folder := self._folder or self._latest_folder()) is not None:
                theirs = load(folder).series(metrics.GLOBAL_STEP)
                if len(theirs) and global_step >= theirs.iloc[0]:
                    later = theirs.index[theirs >= global_step]
                    return int(later[0] if len(later) else theirs.index[-1] + 1)
        return global_step

    def on_before_backward(self, trainer: Any, module: Any, loss: Tensor) -> None:
        assert self.board is not None
        loop, step = trainer.fit_loop, self.board.step
        # Under manual optimization, only the optimizer's step tells that the last pass has been.
        final = not loop._should_accumulate() if module.automatic_optimization else None  # noqa: SLF001
        self._open_block.enter_context(self._block(loss, final=final))
        self._logger_steps = {n: x for n, x in self._logger_steps.items() if n >= step - 2}
        self._logger_steps[step] = loop.epoch_loop._batches_that_stepped  # noqa: SLF001

    def on_after_backward(self, trainer: Any, module: Any) -> None:
        self._open_block.close()

    def on_before_optimizer_step(self, trainer: Any, module: Any, optimizer: Any) -> None:
        """This comes even if `training_step` returned None, or a GradScaler skips the step."""
        assert self.board is not None
        step = self.board.step
        self.board.end_step()
        if step < self.board.step and step != trainer.global_step:
            self.board.log(**{metrics.GLOBAL_STEP: trainer.global_step})

    def on_train_batch_end(self, trainer: Any, *_: Any) -> None:
        assert self.board is not None
        if (
            trainer.lightning_module.automatic_optimization
            and self.board.step < trainer.global_step
        ):
            self.board.end_step(next_step=trainer.global_step)
        trainer.should_stop |= self._should_stop()

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._log_metrics(trainer.callback_metrics)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        assert self.board is not None
        self.board.close()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        self._stop_following()
        if self.board is not None:
            self._open_block.__exit__(type(exception), exception, exception.__traceback__)
            self.board.__exit__(type(exception), exception, None)

    def _to_loggers(self, trainer: Any, step: int, scalars: dict[str, float]) -> None:
        for logger in trainer.loggers:
            logger.log_metrics(prefixed(scalars), step=self._logger_steps.get(step, step))
