"""What CUDA graphs and cuDNN keep outside of any tensor or module."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import Unavailable
from ..patching import wrapped
from .modules import hidden_hooks_lifted


def is_capturing() -> bool:
    """Nothing is computed while a CUDA graph is captured, and a wait for the device ends it."""
    try:
        return torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    except RuntimeError:  # a kernel has failed, and the script must still be able to say so
        return False


def after_capture(callback: Callable[[], None]) -> None:
    """Call during a capture."""
    patch = ExitStack()

    def capture_end(original: Any, graph: Any) -> None:
        with patch:
            original(graph)
        callback()

    patch.enter_context(wrapped(torch.cuda.CUDAGraph, "capture_end", capture_end))


def allowing_graphed_modules() -> AbstractContextManager[None]:
    """`make_graphed_callables` refuses a module that has a hook."""

    def make(original: Any, callables: Any, *args: Any, **kwargs: Any) -> Any:
        given = callables if isinstance(callables, tuple) else [callables]
        with hidden_hooks_lifted([each for each in given if isinstance(each, nn.Module)]):
            return original(callables, *args, **kwargs)

    return wrapped(torch.cuda, "make_graphed_callables", make)


def _stream_of(device: torch.device) -> torch.Generator:
    """Setting the default generator makes cuDNN seed its RNNs' dropout anew. This is another
    object with the same state, and cuDNN does not look at it."""
    return torch.cuda.default_generators[device.index or 0].graphsafe_get_state()


def set_random_state(device: torch.device, state: Tensor) -> None:
    if device.type == "cuda" and torch.cuda.is_initialized():
        _stream_of(device).set_state(state)
    else:
        torch.get_device_module(device).set_rng_state(state, device)


def seed(device: torch.device) -> None:
    if device.type == "cuda":
        _stream_of(device).manual_seed(0)
    else:
        torch.get_device_module(device).manual_seed_all(0)


@contextmanager
def hidden_state_spared(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Around an extra pass. A graph would overwrite the training's activations, and cuDNN would
    use up the training's RNN dropout. torch's own RNN also has a second derivative."""

    def refuse(*_: Any) -> None:
        raise Unavailable("it has to run the model again, and the model replays a CUDA graph")

    with ExitStack() as stack:
        if torch.cuda.is_initialized():
            stack.enter_context(
                wrapped(torch.cuda.CUDAGraph, "replay", refuse, this_thread_only=True)
            )
            if any(isinstance(module, nn.RNNBase) for module in modules):
                stack.callback(torch._C._set_cudnn_enabled, torch.backends.cudnn.enabled)
                torch._C._set_cudnn_enabled(False)
        yield
