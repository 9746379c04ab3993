"""Loops that only a GPU has, or runs in its own way. Each returns the model that it has trained.

`python cuda_loops.py NAME` runs one plainly and watched, and leaves the states and the logs.
"""

import gc
import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import torch
import torch.distributed as dist
import transformers as tf
import zoo
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

import gaugeboard as gb

STEPS, PRESETS = 12, ("auto", "standard")


class Recurrent(nn.Module):
    def __init__(self, kind=nn.LSTM, dropout=0.0):
        super().__init__()
        self.rnn, self.head = kind(6, 16, 2, batch_first=True, dropout=dropout), nn.Linear(16, 3)

    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])


def mlp(dropout=0.1):
    return nn.Sequential(nn.Linear(6, 32), nn.ReLU(), nn.Dropout(dropout), nn.Linear(32, 3))


def cnn():
    body = nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU()
    return nn.Sequential(*body, nn.Flatten(), nn.Linear(512, 3))


def loader(*shape, **options):
    x = torch.randn(8 * STEPS, *shape)
    return DataLoader(TensorDataset(x, x.flatten(1)[:, -3:].argmax(1)), 8, **options)


def classifier(
    make=mlp, shape=(6,), wrap=lambda model: model, half=None, fused=False, rate=1e-2, **loading
):
    model = make().cuda()
    wrapped, batches = wrap(model), loader(*shape, **loading)
    optimizer = torch.optim.AdamW(model.parameters(), rate, fused=fused)
    scaler = torch.amp.GradScaler(init_scale=2.0**20, enabled=half == torch.float16)
    for step, (x, y) in enumerate(batches):
        x, y = x.cuda(non_blocking=True), y.cuda(non_blocking=True)
        with torch.autocast("cuda", half, enabled=bool(half)):
            loss = F.cross_entropy(wrapped(x), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        if step % 5 == 4:
            with torch.no_grad():
                F.cross_entropy(wrapped.eval()(x + 0.1), y).item()
            wrapped.train()
    return model


def gpt2():
    """Its heads are wide enough for the fused attention kernels, which draw their own dropout."""
    sizes = {"n_embd": 128, "n_layer": 2, "n_head": 2, "n_positions": 32}
    return tf.GPT2LMHeadModel(tf.GPT2Config(vocab_size=zoo.VOCAB, **sizes))


def decoder(family="Llama", dtype=torch.float32, **options):
    sizes = zoo.SMALL | {"hidden_size": 128, "intermediate_size": 64, "num_key_value_heads": 1}
    config = getattr(tf, f"{family}Config")(vocab_size=zoo.VOCAB, **sizes)
    return tf.AutoModelForCausalLM.from_config(config, dtype=dtype, **options)


def with_liger():
    from liger_kernel.transformers import _apply_liger_kernel_to_instance

    _apply_liger_kernel_to_instance(model=(model := decoder()))
    return model


def language_model(half=torch.bfloat16, make=gpt2):
    model = make().cuda()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3)
    for _ in range(STEPS):
        ids = torch.randint(zoo.VOCAB, (4, 16), device="cuda")
        with torch.autocast("cuda", half, enabled=bool(half)):
            loss = model(ids, labels=ids).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    model.eval().generate(ids[:1, :4], max_new_tokens=4, do_sample=True, pad_token_id=0)
    return model


def with_settings(loop, deterministic=False, precision="highest"):
    torch.use_deterministic_algorithms(deterministic)
    torch.set_float32_matmul_precision(precision)
    return loop()


def on_default_device():
    with torch.device("cuda"):
        return language_model(None)


def on_side_stream():
    with torch.cuda.stream(torch.cuda.Stream()):
        model = classifier()
    torch.cuda.synchronize()
    return model


def compiled(dropout=0.1, **options):
    torch.compiler.reset()
    return classifier(partial(mlp, dropout), wrap=partial(torch.compile, **options))


def graphed_model():
    sample = (torch.randn(8, 6, device="cuda"),)
    return classifier(wrap=partial(torch.cuda.make_graphed_callables, sample_args=sample))


def graphed_step(with_optimizer=True, folder=None):
    model = mlp().cuda()
    optimizer = torch.optim.Adam(model.parameters(), 1e-2, capturable=True)
    x, y = torch.randn(8, 6, device="cuda"), torch.randint(3, (8,), device="cuda")
    board = folder and gb.Board(model, optimizer, log_dir=folder)

    def backpropagate():
        loss = F.cross_entropy(model(x), y)
        with board(loss) if board else nullcontext():
            loss.backward()

    (side := torch.cuda.Stream()).wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            backpropagate()
            optimizer.step()
            optimizer.zero_grad()
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        backpropagate()
        if with_optimizer:
            optimizer.step()
    for rows, labels in loader(6):
        x.copy_(rows)
        y.copy_(labels)
        graph.replay()
        if not with_optimizer:
            optimizer.step()
    if board:
        board.close()
    return model


def graphed_after_a_first_call():
    model, sample = mlp().cuda(), (torch.randn(8, 6, device="cuda"),)
    model(*sample)
    return classifier(lambda: torch.cuda.make_graphed_callables(model, sample))


def with_its_own_loss():
    model, target = Recurrent().cuda(), torch.randn(8, 3, device="cuda")
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for x, _ in loader(7, 6):
        (model(x.cuda()) - target).cosh().log().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return model


def one_rank(wrap):
    if not dist.is_initialized():
        os.environ["NCCL_SOCKET_IFNAME"] = "lo"
        torch.cuda.set_device(0)
        dist.init_process_group("nccl", store=dist.FileStore("store", 1), rank=0, world_size=1)
    return classifier(wrap=wrap)


def fully_sharded(model):
    from torch.distributed.fsdp import fully_shard

    return fully_shard(model)


def under_trainer(**options):
    case = zoo.t5({"size": 32}, dropout=0.1, num_layers=1)
    rows = [zoo.rows(case.batch, n) for n in range(32)]
    evaluating = {"eval_strategy": "steps", "eval_steps": 5, "save_strategy": "no"}
    arguments = tf.TrainingArguments(
        "out", max_steps=STEPS, per_device_train_batch_size=4, **evaluating, **options
    )
    tf.Trainer(case.model, arguments, train_dataset=rows[:24], eval_dataset=rows[24:]).train()
    return case.model


def under_trl(kind, **options):
    import fine_tuning

    options |= {"max_steps": STEPS, "use_cpu": False, "bf16": True}
    if kind == "sft":
        options["peft_config"] = fine_tuning.lora()
    (trainer := getattr(fine_tuning, kind)(**options)).train()
    return trainer.model


class PartlyOnTheHost(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.rest = nn.Linear(6, 6), mlp()

    def cuda(self):
        self.rest.cuda()
        return self

    def forward(self, x):
        return self.rest(self.first(x.cpu()).cuda())


def with_activations_on_the_host():
    with torch.autograd.graph.save_on_cpu(pin_memory=True):
        return language_model()


def under_lightning():
    import lightning

    class Classifier(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = mlp()

        def training_step(self, batch):
            return F.cross_entropy(self.net(batch[0]), batch[1])

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 1e-2)

    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(
        accelerator="cuda", devices=1, precision="16-mixed", max_epochs=1, **quiet
    )
    trainer.fit(model := Classifier(), loader(6))
    return model


def within_a_memory_limit():
    """The allocator's limit is just above the training's peak, and the device does not tell it."""

    def wide():
        layers = [part for _ in range(4) for part in (nn.Linear(4096, 4096), nn.Tanh())]
        return nn.Sequential(nn.Linear(6, 4096), *layers, nn.Linear(4096, 3))

    is_first = not torch.cuda.max_memory_reserved()
    model = classifier(wide, rate=1e-6).cpu()
    if is_first:
        limit = 1.1 * torch.cuda.max_memory_reserved()
        torch.cuda.set_per_process_memory_fraction(limit / torch.cuda.mem_get_info()[1])
    return model


LOOPS = {
    "pinned": partial(classifier, pin_memory=True, num_workers=1),
    "fused-scaler": partial(classifier, half=torch.float16, fused=True),
    "convolutions": partial(classifier, cnn, (8, 8, 8)),
    "lstm": partial(classifier, Recurrent, (7, 6)),
    "lstm-dropout": partial(classifier, partial(Recurrent, dropout=0.3), (7, 6)),
    "lstm-own-loss": with_its_own_loss,
    "gru-fp16": partial(classifier, partial(Recurrent, nn.GRU, 0.3), (7, 6), half=torch.float16),
    "attention-bf16": language_model,
    "attention-tf32": partial(with_settings, partial(language_model, None), precision="high"),
    "flex-attention": partial(
        language_model, None, partial(decoder, attn_implementation="flex_attention")
    ),
    "experts-bf16": partial(language_model, None, partial(decoder, "Mixtral", torch.bfloat16)),
    "liger": partial(language_model, make=with_liger),
    "partly-on-host": partial(classifier, PartlyOnTheHost),
    "saved-on-host": with_activations_on_the_host,
    "deterministic": partial(with_settings, language_model, deterministic=True),
    "default-device": on_default_device,
    "side-stream": on_side_stream,
    "inductor": compiled,
    # With dropout, this mode does not always repeat itself even unwatched.
    "reduce-overhead": partial(compiled, dropout=0.0, mode="reduce-overhead"),
    "graphed-model": graphed_model,
    "graphed-later": graphed_after_a_first_call,
    "graphed-step": graphed_step,
    "graphed-passes": partial(graphed_step, with_optimizer=False),
    "ddp": partial(one_rank, nn.parallel.DistributedDataParallel),
    "fsdp": partial(one_rank, fully_sharded),
    "trainer-fp16": partial(under_trainer, fp16=True, gradient_accumulation_steps=2),
    "trainer-bf16": partial(under_trainer, bf16=True, gradient_checkpointing=True),
    "trl-sft": partial(under_trl, "sft", packing=True, max_length=32, gradient_checkpointing=True),
    "trl-dpo": partial(under_trl, "dpo"),
    "trl-grpo": partial(under_trl, "grpo"),
    "lightning": under_lightning,
    "memory-limit": within_a_memory_limit,
}


def in_new_process(*arguments):
    """A failed capture or kernel leaves the device unusable, and the tests interpret Triton."""
    paths = {"PYTHONPATH": os.pathsep.join(sys.path), "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    environment = {**os.environ, **paths, "TRITON_INTERPRET": "0"}
    subprocess.run([sys.executable, *arguments], env=environment, check=True, timeout=200)


def main(name):
    torch.backends.cudnn.deterministic = True
    for way in ("plain", *PRESETS):
        gc.collect()  # the first optimizer of a process is left in a cycle
        tf.set_seed(0)
        with gb.watch(way, quantities=way) if way in PRESETS else nullcontext():
            weights = LOOPS[name]().state_dict()
        state = {"host": torch.get_rng_state(), "device": torch.cuda.get_rng_state()}
        for key, tensor in weights.items():
            state[key] = getattr(tensor, "full_tensor", tensor.detach)().cpu().clone()
        save_file(state, f"{way}.safetensors")
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1])
