"""Models, batches, and ways to measure a step against a plain one."""

import argparse
import copy
import multiprocessing
import os
import re
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import torch
import transformers as tf

import gaugeboard as gb
from gaugeboard import corpus
from gaugeboard.usage.script import SCRIPT
from gaugeboard.watching import overhead

warnings.simplefilter("ignore")
tf.logging.set_verbosity_error()
tf.logging.disable_progress_bar()
EXPERTS = "a small Mixtral"
_LOGS = tempfile.TemporaryDirectory()


class Workload(NamedTuple):
    name: str
    size: int = 8
    source: int = 128
    target: int = 32
    device: str = "cpu"
    bf16: bool = False  # autocast, on float32 weights
    ragged: bool = False
    lora: bool = False
    random_weights: bool = False  # which take as long, and need no download

    def __str__(self):
        lengths = (self.source, self.target) if "t5" in self.name else self.source
        name = self.name.split("/")[-1] + " with LoRA" * self.lora
        return f"{name}, {self.size} × {lengths}{', bf16' * self.bf16}"

    def autocast(self):
        return torch.autocast(torch.device(self.device).type, torch.bfloat16, self.bf16)

    def model(self, **options):
        kind = tf.AutoModelForSeq2SeqLM if "t5" in self.name else tf.AutoModelForCausalLM
        torch.manual_seed(0)  # the peers' answers are held against another copy's
        if self.name == EXPERTS:
            return _experts().to(self.device)
        if self.random_weights:
            model = kind.from_config(tf.AutoConfig.from_pretrained(self.name), **options).train()
        else:
            model = kind.from_pretrained(self.name, **options).train()
        for parameter in model.parameters():  # off the memory-mapped file
            parameter.data = parameter.data.clone()
        if self.lora:
            import peft

            model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
        return model.to(self.device)

    def batch(self):
        """Real text. If ragged, its rows are from a quarter of the length to all of it."""
        tokenizer = tf.AutoTokenizer.from_pretrained(T5.name if self.name == EXPERTS else self.name)
        tokens = torch.tensor(tokenizer(" ".join(corpus.builtin_text()))["input_ids"])
        places = torch.arange(self.size * (self.source + self.target)) % len(tokens)
        text = tokens[places].view(self.size, -1).to(self.device)
        ids = text[:, : self.source].contiguous()
        labels = text[:, self.source :].contiguous() if "t5" in self.name else ids
        shares = torch.linspace(0.25 if self.ragged else 1, 1, self.size)[:, None]
        mask, labelled = (
            (torch.arange(each.shape[1]) < shares * each.shape[1]).to(self.device)
            for each in (ids, labels)
        )
        labels = labels.where(labelled, -100)
        return {"input_ids": ids * mask, "attention_mask": mask.long(), "labels": labels}


def _experts():
    """A Mixtral of 42 million parameters, from a random start."""
    sizes = {"hidden_size": 256, "intermediate_size": 1024, "num_hidden_layers": 4}
    heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
    return tf.MixtralForCausalLM(tf.MixtralConfig(vocab_size=32128, **sizes, **heads))


T5, GPT2 = Workload("google-t5/t5-small"), Workload("distilbert/distilgpt2", size=4)


def from_command_line(description, rounds):
    """The workloads and the number of rounds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--only", choices=["t5", "gpt2"])
    parser.add_argument("--model", help="another T5 or causal language model")
    parser.add_argument("--batch", type=int)
    parser.add_argument("--length", type=int, default=128, help="a T5's targets get a quarter")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--random-weights", action="store_true", help="download no weights")
    parser.add_argument("--bf16", action="store_true", help="run under bfloat16 autocast")
    args = parser.parse_args()
    known = [Workload(args.model)] if args.model else [T5, GPT2]
    chosen = [each for each in known if (args.only or "") in each.name]
    options = {"device": args.device, "bf16": args.bf16, "random_weights": args.random_weights}
    options |= {"source": args.length, "target": args.length // 4}
    return [each._replace(size=args.batch or each.size, **options) for each in chosen], args.rounds


def board_for(model, optimizer, quantities, **options):
    return gb.Board(
        model,
        optimizer,
        log_dir=tempfile.mkdtemp(dir=_LOGS.name),
        quantities=quantities,
        strict=True,
        **options,
    )


@lru_cache(maxsize=1)
def _shared(workload):
    model = workload.model()
    # So small a rate keeps the one batch from being learned, which would look like an incident.
    return model, adamw(model)


def adamw(model):
    """Fused, as `Trainer`'s is."""
    return torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], 1e-7, fused=True)


def stepper(workload, quantities=None, **options):
    """A function that takes one AdamW step: a plain one, unless there are quantities.

    Each has its own modules, for the hooks' sake, on the same weights.
    """
    (model, optimizer), batch = _shared(workload._replace(ragged=False)), workload.batch()
    model = copy.deepcopy(model, {id(p): p for p in model.parameters()})
    board = None if quantities is None else board_for(model, optimizer, quantities, **options)

    def step():
        with workload.autocast():
            loss = model(**batch).loss
        with board(loss) if board else nullcontext():
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step.board = board
    # A board would take the plain model for a copy of its own, and examine it in a plain step.
    return step if board else SCRIPT.inside()(step)


def seconds(function):
    start = time.perf_counter()
    function()
    if torch.accelerator.is_available():
        torch.accelerator.synchronize()
    return time.perf_counter() - start


def ratios_in_turns(plain, others, rounds):
    """Each of `others` is timed right before or right after a plain step, and the order alternates.

    All first take a step to warm up, which for a board includes its probe.
    """
    for step in (plain, *others.values()):
        step()
    names, ratios = list(others), {name: [] for name in others}
    for turn in range(rounds):
        for start in range(0, len(names), 2):
            pair = names[start : start + 2]
            order = [others[pair[0]], plain, *(others[name] for name in pair[1:])]
            times = {step: seconds(step) for step in order[:: 1 if turn % 2 else -1]}
            for name in pair:
                ratios[name].append(times[others[name]] / times[plain])
    return ratios


def whole_run(plain, watched, steps, every):
    """The time of all `steps`, the first included, over that of as many plain ones.

    A plain step is timed among each `every` of them, while the board's clock stands still. The
    ratio comes with its standard error.
    """
    plain()
    plains, total = [], 0.0
    with mock.patch.object(overhead, "perf_counter", lambda: time.perf_counter() - sum(plains)):
        for step in range(steps):
            if step % every == every // 2:
                plains.append(seconds(plain))
            total += seconds(watched)
        total += seconds(watched.board.close)
    usual = statistics.mean(plains)
    error = statistics.stdev(plains) / usual * (1 / len(plains) + 1 / steps) ** 0.5
    return f"{total / steps / usual:.3f} ± {error:.3f}"


def with_spread(ratios):
    """The median, and the quartiles."""
    if len(ratios) == 1:
        return f"{ratios[0]:.2f}"
    low, middle, high = statistics.quantiles(ratios, method="inclusive")
    return f"{middle:.2f} ({low:.2f}–{high:.2f})"


def resident(field="VmHWM"):
    """This process's peak memory in bytes, or with VmRSS its present one. Linux only."""
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def in_new_process(function, *args):
    # The allocator then gives freed tensors back, so that the peak is that of live memory.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def _peak(make, workload, args, steps):
    libraries = resident("VmRSS")
    step = make(workload, *args)
    for _ in range(steps):
        step()
    if workload.device != "cpu":
        return torch.accelerator.max_memory_allocated(workload.device)
    return resident() - libraries


def peak_memory(make, workload, *args, steps=2):
    """Bytes above those of the imported libraries. Adam's state is there from the second step."""
    return in_new_process(_peak, make, workload, args, steps)
