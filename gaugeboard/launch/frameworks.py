"""What Accelerate, Trainer and Lightning can tell the launcher beyond what it infers.

Each tap is put in when the script imports that module, so nothing here imports a framework.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from ..patching import wrapped

if TYPE_CHECKING:
    from .follower import Follower


class Command(NamedTuple):
    """How `gaugeboard run` was called."""

    script: str
    options: list[str]


Tap = Callable[[ModuleType, "Follower", Command | None], AbstractContextManager[Any]]


def _accelerate(module: ModuleType, follower: "Follower", _: Command | None) -> Any:
    def backward(original: Any, accelerator: Any, loss: Any, **kwargs: Any) -> Any:
        # It also says that it synchronises in a loop that accumulates without telling it.
        with follower.announced(loss, final=None if accelerator.sync_gradients else False):
            return original(accelerator, loss, **kwargs)

    return wrapped(module.Accelerator, "backward", backward)


def _trainer(module: ModuleType, follower: "Follower", _: Command | None) -> Any:
    def train(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        from .trainer import TrainerNews

        with TrainerNews(trainer, follower):
            return original(trainer, *args, **kwargs)

    return wrapped(module.Trainer, "train", train)


_lightning_follower: list["Follower"] = []  # while a fit runs. The callback may get pickled.


def _lightning(module: ModuleType, follower: "Follower", _: Command | None) -> Any:
    def fit(original: Any, trainer: Any, *args: Any, **kwargs: Any) -> Any:
        callbacks = import_module(module.__name__.replace("trainer.trainer", "callbacks"))
        news = callbacks.LambdaCallback(
            on_train_start=_fit_starts, on_validation_end=_validation_ends, on_train_end=_fit_ends
        )
        trainer.callbacks.append(news)
        _lightning_follower.append(follower)
        try:
            return original(trainer, *args, **kwargs)
        finally:
            _lightning_follower.pop()
            trainer.callbacks = [other for other in trainer.callbacks if other is not news]

    return wrapped(module.Trainer, "fit", fit)


def _fit_starts(trainer: Any, module: Any) -> None:
    for follower in _lightning_follower:
        # Under manual optimization, Lightning counts each optimizer's step.
        follower.training_starts(module, trainer.global_step * module.automatic_optimization)


def _validation_ends(trainer: Any, module: Any) -> None:
    for follower in [] if trainer.sanity_checking else _lightning_follower:
        follower.log(module, lambda: trainer.callback_metrics)


def _fit_ends(trainer: Any, module: Any) -> None:
    for follower in _lightning_follower:
        follower.training_ends(module)


def _lightning_ranks(module: ModuleType, _: "Follower", command: Command | None) -> Any:
    """Lightning starts the other ranks by running the script again. They have to be watched too."""
    if command is None:
        return nullcontext()

    def watched(original: Any) -> list[str]:
        _, *script = original()
        return [sys.executable, "-m", "gaugeboard", "run", *command.options, *script]

    return wrapped(module, "_basic_subprocess_cmd", watched)


def _trl_packing(module: ModuleType, *_: Any) -> Any:
    from ..integrations.trl_datasets import noting_what_is_packed

    return noting_what_is_packed(module)


TAPS: dict[str, Tap] = {
    "trl.trainer.sft_trainer": _trl_packing,
    "accelerate.accelerator": _accelerate,
    "transformers.trainer": _trainer,
    "lightning.pytorch.trainer.trainer": _lightning,
    "pytorch_lightning.trainer.trainer": _lightning,
    "lightning.fabric.strategies.launchers.subprocess_script": _lightning_ranks,
    "lightning_fabric.strategies.launchers.subprocess_script": _lightning_ranks,
}
