"""Sends a board's scalars to TensorBoard."""

import os

from torch.utils.tensorboard import SummaryWriter

from .common import prefixed


class TensorBoardListener:
    """`board.add_listener(TensorBoardListener(folder))`; or give it your `SummaryWriter`."""

    def __init__(self, target: SummaryWriter | str | os.PathLike[str]) -> None:
        self._is_own = isinstance(target, str | os.PathLike)
        self._writer = (
            SummaryWriter(os.fspath(target)) if isinstance(target, str | os.PathLike) else target
        )

    def __call__(self, step: int, scalars: dict[str, float]) -> None:
        for name, value in prefixed(scalars).items():
            self._writer.add_scalar(name, value, step)
        if self._is_own:  # nobody else will flush it before the process ends
            self._writer.flush()
