"""A thread that notices when the training loop has stopped moving, and logs where it waits."""

import ast
import json
import linecache
import sys
import threading
import traceback
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..adapters.torch.distributed import shared_store
from ..capture.callers import callers, is_users, package_of, users_line
from ..capture.ranks import world_rank
from ..errors import warn
from ..log.facts import Stalled
from ..step.events import EventLog
from ..support.heartbeat import HEARTBEAT

LEAST_SECONDS = 60.0
TIMES_A_STEP = 30  # slow steps come with slow checkpoints
TIMES_THE_LONGEST_PAUSE = 3
_LONGEST_TICK = 1.0  # seconds

Stack = list[tuple[CodeType, int]]  # it holds no frame, which would keep the loop's tensors alive


class Wait(NamedTuple):
    line: str
    is_in_loop: bool  # otherwise the training may simply be over


class StallWatch:
    """One board's. Time is counted in ticks, so a process that was suspended has not stalled."""

    latest: "StallWatch | None" = None  # the thread serves the board that trained last
    _thread: threading.Thread | None = None

    def __init__(self, events: EventLog, stated_seconds: float | None) -> None:
        self._events, self._stated = events, stated_seconds
        self.tick = min(_LONGEST_TICK, (stated_seconds or LEAST_SECONDS) / 8)
        self._stack, self._wants_stack, self._trainer = Stack(), True, 0
        self._passes, self._heartbeat = 0, -1
        self._busy = self._quiet = self._longest = 0.0
        self._said: dict[str, str] | None = None
        self._has_shared = False

    def backward_begins(self) -> None:
        HEARTBEAT.count += 1
        self._passes += 1
        if self._wants_stack or StallWatch.latest is not self:
            self._wants_stack, self._trainer = False, threading.get_ident()
            self._stack, StallWatch.latest = _own_stack(), self
            if StallWatch._thread is None or not StallWatch._thread.is_alive():
                thread = threading.Thread(target=_keep_watch, name="gaugeboard", daemon=True)
                with suppress(RuntimeError):  # the process may have no thread to spare
                    thread.start()
                    StallWatch._thread = thread

    def close(self) -> None:
        if StallWatch.latest is self:
            StallWatch.latest = None

    @property
    def _patience(self) -> float:
        step = TIMES_A_STEP * self._busy / self._passes
        return self._stated or max(LEAST_SECONDS, step, TIMES_THE_LONGEST_PAUSE * self._longest)

    def look(self) -> None:
        self._wants_stack = True
        if self._heartbeat != HEARTBEAT.count:
            self._heartbeat, self._longest = HEARTBEAT.count, max(self._longest, self._quiet)
            self._busy, self._quiet, self._said = self._busy + self._quiet + self.tick, 0.0, None
            if self._has_shared:
                self._share(None)
            return
        self._quiet += self.tick
        # A rank tells of its wait early, since the first rank's patience may be shorter.
        if self._quiet < (self._stated or LEAST_SECONDS) / 2:
            return
        self._share(own := self._wait())
        if self._quiet >= self._patience and self._events.writer is not None:
            waits = _waits_of_ranks() if world_rank() == 0 else {}
            waits[str(world_rank() or 0)] = own
            if any(wait is not None and wait.is_in_loop for wait in waits.values()):
                self._report({rank: wait.line if wait else "" for rank, wait in waits.items()})

    def _wait(self) -> Wait:
        frame = sys._current_frames().get(self._trainer)  # noqa: SLF001
        frames = list(traceback.walk_stack(frame)) if frame else []
        line = users_line(frames)
        if frame is not None and not is_users(frame):
            line += f", in {frame.f_globals.get('__name__')}.{frame.f_code.co_name}"
        return Wait(line.removeprefix(", "), _is_in_loop(self._stack, frames))

    def _share(self, wait: Wait | None) -> None:
        self._has_shared = wait is not None
        if rank := world_rank():
            shared_store().set(f"waits/{rank}", json.dumps(wait))

    def _report(self, lines: dict[str, str]) -> None:
        # The rank that held the others up goes on first, and then no longer says where it was.
        lines = {rank: line or (self._said or {}).get(rank, "") for rank, line in lines.items()}
        if lines != self._said:
            is_new, self._said = self._said is None, lines
            fact = Stalled(seconds=self._quiet, usual=self._longest, lines=lines)
            self._events.fact(fact, self._events.last_logged_step)
            if is_new:
                warn(f"The training has stalled. {fact.sentence}")
                self._events.announce("stall")


def _keep_watch() -> None:
    never = threading.Event()  # a script may have put something else in the place of time.sleep
    while not never.wait(getattr(StallWatch.latest, "tick", _LONGEST_TICK)):
        with suppress(Exception):  # such as a process group that is being destroyed
            if StallWatch.latest is not None:
                StallWatch.latest.look()


def _waits_of_ranks() -> dict[str, Wait | None]:
    from torch.distributed import get_world_size

    store, waits = shared_store(), dict[str, Any]()
    for rank in range(get_world_size()):
        key = f"waits/{rank}"
        told = json.loads(store.get(key)) if store.check([key]) else None
        waits[str(rank)] = told and Wait(*told)
    return waits


def _own_stack() -> Stack:
    """Up to the script or the cell. A notebook's loops, and a thread pool's, never end."""
    stack = Stack()
    for frame in callers():
        if package_of(frame) not in sys.stdlib_module_names:
            stack.append((frame.f_code, frame.f_lineno))
        if frame.f_code.co_name == "<module>":
            break
    return stack


def _is_in_loop(at_backward: Stack, now: list[tuple[FrameType, int]]) -> bool:
    """Whether a loop that held the last backward pass is still running."""
    return any(
        first <= min(earlier, line) and max(earlier, line) <= last
        for code, earlier in at_backward
        for frame, line in now
        if frame.f_code is code
        for first, last in _loops_in(code.co_filename)
    )


@lru_cache(maxsize=32)
def _loops_in(file: str) -> list[tuple[int, int]]:
    """The first and last line of each. Code that cannot be read may be one loop throughout."""
    with suppress(SyntaxError, ValueError):
        if source := "".join(linecache.getlines(file)):
            loops = (n for n in ast.walk(ast.parse(source)) if isinstance(n, ast.For | ast.While))
            return [(loop.lineno, loop.end_lineno or loop.lineno) for loop in loops]
    return [(0, sys.maxsize)]
