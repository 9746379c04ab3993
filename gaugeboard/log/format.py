"""What is on disk. docs/log-format.md is the specification."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from .facts import Fact, Settings

FORMAT = "gaugeboard"
VERSION = 3

MAX_LINE_BYTES = 64 * 2**20
MAX_NESTING = 32
MAX_STEP = 2**53

NAME_TABLES = ("parameters", "modules")
EVENT_COLUMNS = ("step", "kind", "where", "message")
FACT_COLUMNS = ("step", "kind", "data")


@dataclass
class Record:
    """What was measured on one step, or was learned about it later."""

    step: int
    scalars: dict[str, float] = field(default_factory=dict)
    layers: dict[str, dict[str, float]] = field(default_factory=dict)
    examples: dict[str, list[Any]] = field(default_factory=dict)
    arrays: dict[str, dict[str, Any]] = field(default_factory=dict)
    estimates: list[str] = field(default_factory=list)
    ends_step: bool = False  # the step's own line, and not a later addition to it
    from_user: bool = False  # by `board.log`, so it never replaces a measured number

    def __bool__(self) -> bool:
        return bool(self.scalars or self.layers or self.examples or self.arrays)


def strict(value: Any) -> Any:
    """Spell non-finite floats as strings, since JSON has no numbers for them.

    >>> strict({"loss": [1.5, float("nan"), -float("inf"), None]})
    {'loss': [1.5, 'NaN', '-Infinity', None]}
    """
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # lone surrogates are not UTF-8
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    return value


def record_line(record: Record, kind: str, tables: dict[str, list[str]]) -> dict[str, Any]:
    """A record as a line of the log. `kind` is "step", or "more" for a later addition."""
    layers = {metric: _pack(values, tables) for metric, values in record.layers.items()}
    parts = {
        "scalars": record.scalars,
        "examples": record.examples,
        "arrays": record.arrays,
        "estimates": record.estimates,
    }
    line = {"type": kind, "step": record.step, **({"user": True} if record.from_user else {})}
    line.update({name: strict(part) for name, part in parts.items() if part})
    return {**line, "layers": layers} if layers else line


def name_beside(name: str, taken: Container[str]) -> str:
    """The name of a user's number, which gives way to a measured one.

    >>> name_beside("grad_norm", {"grad_norm"}), name_beside("accuracy", {"grad_norm"})
    ('my_grad_norm', 'accuracy')
    """
    return name_beside(f"my_{name}", taken) if name in taken else name


def fact_line(fact: Fact, step: int) -> dict[str, Any]:
    return {"type": "fact", "step": step, "kind": fact.kind(), "data": strict(fact.data())}


def settings_in(header: dict[str, Any], step: int = 0) -> Settings:
    """The settings that run.json holds, which are the newest."""
    return Settings.read(step, header)


def _pack(values: dict[str, float], tables: dict[str, list[str]]) -> dict[str, Any]:
    """Per-layer values in the order of a name table, or by name where that is shorter."""
    short = {
        name: float(f"{value:.8g}") if math.isfinite(value) else strict(value)
        for name, value in values.items()
    }
    for table, names in tables.items():
        if 8 * len(short) >= len(names) and short.keys() <= set(names):
            return {table: [short.get(name) for name in names]}
    return {"named": short}
