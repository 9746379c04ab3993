"""How far a step moved the weights.

For a parameter that an optimizer steps, that is the change within `optimizer.step()`. Whatever else
happens to it, such as SAM's perturbation or loading a checkpoint, is no update. For any other
parameter it is the change until the next step opens.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from torch import Tensor

from ..capture.free_memory import can_keep
from ..capture.ranks import local
from ..numerics.sums import sq_distances_of, sq_norms_of
from ..numerics.transfers import Numbers, expect
from .optimizers import held_by, holder_of

_ROUNDING = 1e-5  # a device sums one tensor in another order among other tensors


class Moves(NamedTuple):
    """By parameter, for this rank's part."""

    squares: dict[str, float]  # ‖θ_{t+1} − θ_t‖²
    start_squares: dict[str, float]  # ‖θ_t‖²
    outside: list[str]  # stepped by an optimizer, and changed by something else too
    unstepped: list[str]  # changed, though the optimizer that holds them did not step
    lost: list[str]  # replaced or resized before their update could be seen


class Update:
    def __init__(self, parameters: Mapping[str, Tensor], is_first: bool) -> None:
        self.is_last = False  # the board is closing, so an update may never have followed
        self.stepped: list[Any] = []  # the optimizers that have stepped, given to the board or not
        self.optimizer: Any = None  # the one that is stepping
        self._parameters, self._is_first = parameters, is_first
        self._copies: dict[str | None, dict[str, Tensor]] = {}
        self._by_optimizer: list[Numbers] = []
        self._before_optimizer: list[Numbers] = []

    def start(self, device: str | None) -> dict[str, Tensor]:
        """A copy of θ_t, made when first asked for, and kept until the update has been seen."""
        if device not in self._copies:
            self._copies[device] = self.copy_of(self._parameters, device)
        return self._copies[device]

    def copy_of(self, parameters: Mapping[str, Tensor], device: str | None) -> dict[str, Tensor]:
        """On `device`, or else beside the weights if the training leaves room, or on the host."""
        weights = {name: local(parameter) for name, parameter in parameters.items()}
        if device is None and not can_keep(weights.values(), self._is_first):
            device = "cpu"
        return {name: w.to(device or w.device, copy=True) for name, w in weights.items()}

    @property
    def is_followed(self) -> bool:
        return bool(self._copies)

    def before(self, optimizer: Any) -> None:
        """Asking an accelerator whether a weight has moved takes longer than copying it anew."""
        distances = self._distances(self._pending(optimizer))
        self._before_optimizer.append(distances)
        gaps = distances.floats() if distances.vector.is_cpu else {}
        for name in (name for name in distances.names if gaps.get(name, 1) > 0):
            for copies in self._copies.values():
                copies[name].copy_(local(self._parameters[name]))

    def after(self, optimizer: Any) -> None:
        self._by_optimizer.append(self._distances(self._pending(optimizer)))
        self.stepped.append(optimizer)

    def _pending(self, optimizer: Any) -> list[str]:
        if not self._copies:
            return []
        stepped = {name for each in self._by_optimizer for name in each.names}
        return [name for name in self._held_by([optimizer]) if name not in stepped]

    def _held_by(self, optimizers: Iterable[Any]) -> list[str]:
        held = {parameter for optimizer in optimizers for parameter in held_by(optimizer)}
        return [name for name, p in self._parameters.items() if holder_of(p) in held]

    def _distances(self, names: Iterable[str]) -> Numbers:
        copies = next(iter(self._copies.values()), {})
        pairs = {name: (local(self._parameters[name]), copies[name]) for name in names}
        return sq_distances_of({n: (a, b) for n, (a, b) in pairs.items() if a.shape == b.shape})

    def moves(self, optimizers: Iterable[Any], current: Mapping[str, Tensor]) -> Moves:
        """Call once the next step opens. `current` has the model's parameters as they now are."""
        same = [name for name, p in self._parameters.items() if current.get(name) is p]
        copies = next(iter(self._copies.values()))
        starts = sq_norms_of(copies)
        tables = self._before_optimizer, [self._distances(same)], self._by_optimizer, [starts]
        expect(part.vector for table in tables for part in table)
        earlier, until_now, by_optimizer, start_squares = (
            {name: value for part in table for name, value in part.floats().items()}
            for table in tables
        )
        changed = {
            name
            for name, moved in by_optimizer.items()
            if abs(until_now.get(name, -1) - moved) > _ROUNDING * moved
        }
        outside = changed | {name for name, moved in earlier.items() if moved > 0}
        squares = {**until_now, **by_optimizer}
        return Moves(
            {name: squares[name] for name in self._parameters if name in squares},
            start_squares,
            [name for name in self._parameters if name in outside],
            [n for n in self._held_by(optimizers) if n not in by_optimizer and squares.get(n)],
            [name for name in self._parameters if name not in squares],
        )

    def release(self) -> None:
        self._copies.clear()
