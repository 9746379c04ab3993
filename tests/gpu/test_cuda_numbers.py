"""Numbers from a real GPU, against oracles that run on the CPU."""

import copy

import cuda_loops
import device_runs
import pytest
import torch
import zoo
from cases import CASES
from oracles import assert_matches_loop, dense_hessian, loop, watch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

import gaugeboard as gb
from gaugeboard import quantities as q

pytestmark = pytest.mark.slow

CURVED = {
    "t5": lambda: zoo.t5(d_model=4, d_kv=2, d_ff=5, num_layers=1, num_heads=2),
    "cnn": zoo.cnn,
    "lstm": CASES["lstm"],
}
WITH_LIGER = """
import zoo
from oracles import assert_matches_loop, loop, watch
from test_liger import plain_llama, with_liger

expected = loop(plain := plain_llama(tied=True))
assert_matches_loop(watch(zoo.on_device(with_liger(plain), "cuda")), expected)
"""


@pytest.fixture
def in_float32():
    """cuDNN rounds to TF32 unless it is told not to."""
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("name", CASES)
def test_statistics_equal_the_loop(name, in_float32):
    expected = loop(case := CASES[name]())
    run = watch(case := zoo.on_device(case, "cuda"), steps=2)
    assert_matches_loop(run, expected, step=0)
    assert_matches_loop(run, expected, step=1)
    assert_matches_loop(watch(case, [q.GradVariance()]), expected)


@pytest.mark.parametrize(
    "make",
    [
        lambda: zoo.plain(cuda_loops.cnn().eval(), 8, 8, 8, 8),
        lambda: zoo.plain(cuda_loops.Recurrent(), 8, 7, 6),
        lambda: zoo.plain(cuda_loops.Recurrent(nn.GRU), 8, 7, 6),
    ],
    ids=["cnn", "lstm", "gru"],
)
def test_cudnns_own_rounding_leaves_nothing_out(make):
    """TF32 keeps 10 bits, so each product is off by up to a thousandth."""
    expected = loop(case := make())
    assert_matches_loop(watch(zoo.on_device(case, "cuda")), expected, rel=1e-2)


@pytest.mark.parametrize("name", CURVED)
def test_eigenvalues_equal_the_dense_hessians(name, in_float32):
    values = torch.linalg.eigvalsh(dense_hessian(case := CURVED[name]()))
    run = watch(zoo.on_device(case, "cuda"), [q.HessianEigenvalues(k=2)])
    found = run.scalars.loc[0, ["hessian_min_ev", "hessian_ev_2", "hessian_max_ev"]]
    assert found.tolist() == pytest.approx(values[[0, -2, -1]].tolist(), rel=1e-3)


@pytest.mark.parametrize(
    "make", [device_runs.MODELS["t5"], lambda: zoo.decoder("Llama")], ids=["t5", "llama"]
)
def test_every_exact_number_of_the_full_preset_is_the_cpus(make):
    """A key's bias has a gradient of pure rounding, as has the first query in a fused kernel."""
    case = make()
    for device in ("cpu", "cuda"):
        with sdpa_kernel(SDPBackend.MATH):
            device_runs.train(
                copy.deepcopy(case), device, device, device_runs.gauges("full"), steps=1
            )
    host, device = gb.load("cpu"), gb.load("cuda")
    assert list(device.scalars) == list(host.scalars)
    exact = host.scalars.columns[~host.estimated.any()].drop("step_time")
    exact = exact.drop(["hessian_residual", "hessian_trace_stderr"])  # each device draws its own
    expected = pytest.approx(host.scalars.loc[0, exact].to_dict(), rel=2e-3, abs=1e-6, nan_ok=True)
    assert device.scalars.loc[0, exact].to_dict() == expected


def test_ligers_compiled_kernels():
    pytest.importorskip("liger_kernel")
    cuda_loops.in_new_process("-c", WITH_LIGER)


def test_verify():
    case = zoo.on_device(zoo.t5(dropout=0.1), "cuda")
    assert set(gb.verify(case.model, case.batch, show=False)["status"]) == {"ok"}
