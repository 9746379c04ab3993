"""Muon takes only matrices, so its runs have a second optimizer."""

import copy

import pytest
import torch
from oracles import backpropagate, board_for
from torch import nn
from torch.nn import functional as F

import gaugeboard as gb
from gaugeboard import quantities as q


def train(steps, gauges, stepping=slice(None), watched=True):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 7), nn.LayerNorm(7), nn.Linear(7, 3))
    matrices, others = ([p for p in model.parameters() if p.ndim == n] for n in (2, 1))
    groups = [{"params": others[:1], "lr": 0.003}, {"params": others[1:]}]
    optimizers = [torch.optim.Muon(matrices, 0.02), torch.optim.AdamW(groups, 0.001)]
    board, states = board_for(model, gauges, optimizers, strict=False) if watched else None, []
    for _ in range(steps):
        states.append(copy.deepcopy(model.state_dict()))
        x = torch.randn(9, 5)
        loss = F.cross_entropy(model(x), x[:, :3].argmax(1))
        backpropagate(board, loss) if board else loss.backward()
        for optimizer in optimizers[stepping]:
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= 0.5 if len(states) == 1 else 1
        model.zero_grad()
    if board:
        board.close()
    return board and gb.load(board.log_dir), [*states, model.state_dict()]


def test_the_update_is_that_of_both_and_each_group_has_its_rate():
    run, states = train(3, "full")
    plain = train(3, None, watched=False)[1]
    assert all(states[-1][name].equal(weight) for name, weight in plain[-1].items())
    for step, (before, after) in enumerate(zip(states, states[1:], strict=False)):
        moves = {name: (after[name] - before[name]).norm().item() for name in before}
        assert run.per_layer("update_size").loc[step].to_dict() == pytest.approx(moves, rel=1e-4)
    assert run.per_layer("lr").loc[1].to_dict() == {
        "Muon 0": 0.01,
        "AdamW 1": 0.0015,
        "AdamW 2": 0.001,
    }
    assert list(run.per_layer("adam_rms_ratio")) == ["0.bias", "1.weight", "1.bias", "2.bias"]
    assert [each["class"] for each in run.info["other_optimizers"]] == ["AdamW"]
    assert gb.diagnose(run) == []


def test_every_gauge_has_a_reading_or_an_event_that_says_why_not():
    heard = set()

    def noting(gauge):
        for phase in ("measure", "after_optimizer", "after_update"):
            own = getattr(gauge, phase)

            def call(step, method=own):
                readings = method(step)
                values = (getattr(r, "value", r) for r in (readings or {}).values())
                arrays = (
                    getattr(r, "arrays", 0) or getattr(r, "examples", 0)
                    for r in (readings or {}).values()
                )
                heard.update([gauge.name] * (any(v is not None for v in values) or any(arrays)))
                return readings

            setattr(gauge, phase, call)
        return gauge

    without_readings = ("Checks", "ExampleHistory", "ExpertBalance")
    gauges = [noting(g) for g in q.preset("full") if g.name not in without_readings]
    run, _ = train(3, gauges)
    silent = {gauge.name for gauge in gauges} - heard
    assert {"AttentionHealth", "AdaptiveSharpness"} <= silent <= set(run.events["where"])


def test_a_second_optimizer_that_never_steps_is_named():
    (finding,) = gb.diagnose(train(23, [q.GradNorm(), q.Checks()], stepping=slice(1))[0])
    assert finding.cause == "optimizer_not_stepping" and "of AdamW" in finding.evidence
