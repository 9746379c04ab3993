"""Saves and restores what gauges carry from step to step."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Protocol

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from ..errors import UsageError
from ..support.files import drafted

_MARK = "gaugeboard state"


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Tensor]: ...

    def load_state_dict(self, state: dict[str, Tensor]) -> None: ...


def _prefixed(owners: Sequence[Stateful]) -> Iterator[tuple[str, Stateful]]:
    """By class and not by position, so that a resumed run may add or drop gauges."""
    seen: Counter[type] = Counter()
    for owner in owners:
        seen[type(owner)] += 1
        yield f"{type(owner).__name__}.{seen[type(owner)]}/", owner


def save(path: Path, owners: Sequence[Stateful]) -> None:
    tensors = {
        prefix + key: value.detach().cpu().contiguous()
        for prefix, owner in _prefixed(owners)
        for key, value in owner.state_dict().items()
    }
    with drafted(path) as draft:
        save_file({**tensors, _MARK: torch.ones(1, device="cpu")}, draft)


def load(path: Path, owners: Sequence[Stateful]) -> None:
    try:
        tensors = load_file(path)
    except (OSError, SafetensorError) as error:
        raise UsageError(f"Cannot read a board's state from {path}: {error}.") from None
    if _MARK not in tensors:
        raise UsageError(f"{path} is not a board's state. Pass a file that save_state wrote.")
    for prefix, owner in _prefixed(owners):
        keys = [key for key in tensors if key.startswith(prefix)]
        own = {key.removeprefix(prefix): tensors[key].clone() for key in keys}
        if own:
            owner.load_state_dict(own)
