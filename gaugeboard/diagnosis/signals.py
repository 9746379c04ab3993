"""What several rules read from a run."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..log.run import Run

_SUSTAINED = 4


def finite(series: pd.Series) -> pd.Series:
    return series[np.isfinite(series)]


def first(condition: pd.Series) -> int | None:
    """The first step where `condition` holds."""
    return int(condition.idxmax()) if condition.any() else None


def layers(run: Run, metric: str) -> pd.DataFrame:
    return run.per_layer(metric) if metric in run.layer_metrics else pd.DataFrame(dtype=float)


def typical_layer(run: Run, metric: str) -> pd.Series:
    """The median over layers, which one huge embedding cannot sway."""
    frame = layers(run, metric)
    return finite(frame.dropna(how="all").median(axis=1)) if frame.size else pd.Series(dtype=float)


def losses(run: Run) -> pd.Series:
    """The mean loss per token where it is known, since the objective may be a sum."""
    loss, mean = run.series("loss"), run.series("mean_loss")
    return mean.reindex(loss.index).where(np.isfinite(loss)) if len(mean) > len(loss) / 2 else loss


def in_fp16(run: Run) -> bool:
    return not run.series("fp16").empty


class Rise(NamedTuple):
    step: int
    before: float
    peak: float
    recovered: bool


def loss_rise(run: Run) -> Rise | None:
    """The first time that the loss stays far above the best level that it had reached."""
    loss = losses(run)
    good = finite(loss)
    if len(good) < 2:
        return None
    level = good.rolling(10, min_periods=1).median()
    settled = np.arange(len(good)) >= 8
    # The first few losses are a poor level to hold on to, unless nothing else is known yet.
    best = level.where(settled).cummin().fillna(level).shift()
    jumps, chance = good.diff().abs(), run.series("chance_loss").median()
    noise = np.fmax(0.6 * best.abs(), 4 * jumps.rolling(30, min_periods=1).median().shift())
    # At the start only a cross-entropy has a known scale. Another loss may well begin near zero.
    at_first = (
        0.3 * best.abs()
        if chance > 0
        else np.fmax(3 * best.abs(), 6 * jumps.head(30).quantile(0.25))
    )
    floor = 0.1 * np.fmax(abs(level.iloc[:8].iloc[-1]), chance)
    margin = np.fmax(noise.where(settled, at_first), floor)
    ends_badly = loss.index[-1] > good.index[-1]
    ahead = good[::-1].rolling(_SUSTAINED, min_periods=2 if ends_badly else _SUSTAINED).min()[::-1]
    if ends_badly and good.iloc[-1] > 10 * abs(best.iloc[-1]):
        ahead.iloc[-1] = good.iloc[-1]
    step = first(ahead > best + margin)
    if step is None:
        return None
    recovered = (
        not ends_badly
        and level.index[-1] > step + 10
        and level.iloc[-1] < best[step] + margin[step] / 4
    )
    return Rise(step, float(best[step]), float(good.loc[step:].max()), bool(recovered))
