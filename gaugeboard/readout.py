"""Turns a step and its gauges' readings into records."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from .block import Block
from .capture.watchers import runs_in_fp16
from .errors import warn
from .journal import Journal
from .log.format import Record
from .needs import PER_EXAMPLE
from .quantities.base import Reading, Readings
from .step import Step

TEXTS_PER_STEP = 2
TEXT_LENGTH = 300
_LEAST_LOSS_SCALE = 128


class Readout:
    """The records that one phase of a step adds to, by step."""

    def __init__(self, step: int) -> None:
        self.record = Record(step)
        self.earlier: dict[int, Record] = {}

    def add(self, readings: Readings) -> None:
        for metric, found in readings.items():
            reading = found if isinstance(found, Reading) else Reading(found)
            record = self.record
            if reading.step is not None:
                record = self.earlier.setdefault(reading.step, Record(reading.step))
            if not isinstance(metric, str):
                raise TypeError(f"a metric's name must be text, not {metric!r}")
            if reading.value is not None:
                record.scalars[metric] = float(reading.value)
            if layers := {n: float(v) for n, v in reading.layers.items() if v is not None}:
                record.layers[metric] = layers
            if reading.examples is not None:
                column = [None if value is None else float(value) for value in reading.examples]
                if any(len(other) != len(column) for other in record.examples.values()):
                    raise ValueError(f"{metric} does not have one value for each example")
                record.examples[metric] = column
            if reading.arrays:
                record.arrays[metric] = {n: _listed(array) for n, array in reading.arrays.items()}
            if reading.estimate:
                record.estimates.append(metric)

    def file(self, journal: Journal, kind: str = "more") -> None:
        for record in self.earlier.values():
            journal.record(record)
        journal.record(self.record, kind)


def is_one_number(value: Any) -> bool:
    return hasattr(value, "__float__") and math.prod(getattr(value, "shape", ())) == 1


def _listed(array: Any) -> Any:
    return (array if isinstance(array, Tensor) else np.asarray(array)).tolist()


def basics(step: Step, journal: Journal) -> Readings:
    """What every step logs."""
    totals = step.totals
    several = len(step.blocks) > 1
    if step.loss_scale is None:
        _look_for_loss_scale(step, journal)
    comparable = (several or step.team.size > 1) and math.isfinite(totals.loss)
    fp16 = any(runs_in_fp16(step.model, forward) for forward in step.forwards)
    return {
        "loss": totals.loss,
        "lr": step.lr,
        "loss_scale": step.loss_scale,
        "batch_size": totals.batch_size,
        "tokens": totals.tokens,
        "mean_loss": totals.mean_loss,
        "chance_loss": math.log(classes) if (classes := step.blocks[-1].classes) else None,
        "micro_batches": len(step.blocks) if several else None,
        "loss_factor": totals.loss / totals.mean_loss if comparable and totals.mean_loss else None,
        "fp16": 1.0 if fp16 else None,
    }


def _look_for_loss_scale(step: Step, journal: Journal) -> None:
    factor = step.totals.factor
    if factor >= _LEAST_LOSS_SCALE and (step.half_precision or math.frexp(factor)[0] == 0.5):
        journal.once(
            "loss_scale",
            "scaler",
            f"The loss was multiplied by {factor:g} inside the block, which looks like a loss "
            "scale. Pass scaler= to Board, or every gradient statistic includes that factor.",
        )


def coverage(step: Step, journal: Journal) -> Readings:
    """The share of trainable elements that per-example statistics cover. Names the rest once."""
    if not step.needs & PER_EXAMPLE:
        return {}
    by_reason: dict[str, list[str]] = {}
    for name, reason in step.examples.left_out.items():
        if journal.once(
            "left_out", name, f"{name} is left out of per-example statistics: {reason}.", loud=False
        ):
            by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items() if journal.writer else []:
        listed = ", ".join(sorted(names)[:8]) + (
            f" and {len(names) - 8} more" if len(names) > 8 else ""
        )
        warn(f"Left out of per-example statistics: {listed}. The reason: {reason}.")
    for forward in step.forwards:
        known = step.engine.plan.knowledge(forward)
        if known.trouble and not known.probed:
            message = (
                "Each layer's batch axis is assumed from its shape, since it could not be "
                f"tested: {known.trouble}."
            )
            journal.once("assumption", "batch axis", message, loud=False)
    return {"coverage": step.examples.coverage}


def name_examples(step: Step, record: Record, tokenizer: Any) -> None:
    if record.examples:
        record.examples.update(identities(step))
        if tokenizer is not None and "grad_norm" in record.examples:
            record.examples["text"] = _worst_texts(step, tokenizer, record.examples["grad_norm"])


def identities(step: Step) -> dict[str, list[Any]]:
    """The `id` column, which is the index where no ids were given, and `rank`."""
    own = [name for block in step.blocks for name in block.ids or [None] * block.size]
    ranks = step.team.gather("ids", own)
    ids = [name for rank in ranks for name in rank]
    columns: dict[str, list[Any]] = {
        "id": [i if name is None else name for i, name in enumerate(ids)]
    }
    if len(ranks) > 1:
        columns["rank"] = [rank for rank, names in enumerate(ranks) for _ in names]
    return columns


def _worst_texts(step: Step, tokenizer: Any, norms: list[float | None]) -> list[str | None]:
    """The `text` column. Only the examples with the largest gradients get one, to spare the log."""
    badness = np.nan_to_num(np.array(norms, dtype=float), nan=math.inf)
    worst = set(np.argsort(-badness, kind="stable")[:TEXTS_PER_STEP].tolist())
    rows = [(block, row) for block in step.blocks for row in range(block.size)]
    start = sum(step.team.gather("text offsets", len(rows))[: step.team.rank])
    own = [
        _decode(tokenizer, *place) if start + i in worst else None for i, place in enumerate(rows)
    ]
    return [text for rank in step.team.gather("texts", own) for text in rank]


def _decode(tokenizer: Any, block: Block, row: int) -> str | None:
    forward = next((f for f, span in block.backward.spans.items() if row in span), None)
    if forward is None or forward.main_input is None or forward.main_input.is_floating_point():
        return None
    parts = [forward.main_input]
    labels = forward.named_input("labels")
    if labels is not None and getattr(
        getattr(forward.module, "config", None), "is_encoder_decoder", False
    ):
        parts.append(labels)
    padding = (-100, getattr(tokenizer, "pad_token_id", None))
    rows = (
        part.select(forward.batch_axis, row - block.backward.spans[forward].start) for part in parts
    )
    texts = [
        tokenizer.decode([t for t in ids.flatten().tolist() if t not in padding]) for ids in rows
    ]
    return " → ".join(text[:TEXT_LENGTH] for text in texts)
