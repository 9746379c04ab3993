"""Where a function that starts by falling comes back to its starting value."""

import math
from collections.abc import Callable

STRIDE = 4.0
MOST_STRIDES = 12


def crossing(rise: Callable[[float], float], noise: float, tol: float) -> float:
    """The c > 0 nearest to 1 at which `rise(c)` stops being negative, to a factor of 1 + `tol`.

    0 if it is never below −`noise`, and infinity if it stays below. NaN counts as risen.

    >>> round(crossing(lambda c: c * (c - 30), 1e-6, 0.05), 6)
    30.0
    """
    low = high = None  # each a multiple and its rise
    at = 1.0
    for _ in range(MOST_STRIDES + 1):
        value = rise(at)
        if value < -noise:
            low = at, value
        elif low is not None or not value <= noise:
            high = at, value
        if low is not None and high is not None:
            return _narrowed(rise, low, high, tol)
        if high is not None and abs(value) <= noise:
            return 0.0
        at = at * STRIDE if high is None else min(at, 1.0) / STRIDE
    return 0.0 if low is None else math.inf


def _narrowed(
    rise: Callable[[float], float], low: tuple[float, float], high: tuple[float, float], tol: float
) -> float:
    halve = False
    while (width := high[0] / low[0]) > (1 + tol) * (1 + 1e-9):
        guess = math.sqrt(low[0] * high[0]) if halve else _on_a_parabola(low, high)
        at = min(max(guess, low[0] * (1 + tol)), high[0] / (1 + tol))
        value = rise(at)
        low, high = ((at, value), high) if value < 0 else (low, (at, value))
        halve = not halve and high[0] / low[0] > width**0.75
    return _on_a_parabola(low, high)


def _on_a_parabola(low: tuple[float, float], high: tuple[float, float]) -> float:
    """The other zero of the parabola through these points and the origin."""
    falling, rising = low[1] / low[0], max(high[1], 0) / high[0]
    if not math.isfinite(rising - falling):
        return math.sqrt(low[0] * high[0])
    return low[0] + (high[0] - low[0]) * falling / (falling - rising)
