"""The ambient state that a forward pass depends on: random streams and autocast."""

import random
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..adapters.torch.cuda import set_random_state
from .model import WatchedModel, accelerators_in_use

Autocast = dict[str, torch.dtype | None]  # by device type; None is off


@dataclass
class RandomState:
    devices: dict[str, Tensor]
    generators: list[tuple[torch.Generator, Tensor]]
    python: Any
    numpy: Any

    @classmethod
    def now(cls, model: WatchedModel, only_torch: bool = False) -> "RandomState":
        """Reading Python's and NumPy's streams takes as long as a tiny model's forward pass."""
        devices = {"cpu": torch.get_rng_state()}
        for device in model.devices | accelerators_in_use():
            if device.type not in ("cpu", "meta"):
                devices[str(device)] = torch.get_device_module(device).get_rng_state(device)
        generators = [(generator, generator.get_state()) for generator in model.generators]
        if only_torch:
            return cls(devices, generators, None, None)
        return cls(devices, generators, random.getstate(), np.random.get_state())

    def restore(self) -> None:
        for name, state in self.devices.items():
            if name == "cpu":
                torch.set_rng_state(state)
            else:
                set_random_state(torch.device(name), state)
        for generator, state in self.generators:
            generator.set_state(state)
        if self.python is not None:
            random.setstate(self.python)
            np.random.set_state(self.numpy)


@contextmanager
def undisturbed_randomness() -> Iterator[None]:
    """Keeps the host's global streams as they are."""
    state = RandomState(
        {"cpu": torch.get_rng_state()}, [], random.getstate(), np.random.get_state()
    )
    try:
        yield
    finally:
        state.restore()


def autocast_now(devices: Iterable[torch.device]) -> Autocast:
    return {
        device: torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        for device in _types_with_autocast(frozenset(devices))
    }


@cache
def _types_with_autocast(devices: frozenset[torch.device]) -> list[str]:
    return list(filter(torch.amp.is_autocast_available, {device.type for device in devices}))


@contextmanager
def autocast_as(state: Autocast) -> Iterator[None]:
    with ExitStack() as stack:
        for device, dtype in state.items():
            enabled = dtype is not None
            stack.enter_context(torch.autocast(device, dtype, enabled, cache_enabled=False))
        yield


def measuring(devices: Iterable[torch.device]) -> AbstractContextManager[Any]:
    """No graph and no autocast, whatever the user has switched on around us."""
    active = list(filter(torch.is_autocast_enabled, _types_with_autocast(frozenset(devices))))
    return _without_autocast(active) if active else torch.no_grad()


@contextmanager
def _without_autocast(devices: list[str]) -> Iterator[None]:
    """`torch.autocast` is slow to enter, and a hook comes here for each module."""
    try:
        for device in devices:
            torch.set_autocast_enabled(device, False)
        with torch.no_grad():
            yield
    finally:
        for device in devices:
            torch.set_autocast_enabled(device, True)
