"""What the launcher adds to a board's step, under the standard preset without curvature.

The two take turns, ten steps at a time, so that each turn has one step of every kind. Noise hides a
difference of 1%, so the launcher's own code is also timed within its steps.
"""

import copy
import io
import statistics
import tempfile
import time
from contextlib import nullcontext, redirect_stderr
from unittest import mock

import torch
from tables import show
from workloads import from_command_line, with_spread

import gaugeboard as gb
from gaugeboard.launch import backward_calls, follower, optimizer_steps
from gaugeboard.watching import cycle

TURN = 10
# What only the launcher does, and within that what a board does too.
OURS = [
    (follower.Follower, ["_module_called"]),
    (backward_calls.BackwardCalls, ["_enter", "_leave"]),
    (optimizer_steps.OptimizerSteps, ["optimizer_called", "optimizer_returned"]),
]
A_BOARDS = [(cycle.StepCycle, ["_enter", "_leave", "end_step", "_before_update"])]
A_BOARDS += [(cycle.StepCycle, ["optimizer_returned"])]


class Clock:
    def __init__(self):
        self.seconds, self._signs = 0.0, [0]

    def timing(self, function, sign):
        def timed(*args, **kwargs):
            weight, start = sign - self._signs[-1], time.perf_counter()
            self._signs.append(sign)
            try:
                return function(*args, **kwargs)
            finally:
                self._signs.pop()
                self.seconds += weight * (time.perf_counter() - start)

        return timed


def turn(workload, model, optimizer, batch, launched, clock):
    """The seconds of ten steps after the first, which also finds the model and probes it."""
    model = copy.deepcopy(model, {id(p): p for p in model.parameters()})
    options = {"log_dir": tempfile.mkdtemp(), "quantities": gb.quantities.preset("standard")[:-1]}
    watcher = gb.watch(**options) if launched else gb.Board(model, optimizer, **options)
    with redirect_stderr(io.StringIO()), watcher:
        for step in range(1 + TURN):
            if step == 1:
                start, first, clock.seconds = time.perf_counter(), clock.seconds, 0.0
            loss = model(**batch).loss
            with nullcontext() if launched else watcher(loss):
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        seconds, own, clock.seconds = time.perf_counter() - start, clock.seconds, 0.0
    return seconds, own, first


def measure(workload, rounds):
    model, clock = workload.model(), Clock()
    shared = workload, model, torch.optim.AdamW(model.parameters(), 1e-7), workload.batch()
    for sign, table in ((1, OURS), (0, A_BOARDS)):
        for owner, names in table:
            for name in names:
                mock.patch.object(owner, name, clock.timing(getattr(owner, name), sign)).start()
    ratios, shares, firsts = [], [], []
    for number in range(rounds):
        order = (True, False) if number % 2 else (False, True)
        times = {launched: turn(*shared, launched, clock) for launched in order}
        ratios.append(times[True][0] / times[False][0])
        shares.append(times[True][1] / times[True][0])
        firsts.append(times[True][2])
    mock.patch.stopall()
    return {
        "Workload": str(workload),
        "Launcher over board": with_spread(ratios),
        "Its own code": f"{statistics.median(shares):.2%}",
        "On the first step": f"{statistics.median(firsts):.1f} s",
    }


if __name__ == "__main__":
    workloads, rounds = from_command_line(__doc__, rounds=6)
    show([measure(workload, rounds) for workload in workloads])
