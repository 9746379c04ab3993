"""Long sums that keep their digits.

In float32 on the CPU, `norm()` of a unit vector of 60 million elements is 0.9956. So short
runs are summed in the tensor's own precision, and the runs in float64.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache

import torch
from torch import Tensor, nn

from ..adapters.torch.devices import chunk_size
from ..adapters.torch.tensors import differences, joined, norms
from .transfers import Numbers

_RUN = 4096
_SHORTEST_RUN = 128
FOLD = 4093  # a prime, so that a matrix's rows, which may be alike, do not line up


def wide(tensor: Tensor) -> Tensor:
    return tensor.double() if _has_float64(tensor.device) else tensor.float()


@cache
def _has_float64(device: torch.device) -> bool:
    """Apple's GPUs, and some others, refuse it."""
    try:
        torch.ones(1, device=device).double().sum()
    except (TypeError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        return False
    return True


def sq_norm(tensor: Tensor) -> Tensor:
    flat = (tensor.coalesce().values() if tensor.is_sparse else tensor).detach().reshape(-1)
    if len(flat) <= _RUN:
        flat = wide(flat)
        return flat @ flat
    whole = len(flat) - len(flat) % _RUN
    dtype = torch.promote_types(flat.dtype, torch.float32)
    runs = wide(torch.linalg.vector_norm(flat[:whole].view(-1, _RUN), dim=1, dtype=dtype))
    return runs @ runs if whole == len(flat) else runs @ runs + sq_norm(flat[whole:])


@torch.no_grad()
def sq_norms_of(tensors: Mapping[str, Tensor]) -> Numbers:
    """As `sq_norm` of each, in far fewer operations."""
    return Numbers(list(tensors), _sq_norms(list(tensors.values())))


def joint_sq_norm(tensors: Sequence[Tensor]) -> Tensor:
    """The sum of their `sq_norm`s, in fewer operations still. There must be some."""
    if _suit_one_kernel(tensors):
        return _sq_norms(tensors).sum()
    runs = list(map(_short_form, tensors))
    short = [each for each in runs if each is not None]
    if len(short) < len(runs) or len({(each.device, each.dtype) for each in short}) > 1:
        return _sq_norms(tensors).sum()
    flat = joined(short).double()
    return flat.dot(flat)


def _sq_norms(tensors: Sequence[Tensor]) -> Tensor:
    if _suit_one_kernel(tensors):
        return wide(torch.stack(norms(tensors, torch.float32))).square()
    runs = list(map(_short_form, tensors))
    short = [each for each in runs if each is not None]
    together = iter(norms(short, torch.float64) if short else ())
    pairs = zip(tensors, runs, strict=True)
    return _in_one_vector(
        [sq_norm(whole).sqrt() if run is None else next(together) for whole, run in pairs]
    ).square()


def _in_one_vector(parts: list[Tensor]) -> Tensor:
    """Numbers and vectors end to end, on an accelerator if any is there, so that nothing waits."""
    if not parts:
        return torch.zeros(0, dtype=torch.float64, device="cpu")
    like = next((part for part in parts if not part.is_cpu), parts[0])
    if any(part.device != like.device for part in parts):
        parts = [part.to(like, non_blocking=True) for part in parts]
    return torch.cat(parts) if like.ndim else torch.stack(parts)


def _suit_one_kernel(tensors: Sequence[Tensor]) -> bool:
    """CUDA sums in a tree, which keeps the digits, and takes a whole list at once."""
    first = next(iter(tensors), None)
    if first is None or not first.is_cuda:
        return False
    return all(_is_dense(t) and t.element_size() <= 4 and t.device == first.device for t in tensors)


def _is_dense(tensor: Tensor) -> bool:
    is_plain = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return is_plain and tensor.is_floating_point()


def _short_form(tensor: Tensor) -> Tensor | None:
    """A small tensor with the same norm: this one, or the norms of its runs."""
    if not (_is_dense(tensor) and _has_float64(tensor.device)):
        return None
    if (count := tensor.numel()) <= 2 * _RUN:
        return tensor
    if (length := math.gcd(count, _RUN)) < _SHORTEST_RUN:
        return None
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    return torch.linalg.vector_norm(tensor.reshape(-1, length), dim=1, dtype=dtype)


def how_many(compare: Callable[..., Tensor], values: Tensor, bound: float) -> Tensor:
    """For at most 2²⁴ values in float32 or more. Booleans are several times slower on the CPU."""
    return compare(values, bound, out=torch.empty_like(values)).sum().long()


def sq_distance(a: Tensor, b: Tensor) -> Tensor:
    """‖a − b‖² on `a`'s device, without a temporary of their size."""
    dtype = torch.promote_types(a.dtype, torch.float32)
    pairs = zip(*(t.detach().reshape(-1).split(chunk_size(a)) for t in (a, b)), strict=True)
    return torch.stack([sq_norm(x.to(dtype) - y.to(x.device, dtype)) for x, y in pairs]).sum()


@torch.no_grad()
def sq_distances_of(pairs: Mapping[str, tuple[Tensor, Tensor]]) -> Numbers:
    """As `sq_distance` of each pair. Small ones are taken together, a chunk at a time."""
    names, parts, chunks, room = [], [], list[dict[str, tuple[Tensor, Tensor]]](), 0
    for name, (a, b) in pairs.items():
        is_small = a.numel() <= chunk_size(a) and a.element_size() > 2 and a.device == b.device
        if not (is_small and _is_dense(a)):
            names.append(name)
            parts.append(sq_distance(a, b)[None])
            continue
        if a.numel() >= room:
            chunks.append({})
            room = chunk_size(a)
        chunks[-1][name], room = (a, b), room - a.numel()
    for chunk in chunks:
        names += chunk
        parts.append(_sq_norms(differences(*zip(*chunk.values(), strict=True))))
    return Numbers(names, _in_one_vector(parts))


def dots(rows: Tensor, vector: Tensor) -> Tensor:
    """`rows @ vector` in float64, for (k, n) rows or one (n,) row."""
    length = chunk_size(vector, 16 * _RUN)
    blocks = zip(rows.split(length, -1), vector.split(length), strict=True)
    return torch.stack([wide(block @ part) for block, part in blocks]).sum(0)


def folded(vector: Tensor) -> Tensor:
    """At most `FOLD` sums with random signs. They are linear in the vector, and their squared
    norm is the vector's to about 2%."""
    if len(vector) <= FOLD:
        return vector.clone()
    rows, rest = divmod(len(vector), FOLD)
    sums = _signs(rows, vector.dtype, vector.device) @ vector[: rows * FOLD].view(rows, FOLD)
    sums[:rest] += vector[rows * FOLD :]
    return sums


def add_unfolded(vector: Tensor, sums: Tensor, weight: float) -> None:
    """Adds `weight` times about the shortest vector of which `sums` is the fold."""
    if len(vector) <= FOLD:
        vector.add_(sums, alpha=weight)
        return
    rows = len(vector) // FOLD
    signs = _signs(rows, vector.dtype, vector.device)
    vector[: rows * FOLD].view(rows, FOLD).addr_(signs, sums, alpha=weight / rows)


@cache
def _signs(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    drawn = torch.randint(2, (count,), generator=torch.Generator().manual_seed(0), device="cpu")
    return (2 * drawn - 1).to(device, dtype)
