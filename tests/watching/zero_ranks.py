"""Two ranks under DeepSpeed. Each compares its log with plain autograd on the whole batch."""

import copy
import os
import sys
from contextlib import nullcontext
from pathlib import Path

os.environ |= {"DS_ACCELERATOR": "cpu", "RANK": sys.argv[1], "WORLD_SIZE": "2"}
os.environ |= {"LOCAL_WORLD_SIZE": "2", "MASTER_PORT": "1"}  # the group meets in a file

import deepspeed
import pytest
import torch
import torch.distributed as dist
import transformers as tf
from torch.nn import functional as F

import gaugeboard as gb
from gaugeboard.integrations import GaugeboardCallback

RANK, STEPS, PARTS, ROWS = int(sys.argv[1]), 3, 2, 3
TEXT = torch.randint(2, 23, (STEPS, 2, PARTS, ROWS, 7), generator=torch.Generator().manual_seed(0))
# Compiling its shared-memory kernels takes over a minute, and gloo will do.
sys.modules["deepspeed.comm.torch"].build_shm_op = lambda: None
type(deepspeed.get_accelerator()).is_fp16_supported = lambda _: True  # slowly, on any CPU


def new_model():
    torch.manual_seed(0)
    sizes = {"hidden_size": 12, "intermediate_size": 9, "num_hidden_layers": 1}
    config = tf.LlamaConfig(vocab_size=23, num_attention_heads=2, tie_word_embeddings=True, **sizes)
    return tf.LlamaForCausalLM(config)


def gauges():
    q = gb.quantities
    return [q.GradNorm(), q.ParamNorm(), q.UpdateSize(), q.GradVariance(), q.Checks()]


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def expected():
    model = new_model()
    optimizer, rows = torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0), []
    for text in TEXT.flatten(1, 3):
        losses = [model(ids[None], labels=ids[None]).loss for ids in text]
        each = [flat(torch.autograd.grad(x, model.parameters(), retain_graph=True)) for x in losses]
        (loss := torch.stack(losses).mean()).backward()
        before, norm = (
            flat(model.parameters()),
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1),
        )
        optimizer.step()
        optimizer.zero_grad()
        moved, variance = flat(model.parameters()) - before, torch.stack(each).var(0).sum()
        rows.append([x.item() for x in (loss, norm, before.norm(), moved.norm(), variance)])
    return rows


def configuration(stage, precision):
    return {
        "train_micro_batch_size_per_gpu": ROWS,
        "gradient_accumulation_steps": PARTS,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": stage, "stage3_param_persistence_threshold": 0},
        **{"bf16": {"bf16": {"enabled": True}}, "fp32": {}}.get(
            precision, {"fp16": {"enabled": True, "initial_scale_power": 8}}
        ),
    }


def train(stage, precision, watcher, shifted_twice=False):
    model = new_model()
    optimizer, folder = (
        torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0),
        f"{watcher}-{stage}-{precision}",
    )
    engine, *_ = deepspeed.initialize(
        model=model, optimizer=optimizer, config=configuration(stage, precision)
    )
    watchers = {
        "board": lambda: gb.Board(engine, log_dir=folder, quantities=gauges(), strict=True),
        "launcher": lambda: gb.watch(folder, quantities=gauges()),
    }
    with watchers.get(watcher, nullcontext)() as board:
        for ids in TEXT[:, RANK].flatten(0, 1):
            labels = F.pad(ids[:, 1:], (0, 1), value=-100) if shifted_twice else ids
            loss = engine(ids, labels=labels).loss
            with board(loss) if watcher == "board" else nullcontext():
                engine.backward(loss)
            engine.step()
    assert "step" not in vars(engine)
    return folder, flat(p if stage < 3 else p.ds_tensor for p in model.parameters())


def under_trainer(watched):
    arguments = tf.TrainingArguments(
        "out",
        per_device_train_batch_size=ROWS,
        gradient_accumulation_steps=PARTS,
        learning_rate=0.01,
        lr_scheduler_type="constant",
        optim="adamw_torch",
        num_train_epochs=1,
        train_sampling_strategy="sequential",
        deepspeed=copy.deepcopy(configuration(2, "fp32")),
        save_strategy="no",
        disable_tqdm=True,
        report_to=[],
    )
    # With DeepSpeed on the CPU, Accelerate does not divide the data among the ranks.
    rows = [{"input_ids": ids, "labels": ids} for ids in TEXT[:, RANK].flatten(0, 2)]
    trainer = tf.Trainer(new_model(), arguments, train_dataset=rows)
    if watched:
        trainer.add_callback(
            GaugeboardCallback(trainer, log_dir="trainer", quantities=gauges(), strict=True)
        )
    trainer.train()
    assert trainer.is_deepspeed_enabled
    return "trainer", flat(trainer.model.parameters())


def check(folder, rel):
    dist.barrier()
    run = gb.load(folder)
    found = run.scalars[["loss", "grad_norm", "param_norm", "update_size", "grad_variance"]]
    for row, right in zip(found.to_numpy().tolist(), EXPECTED, strict=True):
        assert row == pytest.approx(right, rel=rel), (folder, row, right)
    assert run.scalars["batch_size"].tolist() == [2 * PARTS * ROWS] * STEPS
    assert run.scalars["mean_loss"].tolist() == pytest.approx(run.scalars["loss"].tolist(), rel=rel)
    assert run.scalars["lr"].tolist() == [0.01] * STEPS and gb.diagnose(run) == []
    assert run.info["shapes"]["model.embed_tokens.weight"] == [23, 12]


dist.init_process_group("gloo", f"file://{Path('store').absolute()}", rank=RANK, world_size=2)
EXPECTED = expected()
for stage, precision, watcher in [
    (0, "fp32", "board"),
    (1, "fp32", "launcher"),
    (2, "fp32", "board"),
    (2, "bf16", "board"),
    (2, "fp16", "board"),
    (3, "fp32", "board"),
    (3, "bf16", "launcher"),
]:
    folder, weights = train(stage, precision, watcher)
    assert weights.equal(train(stage, precision, "nobody")[1])
    check(folder, 1e-4 if precision == "fp32" else 0.05)
folder, _ = train(3, "fp32", "launcher", shifted_twice=True)
dist.barrier()
assert [finding.cause for finding in gb.diagnose(folder)] == ["labels_misaligned"]
folder, weights = under_trainer(True)
assert weights.equal(under_trainer(False)[1])
check(folder, 1e-4)
dist.destroy_process_group()
