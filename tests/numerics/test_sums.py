"""Norms and transfers of many tensors at once, against float64 and one tensor at a time."""

import pytest
import torch
from hypothesis import given, strategies as st

from gaugeboard.capture.watchers.values import magnitude
from gaugeboard.numerics.sums import joint_sq_norm, sq_distances_of, sq_norms_of
from gaugeboard.numerics.transfers import _fetched

DEVICES = ["cpu", *["cuda"] * torch.cuda.is_available()]
FLOATS = [torch.float32, torch.float32, torch.bfloat16, torch.float16, torch.float64]
SMALL = [(), (0,), (3,), (3,), (5, 7)]


def specimens(shapes, dtypes):
    one = st.tuples(st.sampled_from(shapes), st.sampled_from(dtypes), st.booleans())
    return st.lists(one, min_size=1, max_size=6)


def made(specimens, device):
    tensors = [(100 * torch.randn(shape)).to(device, dtype) for shape, dtype, _ in specimens]
    return [t.t() if each[2] else t for t, each in zip(tensors, specimens, strict=True)]


def exact(tensor):
    return float(tensor.cpu().double().square().sum())


@pytest.mark.parametrize("device", DEVICES)
@given(chosen=specimens([*SMALL, (300, 128), (9001,), (700, 1024)], FLOATS), on_host=st.booleans())
def test_norms_and_distances(device, chosen, on_host):
    first, second = (dict(enumerate(made(chosen, device))) for _ in range(2))
    if on_host:  # as in a model that is partly offloaded
        first[0] = first[0].cpu()
    norms = {n: exact(a) for n, a in first.items()}
    gaps = {n: exact(a.cpu().double() - second[n].cpu().double()) for n, a in first.items()}
    pairs = {n: (a, second[n]) for n, a in first.items()}
    assert sq_norms_of(first).floats() == pytest.approx(norms, rel=2e-6)
    assert float(joint_sq_norm([*first.values()])) == pytest.approx(sum(norms.values()), rel=2e-6)
    assert sq_distances_of(pairs).floats() == pytest.approx(gaps, rel=2e-6)


@pytest.mark.parametrize("device", DEVICES)
def test_a_long_sum_keeps_its_digits(device):
    ones = torch.full((60_000_000,), 0.1, device=device)
    expected = {"ones": len(ones) * float(ones[0]) ** 2}
    assert sq_norms_of({"ones": ones}).floats() == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("odd", [-60000.0, float("nan"), float("-inf")])
def test_the_magnitude_misses_no_element(device, odd):
    values = torch.randn(100_000, device=device).half()
    values[77_777] = odd
    assert float(magnitude(values)) == pytest.approx(abs(odd), nan_ok=True)


@pytest.mark.parametrize("device", DEVICES)
@given(chosen=specimens(SMALL, [*FLOATS, torch.bool, torch.int64, torch.int8]))
def test_a_transfer_keeps_each_tensor_as_it_is(device, chosen):
    fetched = _fetched(tensors := made(chosen, device))
    for tensor in tensors:
        torch.testing.assert_close(fetched[id(tensor)], tensor.cpu(), rtol=0, atol=0)
