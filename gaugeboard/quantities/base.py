"""What a gauge is, and when it is due."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from ..errors import UsageError
from ..needs import Need
from ..step import Step

Schedule = int | Callable[[int], bool]


@dataclass
class Reading:
    """A value with more to it than one number. A value of None is missing."""

    value: float | Tensor | None = None
    layers: Mapping[str, float | None] = field(default_factory=dict)  # by parameter or module
    examples: list[float | None] | None = None  # a column of `run.examples`
    arrays: Mapping[str, Any] = field(default_factory=dict)
    estimate: bool = False
    step: int | None = None  # file it under an earlier step


Readings = Mapping[str, Reading | float | Tensor | None]


def ratio(numerator: float, denominator: float) -> float | None:
    """Missing where the denominator is zero. NaN stays NaN."""
    return None if denominator == 0 else numerator / denominator


def norms(squares: Mapping[str, float]) -> Reading:
    return Reading(math.sqrt(sum(squares.values())), {n: math.sqrt(v) for n, v in squares.items()})


def require_count(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise UsageError(f"{name} is {value!r}. Pass a whole number, {least} or more.")
    return value


def require_positive(name: str, value: Any) -> float:
    if not isinstance(value, int | float) or not 0 < value < math.inf:
        raise UsageError(f"{name} is {value!r}. Pass a positive number.")
    return float(value)


def logarithmic(per_decade: int = 10) -> Callable[[int], bool]:
    """A schedule that thins out: step 0, then about `per_decade` steps in each power of ten.

    >>> [step for step in range(101) if logarithmic(2)(step)]
    [0, 1, 4, 10, 32, 100]
    """
    require_count("per_decade", per_decade)

    def level(step: int) -> int:
        return math.floor(per_decade * math.log10(step) + 1e-9)

    return lambda step: step < 2 or level(step) > level(step - 1)


class Quantity:
    """A gauge: a formula over the statistics that it declares in `needs`.

    `every` is an interval or a function of the step. Counting starts at step `offset`.
    """

    needs: frozenset[Need] = frozenset()
    every: Schedule = 1
    offset: int = 0

    def __init__(self, every: Schedule = 1, *, offset: int = 0) -> None:
        self.every = every if callable(every) else require_count("every", every)
        self.offset = require_count("offset", offset, 0)

    @property
    def name(self) -> str:
        return type(self).__name__

    def due(self, step: int) -> bool:
        if step < self.offset:
            return False
        since = step - self.offset
        return bool(self.every(since)) if callable(self.every) else since % self.every == 0

    def measure(self, step: Step) -> Readings:
        """Called after the step's last backward pass, before clipping and the optimizer."""
        return {}

    def after_optimizer(self, step: Step) -> Readings:
        """Called as `optimizer.step()` returns, while the gradients are still there."""
        return {}

    def after_update(self, step: Step) -> Readings:
        """Called when the weights are those of the next step."""
        return {}

    def begin(self, step: Step) -> None:
        """Called as each step opens, due or not."""

    def end(self) -> None:
        """Called as each step closes, due or not."""

    def gsnr_epsilon(self, batch_size: int) -> float | None:
        return None

    def state_dict(self) -> dict[str, Tensor]:
        """What `Board.save_state` keeps."""
        return {}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        pass
