"""The only module that imports BackPACK.

tests/extensions/test_backpack_adapter.py states what is assumed of it.
"""

from typing import Any

from backpack.context import CTX
from backpack.extensions import BatchGrad, BatchL2Grad, SumGradSquared, Variance
from backpack.extensions.firstorder.base import FirstOrderModuleExtension
from backpack.extensions.firstorder.batch_grad import (
    batchnorm_nd,
    conv1d,
    conv2d,
    conv3d,
    conv_transpose1d,
    conv_transpose2d,
    conv_transpose3d,
)
from backpack.extensions.module_extension import ModuleExtension
from torch import Tensor, nn

__all__ = [
    "STOCK_RULES",
    "BatchGrad",
    "BatchL2Grad",
    "FirstOrderModuleExtension",
    "ModuleExtension",
    "SumGradSquared",
    "Variance",
    "active_extensions",
    "call_rule",
    "run_extension_hook",
]

# In training mode a BatchNorm couples the examples, and is left out before any rule is asked.
STOCK_RULES: dict[type[nn.Module], type[ModuleExtension]] = {
    nn.Conv1d: conv1d.BatchGradConv1d,
    nn.Conv2d: conv2d.BatchGradConv2d,
    nn.Conv3d: conv3d.BatchGradConv3d,
    nn.ConvTranspose1d: conv_transpose1d.BatchGradConvTranspose1d,
    nn.ConvTranspose2d: conv_transpose2d.BatchGradConvTranspose2d,
    nn.ConvTranspose3d: conv_transpose3d.BatchGradConvTranspose3d,
    nn.BatchNorm1d: batchnorm_nd.BatchGradBatchNormNd,
    nn.BatchNorm2d: batchnorm_nd.BatchGradBatchNormNd,
    nn.BatchNorm3d: batchnorm_nd.BatchGradBatchNormNd,
}
_EXTENSION = BatchGrad()  # stock rules ask it whether to subsample


class _OneCall:
    """The module as BackPACK's rules expect it, for one call of many."""

    def __init__(self, module: nn.Module, inputs: list[Tensor], output: Tensor) -> None:
        self._module, self.output = module, output
        vars(self).update({f"input{number}": tensor for number, tensor in enumerate(inputs)})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def call_rule(
    rule: ModuleExtension,
    module: nn.Module,
    attributes: list[str],
    inputs: list[Tensor],
    grad: Tensor,
) -> list[Any]:
    """Those parameters' per-example gradients, for one call of their module."""
    # The output is not kept. Rules may read its shape, which is the gradient's.
    call = _OneCall(module, inputs, grad.to("meta"))
    return [getattr(rule, name)(_EXTENSION, call, (None,), (grad,), None) for name in attributes]


def active_extensions() -> tuple[Any, ...]:
    """The arguments of the `with backpack(...)` that we are in, if any."""
    return tuple(CTX.get_active_exts())


def run_extension_hook(module: nn.Module) -> None:
    """Call that block's `extension_hook`."""
    CTX.get_extension_hook()(module)
