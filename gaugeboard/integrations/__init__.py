"""Callbacks for training frameworks. Each loads on first use, since each needs its own library."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .lightning import LightningCallback
    from .tensorboard import TensorBoardListener
    from .trainer import GaugeboardCallback

__all__ = ["GaugeboardCallback", "LightningCallback", "TensorBoardListener"]

_HOMES = {
    "GaugeboardCallback": "trainer",
    "LightningCallback": "lightning",
    "TensorBoardListener": "tensorboard",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f".{_HOMES[name]}", __name__), name)
    except ImportError as error:
        raise ImportError(
            f"{name} needs an extra ({error}): pip install 'gaugeboard[{_HOMES[name]}]'"
        ) from error
