"""A stretch of steps as a packed part."""

from typing import Any

import numpy as np

from .columns import Column, Columns, example_values
from .format import strict
from .packing import Part

_FAMILIES = ("scalars", "estimates", "layers")


def to_part(stretch: Columns) -> Part:
    arrays = [stretch.steps]

    def place(array: np.ndarray) -> int:
        arrays.append(array)
        return len(arrays) - 1

    about: dict[str, Any] = {
        family: {
            name: [place(column.steps), place(_narrowed(column)), column.names]
            for name, column in getattr(stretch, family).items()
        }
        for family in _FAMILIES
    }
    about["examples"] = {
        name: column.values.tolist() if column.values.dtype == object else place(column.values)
        for name, column in stretch.examples.items()
    }
    about["arrays"] = {
        name: [
            [step, strict({k: v.tolist() for k, v in parts.items()})] for step, parts in by.items()
        ]
        for name, by in stretch.arrays.items()
    }
    return Part(about, arrays)


def _narrowed(column: Column) -> np.ndarray:
    """Per-layer values go to float32, unless one is out of its range."""
    with np.errstate(over="ignore"):
        narrow = column.values.astype(np.float32)
    fits = column.names and np.allclose(narrow, column.values, 1e-7, 0, equal_nan=True)
    return narrow if fits else column.values


def from_part(part: Part) -> Columns:
    about, arrays = part
    scalars, estimates, layers = (
        {
            name: Column(arrays[steps], arrays[values], tuple(names))
            for name, (steps, values, names) in about[family].items()
        }
        for family in _FAMILIES
    )
    values = {
        name: example_values(name, given) if isinstance(given, list) else arrays[given]
        for name, given in about["examples"].items()
    }
    examples = {name: Column(values["step"], column) for name, column in values.items()}
    by_step = {
        name: {step: {k: np.array(v, float) for k, v in parts.items()} for step, parts in steps}
        for name, steps in about["arrays"].items()
    }
    return Columns(arrays[0], scalars, estimates, layers, examples, by_step)
