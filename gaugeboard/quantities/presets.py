"""The three presets. A gauge joins them with a decorator in its own file."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from ..arguments import PRESETS, require_preset
from ..errors import UsageError
from ..step.needs import Need
from .base import Quantity

Q = TypeVar("Q", bound=type[Quantity])

_FAMILIES = ("noise", "examples", "health", "steps")  # the order of the log's columns
_MEMBERS: dict[type[Quantity], dict[str, dict[str, Any]]] = {}


def in_presets(**presets: int | dict[str, Any]) -> Callable[[Q], Q]:
    """Put a gauge in the named presets, each with its interval or else all of its arguments."""
    for name in presets:
        require_preset(name)

    def enrol(gauge: Q) -> Q:
        _MEMBERS[gauge] = {
            name: given if isinstance(given, dict) else {"every": given}
            for name, given in presets.items()
        }
        return gauge

    return enrol


def _place(gauge: type[Quantity]) -> tuple[bool, int, int]:
    """Curvature comes last, so that `preset("standard")[:-1]` drops it."""
    family = gauge.__module__.rpartition(".")[2].removesuffix("_scale")
    return (
        Need.HESSIAN in gauge.needs,
        min(map(PRESETS.index, _MEMBERS[gauge])),
        (*_FAMILIES, family).index(family),
    )


def preset_members() -> list[type[Quantity]]:
    return sorted(_MEMBERS, key=_place)


def preset(name: str) -> list[Quantity]:
    """A fresh list of a preset's gauges, to pass on as it is or with your own added."""
    require_preset(name)
    members = [gauge for gauge in preset_members() if name in _MEMBERS[gauge]]
    return [gauge(**_MEMBERS[gauge][name]) for gauge in members]


def resolve(quantities: str | Iterable[Quantity]) -> list[Quantity]:
    if isinstance(quantities, str):
        return preset(quantities)
    if not isinstance(quantities, Iterable):
        raise UsageError(
            f"quantities is {quantities!r}. Pass a preset's name, or a list of gauges."
        )
    chosen = list(quantities)
    for quantity in chosen:
        if not isinstance(quantity, Quantity):
            hint = f"{quantity.__name__}()" if isinstance(quantity, type) else "GradNorm()"
            raise UsageError(
                f"{quantity!r} in quantities is not a gauge. Pass instances, such as {hint}."
            )
    return chosen
