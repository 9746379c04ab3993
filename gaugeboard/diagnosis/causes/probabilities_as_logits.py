"""A softmax or a sigmoid applied twice."""

from collections.abc import Iterator

from ...log import facts
from ...log.run import Run
from ..finding import Finding
from ..registry import ODD_CURVES, cause
from ..signals import first_fact, has_fact


@cause(
    "probabilities_as_logits",
    title="The loss is given probabilities in place of logits",
    shown_by="In the graph, a softmax or sigmoid feeds a criterion that applies its own.",
    precedence=120,
    explains=ODD_CURVES,
    ruled_out=has_fact(facts.LossInputs),
    at_line="backward",
)
def probabilities_as_logits(run: Run) -> Iterator[Finding]:
    if fact := first_fact(run, facts.LossInputs, lambda fact: fact.squashed_by):
        evidence = (
            f"The output of a {fact.squashed_by} goes into {fact.criterion}, which expects raw "
            "logits. With inputs between 0 and 1, the loss can never come near zero."
        )
        advice = (
            f"Remove the {fact.squashed_by} at the end of the model, and apply it only when "
            "you predict."
        )
        yield Finding("probabilities_as_logits", "warning", fact.step, evidence, advice)
