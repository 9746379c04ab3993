"""Asked a prompt of its training, the model gives the answer that it was taught."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import torch
from torch import nn

from ...adapters.transformers.generation import Generation, answers_to
from ...log.use_facts import RECALLED, Recalled
from ..answers import isolated
from ..model_use import ModelUse
from ..observer import UseObserver
from ..occasion import Occasion
from ..rows import ALWAYS, Text

MOST_PROMPTS, LEAST_PROMPTS, PROMPT_TOKENS = 24, 8, 2048  # the last is of all of them together
ANSWER_TOKENS = 16  # a longer answer can be put in many right ways
MOST_TRIALS, MOST_BATCHES = 6, 4
_OF_TEXT = {"input_ids", "attention_mask", "position_ids", "token_type_ids", "labels"}

Tokens = tuple[int, ...]
Taught = dict[Tokens, Tokens]  # each prompt's answer


class Recall(UseObserver):
    """Each line that generates is tried once with each instance and decoding."""

    def __init__(self, use: ModelUse) -> None:
        super().__init__(use)
        self._tried: set[Any] = set()

    def after_generation(self, occasion: Occasion, model: nn.Module, call: Generation) -> None:
        settings = ", ".join(f"{name}={value!r:.40}" for name, value in call.decoding.items())
        key = occasion.instance, occasion.place, settings
        if key in self._tried or len(self._tried) >= MOST_TRIALS or call.prompts is None:
            return
        self._tried.add(key)
        if not (self.use.may_ask(occasion.instance) and self._reads_only_text()):
            return
        taught = self._taught(int(call.prompts[0, -1]), call.stop_tokens)
        batches = _batches_of(taught)
        if (count := sum(map(len, batches))) < LEAST_PROMPTS:
            return
        wrong = _wrong_answers(model, batches, call.task | call.decoding)
        fact = Recalled(
            line=occasion.place.line,
            instance=occasion.instance,
            prompts=count,
            right=count - len(wrong),
            settings=settings,
            epochs=self._epochs(),
        )
        if settings and fact.right < RECALLED * count:
            still = _wrong_answers(model, batches, call.task)
            fact.greedy = count - len(still)
            wrong = still if fact.greedy < RECALLED * count else _without(wrong, still)
        for prompt, answer in list(wrong.items())[:1]:
            shown = prompt, taught[prompt], _up_to_stop(answer, call.stop_tokens)
            fact.prompt, fact.taught, fact.answer = map(self.use.text, shown)
        self.use.fact(fact)

    def _epochs(self) -> float:
        """Zero where the distinct rows are not known, as in a later script."""
        distinct = 0 if self.use.training_rows.is_full else len(self.trained.first_steps)
        return self.trained.visits / distinct if distinct else 0.0

    def _reads_only_text(self) -> bool:
        assert self.trained.question is not None
        self.use.training_rows.catch_up()
        names = {name.removeprefix("decoder_") for name in self.trained.question.kwargs}
        return names <= _OF_TEXT and not self.trained.has_token_types

    def _taught(self, prompts_end: int, stops: list[int]) -> Taught:
        """Empty unless nearly all prompts have one short answer. Where whole rows are learned, a
        prompt is taken to end as the script's does, if nearly all rows have that token once."""
        texts, answers = self.trained.texts, defaultdict[Tokens, set[Tokens]](set)
        has_mark = sum(t.tokens.count(prompts_end) == 1 for t in texts) >= ALWAYS * len(texts)
        for text in [*texts, *self.use.training_rows.reanswered]:
            prompt, answer = self._parts(text, prompts_end if has_mark else None)
            if prompt and (words := _up_to_stop(answer, stops)):
                answers[tuple(prompt)].add(words)
        taught = {
            prompt: answer
            for prompt, (answer, *others) in answers.items()
            if not others and len(answer) <= ANSWER_TOKENS
        }
        return taught if len(taught) >= ALWAYS * len(answers) else {}

    def _parts(self, text: Text, mark: int | None) -> tuple[list[int], list[int]]:
        if self.trained.has_encoder:
            return text.tokens, text.labels
        start = text.unlabelled
        if not start and mark in text.tokens:
            start = text.tokens.index(mark) + 1
        answer = text.tokens[start:]
        # Labels that are not the rest of the row are those of a dialogue, or are at fault.
        is_the_rest = not text.unlabelled or answer[: len(text.labels)] == text.labels
        return text.tokens[:start], answer[: len(text.labels) or None] * is_the_rest


def _up_to_stop(tokens: Sequence[int], stops: list[int]) -> Tokens:
    """Whether an answer stops there is judged apart."""
    return tuple(takewhile(lambda token: token not in stops, tokens))


def _without(answers: Taught, others: Taught) -> Taught:
    return {prompt: answer for prompt, answer in answers.items() if prompt not in others}


def _batches_of(taught: Taught) -> list[Taught]:
    """Each has prompts of one length. So none is padded, and none outgrows the training's rows."""
    by_length = defaultdict[int, list[Tokens]](list)
    for prompt in taught:
        by_length[len(prompt)].append(prompt)
    room = min(MOST_PROMPTS, PROMPT_TOKENS // max(by_length, default=1))
    batches = []
    for prompts in sorted(by_length.values(), key=len, reverse=True)[:MOST_BATCHES]:
        if room:
            chosen = prompts[:: max(1, len(prompts) // room)][:room]
            batches.append({prompt: taught[prompt] for prompt in chosen})
            room -= len(chosen)
    return batches


def _wrong_answers(model: nn.Module, batches: list[Taught], options: dict[str, Any]) -> Taught:
    wrong = {}
    with isolated(model, "eval") as (isolation, _), isolation.model_code():
        for batch in batches:
            longest = max(map(len, batch.values()))
            answers = answers_to(model, torch.tensor(list(batch), device="cpu"), longest, **options)
            for (prompt, taught), answer in zip(batch.items(), answers, strict=True):
                if tuple(answer[: len(taught)]) != taught:
                    wrong[prompt] = tuple(answer)
    return wrong
