"""Gradient accumulation with zero_grad between the micro-batches."""

from collections.abc import Iterator

from ...log import facts
from ...log.run import Run
from ..finding import Finding
from ..registry import NO_PROGRESS, cause
from ..signals import first_fact


@cause(
    "accumulation_discarded",
    title="Accumulated gradients are thrown away",
    shown_by="On several steps in a row, `zero_grad` came between the micro-batches.",
    precedence=205,
    explains=NO_PROGRESS,
    at_line="backward",
)
def accumulation_discarded(run: Run) -> Iterator[Finding]:
    if fact := first_fact(run, facts.DroppedBlocks, bool):
        total = fact.kept + fact.dropped
        evidence = (
            f"Of the {total} micro-batches of step {fact.step}, the gradients of the first "
            f"{fact.dropped} were cleared before the optimizer stepped. The step before it was "
            "alike."
        )
        advice = (
            "Call optimizer.zero_grad() only right after optimizer.step(). Under Accelerate, "
            "move it to the end of the accumulate block."
        )
        yield Finding("accumulation_discarded", "warning", fact.since, evidence, advice)
