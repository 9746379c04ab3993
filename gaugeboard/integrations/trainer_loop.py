"""What `Trainer` knows of its own loop. The callback and the launcher both need it."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from typing import Any

from torch import Tensor
from transformers import Trainer

from ..capture.deliveries import LEDGER
from ..capture.zero import is_engine, obstacle_in
from ..patching import replaced
from .trl_datasets import renaming_for
from .trl_trainers import TrlTrainer

OpenBlock = Callable[..., AbstractContextManager[None]]  # takes what `board(...)` does


def obstacle(trainer: Trainer) -> str | None:
    """Why this trainer cannot be watched, if it cannot."""
    if trainer.accelerator.distributed_type.name == "MEGATRON_LM":
        return (
            "Megatron-LM steps the optimizer inside its backward pass, so this run is not watched."
        )
    why = obstacle_in(trainer.model_wrapped) if is_engine(trainer.model_wrapped) else None
    return why and f"{why}, so this run has no log."


def tokenizer_of(trainer: Trainer) -> Any:
    holders = (trainer, "processing_class"), (trainer.data_collator, "tokenizer")
    found = (getattr(holder, name, None) for holder, name in holders)
    return next((each for each in found if hasattr(each, "decode")), None)


def without_timings(metrics: Mapping[str, Any] | None) -> dict[str, Any]:
    endings = ("runtime", "per_second", "epoch")
    return {name: value for name, value in (metrics or {}).items() if not name.endswith(endings)}


class TrainerLoop:
    """Callbacks are not told of the backward pass, so this wraps the trainer's until `close`."""

    def __init__(self, trainer: Trainer, open_block: OpenBlock) -> None:
        self._trainer, self._open_block = trainer, open_block
        self._patches = ExitStack()
        self._block_options: dict[str, Any] = {}
        self._patches.enter_context(LEDGER.opened(trainer.model, renaming_for(trainer)))
        self.wrap(trainer.accelerator, "backward", self._backward)
        self.trl = TrlTrainer(trainer, self.wrap)
        # A subclass's compute_loss may keep count of things, so it is never called again.
        if type(trainer).compute_loss is Trainer.compute_loss:
            self.wrap(trainer, "compute_loss", self._compute_loss)

    def wrap(self, owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
        self._patches.enter_context(replaced(owner, name, partial(wrapper, getattr(owner, name))))

    def close(self) -> None:
        self._patches.close()

    def _compute_loss(
        self, original: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        trainer, self._block_options = self._trainer, {}
        if model.training and (trainer.label_smoother or trainer.compute_loss_func):
            batch = dict(inputs)  # the original takes the labels out
            self._block_options["closure"] = lambda: original(model, dict(batch), *args, **kwargs)
            if trainer.label_smoother and isinstance(batch.get("labels"), Tensor):
                self._block_options["mask"] = batch["labels"] != -100
        return original(model, inputs, *args, **kwargs)

    def _backward(self, original: Any, loss: Tensor, **kwargs: Any) -> None:
        options, self._block_options = self._block_options, {}
        options |= self.trl.block_options
        with self._open_block(loss, final=self._trainer.accelerator.sync_gradients, **options):
            original(loss, **kwargs)
