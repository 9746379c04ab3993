"""What is assumed of BackPACK. A failure here names the adapter function to mend."""

import pytest
import torch
from backpack import backpack
from torch import nn

from gaugeboard.extensions import backpack_adapter as adapter


@pytest.mark.parametrize("layer", adapter.STOCK_RULES, ids=lambda layer: layer.__name__)
def test_call_rule_drives_each_stock_rule_with_only_an_input_and_a_gradient(layer):
    module = layer(2).eval() if "Norm" in layer.__name__ else layer(2, 3, 2)
    x = torch.randn(4, 2, *[3] * int(layer.__name__[-2]))
    grad = torch.randn_like(module(x))
    for name, parameter in module.named_parameters():
        each = [
            torch.autograd.grad(module(x[n : n + 1]), parameter, grad[n : n + 1])[0]
            for n in range(len(x))
        ]
        with torch.no_grad():
            (found,) = adapter.call_rule(adapter.STOCK_RULES[layer](), module, [name], [x], grad)
        torch.testing.assert_close(found, torch.stack(each))


def test_active_extensions_and_run_extension_hook():
    extension, hooked, module = adapter.BatchGrad(subsampling=[1]), [], nn.ReLU()
    with backpack(extension, extension_hook=hooked.append):
        assert adapter.active_extensions() == (extension,)
        adapter.run_extension_hook(module)
    assert hooked == [module] and adapter.active_extensions() == ()
    assert extension.get_subsampling() == [1]


def test_the_fields_that_results_go_to():
    kinds = (adapter.BatchGrad, adapter.BatchL2Grad, adapter.SumGradSquared, adapter.Variance)
    fields = ["grad_batch", "batch_l2", "sum_grad_squared", "variance"]
    assert [kind().savefield for kind in kinds] == fields
    assert issubclass(adapter.FirstOrderModuleExtension, adapter.ModuleExtension)
