"""The with-block, and the life of a step."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from . import readout, state
from .block import Block
from .capture.model import WatchedModel
from .capture.recorder import Recorder
from .capture.state import measuring
from .capture.watchers import Activations, Underflow
from .description import describe, name_tables
from .diagnosis import Finding
from .errors import UsageError
from .extensions.engine import Engine
from .flight import FlightRecorder
from .journal import Journal, Listener
from .log.format import Record
from .log.writer import Writer, new_folder
from .needs import PER_EXAMPLE, WATCHERS
from .quantities.base import Quantity, require_count
from .quantities.curvature import CurvatureQuantity
from .quantities.presets import resolve
from .readout import Readout
from .statistics.hessian import can_replay
from .statistics.optimizers import unwrap
from .step import Step
from .team import team_for, world_rank

OWN_METRICS = {"loss", "loss_scale", "batch_size", "step_time", "coverage"}


class Board:
    """Watches a model train. Create it before the first forward pass.

    Args:
        model: The module that you call, with its DDP, FSDP2 or torch.compile wrapper.
        optimizer: Gives the learning rate, and the state that some gauges read.
        log_dir: By default a new dated folder under runs/.
        quantities: "light", "standard", "full", or a list of gauges.
        scaler: The `GradScaler`, if there is one. Its scale is taken out of every number.
        start_step: The first step's number. Needed to resume in a folder that holds a log.
        strict: Raise when a gauge fails, instead of leaving an event.
        tokenizer: Lets the log hold the text of the worst examples.
        flight_recorder: Sets what is saved of an incident.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        *,
        log_dir: str | os.PathLike[str] | None = None,
        quantities: str | Iterable[Quantity] = "standard",
        scaler: Any = None,
        start_step: int | None = None,
        strict: bool = False,
        tokenizer: Any = None,
        flight_recorder: FlightRecorder | None = None,
    ) -> None:
        if not isinstance(model, nn.Module):
            raise UsageError(f"model is a {type(model).__name__}. Pass a torch.nn.Module.")
        if optimizer is not None and not hasattr(optimizer, "param_groups"):
            raise UsageError(f"optimizer is {optimizer!r}. Pass a torch optimizer, or None.")
        if scaler is not None and not hasattr(scaler, "get_scale"):
            raise UsageError(f"scaler is {scaler!r}. Pass a torch.amp.GradScaler, or None.")
        self._number = 0 if start_step is None else require_count("start_step", start_step, 0)
        self._quantities = resolve(quantities)
        self._optimizer, self._scaler, self._tokenizer = unwrap(optimizer), scaler, tokenizer
        self._model = WatchedModel(model)
        self._team = team_for(self._model)
        self.log_dir, writer = self._open_log(log_dir, start_step)
        self._journal = Journal(writer, self._team, strict, self._number)
        self._flight = flight_recorder or FlightRecorder()
        self._recorder = Recorder(self._model, self._on_hook_error)
        self._engine = Engine(self._recorder)
        self._hook_error: Exception | None = None
        self._open: Step | None = None
        self._updating: Step | None = None  # finished, but for the optimizer's update
        self._stepped = self._in_block = self._closed = False
        self._first_step = self._number
        self._clock = time.perf_counter()
        register = getattr(self._optimizer, "register_step_post_hook", None)
        self._optimizer_hook = register and register(lambda *_: self._after_optimizer())
        if self._team.size == 1 and world_rank() is not None:
            self._journal.once(
                "unavailable",
                "global batch",
                "The model is neither a DistributedDataParallel nor sharded by fully_shard, so "
                "each rank logs the statistics of its own batch. Under DDP, pass Board the "
                "wrapper.",
            )
        self._arm()

    def _open_log(self, log_dir: Any, start_step: int | None) -> tuple[Path, Writer | None]:
        writer, outcome = None, {}
        if self._team.rank == 0:
            try:
                folder = new_folder() if log_dir is None else Path(log_dir)
                if self._team.size == 1 and world_rank() and log_dir is not None:
                    folder /= f"rank{world_rank()}"
                header = describe(self._model, self._optimizer, self._quantities, self._team.size)
                writer = Writer(folder, header, start_step)
                outcome = {"folder": str(folder)}
            except (UsageError, OSError) as error:
                outcome = {"refused": str(error)}
        outcome = self._team.gather("log", outcome)[0]
        if "refused" in outcome:
            raise UsageError(outcome["refused"])
        self._folder = Path(outcome["folder"]).absolute()
        return Path(outcome["folder"]), writer

    @property
    def step(self) -> int:
        """The number of the step in progress, or of the next one."""
        return self._number

    @property
    def findings(self) -> list[Finding]:
        """What has been found so far during training. In a distributed run, on rank 0."""
        return list(self._journal.findings)

    def __call__(
        self,
        loss: Tensor,
        *,
        final: bool = True,
        ids: Iterable[Any] | None = None,
        batch_size: int | None = None,
        per_example_loss: Tensor | None = None,
        mask: Tensor | None = None,
        closure: Callable[[], Tensor] | None = None,
    ) -> AbstractContextManager[None]:
        """A block for one backward pass of `loss`, and nothing else.

        Args:
            final: False for a micro-batch that is not its step's last.
            ids: A name for each example.
            batch_size: The number of examples, where the input's first axis does not tell.
            per_example_loss: (B,), (B, T) or (B·T,). Found without help for standard criteria.
            mask: The entries of `per_example_loss` that count.
            closure: Computes `loss` again, for curvature, where the model does not return it.
        """
        self._require_open()
        return self._watch(
            loss, Block(loss, bool(final), ids, batch_size, per_example_loss, mask, closure)
        )

    def log(self, **scalars: float | Tensor) -> None:
        """File your own numbers under the step in progress, or else the last one."""
        self._require_open()
        record = Record(self._number if self._open else max(self._number - 1, self._first_step))
        for name, value in scalars.items():
            if name in OWN_METRICS:
                raise UsageError(
                    f"The board logs {name!r} itself. Choose another name, such as 'my_{name}'."
                )
            if not readout.is_one_number(value):
                raise UsageError(f"{name} is {value!r}. Pass one number.")
            record.scalars[name] = float(value.item() if hasattr(value, "item") else value)
        self._journal.record(record)

    def add_listener(self, listener: Listener) -> None:
        """Have `listener(step, scalars)` called with the scalars as they are logged."""
        self._journal.listeners.append(listener)

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Save smoothing and reference weights as safetensors, beside a checkpoint."""
        state.save(self._state_path(path), [*self._quantities, self._flight])

    def load_state(self, path: str | os.PathLike[str]) -> None:
        state.load(self._state_path(path), [*self._quantities, self._flight])

    def _state_path(self, path: str | os.PathLike[str]) -> Path:
        return Path(f"{os.fspath(path)}.rank{self._team.rank}" if self._model.sharded else path)

    def close(self) -> None:
        """Finish the log and remove every hook. In a distributed run, call it on every rank."""
        self._close(tidy=True)

    def _close(self, tidy: bool) -> None:
        if self._closed:
            return
        self._closed = True
        try:
            if self._open is not None:
                self._abandon("The board was closed before a block with final=True.")
            if self._updating is not None and (tidy or self._team.size == 1):
                self._updating.is_last = True
                self._settle()
            self._journal.diagnose(now=True)
        finally:
            self._recorder.detach()
            if self._optimizer_hook:
                self._optimizer_hook.remove()
            if self._journal.writer is not None:
                self._journal.writer.close()
            self._team.close()

    def __enter__(self) -> "Board":
        return self

    def __exit__(self, kind: Any, error: Any, traceback: Any) -> None:
        self._journal.strict &= error is None  # the user's exception is the one to see
        self._close(tidy=error is None)

    def _require_open(self) -> None:
        if self._closed:
            raise UsageError(
                "This board is closed. Create a new one, with start_step= to resume its log."
            )

    def _on_hook_error(self, error: Exception) -> None:
        self._hook_error = error

    def _arm(self) -> None:
        """Tell the recorder what the next step's forward passes must keep."""
        self._due = []
        for quantity in self._quantities:
            try:
                self._due += [quantity] if quantity.due(self._number) else []
            except Exception as error:
                self._journal.failure(f"The schedule of {quantity.name}", error)
        needs = {need for quantity in self._due for need in quantity.needs}
        watchers = {WATCHERS[need] for need in needs & WATCHERS.keys()}
        if torch.float16 in self._model.dtypes:  # T5 clamps an overflow away, and the loss hides it
            watchers.add(Activations)
        self._recorder.focus.calls = bool(needs & PER_EXAMPLE)
        self._recorder.focus.watchers = watchers

    @contextmanager
    def _watch(self, loss: Tensor, block: Block) -> Iterator[None]:
        if self._in_block:
            raise UsageError("A block is already open on this board. Blocks cannot be nested.")
        self._in_block = True
        try:
            with block.hooks:
                step = self._enter(loss, block)
                yield
            if step is not None and block.backward.factor is None:
                raise UsageError(
                    "loss was not backpropagated in its block. Call loss.backward() inside it."
                )
            self._leave(step, block)
        except BaseException as error:
            self._abandon(f"{type(error).__name__} ended the block, so this step was not logged.")
            raise
        finally:
            self._in_block = False

    def _enter(self, loss: Tensor, block: Block) -> Step | None:
        if self._open is None:
            self._settle()
            self._begin_step(block.final)
        step = self._open
        if step is None:
            return None
        step.blocks.append(block)
        try:
            block.identify(loss, self._recorder)
        except UsageError:
            raise
        except Exception as error:
            self._journal.failure("Finding the examples", error)
        if block.final:
            self._examine_live_graph(step, loss)
        block.start(loss, step)
        return step

    def _begin_step(self, final: bool) -> None:
        with self._journal.attempt("The step"):
            self._model.refresh()
            self._recorder.attach()
            if self._journal.writer is not None:
                self._journal.writer.extend_tables(name_tables(self._model))
            scaling = self._scaler is not None and self._scaler.is_enabled()
            scale = float(self._scaler.get_scale()) if scaling else None
            self._open = Step(
                self._number,
                self._due,
                self._recorder,
                self._engine,
                self._team,
                self._optimizer,
                scale,
                final,
            )
        with self._journal.attempt("The step"):
            if not all(self._team.gather("opened", self._open is not None)):
                self._open = None
        if self._open is None:
            return
        for quantity in self._quantities:
            try:
                quantity.begin(self._open)
            except Exception as error:
                self._journal.failure(quantity.name, error)

    def _examine_live_graph(self, step: Step, loss: Tensor) -> None:
        """Curvature of a loss that cannot be computed again has to be taken before it is freed."""
        gauges = [quantity for quantity in step.due if isinstance(quantity, CurvatureQuantity)]
        replayable = step.model.sharded or any(can_replay(block.backward) for block in step.blocks)
        if not gauges or all(self._team.gather("replayable", replayable)):
            return
        for gauge in gauges:
            with self._journal.attempt(gauge.name), measuring(self._model.devices):
                gauge.examine_live(step, loss)
        step.forget("live hessian")
        for forward in step.blocks[-1].backward.forwards:
            if Underflow in forward.watchers:  # it has counted our own backward passes
                forward.watchers[Underflow].counts.clear()

    def _leave(self, step: Step | None, block: Block) -> None:
        error, self._hook_error = self._hook_error, None
        if error is not None:
            self._journal.failure("A forward hook", error)
        if step is not None:
            block.finish(step)
        if not block.final:
            return
        if step is not None:
            with measuring(self._model.devices):
                self._finish_step(step)
        self._number += 1
        self._arm()

    def _finish_step(self, step: Step) -> None:
        journal, out = self._journal, Readout(step.number)
        with journal.attempt("The loss"):
            out.add(readout.basics(step, journal))
        with journal.attempt("Per-example statistics"):
            out.add(readout.coverage(step, journal))
        per_example_works = "coverage" in out.record.scalars
        for quantity in step.due:
            with journal.attempt(quantity.name):
                if per_example_works or not quantity.needs & PER_EXAMPLE:
                    out.add(quantity.measure(step))
        incident = False
        with journal.attempt("The flight recorder"):
            incident = self._flight.review(step, out, journal, self._folder)
        with journal.attempt("Naming the examples"):
            readout.name_examples(step, out.record, self._tokenizer)
        with journal.attempt("Collecting events"):
            journal.collect_from_ranks()
        now = time.perf_counter()
        out.record.scalars["step_time"], self._clock = now - self._clock, now
        out.file(journal, "step")
        self._open, self._updating, self._stepped = None, step, False
        self._end_quantities()
        step.release()
        journal.diagnose(now=incident)

    def _end_quantities(self) -> None:
        for quantity in self._quantities:
            quantity.end()

    def _after_optimizer(self) -> None:
        if self._open is not None and not self._in_block:
            self._abandon("The optimizer stepped before a block with final=True.", loud=True)
        elif self._updating is not None and not self._stepped:
            self._stepped = True
            self._read(self._updating, "after_optimizer")

    def _settle(self) -> None:
        """The weights are now those of the next step, so the last step's update is known."""
        step, self._updating = self._updating, None
        if step is not None:
            try:
                self._read(step, "after_update")
            finally:
                step.close()
        self._journal.step = self._number

    def _read(self, step: Step, phase: str) -> None:
        out = Readout(step.number)
        for quantity in step.due:
            if getattr(type(quantity), phase) is not getattr(Quantity, phase):
                with self._journal.attempt(quantity.name), measuring(self._model.devices):
                    out.add(getattr(quantity, phase)(step))
        out.file(self._journal)

    def _abandon(self, message: str, loud: bool = False) -> None:
        step, self._open = self._open, None
        if step is not None:
            step.close()
            self._end_quantities()
            self._journal.event("step_abandoned", "block", message, loud=loud)
