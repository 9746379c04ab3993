"""A loop that never calls zero_grad."""

from collections.abc import Iterator

from ...log import facts
from ...log.run import Run
from ..finding import Finding
from ..registry import RUNAWAY_SCALES, Symptom, cause
from ..signals import first_fact, has_fact, listed


@cause(
    "gradients_not_cleared",
    title="The gradients are not cleared between steps",
    shown_by="A step began with the gradient of the last update still in `.grad`, and the "
    "optimizer used the sum.",
    precedence=200,
    explains=RUNAWAY_SCALES | {Symptom.LONG_STEPS},
    ruled_out=has_fact(facts.StaleGradients),
    at_line="update",
)
def gradients_not_cleared(run: Run) -> Iterator[Finding]:
    if fact := first_fact(run, facts.StaleGradients, lambda fact: fact.count):
        names = listed(fact.names, fact.count)
        evidence = (
            f"When step {fact.step} began, .grad still held the gradient that the last update "
            f"had used, in {names}. So each update uses the sum of the gradients so far."
        )
        advice = "Call optimizer.zero_grad() after each optimizer.step()."
        yield Finding("gradients_not_cleared", "warning", fact.step, evidence, advice)
