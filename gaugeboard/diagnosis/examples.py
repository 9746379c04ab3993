"""Causes in single examples."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..log.run import Run
from .finding import Finding
from .signals import finite, losses

# An example's gradient over the batch's median. In healthy runs, one with an ordinary loss now
# and then reaches 200, and an odd passage of real text 8. Those are only notes.
WITH_A_LOSS_SPIKE, HARMFUL, WITH_A_HIGH_LOSS, ALONE = 2.5, 10.0, 15.0, 500.0
_GRAVE = 3


def _ranked(run: Run) -> pd.DataFrame:
    """The examples, with their `factor`, and a `level` that is 0 for an ordinary one."""
    table = run.examples.reindex(columns=["step", "id", "grad_norm", "loss", "tokens"])
    table = table[np.isfinite(table["grad_norm"]) & (table["grad_norm"] > 0)]
    steps, tokens = table["step"], table["tokens"].fillna(1).clip(lower=1)
    # Under a mean over tokens a long example weighs more, and that is no fault.
    sizes = table[["grad_norm", "loss"]].assign(per_token=table["grad_norm"] / tokens)
    by_step = sizes.groupby(steps)
    relative = sizes / by_step.transform("quantile", 0.5, "lower")
    factor = relative[["grad_norm", "per_token"]].min(axis=1)

    # When the model has learned most examples, any that it has not stands out from them.
    usual = by_step["grad_norm"].max().rolling(10, min_periods=1).median().shift()
    unusual = ~(table["grad_norm"] < 1.5 * steps.map(usual))
    untrained = np.fmax(
        abs(finite(losses(run)).head(5).median()), run.series("chance_loss").median() / 2
    )
    ordinary = table["loss"] < untrained * np.where(tokens < 4, 3.0, 0.7)

    spikes = {i["step"]: i.get("high", []) for i in run.incidents if i.get("trigger") == "spike"}

    def spiked(reading: str) -> pd.Series:
        return steps.isin([step for step, high in spikes.items() if reading in high])

    towers = table["grad_norm"] > 10 * steps.map(usual)
    towers |= steps.map(usual).isna() & spiked("grad_norm") & (factor > 50)
    # A loss that is no mean over many tokens has a heavy tail in any run.
    stands_out = ~ordinary & ~(relative["loss"] < 1.25) & ((tokens >= 4) | towers)
    odd = (
        stands_out & (spiked("loss") | spiked("worst_example_loss")) & (factor > WITH_A_LOSS_SPIKE)
    )
    grave = (
        (odd & (factor > HARMFUL))
        | (stands_out & ~(relative["loss"] < 2) & (factor > WITH_A_HIGH_LOSS))
        | (towers & spiked("loss") & (factor > WITH_A_HIGH_LOSS))  # a heavy weight
        | (towers & (factor > ALONE))
    )
    steep = factor > np.where(steps.isin(spikes), 4.0, WITH_A_HIGH_LOSS)
    return table.assign(
        factor=factor, level=np.select([grave, odd, steep], [_GRAVE, 2, 1]) * unusual
    )


def outlier_example(run: Run) -> Iterator[Finding]:
    table = _ranked(run)
    found = table[(table["level"] > 0) & (table["level"] == table["level"].max())]
    grave = table["level"].max() == _GRAVE
    if found.empty:
        for spike in [i for i in run.incidents if "grad_norm" in i.get("high", [])][:1]:
            advice = (
                "If the loss recovered, nothing. To see more, turn on ExampleGradients and "
                "AdamState on every step."
            )
            yield Finding(
                "unknown",
                "note",
                spike["step"],
                f"{spike['message']} No one example stands out.",
                advice,
            )
        return
    step = int(found["step"].iloc[0])
    worst = found[found["step"] == step].sort_values("factor", ascending=False)
    evidence = (
        f"Its gradient is {worst['factor'].iloc[0]:.3g} times that of the batch's median example."
    )
    if np.isfinite(loss := worst["loss"].iloc[0]):
        median = table.loc[table["step"] == step, "loss"].median()
        evidence += f" Its loss is {loss:.3g}, and the median {median:.3g}."
    if (others := found["step"].nunique() - 1) > 0:
        evidence += f" {others} later step{'s' * (others > 1)} had one too."
    advice = (
        "Read that example: look for wrong labels, garbage or a wrong scale."
        if grave
        else "Read that example, though this much happens in healthy runs too."
    )
    advice += " Clip the gradient norm to bound the harm."
    yield Finding(
        "outlier_example",
        "warning" if grave else "note",
        step,
        evidence,
        advice,
        examples=worst["id"].tolist(),
    )
