"""Your own gauge, and a rule for your own layer."""

import torch
from torch import nn

import gaugeboard as gb
from gaugeboard.extensions import Rule, register
from gaugeboard.quantities import Need, Quantity


class Agreement(Quantity):
    """‖g‖² / mean ‖g_n‖², from 1/B (pure noise) to 1 (all examples agree)."""

    needs = frozenset({Need.GRAD_NORM, Need.EXAMPLE_NORMS})

    def measure(self, step):
        return {"agreement": step.grad_sq_norm / step.example_sq_norms.mean()}


class Gain(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.log_gain = nn.Parameter(torch.zeros(width))

    def forward(self, x):
        return x * self.log_gain.exp()


# Gain is measured exactly without this too, but by one backward pass for each example.
@register(Gain)
class GainRule(Rule):
    def log_gain(self, ext, module, g_inp, g_out, bp_quantities):
        return module.input0 * g_out[0] * module.log_gain.exp()


def loss_fn(model, x):
    return (model(x) - 1).square().mean()


torch.manual_seed(0)
model, batch = nn.Sequential(Gain(6), nn.Linear(6, 1)), torch.randn(16, 6)
gb.verify(model, batch, loss_fn)

with gb.Board(model, quantities=[Agreement()]) as board:
    loss = loss_fn(model, batch)
    with board(loss):
        loss.backward()
print(gb.load(board.log_dir).scalars["agreement"])
