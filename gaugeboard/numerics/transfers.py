"""Brings tensors to the host. Each transfer makes the host wait for the device, so they are few."""

import threading
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary


class _Passengers(threading.local):
    def __init__(self) -> None:
        self.expected, self.arrived = WeakIdKeyDictionary(), WeakIdKeyDictionary()


_PASSENGERS = _Passengers()


def expect(tensors: Iterable[Tensor | None]) -> None:
    """They come along with the next transfer, and then need none. They must not change any more."""
    for tensor in tensors:
        if tensor is not None and not tensor.is_cpu and tensor not in _PASSENGERS.arrived:
            _PASSENGERS.expected[tensor] = None


def all_to_host(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Tensors of any shapes and types, as they are, with one transfer for each device."""
    if all(tensor.is_cpu for tensor in tensors):
        return list(tensors)
    arrived, found = _PASSENGERS.arrived, dict[int, Tensor]()
    missing = [tensor for tensor in tensors if not tensor.is_cpu and tensor not in arrived]
    for device in {tensor.device for tensor in missing}:
        along = [tensor for tensor in _PASSENGERS.expected if tensor.device == device]
        for tensor in along:
            del _PASSENGERS.expected[tensor]
        there = [*along, *(tensor for tensor in missing if tensor.device == device)]
        found.update(_fetched(there))
        arrived.update((tensor, found[id(tensor)]) for tensor in along)
    return [t if t.is_cpu else found[id(t)] if id(t) in found else arrived[t] for t in tensors]


@torch.no_grad()
def _fetched(tensors: list[Tensor]) -> dict[int, Tensor]:
    """By their ids. Like tensors are stacked, since each operation takes the host's time."""
    groups: dict[Hashable, list[Tensor]] = {}
    for tensor in tensors:
        groups.setdefault((tensor.dtype, tensor.shape), []).append(tensor)
    stacks = list(map(torch.stack, groups.values()))
    parts = [stack.reshape(-1).view(torch.uint8) for stack in stacks]
    arrived, found = torch.cat(parts).cpu().split(list(map(len, parts))), dict[int, Tensor]()
    for group, stack, part in zip(groups.values(), stacks, arrived, strict=True):
        # torch's own copy would wake its threads, which can take milliseconds.
        own = torch.from_numpy(part.numpy().copy()) if len(part) else part.clone()
        values = own.view(stack.dtype).view(stack.shape)
        found.update(zip(map(id, group), values.unbind(), strict=True))
    return found


def on_host(tensor: Tensor) -> Tensor:
    return all_to_host([tensor])[0]


def to_host(tensors: Sequence[Tensor]) -> Tensor:
    """Equal-shaped tensors, stacked in float64 on the CPU."""
    if not tensors:
        return torch.zeros(0, dtype=torch.float64, device="cpu")
    first = tensors[0]
    if len({t.device for t in tensors}) == 1 and (first.is_cpu or first not in _PASSENGERS.arrived):
        return on_host(torch.stack(list(tensors))).double()
    return torch.stack([tensor.double() for tensor in all_to_host(tensors)])


class Numbers(NamedTuple):
    """One for each name, in a vector that may still be on its device."""

    names: list[str]
    vector: Tensor

    def floats(self) -> dict[str, float]:
        return dict(zip(self.names, on_host(self.vector).tolist(), strict=True))


def floats(tensors: dict[str, Tensor]) -> dict[str, float]:
    return dict(zip(tensors, to_host(list(tensors.values())).tolist(), strict=True))
