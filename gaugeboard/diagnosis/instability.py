"""Causes of a loss that rises while it is still finite."""

from collections.abc import Iterator

import numpy as np

from ..log.run import Run
from .configuration import not_learning
from .finding import Finding, Severity
from .signals import finite, first, layers, loss_rise, losses, typical_layer

LARGE_UPDATE, HUGE_UPDATE = 0.03, 0.25  # of a typical layer's norm, in one step
LOGIT_LEVEL, LOGIT_GROWTH = 100.0, 5.0
LOGIT_DIVERGES = 1e4  # every run of Wortsman et al. 2023 that passed this
DRIFT = 20.0


def _signs_of_long_steps(run: Run, step: int) -> list[str]:
    signs = []
    lr = finite(run.series("lr"))
    earlier, recent = lr.loc[: step - 4].tail(30), lr.loc[step - 3 : step]
    if len(earlier) and len(recent) and recent.max() > 1.5 * earlier.median():
        signs.append(
            f"The learning rate had risen from {earlier.median():.3g} to {recent.max():.3g}."
        )
    moves = typical_layer(run, "update_ratio")
    before, around = moves.loc[: step - 10].tail(3), moves.loc[step - 9 : step + 10]
    if len(around) and (
        around.max() > HUGE_UPDATE or (len(before) and around.max() > 5 * before.median())
    ):
        signs.append(f"One update moved the typical layer by {around.max():.1%} of its norm.")
    ratio = finite(run.series("stability_ratio")).loc[: step + 10].tail(1)
    if len(ratio) and ratio.iloc[0] > 2:
        signs.append(
            f"The sharpness was {ratio.iloc[0]:.3g} times the optimizer's stability limit."
        )
    if step - run.series("loss").index[0] < 8:
        signs.append("That began with the first updates.")
    return signs


def learning_rate_too_high(run: Run) -> Iterator[Finding]:
    rise = loss_rise(run)
    if rise and rise.recovered and any(not_learning(run)):  # it only fell back to chance
        rise = rise._replace(recovered=False)
    signs = _signs_of_long_steps(run, rise.step) if rise else []
    early = _logits_thrown_up(run)
    if early and not (rise and signs and not rise.recovered and rise.step <= early.step + 10):
        if rise is not None and not rise.recovered:
            early.severity = "error"
            early.evidence += (
                f" From step {rise.step} the loss rose, to as much as {rise.peak:.3g}."
            )
        early.step = min(early.step, rise.step) if rise else early.step
        yield early
        return
    if rise is None:
        yield from _thrown_at_once(run)
        return
    evidence = f"The loss rose from {rise.before:.3g} to as much as {rise.peak:.3g}."
    if not signs:
        advice = (
            "If the data changes at that step, look there. Otherwise run again with UpdateSize, "
            "AdaptiveSharpness and ExampleGradients on every step."
        )
        severity: Severity = "note" if rise.recovered else "warning"
        yield Finding(
            "unknown",
            severity,
            rise.step,
            f"{evidence} The log shows no change in the size of the updates.",
            advice,
        )
        return
    lasted = (losses(run).loc[rise.step :].head(20) > 1.3 * rise.before).sum() >= 10
    severity = "error" if not rise.recovered else "warning" if lasted else "note"
    evidence = " ".join(
        [evidence, *signs, *(["It has since recovered."] if rise.recovered else [])]
    )
    yield _too_high(run, severity, rise.step, evidence)


def _logits_thrown_up(run: Run) -> Finding | None:
    """Long steps often show in the attention logits well before they show in the loss."""
    growth, moves = next(attention_logit_growth(run), None), typical_layer(run, "update_ratio")
    if growth is None or growth.step not in moves.index:
        return None
    now, least = moves.loc[growth.step - 20 : growth.step].max(), moves.loc[: growth.step].min()
    if now < np.clip(5 * least, LARGE_UPDATE, 3 * LARGE_UPDATE):
        return None
    evidence = (
        f"An update moved the typical layer by {now:.1%} of its norm, and attention logits shot up."
    )
    return _too_high(run, "warning", growth.step, evidence)


def _thrown_at_once(run: Run) -> Iterator[Finding]:
    """Updates as large as the weights need no rising loss to be wrong."""
    moves = typical_layer(run, "update_ratio")
    if (step := first(moves > 4 * HUGE_UPDATE)) is not None:
        evidence = f"One update moved the typical layer by {moves[step]:.3g} times its own norm."
        yield _too_high(run, "warning", step, evidence)


def _too_high(run: Run, severity: Severity, step: int, evidence: str) -> Finding:
    moves = layers(run, "update_ratio").loc[step - 9 : step + 10].max().dropna()
    advice = (
        "Go back to a checkpoint from before that step, and lower the learning rate 3 to 10 "
        "times, or warm up for longer."
    )
    where = str(moves.idxmax()) if len(moves) else None
    return Finding("learning_rate_too_high", severity, step, evidence, advice, where)


def attention_logit_growth(run: Run) -> Iterator[Finding]:
    logits = layers(run, "attention_logit_max").replace(np.inf, np.nan).dropna(how="all")
    if logits.empty:
        return
    start = logits.iloc[0].clip(lower=1)
    grown = ((logits > LOGIT_LEVEL) & (logits > LOGIT_GROWTH * start)) | (logits > LOGIT_DIVERGES)
    if (step := first(grown.any(axis=1))) is None:
        return
    where = str(logits.loc[step].where(grown.loc[step]).idxmax())
    evidence = (
        f"Its largest logit went from {logits[where].iloc[0]:.3g} to {logits[where][step]:.3g}, "
        f"and at most to {logits[where].max():.3g}."
    )
    entropy = finite(layers(run, "attention_entropy").get(where, logits[where].iloc[:0]))
    if len(entropy):
        evidence += f" Its entropy went from {entropy.iloc[0]:.2f} to {entropy.iloc[-1]:.2f} nats."
    advice = (
        "Normalise queries and keys (QK layer norm), or lower the learning rate, or add weight "
        "decay on q and k."
    )
    yield Finding("attention_logit_growth", "warning", step, evidence, advice, where)


def output_logit_drift(run: Run) -> Iterator[Finding]:
    log_z = finite(run.series("output_log_z"))
    if log_z.empty:
        return
    start = abs(log_z.iloc[0])
    if (step := first(log_z.abs() > start + max(DRIFT, start))) is not None:
        evidence = (
            f"The mean logsumexp of the logits went from {log_z.iloc[0]:.3g} to "
            f"{log_z[step]:.3g}, and ended at {log_z.iloc[-1]:.3g}."
        )
        advice = "Add a z-loss, 1e-4 · logsumexp(logits)², or weight decay on the output layer."
        yield Finding("output_logit_drift", "warning", step, evidence, advice)
