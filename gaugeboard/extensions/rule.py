"""Rules, and which layer gets which."""

from collections.abc import Callable
from typing import TypeVar

from torch import Tensor, nn

from ..errors import UsageError
from ..numerics.factors import Dense, Outer, Rows
from ..numerics.runs import Routed
from .backpack_adapter import FirstOrderModuleExtension, ModuleExtension, call_rule

R = TypeVar("R")
Layer = type[nn.Module] | Callable[[nn.Module], bool]

_BY_CLASS: dict[type, ModuleExtension] = {}
_BY_TEST: list[tuple[Callable[[nn.Module], bool], ModuleExtension]] = []


class Rule(FirstOrderModuleExtension):
    """A BackPACK module extension with one method for each parameter, named after it.

    A method takes BackPACK's `(ext, module, g_inp, g_out, bp_quantities)`. `module.input0` and
    `g_out[0]` are one call's input and output gradient, with the batch axis first. It returns
    `Outer`, `Rows`, `Dense`, or a (B, *parameter.shape) tensor.
    """


def register(*layers: Layer) -> Callable[[R], R]:
    """Use a rule, or a rule class, for these layers. The newest registration wins.

    A layer is a module class, which includes its subclasses, or a test of a module.

    >>> class Gain(nn.Module): ...
    >>> @register(Gain)
    ... class GainRule(Rule):
    ...     def weight(self, ext, module, g_inp, g_out, bp_quantities):
    ...         return module.input0 * g_out[0]
    """

    def add(rule: R) -> R:
        instance = rule() if isinstance(rule, type) else rule
        if not isinstance(instance, ModuleExtension):
            raise UsageError(f"{rule!r} is not a rule. Subclass gaugeboard.extensions.Rule.")
        for layer in layers:
            if isinstance(layer, type):
                _BY_CLASS[layer] = instance
            else:
                _BY_TEST.insert(0, (layer, instance))
        return rule

    return add


def rule_for(module: nn.Module) -> ModuleExtension | None:
    by_class = (_BY_CLASS[base] for base in type(module).__mro__ if base in _BY_CLASS)
    return next(by_class, None) or next((rule for fits, rule in _BY_TEST if fits(module)), None)


def apply_rule(
    rule: ModuleExtension,
    module: nn.Module,
    attributes: list[str],
    inputs: list[Tensor],
    grad: Tensor,
) -> list[Outer | Rows | Dense | Routed]:
    results = call_rule(rule, module, attributes, inputs, grad)
    return [Dense(result) if isinstance(result, Tensor) else result for result in results]
