"""Decides which steps are incidents, and reports them."""

import math
import statistics
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..block import Block
from ..capture.watchers import Activations
from ..diagnosis.examples import WITH_A_LOSS_SPIKE
from ..errors import Unavailable
from ..journal import Journal
from ..log.format import INCIDENTS_DIR
from ..quantities.base import Reading, require_count
from ..quantities.examples import loss_columns
from ..readout import Readout, identities
from ..statistics.sums import floats
from ..step import Step
from . import archive
from .inquest import STAGES, investigate

_WINDOW = 50
_LEAST_HISTORY = 5
_SPIKE_FACTORS = {"loss": 1.5, "grad_norm": 4.0, "worst_example_loss": 1.25}  # of the median
_SPIKE_DEVIATIONS = 6.0


class FlightRecorder:
    """Bounds what is saved under incidents/. Findings go to the log in any case.

    Args:
        max_incidents: How many are saved. Spikes may take only half of the places.
        max_bytes: A batch larger than this is not saved.
        weights: Also save the weights, whatever their size.
    """

    def __init__(
        self, *, max_incidents: int = 8, max_bytes: int = 64 * 2**20, weights: bool = False
    ) -> None:
        self.max_incidents = require_count("max_incidents", max_incidents, 0)
        self.max_bytes = require_count("max_bytes", max_bytes, 0)
        self.weights = weights
        self._history: deque[tuple[float, ...]] = deque(maxlen=_WINDOW)
        self._previous: str | None = None
        self._high: list[str] = []  # which of the last step's readings made it a spike
        self._quiet_until: dict[str, int] = {}
        self._pause: dict[str, int] = {}

    def state_dict(self) -> dict[str, Tensor]:
        return {"history": torch.tensor(list(self._history), dtype=torch.float64)}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        self._history = deque(map(tuple, state["history"].tolist()), maxlen=_WINDOW)

    def review(self, step: Step, out: Readout, journal: Journal, folder: Path) -> bool:
        """Report the step if it is an incident, and tell whether it was."""
        trigger = next(filter(None, step.team.gather("trigger", self._trigger(step))), None)
        previous, self._previous = self._previous, trigger
        if trigger is None or trigger == previous or not self._is_time(trigger, step.number):
            return False
        report: dict[str, Any] = {
            "trigger": trigger,
            "loss": step.loss,
            "loss_scale": step.loss_scale,
        }
        block = self._rank_examples(step, out) if trigger == "spike" else self._trace(step, report)
        out.add(loss_columns(step))
        if trigger == "spike" and self._high == ["worst_example_loss"]:
            norms = out.record.examples.get("grad_norm", [0.0])
            if max(norms) <= WITH_A_LOSS_SPIKE * statistics.median_low(norms):
                return False  # a hard example, which does no harm
        if trigger == "spike":
            *earlier, now = self._history
            usual = np.median(earlier, 0).tolist()
            report.update(zip(_SPIKE_FACTORS, now, strict=True), high=self._high)
            report.update(zip((f"usual_{name}" for name in _SPIKE_FACTORS), usual, strict=True))
        if block is not None:
            try:
                report["saved"] = self._save(step, block, report, folder / INCIDENTS_DIR)
            except (OSError, Unavailable) as error:
                report["not_saved"] = str(error)
        saved = [
            r for r in step.team.gather("saved", report) if r.get("saved") or r.get("not_saved")
        ]
        report = saved[0] if saved else report
        if journal.writer is not None:
            journal.event("incident", report.get("module") or "step", _summary(report), data=report)
        return True

    def _trigger(self, step: Step) -> str | None:
        if not math.isfinite(step.loss):
            return "nonfinite_loss"
        if torch.float16 in step.model.dtypes and _overflowed(step):
            return "hidden_overflow"
        try:
            norm = math.sqrt(step.grad_sq_norm)
        except Unavailable:  # the gauges have said why
            return None
        if not math.isfinite(norm):
            # A GradScaler finds its scale by overflowing. At 1 or less, scaling is not the cause.
            return "nonfinite_gradient" if step.unit <= 1 else None
        history, losses = np.array(self._history), step.example_losses
        self._history.append(
            (step.loss, norm, float(losses[0].nan_to_num().max()) if losses else 0.0)
        )
        if len(history) < _LEAST_HISTORY:
            return None
        usual = np.median(history, 0)
        spread = 1.48 * np.median(np.abs(history - usual), 0)
        rise = np.array(self._history[-1]) - usual
        high = (rise > (np.array([*_SPIKE_FACTORS.values()]) - 1) * np.abs(usual)) & (
            rise > _SPIKE_DEVIATIONS * spread
        )
        high[-1] &= len(history) >= 3 * _LEAST_HISTORY  # a maximum varies more than a mean
        self._high = [name for name, is_high in zip(_SPIKE_FACTORS, high, strict=True) if is_high]
        return "spike" if self._high else None

    def _is_time(self, trigger: str, step: int) -> bool:
        """A run that keeps going wrong is looked at ever more rarely."""
        if step < self._quiet_until.get(trigger, 0):
            return False
        calm = step > self._quiet_until.get(trigger, 0) + 10 * self._pause.get(trigger, 0)
        self._pause[trigger] = 2 if calm else 2 * self._pause.get(trigger, 1)
        self._quiet_until[trigger] = step + self._pause[trigger]
        return True

    def _rank_examples(self, step: Step, out: Readout) -> Block | None:
        """Put the examples' gradient norms in the record, and return the worst one's block."""
        with suppress(Unavailable):
            for block in step.blocks:
                block.harvest_by_replay(step)
            out.add({"grad_norm": Reading(examples=step.examples.sq_norms.sqrt().tolist())})
        norms = np.array(out.record.examples.get("grad_norm", [0]), dtype=float)
        worst = int(norms.argmax()) - _offset(step)
        for block in step.blocks:
            if 0 <= worst < max(1, block.size):
                return block
            worst -= block.size
        return None

    def _trace(self, step: Step, report: dict[str, Any]) -> Block | None:
        """Add where things first went bad to `report`. Return that block if it is this rank's."""
        start, found = _offset(step), []
        for index, block in enumerate(step.blocks):
            result = investigate(
                step.recorder, block.backward, block.token_losses, bool(block.loss.isfinite())
            )
            if result is not None:
                rows = [start + row for row in result.pop("rows")]
                found.append({**result, "rows": rows, "rank": step.team.rank, "micro_batch": index})
                break
            start += block.size
        everyone = [result for rank in step.team.gather("inquest", found) for result in rank]
        ids = identities(step)["id"]
        if not everyone:
            return step.blocks[-1] if step.team.rank == 0 else None
        first = min(everyone, key=lambda result: STAGES.index(result["stage"]))
        report.update(first, examples=[ids[row] for row in first["rows"]])
        report["ranks"] = step.team.size
        return step.blocks[first["micro_batch"]] if first["rank"] == step.team.rank else None

    def _save(self, step: Step, block: Block, report: dict[str, Any], parent: Path) -> str:
        places = self.max_incidents // 2 if report["trigger"] == "spike" else self.max_incidents
        if len(list(parent.glob("step-*"))) >= places:
            raise Unavailable(f"max_incidents={self.max_incidents} leaves no place for it")
        weights = step.model.parameters if self.weights and not step.model.sharded else None
        folder = archive.save(
            parent, step.number, block, step.model, report, weights, self.max_bytes
        )
        return f"{INCIDENTS_DIR}/{folder.name}"


def _offset(step: Step) -> int:
    sizes = step.team.gather("offset", sum(block.size for block in step.blocks))
    return sum(sizes[: step.team.rank])


def _overflowed(step: Step) -> bool:
    watchers = [f.watchers[Activations] for f in step.forwards if Activations in f.watchers]
    largest = [floats({name: w.largest[name] for name in w.in_fp16}) for w in watchers]
    return any(value == math.inf for values in largest for value in values.values())


def _summary(report: dict[str, Any]) -> str:
    if report["trigger"] == "spike":
        words = {
            "loss": "loss",
            "grad_norm": "gradient norm",
            "worst_example_loss": "worst example's loss",
        }
        parts = [
            f"the {words[n]} is {report[n]:.3g} (usually {report['usual_' + n]:.3g})"
            for n in report["high"]
        ]
        return f"A spike: {', and '.join(parts)}."
    opening = {
        "nonfinite_loss": f"The loss is {report['loss']}.".replace("nan", "NaN"),
        "nonfinite_gradient": "The loss is finite, but the gradient is not.",
        "hidden_overflow": "The loss is finite, but an activation overflowed.",
    }[report["trigger"]]
    if "stage" not in report:
        return f"{opening} A replay did not show where."
    place = f" at {report['module']}" if report.get("module") else ""
    rank = f", on rank {report['rank']}" if report["ranks"] > 1 else ""
    return f"{opening} It first went bad in the {report['stage']}{place}{rank}."
