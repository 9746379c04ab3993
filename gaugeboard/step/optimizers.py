"""What is read from optimizers. They are known by their state, so subclasses work too."""

import math
from collections.abc import Container, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..adapters.fsdp import Shard
from ..adapters.transformers import adafactor_state
from ..capture.ranks import local
from ..errors import Unavailable
from ..numerics.factors import working
from ..numerics.transfers import all_to_host

Group = dict[str, Any]


def unwrap(optimizer: Any) -> Any:
    """Accelerate and Lightning wrap the optimizer that does the work."""
    while isinstance(inner := getattr(optimizer, "optimizer", None), Optimizer):
        optimizer = inner
    return optimizer


def learning_rate(optimizer: Any) -> float | None:
    """That of the first parameter group."""
    rate = optimizer.param_groups[0].get("lr") if optimizer is not None else None
    return None if rate is None else float(rate)


def group_rates(optimizers: Sequence[Any]) -> dict[str, float | None]:
    """By names such as `Muon 0` and `AdamW 1`. The groups are numbered over all optimizers."""
    groups = [(type(o).__name__, group.get("lr")) for o in optimizers for group in o.param_groups]
    return {f"{name} {n}": None if lr is None else float(lr) for n, (name, lr) in enumerate(groups)}


def held_by(optimizer: Any) -> Iterator[Tensor]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def holds_any(optimizer: Any, parameters: Container[Tensor]) -> bool:
    return any(parameter in parameters for parameter in held_by(optimizer))


def holder_of(parameter: Any) -> Tensor:
    """What an optimizer holds for this parameter. FSDP1 gives it a flat one instead."""
    return parameter.holder if isinstance(parameter, Shard) else parameter


def state_of(optimizer: Any, parameter: Any) -> dict[str, Any]:
    state = optimizer.state.get(holder_of(parameter), {})
    if not isinstance(parameter, Shard):
        return state
    return {k: parameter.part_of(v) if getattr(v, "ndim", 0) else v for k, v in state.items()}


def counted_on_host(states: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A fused optimizer counts its steps on the device. These copies get them all in one wait."""
    counts = {n: s["step"] for n, s in enumerate(states) if isinstance(s.get("step"), Tensor)}
    fetched = dict(zip(counts, all_to_host(list(counts.values())), strict=True))
    return [{**s, "step": fetched[n]} if n in fetched else s for n, s in enumerate(states)]


class Owners(dict[Tensor, tuple[Any, Group]]):
    def __contains__(self, parameter: Any) -> bool:
        return super().__contains__(holder_of(parameter))

    def __getitem__(self, parameter: Any) -> tuple[Any, Group]:
        return super().__getitem__(holder_of(parameter))


def owners(optimizers: Sequence[Any]) -> Owners:
    """Each tensor's optimizer and parameter group."""
    if not optimizers:
        raise Unavailable("it needs the optimizer. Pass it to Board")
    return Owners((p, (o, g)) for o in optimizers for g in o.param_groups for p in g["params"])


def adam_second_moment(group: Group, state: dict[str, Any]) -> tuple[Tensor, float] | None:
    """Adam's v and the bias correction to divide it by, if this is Adam's state."""
    if "betas" not in group or "exp_avg_sq" not in state or not float(state.get("step", 0)):
        return None
    moment = state["max_exp_avg_sq"] if group.get("amsgrad") else state["exp_avg_sq"]
    return local(moment), 1 - float(group["betas"][1]) ** float(state["step"])


def inverse_preconditioner(
    optimizer: Any, parameter: Tensor, group: Group
) -> Tensor | float | None:
    """P⁻¹, such that the update is −lr·P⁻¹·g with the first group's lr. None without state."""
    state = optimizer.state.get(parameter, {})
    reference = learning_rate(optimizer)
    relative = float(group["lr"]) / reference if reference and group["lr"] is not None else 1.0
    if isinstance(optimizer, torch.optim.SGD):
        return relative
    if not state:
        return None
    if (adam := adam_second_moment(group, state)) is not None:
        return (working(adam[0]) / adam[1]).sqrt_().add_(group["eps"]).reciprocal_().mul_(relative)
    if (adafactor := adafactor_state(optimizer, group, state)) is not None:
        return working(adafactor[0]).rsqrt() * (adafactor[1] / (reference or 1.0))
    if "row_var" in state or "variance" in state:  # torch's Adafactor
        tiny = group["eps"][0] or torch.finfo(parameter.dtype).eps
        moment = state.get("variance")
        if moment is None:
            rows = state["row_var"]
            moment = rows @ state["col_var"] / rows.mean(-2, keepdim=True).clamp(min=tiny)
        size = max(group["eps"][1], float(parameter.detach().square().mean().sqrt()))
        rate = size * min(float(group["lr"]), 1 / math.sqrt(float(state["step"])))
        return working(moment).clamp(min=tiny**2).rsqrt() * (rate / (reference or 1.0))
    raise Unavailable(f"the preconditioner of {type(optimizer).__name__} is not known")


def stability_limit(optimizer: Any) -> float | None:
    """The sharpness past which a quadratic diverges (Cohen et al. 2021, 2022), where known."""
    group, rate = optimizer.param_groups[0], learning_rate(optimizer)
    if not rate:
        return None
    if isinstance(optimizer, torch.optim.SGD):
        beta = group["momentum"]
        gain = 1 + 2 * beta if group["nesterov"] else 1 - group["dampening"] if beta else 1
        return (2 + 2 * beta) / (gain * rate)
    if isinstance(optimizer, torch.optim.Adam | torch.optim.AdamW):
        beta = float(group["betas"][0])
        return (2 + 2 * beta) / ((1 - beta) * rate)
    return None
