"""Predictions and targets whose shapes broadcast to all pairs."""

from collections.abc import Iterator

from ...log import facts
from ...log.run import Run
from ..finding import Finding
from ..registry import ODD_CURVES, cause
from ..signals import first_fact, has_fact


@cause(
    "loss_broadcast",
    title="The loss compares each prediction with every target",
    shown_by="In the graph, the predictions are broadcast along a second axis of the batch's size.",
    precedence=126,
    explains=ODD_CURVES,
    ruled_out=has_fact(facts.LossInputs),
    at_line="backward",
)
def loss_broadcast(run: Run) -> Iterator[Finding]:
    if fact := first_fact(run, facts.LossInputs, lambda fact: len(fact.broadcast) == 2):
        given, result = map(tuple, fact.broadcast)
        evidence = (
            f"Predictions of shape {given} are broadcast against the targets to {result}. The "
            "best that the model can then do is to predict the mean target."
        )
        advice = (
            "Give both the same shape, for example with prediction.squeeze(-1) or "
            "target.view_as(prediction)."
        )
        yield Finding("loss_broadcast", "warning", fact.step, evidence, advice)
