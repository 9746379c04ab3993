"""How a cause is declared, and what it may explain."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from ..log.run import Run
from .finding import CAUSES, Finding

Search = Callable[[Run], Iterator[Finding]]
Line = Literal["backward", "update"]


class Symptom(Enum):
    """Trouble that may have a deeper cause. A finding is folded under one that explains it."""

    UNEXPLAINED = auto()
    STALL = auto()
    OUTLIER = auto()
    OVERFLOW = auto()
    NONFINITE_GRADIENT = auto()
    UNDERFLOW = auto()
    TINY_ADAM_STEPS = auto()
    LOGIT_GROWTH = auto()
    LONG_STEPS = auto()
    HIGH_FIRST_LOSS = auto()
    DEAD_UNITS = auto()
    MIXED_EXAMPLES = auto()
    OVERFITTING = auto()
    EQUAL_REWARDS = auto()


NO_PROGRESS = frozenset({Symptom.STALL, Symptom.UNEXPLAINED})
BLOW_UP = NO_PROGRESS | {
    Symptom.OVERFLOW,
    Symptom.NONFINITE_GRADIENT,
    Symptom.OUTLIER,
    Symptom.DEAD_UNITS,
}
RUNAWAY_SCALES = BLOW_UP | {Symptom.LOGIT_GROWTH, Symptom.TINY_ADAM_STEPS, Symptom.UNDERFLOW}
# What a wrong objective does to the curves, short of a NaN.
ODD_CURVES = NO_PROGRESS | {Symptom.OUTLIER, Symptom.LOGIT_GROWTH, Symptom.OVERFITTING}


@dataclass(frozen=True)
class Cause:
    name: str
    title: str
    shown_by: str
    search: Search
    precedence: int
    explains: frozenset[Symptom]
    symptom: Symptom | None
    forewarns: str | None
    ruled_out: Callable[[Run], bool] | None
    at_line: Line | None


REGISTRY: dict[str, Cause] = {}


def cause(
    name: str,
    *,
    title: str,
    shown_by: str,
    precedence: int,
    explains: Iterable[Symptom] = (),
    symptom: Symptom | None = None,
    forewarns: str | None = None,
    ruled_out: Callable[[Run], bool] | None = None,
    at_line: Line | None = None,
) -> Callable[[Search], Search]:
    """Declare a function that yields this cause's findings for a run.

    Args:
        name: The value of `Finding.cause`.
        title: The finding's headline.
        shown_by: What gives it away, for the table in docs/diagnosis.md.
        precedence: Of two causes that could explain the same thing, the lower number does.
        explains: The symptoms that it can bring about.
        symptom: What it counts as, if another cause can bring it about.
        forewarns: A cause of which it is only the early sign.
        ruled_out: Whether the log holds enough to exclude it, given that it was not found.
        at_line: For a fault of the loop, the line of the user's code that is nearest to it.
    """

    def register(search: Search) -> Search:
        CAUSES[name] = title
        REGISTRY[name] = Cause(
            name,
            title,
            shown_by,
            search,
            precedence,
            frozenset(explains),
            symptom,
            forewarns,
            ruled_out,
            at_line,
        )
        return search

    return register


def causes_in_order() -> list[Cause]:
    return sorted(REGISTRY.values(), key=lambda each: (each.precedence, each.name))
