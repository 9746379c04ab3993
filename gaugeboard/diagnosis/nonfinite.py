"""Causes of NaN and infinity, from the flight recorder's reports."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..log.run import Run
from .finding import Finding
from .precision import overflow_advice
from .signals import first

Incident = dict[str, Any]


def _at(incident: Incident, cause: str, evidence: str, advice: str) -> Finding:
    if incident.get("ranks", 1) > 1:
        evidence += f" It began on rank {incident.get('rank')}."
    examples = list(incident.get("examples", []))
    return Finding(
        cause, "error", incident["step"], evidence, advice, incident.get("module"), examples
    )


def _in(run: Run, stage: str) -> list[Incident]:
    """The first incident that began at this stage, if there is one."""
    return [incident for incident in run.incidents if incident.get("stage") == stage][:1]


def nonfinite_input(run: Run) -> Iterator[Finding]:
    advice = "Look at these examples and at the preprocessing that made them. Drop or mend them."
    for incident in _in(run, "input"):
        yield _at(
            incident,
            "nonfinite_input",
            f"{incident.get('module')} was not finite when it reached the model.",
            advice,
        )
    for incident in _in(run, "loss"):
        if incident.get("examples"):
            evidence = (
                "The model's output is finite, but these examples' loss is not. That leaves "
                "their targets, or what the loss function does with them."
            )
            yield _at(incident, "nonfinite_input", evidence, advice)


def no_labels(run: Run) -> Iterator[Finding]:
    evidence = (
        "Every label in the batch is masked, so the mean loss is 0/0. The forward pass is "
        "finite: precision is not the cause."
    )
    advice = (
        "Check whether truncation cuts the targets off, and raise max_length or filter such "
        "examples out."
    )
    incidents = _in(run, "labels")
    for incident in incidents:
        yield _at(incident, "no_labels", evidence, advice)
    if not incidents and (step := first(run.series("tokens") == 0)) is not None:
        yield Finding("no_labels", "error", step, "Every label in the batch is masked.", advice)


def _is_overflow(incident: Incident) -> bool:
    return incident.get("dtype") == "float16" and incident.get("finite_in_float32", True)


def fp16_overflow(run: Run) -> Iterator[Finding]:
    for incident in filter(_is_overflow, _in(run, "forward pass")):
        size = float(incident.get("float32_magnitude", "NaN"))
        if size > 6e4:
            evidence = f"Its output reaches {size:.3g} in float32, and fp16 ends at 65504."
        elif np.isfinite(size):
            evidence = (
                f"Its output is the first that is not finite. In float32 it is only {size:.3g}, so "
                "the overflow is in an operation inside it or just before it."
            )
        else:
            evidence = "Its output is the first that is not finite."
        if incident.get("trigger") != "nonfinite_loss":
            evidence += (
                " The loss stayed finite, since the model clamps or masks the value, but it is "
                "computed from a wrong one."
            )
        yield _at(incident, "fp16_overflow", evidence, overflow_advice(run))


def nonfinite_gradient(run: Run) -> Iterator[Finding]:
    for incident in [i for i in run.incidents if i.get("trigger") == "nonfinite_gradient"][:1]:
        if incident.get("stage", "backward pass") != "backward pass":
            continue
        operation = incident.get("operation")
        evidence = f"The loss is {float(incident.get('loss', 'NaN')):.3g}."
        if operation:
            evidence += f" The backward pass of {operation} is the first to give NaN or infinity."
        advice = (
            "Look for sqrt, log, norm, pow or a division at zero, also in the unused branch of a "
            "torch.where. Clamp its argument or add an epsilon."
        )
        if incident.get("dtype") == "float16":
            advice += " It ran in fp16, so it may be an overflow: use a GradScaler, or bf16."
        yield _at(incident, "nonfinite_gradient", evidence, advice)


def epsilon_lost_in_fp16(run: Run) -> Iterator[Finding]:
    groups = (run.info.get("optimizer") or {}).get("groups", [])
    tiny = [
        g["eps"]
        for g in groups
        if "betas" in g and isinstance(g.get("eps"), float) and g["eps"] < 6e-8
    ]
    half = "float16" in re.findall(r"\w+", str(run.info.get("model", {}).get("dtypes")))
    for incident in _in(run, "weights") if tiny and (half or not min(tiny)) else []:
        if incident["step"] > run.series("loss").index.min():
            evidence = (
                f"The update made the weights non-finite from finite gradients. eps={min(tiny):g} "
                "is zero in their precision, so Adam divides by zero."
            )
            yield _at(
                incident,
                "adam_epsilon",
                evidence,
                "Keep the weights in float32 and use autocast, or raise eps.",
            )


def unexplained(run: Run) -> Iterator[Finding]:
    """Always there when the loss is not finite. A known cause takes it in as its effect."""
    loss = run.series("loss")
    step = first(~np.isfinite(loss))
    if step is None:
        return
    count = int((~np.isfinite(loss)).sum())
    evidence = f"The loss is not finite on {count} step{'s' * (count > 1)}, from step {step}."
    incident = next((i for i in run.incidents if i["step"] == step and i.get("stage")), {})
    if incident.get("stage") == "weights":
        evidence += " By then the weights were not finite."
    elif incident and not _is_overflow(incident) and incident["stage"] in ("forward pass", "loss"):
        evidence += f" It began in the {incident['stage']}, and float32 does not cure it."
    advice = (
        "Run again from before that step, with UpdateSize, ActivationRange, AttentionHealth and "
        "ExampleGradients on every step."
    )
    yield _at({**incident, "step": step}, "unknown", evidence, advice)
