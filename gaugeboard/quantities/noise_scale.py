"""The largest batch size that pays, and how well it is known."""

import math

import numpy as np
import torch
from torch import Tensor

from .. import metrics
from ..errors import UsageError
from ..step.needs import Need
from ..step.readings import Readings
from ..step.sample import Sample
from ..step.view import Step
from .base import Schedule, ratio
from .noise import OfSeveral
from .presets import in_presets

ERRORS = 2.0  # standard errors to each side. They come from few examples, so this covers about 90%


@in_presets(standard=10, full=1)
class NoiseScale(OfSeveral):
    """tr Σ / (‖g‖² − tr Σ / B), the largest batch size that pays (McCandlish et al. 2018).

    Numerator and denominator are moving averages that keep `decay` of their past. The interval is
    Fieller's, which has no upper end while the denominator could be zero.
    """

    absent_if = "the gradient cannot yet be told from its noise"

    def __init__(self, every: Schedule = 1, *, decay: float = 0.9, offset: int = 0) -> None:
        super().__init__(every, offset=offset)
        if not 0 <= decay < 1:
            raise UsageError(f"decay is {decay!r}. Pass a number from 0 up to, but not, 1.")
        self.decay = decay
        self._averages, self._covariance = np.zeros(2), np.zeros((2, 2))  # of noise and signal
        self._last = np.full(2, math.nan)

    def of_several(self, step: Step, size: int) -> Readings:
        noise = step.sample.spread * size / (size - 1)
        now = np.array([noise, step.sample.grad_sq_norm - noise / size])
        if not np.isfinite(now).all():
            return {metrics.NOISE_SCALE: math.nan}  # and the averages are spared
        own, new = self._own_covariance(step, now), 1 - self.decay
        self._averages = self.decay * self._averages + new * now
        self._covariance, self._last = self.decay**2 * self._covariance + new**2 * own, now
        noise, signal = self._averages.tolist()
        if not noise and signal <= 0:
            return {}
        if signal <= 0:
            step.events.no_reading(self.name, str(self.absent_if))
        low, high = fieller(self._averages, self._covariance)
        return {
            metrics.NOISE_SCALE: ratio(noise, max(signal, 0)),
            metrics.NOISE_SCALE_LOW: low,
            metrics.NOISE_SCALE_HIGH: high,
        }

    def _own_covariance(self, step: Step, now: np.ndarray) -> np.ndarray:
        """The covariance of this step's two numbers, from the best estimate that is free."""
        size = step.sample.size
        has_dots = Need.EXAMPLE_DOTS in step.needs - step.withheld
        if size > 3 and has_dots and not step.sample.dots_are_estimated:
            return _jackknife(step.sample)
        if np.isfinite(change := now - self._last).all():
            return np.outer(change, change) / 2
        noise, signal = now[0], max(now[1], 0)  # at worst, all the noise lies along the gradient
        return np.diag([2, 2 / size]) * noise**2 / (size - 1) + np.diag(
            [0, 4 * signal * noise / size]
        )

    def state_dict(self) -> dict[str, Tensor]:
        parts = {"averages": self._averages, "covariance": self._covariance, "last": self._last}
        return {name: torch.from_numpy(part) for name, part in parts.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._averages = state["averages"].numpy()
        unknown = torch.diag(state["averages"] ** 2)  # earlier releases saved only the averages
        self._covariance = state.get("covariance", unknown).numpy()
        self._last = state.get("last", torch.full((2,), math.nan, device="cpu")).numpy()


def _jackknife(sample: Sample) -> np.ndarray:
    size, squares, dots = sample.size, sample.sq_norms.numpy(), sample.dots.numpy()
    others = squares.sum() - squares
    of_their_sum = size**2 * sample.grad_sq_norm - 2 * size * dots + squares
    signals = (of_their_sum - others) / ((size - 1) * (size - 2))
    return np.cov([others / (size - 1) - signals, signals], bias=True) * (size - 1)


def fieller(means: np.ndarray, covariance: np.ndarray) -> tuple[float | None, float | None]:
    """The ends of the ratios r ≥ 0 at which means[0] − r·means[1] could be zero."""
    unit = np.abs(means).max()
    (c, b), (_, a) = (np.outer(means, means) - ERRORS**2 * covariance) / unit**2
    root = math.sqrt(max(b * b - a * c, 0))  # the ends solve a·r² − 2b·r + c = 0
    low = 0.0 if c <= 0 else c / (b + root) if b + root > 0 else None
    return low, (b + root) / a if a > 0 and b + root >= 0 and means[1] > 0 else None
