"""Reads visits.jsonl, which says what became of each example each time that it was trained on."""

import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
import pandas as pd

from ..errors import LogError
from .folders import VISITS_FILE
from .format import MAX_STEP
from .lines import lines_of
from .packing import Part, parts_of

Task = Literal["classification", "generation", "tagging", "pairs", "other"]
Whole = Annotated[int, msgspec.Meta(ge=-MAX_STEP, lt=MAX_STEP)]

_SHARED = ("task", "classes", "class_names", "has_prompts")
_NUMBERS = ("loss", "late_loss", "margin")
_WHOLE_NUMBERS = ("tokens", "input", "label", "preferred", "nonfinite_input")


class Line(msgspec.Struct, omit_defaults=True):
    """Each list is empty, or has an entry for each example. None is a number that is not finite."""

    type: Literal["visits", "resume", "packed"]
    step: Whole = -1  # a packed line has none
    file: str = ""
    crc32: int = 0
    task: Task = "other"
    classes: Whole = 0
    class_names: list[str] = []
    has_prompts: bool = False  # and does not just predict each text from its start
    id: list[int | float | str] = []
    loss: list[float | None] = []
    late_loss: list[float | None] = []  # over the second half of its tokens
    tokens: list[Whole] = []
    input: list[Whole] = []  # a fingerprint
    label: list[Whole] = []  # the class, or else a fingerprint
    preferred: list[Whole] = []  # the likeliest other class
    margin: list[float | None] = []  # the label's log-probability, less that class's
    nonfinite_input: list[Whole] = []


@dataclass(eq=False)
class Visits:
    """`table` has a row for each visit, in order. `example` is the place of its id in `ids`, and
    what was not logged is NaN or -1."""

    table: pd.DataFrame
    ids: list[Any]
    task: Task = "other"
    classes: int = 0
    class_names: list[str] = field(default_factory=list)
    has_prompts: bool = False
    damaged: int = 0


class _Columns:
    def __init__(self) -> None:
        self.columns: dict[str, array[Any]] = {name: array("f") for name in _NUMBERS}
        self.columns |= {name: array("q") for name in (*_WHOLE_NUMBERS, "step", "example")}
        self._ids: list[Any] = []  # with repeats. `example` is a place in it
        self.found = Visits(pd.DataFrame(), [])

    def add(self, line: Line) -> None:
        size = len(line.id)
        given = {name: getattr(line, name) for name in (*_NUMBERS, *_WHOLE_NUMBERS)}
        is_whole = line.loss and line.tokens and line.step >= 0
        if not is_whole or any(len(values) not in (0, size) for values in given.values()):
            raise ValueError("its columns are not of one length")
        for name in _NUMBERS:
            values = given[name] or [math.nan] * size
            known = [math.nan if v is None else v for v in values] if None in values else values
            self.columns[name].fromlist(known)
        for name in _WHOLE_NUMBERS:
            self.columns[name].fromlist(given[name] or [-1] * size)
        self.columns["step"].fromlist([line.step] * size)
        self.columns["example"].extend(range(start := self._note(line), start + size))

    def add_packed(self, line: Line, arrays: dict[str, np.ndarray]) -> None:
        """`line` has each id once."""
        arrays["example"] = self._note(line) + np.arange(len(line.id))[arrays["example"]]
        for name, column in self.columns.items():
            column.frombytes(
                np.ascontiguousarray(arrays[name], column.typecode).view(np.uint8).data
            )

    def _note(self, line: Line) -> int:
        """The place of the line's first id."""
        found = self.found
        found.task, found.classes = line.task, line.classes
        found.class_names = line.class_names or found.class_names
        found.has_prompts |= line.has_prompts
        self._ids += line.id
        return len(self._ids) - len(line.id)

    def finished(self) -> tuple[dict[str, np.ndarray], list[Any]]:
        """The columns, and each id once."""
        are_whole = pd.api.types.infer_dtype(self._ids) == "integer"  # quicker, and never floats
        places, ids = pd.Series(self._ids, dtype=None if are_whole else object).factorize()
        arrays = {name: np.asarray(column) for name, column in self.columns.items()}
        return arrays | {"example": places[arrays["example"]]}, ids.tolist()

    def supersede(self, step: int) -> None:
        kept = int(np.searchsorted(np.array(self.columns["step"]), step))
        for column in self.columns.values():
            del column[kept:]


class VisitPacker:
    def __init__(self) -> None:
        self._by_task: dict[str, _Columns] = defaultdict(_Columns)
        self._decoder = msgspec.json.Decoder(Line)

    def take(self, text: bytes) -> bool:
        with suppress(ValueError, RecursionError):
            if (line := self._decoder.decode(text)).type == "visits":
                self._by_task[line.task].add(line)
                return True
        return False

    def part(self) -> Part:
        part = Part([], [])
        for columns in self._by_task.values():
            shared = {name: getattr(columns.found, name) for name in _SHARED}
            arrays, ids = columns.finished()
            places = {name: len(part.arrays) + i for i, name in enumerate(arrays)}
            part.about.append([{"type": "visits", **shared, "id": ids}, places])
            part.arrays.extend(arrays.values())
        self._by_task.clear()
        return part


class VisitReading:
    """A damaged line costs that line. Of several tasks, the one with the most visits is read."""

    def __init__(self) -> None:
        self._by_task: dict[str, _Columns] = defaultdict(_Columns, other=_Columns())
        self._damaged = 0

    def take(self, lines: Iterator[bytes], part: Callable[[str, int], Part]) -> None:
        decoder, by_task = msgspec.json.Decoder(Line), self._by_task
        for text in (text for text in lines if not text.isspace()):
            try:
                if (line := decoder.decode(text)).type == "visits":
                    by_task[line.task].add(line)
                elif line.type == "packed":
                    _unpack(part(line.file, line.crc32), by_task)
                elif line.step < 0:
                    raise ValueError("it has no step")
                for columns in by_task.values() if line.type == "resume" else ():
                    columns.supersede(line.step)
            except (ValueError, TypeError, LookupError, RecursionError):
                self._damaged += 1

    def visits(self, copy: bool = False) -> Visits:
        """Without `copy`, no more lines can be taken."""
        read = max(self._by_task.values(), key=lambda each: len(each.columns["step"]))
        arrays, ids = read.finished()
        table = pd.DataFrame(arrays, copy=copy)
        return replace(read.found, table=table, ids=ids, damaged=self._damaged)


def read_visits(folder: Path) -> Visits:
    path, reading = folder / VISITS_FILE, VisitReading()
    try:
        with parts_of(path, lines_of(path)) as part:
            reading.take(lines_of(path), part)
    except OSError as error:
        raise LogError(f"Cannot read {path}: {error.strerror}.") from None
    return reading.visits()


def _unpack(part: Part, by_task: dict[str, _Columns]) -> None:
    for fields, places in part.about:
        line = msgspec.convert(fields, Line)
        by_task[line.task].add_packed(line, {name: part.arrays[i] for name, i in places.items()})
