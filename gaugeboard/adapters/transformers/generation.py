"""transformers' `generate`."""

import logging
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...errors import Unavailable
from ..patching import wrapped
from . import cache_among

MODULE = "transformers.generation.utils"
# With these values, each token is the likeliest one.
GREEDY: dict[str, Any] = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "encoder_no_repeat_ngram_size": 0,
    "min_length": 0,
    "min_new_tokens": None,
    "bad_words_ids": None,
    "sequence_bias": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
}
_REFINEMENTS = {
    "do_sample": ("temperature", "top_k", "top_p", "min_p", "typical_p"),
    "num_beams": ("length_penalty", "early_stopping"),
}
_USUAL_LIMIT = 20  # new tokens
_SOURCES = ("pixel_values", "input_features", "input_values")
_OF_THE_TASK = ("decoder_start_token_id", "forced_bos_token_id", "eos_token_id")


class Generation(NamedTuple):
    """One finished call."""

    prompts: Tensor | None  # None if an encoder is given pictures or sounds
    mask: Tensor | None
    answers: Tensor  # the new tokens alone
    stop_tokens: list[int]
    has_own_stops: bool  # by strings, criteria or a fixed length, and not by a token
    decoding: dict[str, Any]  # its settings that depart from `GREEDY`, and those that refine them
    task: dict[str, Any]  # those that say how an answer begins and ends
    source: Tensor | None = None  # the pictures or sounds, if any


def watching_generate(home: ModuleType, around: Callable[..., Any]) -> AbstractContextManager[None]:
    return wrapped(home.GenerationMixin, "generate", around)


def read_generation(
    model: Any, args: Any, kwargs: dict[str, Any], result: Any
) -> Generation | None:
    prompts = next(iter(args), kwargs.get("inputs", kwargs.get("input_ids")))
    candidates = (prompts, *map(kwargs.get, _SOURCES))
    source = next((t for t in candidates if isinstance(t, Tensor) and t.is_floating_point()), None)
    sequences = getattr(result, "sequences", result)
    if not isinstance(prompts, Tensor) or prompts.is_floating_point() or prompts.ndim != 2:
        prompts = None
    start = _answers_start(model, prompts)
    if start is None or not isinstance(sequences, Tensor) or sequences.ndim != 2:
        return None
    configs = kwargs.get("generation_config", next(iter(args[1:]), None)), model.generation_config

    def option(name: str) -> Any:
        values = (getattr(config, name, None) for config in configs)
        return kwargs.get(name, next((value for value in values if value is not None), None))

    def given(names: Iterable[str]) -> dict[str, Any]:
        return {name: value for name in names if (value := option(name)) is not None}

    decoding = {name: value for name, value in given(GREEDY).items() if value != GREEDY[name]}
    decoding |= given(name for setting in decoding for name in _REFINEMENTS.get(setting, ()))
    stops, answers = option("eos_token_id"), sequences[:, start:]
    limit = option("max_new_tokens") or (option("max_length") or _USUAL_LIMIT + start) - start
    if option("forced_eos_token_id") is not None and answers.shape[1] == limit:
        answers = answers[:, :-1]  # at the limit it writes an end that the model did not choose
    is_fixed = option("min_new_tokens") == limit
    return Generation(
        prompts,
        kwargs.get("attention_mask"),
        answers,
        [] if stops is None else torch.as_tensor(stops, device="cpu").flatten().tolist(),
        bool(option("stop_strings") or kwargs.get("stopping_criteria") or is_fixed),
        decoding,
        given(_OF_THE_TASK),
        source,
    )


def first_scores(
    model: Any, prompts: Tensor, mask: Tensor | None, count: int, **options: Any
) -> tuple[Tensor, Tensor]:
    """The first `count` greedy tokens of each row, and their logits. Call it in a replay."""
    given = {} if mask is None else {"attention_mask": mask}
    greedy = {"do_sample": False, "num_beams": 1, "num_return_sequences": 1}
    lengths = {"max_new_tokens": count, "min_new_tokens": count}
    with _unsaid():
        result = model.generate(
            input_ids=prompts,
            output_logits=True,
            return_dict_in_generate=True,
            **given | greedy | lengths | options,
        )
    return result.sequences[:, -len(result.logits) :], torch.stack(result.logits, 1)


def answers_to(model: Any, prompts: Tensor, count: int, **options: Any) -> list[list[int]]:
    """At most `count` new tokens for each row, greedy but for `options`. Call it in a replay."""
    if prompts.max() >= len(model.get_input_embeddings().weight):
        raise Unavailable("the model lacks some of the training's tokens")
    unset = dict.fromkeys(("stop_strings", "cache_implementation", "forced_eos_token_id"))
    with _unsaid():
        result = model.generate(
            input_ids=prompts.to(model.device),
            attention_mask=torch.ones_like(prompts, device=model.device),
            max_new_tokens=count,
            num_return_sequences=1,
            return_dict_in_generate=True,
            **GREEDY | unset | options,
        )
    return result.sequences[:, _answers_start(model, prompts) :].tolist()


def cached_values(result: Any) -> Tensor | None:
    """Of a result with scores and a cache: a few of its first layer's values, by row and token."""
    has_scores = isinstance(result, dict) and "logits" in result
    layers = getattr(cache_among(result.values()), "layers", None) if has_scores else None
    values = getattr(layers[0], "values", None) if layers else None
    return values[:, 0, :, :4] if isinstance(values, Tensor) and values.ndim == 4 else None


def _answers_start(model: Any, prompts: Tensor | None) -> int | None:
    """`generate` returns them behind the decoder's start token, or else behind the prompts."""
    return 1 if model.config.is_encoder_decoder else None if prompts is None else prompts.shape[1]


@contextmanager
def _unsaid() -> Iterator[None]:
    """Its remarks on our arguments would look like remarks on the user's."""
    logger = logging.getLogger("transformers")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
