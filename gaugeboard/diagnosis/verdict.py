"""Runs the rules, and folds after-effects under their root cause."""

from ..log.reader import RunOrPath, load
from ..log.run import Run
from . import configuration, examples, instability, nonfinite, precision
from .finding import SEVERITIES, Finding

_RULES = (
    nonfinite.nonfinite_input,
    nonfinite.no_labels,
    nonfinite.nonfinite_gradient,
    nonfinite.epsilon_lost_in_fp16,
    configuration.bad_initialisation,
    configuration.loss_normalisation,
    instability.learning_rate_too_high,
    instability.attention_logit_growth,
    instability.output_logit_drift,
    nonfinite.fp16_overflow,
    precision.gradient_underflow,
    configuration.adam_epsilon,
    examples.outlier_example,
    precision.fp16_headroom,
    configuration.not_learning,
    nonfinite.unexplained,
)

_STALL = {"not_learning", "unknown"}
_BLOW_UP = {"fp16_overflow", "fp16_headroom", "nonfinite_gradient", "outlier_example", *_STALL}
_GROWTH = {
    "attention_logit_growth",
    "output_logit_drift",
    "adam_epsilon",
    "gradient_underflow",
    *_BLOW_UP,
}

# What each cause can bring about. Of two that could explain each other, the earlier here wins.
_EFFECTS = {
    "nonfinite_input": _STALL,
    "no_labels": _STALL,
    "bad_initialisation": _GROWTH - {"nonfinite_gradient"},
    "learning_rate_too_high": _GROWTH,
    "attention_logit_growth": _GROWTH,
    "output_logit_drift": _BLOW_UP,
    "fp16_overflow": _BLOW_UP,
    "nonfinite_gradient": _STALL,
    "gradient_underflow": {"adam_epsilon", *_STALL},
    "adam_epsilon": _STALL,
    "outlier_example": {"unknown"},
    "not_learning": {"unknown"},
}
# Most gauges are read every tenth step, so a cause may show a little after its effect.
_SAMPLING_LAG = 20


def diagnose(run: RunOrPath) -> list[Finding]:
    """What went wrong in a run, root cause first. Empty for a healthy one."""
    run = load(run)
    findings = [finding for rule in _RULES for finding in rule(run)]
    for cause, effects in _EFFECTS.items():
        for root in [finding for finding in findings if finding.cause == cause]:
            for other in list(findings):
                if other is not root and other.cause in effects and _explains(root, other):
                    findings.remove(other)
                    root.effects += [other, *other.effects]
                    other.effects = []
                    root.severity = min(root.severity, other.severity, key=SEVERITIES.index)
            root.effects.sort(key=lambda effect: effect.step)

    def importance(finding: Finding) -> tuple[int, bool, int]:
        return SEVERITIES.index(finding.severity), finding.cause == "fp16_headroom", finding.step

    return sorted(findings, key=importance)


def _explains(root: Finding, other: Finding) -> bool:
    if root.cause == "fp16_overflow" and other.cause == "fp16_headroom":
        return True  # its forewarning
    if root.severity == "note":
        return other.severity == "note"
    if other.cause == "unknown" and other.severity == "error" and root.severity != "error":
        # A NaN is blamed on a mere warning only if that is the kind that ends in one.
        return root.step <= other.step and "fp16_overflow" in _EFFECTS[root.cause]
    return root.step <= other.step + _SAMPLING_LAG


def verdict_text(run: Run, findings: list[Finding]) -> str:
    if findings:
        return "\n\n".join(map(str, findings))
    steps = len(run.series("loss"))
    return (
        f"Nothing wrong was found in {steps} step{'s' * (steps != 1)}."
        if steps
        else "The log has no steps yet."
    )
