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

import torch
import transformers as tf

import gaugeboard as gb
from gaugeboard import corpus

warnings.simplefilter("ignore")
tf.logging.set_verbosity_error()
tf.logging.disable_progress_bar()
_LOGS = tempfile.TemporaryDirectory()


class Workload(NamedTuple):
    name: str
    size: int = 8
    source: int = 128
    target: int = 32
    device: str = "cpu"
    bf16: bool = False  # autocast, on float32 weights

    def __str__(self):
        lengths = (self.source, self.target) if "t5" in self.name else self.source
        return f"{self.name.split('/')[-1]}, {self.size} × {lengths}{', bf16' * self.bf16}"

    def autocast(self):
        return torch.autocast(torch.device(self.device).type, torch.bfloat16, self.bf16)

    def model(self, **options):
        kind = tf.AutoModelForSeq2SeqLM if "t5" in self.name else tf.AutoModelForCausalLM
        model = kind.from_pretrained(self.name, **options).train()
        for parameter in model.parameters():  # off the memory-mapped file
            parameter.data = parameter.data.clone()
        return model.to(self.device)

    def batch(self):
        """Real text with no padding, so that nothing is gained by skipping any."""
        tokenizer = tf.AutoTokenizer.from_pretrained(self.name)
        tokens = torch.tensor(tokenizer(" ".join(corpus.builtin_text()))["input_ids"])
        places = torch.arange(self.size * (self.source + self.target)) % len(tokens)
        text = tokens[places].view(self.size, -1).to(self.device)
        ids = text[:, : self.source].contiguous()
        labels = text[:, self.source :].contiguous() if "t5" in self.name else ids
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": labels}


T5, GPT2 = Workload("google-t5/t5-small"), Workload("distilbert/distilgpt2")


def from_command_line(description, rounds):
    """The workloads and the number of rounds."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--rounds", type=int, default=rounds)
    parser.add_argument("--only", choices=["t5", "gpt2"])
    parser.add_argument("--model", help="another T5 or causal language model")
    parser.add_argument("--batch", type=int, default=T5.size)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--bf16", action="store_true", help="run under bfloat16 autocast")
    args = parser.parse_args()
    names = [args.model] if args.model else [T5.name, GPT2.name]
    chosen = [name for name in names if (args.only or "") in name]
    options = {"size": args.batch, "device": args.device, "bf16": args.bf16}
    return [Workload(name, **options) for name in chosen], args.rounds


def board_for(model, optimizer, quantities):
    return gb.Board(
        model,
        optimizer,
        log_dir=tempfile.mkdtemp(dir=_LOGS.name),
        quantities=quantities,
        strict=True,
    )


@lru_cache(maxsize=1)
def _shared(workload):
    model = workload.model()
    # So small a rate keeps the one batch from being learned, which would look like an incident.
    return model, torch.optim.AdamW(model.parameters(), 1e-7), workload.batch()


def stepper(workload, quantities=None):
    """A function that takes one AdamW step: a plain one, unless there are quantities.

    Each has its own modules, for the hooks' sake, on the same weights.
    """
    model, optimizer, batch = _shared(workload)
    model = copy.deepcopy(model, {id(p): p for p in model.parameters()})
    board = None if quantities is None else board_for(model, optimizer, quantities)

    def step():
        with workload.autocast():
            loss = model(**batch).loss
        with board(loss) if board else nullcontext():
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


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
