"""An accelerator's events, memory and size of work. Nothing here waits for the device."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import torch

DEVICE_CHUNK = 2**24  # elements. float32 counts exactly up to here


def chunk_size(like: torch.Tensor, on_cpu: int = 2**20) -> int:
    """How many elements to work on at a time. A CPU wants them in its cache, and an accelerator
    wants few calls."""
    return on_cpu if like.is_cpu else DEVICE_CHUNK


@cache
def event_source(device: torch.device) -> Callable[[], Any] | None:
    """A function that queues a timing event. None on a CPU, and on Apple's GPUs, whose events
    cannot be read without waiting."""
    backend = torch.get_device_module(device)
    if device.type == "cpu" or not (
        hasattr(backend, "Event") and hasattr(backend, "current_stream")
    ):
        return None
    is_capturing = getattr(backend, "is_current_stream_capturing", bool)

    def new_event() -> Any:
        # After a failed kernel every call raises, and that error is the script's to get.
        with suppress(RuntimeError, TypeError):
            if not is_capturing():  # it would become a part of the script's CUDA graph
                event = backend.Event(enable_timing=True)
                event.record(backend.current_stream(device))
                return event
        return None

    return new_event


class Memory(NamedTuple):
    free: int  # including what torch has cached for reuse
    allocated: int
    peak: int


def memory_of(device: torch.device) -> Memory | None:
    """In bytes. None if the backend does not tell."""
    backend = torch.get_device_module(device)
    if not hasattr(backend, "mem_get_info"):
        return None
    allocated, (unused, size) = backend.memory_allocated(device), backend.mem_get_info(device)
    # The script may have limited its allocator, which the device does not know of.
    share = getattr(backend, "get_per_process_memory_fraction", lambda _: 1.0)(device)
    free = min(unused + backend.memory_reserved(device), int(share * size)) - allocated
    return Memory(free, allocated, backend.max_memory_allocated(device))


def numeric_switches(devices: Iterable[torch.device]) -> dict[str, Any]:
    """What decides a result's last bits, besides the code."""
    switches = {
        "device": sorted({device.type for device in devices}),
        "threads": torch.get_num_threads(),
        "deterministic algorithms": torch.are_deterministic_algorithms_enabled(),
        "cudnn benchmark": torch.backends.cudnn.benchmark,
    }
    with suppress(RuntimeError):  # if the script has used both the old and the new way to set it
        switches["matmul precision"] = torch.get_float32_matmul_precision()
    cards = {torch.cuda.get_device_name(device) for device in devices if device.type == "cuda"}
    return switches | ({"card": cards} if cards else {})
