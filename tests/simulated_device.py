"""An accelerator made of CPU memory, on torch's Python backend for PrivateUse1.

Like a real one, it refuses an operation on two devices, and has a random stream of its own. Like
Apple's, it has no float64. Like CUDA, it is lost for good after an index out of range, rounds
products by their shape, and runs the backward pass on a thread of its own. It counts every read
that would make the host wait, and can be given a size. Importing this changes torch for the whole
process, so tests do that in a child.
"""

import weakref

import torch
from shape_rounding import run_rounding_by_shape
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils.backend_registration import (
    _DummyBackendModule,
    _setup_privateuseone_for_python_backend,
)

aten = torch.ops.aten


class Event:
    """The device has passed it only once the host has waited."""

    def __init__(self, enable_timing):
        self.waits = self.operations = None

    def record(self, stream):
        Backend.raise_if_lost()
        self.waits, self.operations = Backend.waits, Backend.operations

    def query(self):
        Backend.raise_if_lost()
        return Backend.waits > self.waits

    def elapsed_time(self, end):
        Backend.waits += not end.query()
        Backend.timings += 1
        return 1e-3 * (end.operations - self.operations)


class Memory:
    """Bytes are counted only while it has a size."""

    size, used, peak, overflows, storages = None, 0, 0, 0, set()

    @classmethod
    def take(cls, storage):
        if (key := storage._cdata) in cls.storages:
            return
        if cls.used + storage.nbytes() > cls.size:
            cls.overflows += 1
            raise torch.OutOfMemoryError("sim:0 is out of memory.")
        cls.storages.add(key)
        cls.used += storage.nbytes()
        cls.peak = max(cls.peak, cls.used)
        weakref.finalize(storage, cls.give_back, key, storage.nbytes())

    @classmethod
    def give_back(cls, key, size):
        cls.storages.remove(key)
        cls.used -= size


class Backend(_DummyBackendModule):
    stream = torch.Generator().manual_seed(0).get_state()
    waits = operations = timings = 0
    is_lost = False
    Event = Event

    @classmethod
    def raise_if_lost(cls):
        if cls.is_lost:
            raise RuntimeError("sim:0: device-side assert triggered.")

    def current_stream(self, device=None):
        return None

    def mem_get_info(self, device=None):
        return (Memory.size or 2**40) - Memory.used, Memory.size or 2**40

    def memory_allocated(self, device=None):
        return Memory.used

    memory_reserved = memory_allocated

    def max_memory_allocated(self, device=None):
        return Memory.peak

    def manual_seed_all(self, seed):
        Backend.stream = torch.Generator().manual_seed(seed + 1).get_state()

    def get_rng_state(self, device=None):
        return Backend.stream.clone()

    def set_rng_state(self, state, device=None):
        Backend.stream = state.clone()

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]


_setup_privateuseone_for_python_backend("sim", Backend())
DEVICE = torch.device("sim", 0)
TRANSFERS = (aten._to_copy.default, aten.copy_.default)
INDEXING = (
    aten.index.Tensor,
    aten.index_put_.default,
    aten.index_put.default,
    aten._index_put_impl_.default,
)


def tree_map(change, tree):
    """torch's own takes most of the tests' time, and an operation's arguments are simple."""
    if isinstance(tree, list | tuple):
        items = [tree_map(change, item) for item in tree]
        return items if isinstance(tree, list) else tuple(items)
    if isinstance(tree, dict):
        return {key: tree_map(change, item) for key, item in tree.items()}
    return change(tree)


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, memory):
        if memory.dtype == torch.float64:
            raise TypeError("This device has no float64.")
        if Memory.size:
            Memory.take(memory.untyped_storage())
        tensor = cls._make_wrapper_subclass(
            cls,
            memory.shape,
            memory.stride(),
            memory.storage_offset(),
            dtype=memory.dtype,
            device=DEVICE,
        )
        tensor.memory = memory
        return tensor

    def __repr__(self):
        return f"OnDevice({self.memory})"

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if set(types) != {cls}:  # another subclass has its turn first, as over a real device
            return NotImplemented
        kwargs = kwargs or {}
        tensors = []
        tree_map(lambda t: isinstance(t, torch.Tensor) and tensors.append(t), (args, kwargs))
        on_host = [t for t in tensors if not isinstance(t, OnDevice) and t.ndim]
        indexed_from_host = func in INDEXING and isinstance(args[0], OnDevice)
        if on_host and func not in TRANSFERS and not indexed_from_host:
            raise RuntimeError(f"{func} got tensors on two devices, sim:0 and cpu.")
        target = torch.device(kwargs.get("device") or DEVICE)
        if func is aten.copy_.default:
            target = args[0].device
        shaped_by_data = torch.Tag.dynamic_output_shape in func.tags and (
            func is not aten.index.Tensor or any(t.dtype == torch.bool for t in tensors[1:])
        )
        read = torch.Tag.data_dependent_output in func.tags
        Backend.waits += read or shaped_by_data or (target.type == "cpu" and func in TRANSFERS)
        result = compute(func, args, kwargs)
        if target.type != "sim":
            return result
        wrapped = tree_map(lambda t: OnDevice(t) if isinstance(t, torch.Tensor) else t, result)
        return return_and_correct_aliasing(func, args, kwargs, wrapped)


def compute(func, args, kwargs):
    def unwrap(value):
        if isinstance(value, torch.device) and value.type == "sim":
            return torch.device("cpu")
        return value.memory if isinstance(value, OnDevice) else value

    args, kwargs = tree_map(unwrap, (args, kwargs))
    Backend.operations += 1
    Backend.raise_if_lost()
    if torch.Tag.nondeterministic_seeded not in func.tags:
        try:
            return run_rounding_by_shape(func, args, kwargs)
        except (IndexError, RuntimeError) as error:
            Backend.is_lost = "out of bounds" in str(error) or "index out of range" in str(error)
            raise
    if kwargs.get("generator") is not None:
        raise RuntimeError("This device takes no generator of the CPU's.")
    host = torch.get_rng_state()
    torch.set_rng_state(Backend.stream)
    try:
        return func(*args, **kwargs)
    finally:
        Backend.stream = torch.get_rng_state()
        torch.set_rng_state(host)


def _factory(func):
    return lambda *args, **kwargs: OnDevice(compute(func, args, kwargs))


def _copy_in(source, target, non_blocking=False):
    """`torch.tensor(data, device=...)` makes its tensor with Python's dispatch switched off."""
    target.memory.copy_(source)
    return target


_LIBRARY = torch.library.Library("aten", "IMPL")
for _func in (
    aten.empty.memory_format,
    aten.empty_strided.default,
    aten.arange.default,
    aten.arange.start,
    aten.arange.start_step,
):
    _LIBRARY.impl(_func, _factory(_func), "PrivateUse1")
_LIBRARY.impl(aten._copy_from.default, _copy_in, "PrivateUse1")
