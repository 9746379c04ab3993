"""Whether a group of rows stands apart from the tail of rows that are merely hard."""

from typing import NamedTuple

import numpy as np

LEAST_ROWS, LEAST_SHARE = 15, 0.005
_LEAST_CERTAINTY = 3.5  # standard errors


class Bands(NamedTuple):
    """Where the middle band may be centred, and how wide the three may be."""

    centres: np.ndarray
    widths: list[float]
    level: float  # the least that the outer band holds, as a share of the middle one


BY_MARGIN = Bands(np.arange(0.2, 1.5, 0.05), [0.3, 0.45, 0.7], 0.8)
BY_LOSS = Bands(3 * 1.07 ** np.arange(36), [1.5, 2, 2.7, 3.6, 5, 8], 0.7)  # a group is spread wide


class Gap(NamedTuple):
    certainty: float
    score: float  # the group lies above it


def gap_in(scores: np.ndarray, bands: Bands) -> Gap | None:
    """Hard rows thin out at least geometrically from one band of scores to the next. Where a
    group begins, the counts of three neighbouring bands fall steeply and then no further.

    >>> rng = np.random.default_rng(0)
    >>> hard = rng.exponential(size=2000)
    >>> gap_in(hard, BY_LOSS), 4 < gap_in(np.r_[hard, rng.normal(9, 1, 100)], BY_LOSS).score < 7
    (None, True)
    """
    centres, widths = (grid.ravel() for grid in np.meshgrid(bands.centres, bands.widths))
    edges = centres[:, None] + widths[:, None] * np.array([-1.5, -0.5, 0.5, 1.5])
    below = np.sort(scores).searchsorted(edges)
    inner, middle, outer = np.diff(below).T
    bend = np.log(inner + 1) - 2 * np.log(middle + 1) + np.log(outer + 1)
    bend /= np.sqrt(1 / (inner + 1) + 4 / (middle + 1) + 1 / (outer + 1))
    # Where the middle is almost empty that overstates the error, and the inner band may be too.
    dip = (np.minimum(below[:, 1], outer) - middle) / np.sqrt(middle + outer + 1)
    certainty = np.maximum(bend * (inner > middle), dip)
    least = np.maximum(bands.level * middle, max(LEAST_ROWS, LEAST_SHARE * len(scores)))
    fits = (certainty >= _LEAST_CERTAINTY) & (outer >= least) & (2 * below[:, 1] > len(scores))
    if not fits.any():
        return None
    emptiest = np.where(fits, (middle + 1) / widths, np.inf).argmin()
    return Gap(float(certainty[fits].max()), float(centres[emptiest]))
