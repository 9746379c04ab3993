"""Causes in how the run was set up."""

from collections.abc import Iterator

import numpy as np

from ..log.run import Run
from .finding import Finding
from .signals import finite, first, layers, losses, typical_layer

STALL_STEPS = 30
TINY_UPDATE = 3e-7
FROZEN_UPDATE = 1e-7  # float32 cannot move a weight by much less than this share of itself


def bad_initialisation(run: Run) -> Iterator[Finding]:
    loss, chance = losses(run).get(0, np.nan), run.series("chance_loss").get(0, np.nan)
    if run.series("mean_loss").empty or not loss > max(2.5 * chance, chance + 3):
        return
    evidence = (
        f"The first loss is {loss:.3g}, {loss / chance:.1f} times the {chance:.3g} of a uniform "
        "guess."
    )
    if (largest := run.series("output_logit_max").get(0)) is not None:
        evidence += f" The logits reach {largest:.3g} before any training."
    advice = (
        "Scale down the output layer's initial weights (a standard deviation of 1/√width or less). "
        "If you loaded a checkpoint, see whether the head was loaded, and tied, as it was trained."
    )
    yield Finding("bad_initialisation", "warning", 0, evidence, advice)


def loss_normalisation(run: Run) -> Iterator[Finding]:
    factor = run.series("loss_factor")
    count = run.series("micro_batches").reindex(factor.index).fillna(1)
    ranks = run.info.get("settings", {}).get("ranks", 1)
    if ranks != 1 and (factor / count / ranks).between(0.75, 1.33).mean() > 0.5:
        count *= ranks  # Trainer also multiplies by their number
    matches = (factor / count).between(0.75, 1.33) & (count > 1)
    if matches.mean() > 0.5 and (step := first(matches)) is not None:
        evidence = (
            f"The step backpropagates {factor[step]:.2g} times its mean loss, over "
            f"{count[step]:.0f} micro-batches. Clipping and SGD see a gradient that much too large."
        )
        advice = (
            f"Divide each micro-batch's loss by {count[step]:.0f}. Under transformers' Trainer, a "
            "model that ignores num_items_in_batch needs trainer.model_accepts_loss_kwargs = False."
        )
        yield Finding("loss_normalisation", "warning", step, evidence, advice)


def adam_epsilon(run: Run) -> Iterator[Finding]:
    share = typical_layer(run, "adam_eps_share")
    active = run.series("adam_eps_share_active").reindex(share.index)
    if (step := first((share > 0.5) & (active > 0.3))) is not None:
        evidence = (
            f"In the typical layer, √v̂ is below eps for {share[step]:.0%} of the coordinates, so "
            "eps and not the gradient sets their step."
        )
        advice = (
            "Lower eps (1e-15 is safe in float32), or find what makes the gradients so small, "
            "such as a factor on the loss."
        )
        where = str(layers(run, "adam_eps_share").loc[step].idxmax())
        yield Finding("adam_epsilon", "warning", step, evidence, advice, where)


def not_learning(run: Run) -> Iterator[Finding]:
    loss = finite(losses(run))
    if len(loss) < STALL_STEPS:
        return
    if frozen := _frozen(run):
        since, evidence = frozen
        advice = (
            "Check that optimizer.step() runs, that the optimizer holds this model's parameters, "
            "and the learning rate's schedule."
        )
        yield Finding("not_learning", "warning", since, evidence, advice)
        return
    recent, lr = loss.tail(max(STALL_STEPS, len(loss) // 2)), finite(run.series("lr"))
    chance = run.series("chance_loss").median()
    halves = recent.iloc[: len(recent) // 2], recent.iloc[len(recent) // 2 :]
    fall = halves[0].mean() - halves[1].mean()
    flat = fall < max(3 * recent.diff().std() * (2 / len(recent)) ** 0.5, 0.005 * chance)
    rates = lr.loc[recent.index[0] :]
    warming_up = len(rates) > 1 and rates.iloc[-1] > 1.2 * rates.iloc[0]
    moves = typical_layer(run, "update_ratio")
    # A run whose weights move as they should may sit on a plateau for a while.
    flat &= len(loss) >= 2 * STALL_STEPS or moves.max() < 1e-4
    if (
        flat
        and not warming_up
        and halves[1].median() > 0.98 * chance
        and len(run.series("mean_loss"))
    ):
        step = first(loss[::-1].rolling(5, min_periods=1).median().cummin()[::-1] > 0.9 * chance)
        evidence = (
            f"Over the last {len(recent)} steps the loss stays at {halves[1].median():.3g}, no "
            f"better than the {chance:.3g} of a uniform guess."
        )
        if len(moves):
            evidence += (
                f" An update moves the typical layer by {moves.iloc[-1]:.1e} of its norm (about "
                "1e-3 is usual)."
            )
        advice = (
            "If the updates are tiny, raise the learning rate. If not, check that the labels "
            "belong to the inputs."
        )
        yield Finding(
            "not_learning",
            "warning",
            int(recent.index[0]) if step is None else step,
            evidence,
            advice,
        )
    elif len(moves) and moves.max() < TINY_UPDATE and not warming_up:
        evidence = f"No update moves the typical layer by more than {moves.max():.1e} of its norm."
        yield Finding(
            "not_learning", "warning", int(moves.index[0]), evidence, "Raise the learning rate."
        )


def _frozen(run: Run) -> tuple[int, str] | None:
    """From which step on nothing has moved, if that has lasted."""
    norm = finite(run.series("param_norm"))
    tests = [
        (run.series("grad_norm") == 0, "The gradient is exactly zero"),
        (run.series("lr") == 0, "The learning rate is zero"),
        (
            layers(run, "update_ratio").max(axis=1) < FROZEN_UPDATE,
            "The updates leave the weights as they are",
        ),
        (
            norm == (norm.iloc[-1] if len(norm) else 0),
            "The weights' norm does not change in any digit",
        ),
    ]
    for holds, what in tests:
        step = first(holds[::-1].cummin()[::-1].astype(bool)) if len(holds) else None
        if step is not None and holds.index[-1] - step >= STALL_STEPS - 10:
            return step, f"{what} from step {step} on."
    return None
