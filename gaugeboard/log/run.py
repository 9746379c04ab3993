"""A run as pandas frames."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..errors import UsageError
from .facts import F, Settings
from .format import EVENT_COLUMNS, FACT_COLUMNS, name_beside

USERS = "\0"  # marks the names of the user's own scalars, until it is known which clash


class Layers(NamedTuple):
    names: tuple[str, ...]  # may run on past the values
    values: np.ndarray
    measured: np.ndarray | None  # None if all were


@dataclass(slots=True)
class Row:
    scalars: dict[str, float]
    layers: dict[str, Layers]
    examples: dict[str, list[Any]]
    arrays: dict[str, dict[str, np.ndarray]]
    estimates: list[str]

    def update(self, later: "Row") -> None:
        self.scalars.update(later.scalars)
        self.layers.update(later.layers)
        self.examples = later.examples or self.examples
        self.arrays.update(later.arrays)
        self.estimates += later.estimates


class Run:
    """A log in memory; `gaugeboard.load` makes one.

    pandas shows both "was NaN" and "was not measured" as NaN. `measured` tells them apart.
    """

    def __init__(
        self,
        path: Path | None,
        info: dict[str, Any],
        rows: dict[int, Row],
        events: list[dict[str, Any]],
        facts: list[dict[str, Any]],
        superseded: int,
    ) -> None:
        self.path = path
        self.info = info
        self.superseded = superseded
        self._rows = rows
        self._events = events
        self._facts = facts
        self._index = pd.Index(list(rows), name="step", dtype="int64")
        self._per_layer: dict[str, pd.DataFrame] = {}

    @property
    def name(self) -> str:
        return self.path.resolve().name if self.path else "run"

    @cached_property
    def _columns(self) -> dict[str, tuple[list[int], list[float]]]:
        columns: dict[str, tuple[list[int], list[float]]] = {}
        for position, row in enumerate(self._rows.values()):
            for name, value in row.scalars.items():
                if name not in columns:
                    columns[name] = ([], [])
                positions, values = columns[name]
                positions.append(position)
                values.append(value)
        names = {name: name.removeprefix(USERS) for name in columns}
        for name, plain in names.items():
            if name != plain and plain in columns:
                names[name] = name_beside(plain, set(names.values()))
        return {names[name]: column for name, column in columns.items()}

    @cached_property
    def scalars(self) -> pd.DataFrame:
        """One row a step, one column a metric."""
        table = np.full((len(self._rows), len(self._columns)), np.nan)
        for column, (positions, values) in enumerate(self._columns.values()):
            table[positions, column] = values
        return pd.DataFrame(table, self._index, list(self._columns))

    @cached_property
    def measured(self) -> pd.DataFrame:
        """Like `scalars`, and True where a value was measured, be it NaN."""
        table = np.zeros((len(self._rows), len(self._columns)), bool)
        for column, (positions, _) in enumerate(self._columns.values()):
            table[positions, column] = True
        return pd.DataFrame(table, self._index, list(self._columns))

    @cached_property
    def estimated(self) -> pd.DataFrame:
        """Like `scalars`, and True where a value is stochastic, unconverged or partial."""
        table = np.zeros((len(self._rows), len(self._columns)), bool)
        columns = {name: column for column, name in enumerate(self._columns)}
        for position, row in enumerate(self._rows.values()):
            for name in row.estimates:
                if name in columns:
                    table[position, columns[name]] = True
        return pd.DataFrame(table, self._index, list(self._columns))

    def series(self, metric: str) -> pd.Series:
        """One metric on the steps where it was measured; empty if it never was."""
        positions, values = self._columns.get(metric, ([], []))
        return pd.Series(values, self._index[positions], dtype=float, name=metric)

    @cached_property
    def layer_metrics(self) -> list[str]:
        """The metrics that `per_layer` has."""
        return list({metric: None for row in self._rows.values() for metric in row.layers})

    def per_layer(self, metric: str) -> pd.DataFrame:
        """The steps where `metric` was measured, by parameter or module in model order."""
        if metric not in self.layer_metrics:
            raise UsageError(
                f"This run has no per-layer values of {metric!r}. "
                f"It has: {', '.join(self.layer_metrics) or 'none'}."
            )
        if metric not in self._per_layer:
            self._per_layer[metric] = self._layer_frame(metric)
        return self._per_layer[metric]

    def _layer_frame(self, metric: str) -> pd.DataFrame:
        found = {
            step: row.layers[metric] for step, row in self._rows.items() if metric in row.layers
        }
        order = [*self.info["parameters"], *self.info["modules"]]
        # Lines share their name tables, and hashing a long tuple for each would be slow.
        tables = {id(layers.names): layers.names for layers in found.values()}
        every = dict.fromkeys([*order, *(name for names in tables.values() for name in names)])
        columns = {name: column for column, name in enumerate(every)}
        places = {key: np.array([columns[n] for n in names], int) for key, names in tables.items()}
        seen = np.zeros(len(columns), bool)
        for layers in found.values():
            place = places[id(layers.names)][: len(layers.values)]
            seen[place if layers.measured is None else place[layers.measured]] = True
        # Columns that were never measured all go to one spare column at the end.
        target = np.where(seen, np.cumsum(seen) - 1, seen.sum())
        places = {key: target[place] for key, place in places.items()}
        table = np.full((len(found), seen.sum() + 1), np.nan)
        for position, layers in enumerate(found.values()):
            table[position, places[id(layers.names)][: len(layers.values)]] = layers.values
        names = [name for name, column in columns.items() if seen[column]]
        index = pd.Index(list(found), name="step", dtype="int64")
        return pd.DataFrame(table[:, :-1], index, names, copy=False)

    @cached_property
    def examples(self) -> pd.DataFrame:
        """One row an example: `step`, `index`, `id`, then metrics."""
        found = {step: row.examples for step, row in self._rows.items() if row.examples}
        names = ["id", *(name for columns in found.values() for name in columns)]
        table: dict[str, list[Any]] = {name: [] for name in ("step", "index", *names)}
        for step, columns in found.items():
            count = len(next(iter(columns.values())))
            filled = {**columns, "step": [step] * count, "index": list(range(count))}
            for name, column in table.items():
                column += filled.get(name) or [None] * count
        types = {"step": "int64", "index": "int64", "id": object, "text": object, "group": object}
        return pd.DataFrame(
            {
                name: pd.Series(column, dtype=types.get(name, float))
                for name, column in table.items()
            }
        )

    @cached_property
    def events(self) -> pd.DataFrame:
        """What happened besides numbers: `step`, `kind`, `where`, `message`."""
        return pd.DataFrame(self._events, columns=list(EVENT_COLUMNS))

    @cached_property
    def facts(self) -> pd.DataFrame:
        """What was found to be true of the run: `step`, `kind`, and the fields as `data`."""
        return pd.DataFrame(self._facts, columns=list(FACT_COLUMNS))

    def facts_of(self, kind: type[F]) -> list[F]:
        """The facts of one kind as typed records, in the order in which they were logged."""
        name = kind.kind()
        return [
            kind.read(fact["step"], fact["data"]) for fact in self._facts if fact["kind"] == name
        ]

    def settings_at(self, step: int) -> Settings:
        """The settings under which a step was taken."""
        known = self.facts_of(Settings)
        return next((each for each in reversed(known) if each.step <= step), known[0])

    @cached_property
    def incidents(self) -> list[dict[str, Any]]:
        """The flight recorder's reports, oldest first."""
        return [
            {**event["data"], "step": event["step"], "message": event["message"]}
            for event in self._events
            if event["kind"] == "incident"
        ]

    def arrays(self, metric: str) -> dict[int, dict[str, np.ndarray]]:
        """Array-valued readings by step, such as a histogram's `counts` and `edges`."""
        return {
            step: {
                part: values.astype(np.int64) if part == "counts" else values
                for part, values in row.arrays[metric].items()
            }
            for step, row in self._rows.items()
            if metric in row.arrays
        }

    def __repr__(self) -> str:
        return f"<Run {self.name!r}: {len(self._rows)} steps, {len(self._columns)} metrics>"

    def _repr_html_(self) -> str:
        from ..dashboard.report import run_summary_html

        return run_summary_html(self)
