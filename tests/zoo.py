"""Awkward models, each with a batch whose axes differ in size unless the case is that they don't."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import transformers as tf
from torch import nn
from torch.nn import functional as F

VOCAB = 37


def own_loss(model, batch):
    return model(**batch).loss


def cross_entropy(model, batch):
    logits = model(batch["x"])
    return F.cross_entropy(logits.flatten(0, -2), batch["labels"].flatten())


def label_count(batch):
    labels = batch["labels"]
    return (labels != -100).reshape(len(labels), -1).sum(1)


def shifted_label_count(batch):
    return (batch["labels"][:, 1:] != -100).sum(1)


@dataclass
class Case:
    model: nn.Module
    batch: dict
    loss_fn: Callable = own_loss
    counts: Callable = label_count

    def loss(self, batch=None):
        return self.loss_fn(self.model, batch or self.batch)


def rows(batch, index):
    return {key: value[index] for key, value in batch.items()}


def ragged(size, length, left=False):
    lengths = torch.randint(2, length + 1, (size,))
    lengths[0] = length
    mask = torch.arange(length) < lengths[:, None]
    mask = mask.flip(1) if left else mask
    return torch.randint(3, VOCAB, (size, length)) * mask, mask.long()


def seq2seq_batch(size=4, source=7, target=5, left=False, masked=True):
    ids, mask = ragged(size, source, left)
    labels, keep = ragged(size, target)
    batch = {"input_ids": ids, "labels": labels.masked_fill(keep == 0, -100)}
    return {**batch, "attention_mask": mask} if masked else batch


def causal_batch(size=4, length=7):
    ids, mask = ragged(size, length)
    return {"input_ids": ids, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def t5_model(gated=False, tied=True, attention="sdpa", dropout=0.0, family="T5", **sizes):
    sizes = {"d_model": 16, "d_kv": 6, "d_ff": 24, "num_layers": 2, "num_heads": 3, **sizes}
    config = getattr(tf, f"{family}Config")(
        vocab_size=VOCAB,
        feed_forward_proj="gated-gelu" if gated else "relu",
        dropout_rate=dropout,
        relative_attention_num_buckets=8,
        decoder_start_token_id=0,
        **sizes,
    )
    kind = getattr(tf, f"{family}ForConditionalGeneration")
    config._attn_implementation = attention if kind._supports_sdpa else "eager"
    model = kind(config)
    if not tied:
        model.lm_head.weight = nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.3)
    return model


def t5(batch=None, **options):
    return Case(t5_model(**options), seq2seq_batch(**(batch or {})))


def gpt2(size=4, length=7, dropout=0.0, attention="sdpa"):
    drops = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    config = tf.GPT2Config(
        vocab_size=VOCAB,
        n_embd=18,
        n_layer=2,
        n_head=3,
        n_positions=32,
        bos_token_id=1,
        eos_token_id=1,
        **drops,
    )
    config._attn_implementation = attention
    return Case(tf.GPT2LMHeadModel(config), causal_batch(size, length), counts=shifted_label_count)


SMALL = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
NO_DROPOUT = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SEQ2SEQ = {
    "vocab_size": VOCAB, "d_model": 16, "encoder_layers": 1, "decoder_layers": 2, "dropout": 0.0,
    "encoder_attention_heads": 2, "decoder_attention_heads": 2, "encoder_ffn_dim": 24,
    "decoder_ffn_dim": 24, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
    "decoder_start_token_id": 1,
}  # fmt: skip


def decoder(family, **extra):
    config = getattr(tf, f"{family}Config")(
        vocab_size=VOCAB, num_key_value_heads=1, **SMALL, **extra
    )
    return Case(
        getattr(tf, f"{family}ForCausalLM")(config), causal_batch(), counts=shifted_label_count
    )


def masked_lm(family):
    config = getattr(tf, f"{family}Config")(vocab_size=VOCAB, **SMALL, **NO_DROPOUT)
    return Case(getattr(tf, f"{family}ForMaskedLM")(config), causal_batch())


def bart():
    config = tf.BartConfig(scale_embedding=True, **SEQ2SEQ)
    return Case(tf.BartForConditionalGeneration(config), seq2seq_batch())


def whisper():
    config = tf.WhisperConfig(num_mel_bins=6, max_source_positions=9, **SEQ2SEQ)
    batch = {"input_features": torch.randn(4, 6, 18), "labels": seq2seq_batch()["labels"]}
    return Case(tf.WhisperForConditionalGeneration(config), batch)


def vit():
    config = tf.ViTConfig(image_size=8, patch_size=4, num_labels=7, **SMALL, **NO_DROPOUT)
    batch = {"pixel_values": torch.randn(4, 3, 8, 8), "labels": torch.randint(7, (4,))}
    return Case(tf.ViTForImageClassification(config), batch)


def plain(model, *shape, labels=(), tokens=False):
    x = torch.randint(VOCAB, shape) if tokens else torch.randn(shape)
    return Case(model, {"x": x, "labels": torch.randint(3, (shape[0], *labels))}, cross_entropy)


def mlp():
    return plain(nn.Sequential(nn.Linear(6, 5), nn.Tanh(), nn.Linear(5, 3)), 8, 6)


def cnn(norm=None):
    layers = [
        nn.Conv2d(2, 4, 3),
        norm or nn.GroupNorm(2, 4),
        nn.ReLU(),
        nn.Conv2d(4, 2, 2, groups=2),
    ]
    return plain(nn.Sequential(*layers, nn.Flatten(), nn.Linear(18, 3)), 5, 2, 6, 6)


class Custom(nn.Module):
    """`function(self, x)` over the given layers and parameters."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(
                self, name, nn.Parameter(member) if isinstance(member, torch.Tensor) else member
            )

    def forward(self, x):
        return self.function(self, x)


def transformer(batch_first, size=4, length=7):
    def run(m, x):
        h = m.embed(x if batch_first else x.T)
        out = m.head(m.core(h, h[:, :3] if batch_first else h[:3]))
        return out if batch_first else out.transpose(0, 1)

    core = nn.Transformer(8, 2, 1, 1, 12, dropout=0.0, batch_first=batch_first)
    model = Custom(run, embed=nn.Embedding(VOCAB, 8), core=core, head=nn.Linear(8, 3))
    return plain(model, size, length, labels=(3,), tokens=True)


def time_first_input():
    def loss(model, batch):
        return F.cross_entropy(model(batch["x"].transpose(0, 1)).mean(0), batch["labels"])

    layer = nn.TransformerEncoderLayer(6, 2, 8, dropout=0.0)
    case = plain(nn.Sequential(layer, nn.Linear(6, 3)), 4, 7, 6)
    return Case(case.model, case.batch, loss)


def called_twice():
    def run(m, x):
        return m.head(m.norm(m.layer(m.norm(m.layer(x)).tanh())))

    return plain(
        Custom(run, layer=nn.Linear(6, 6), norm=nn.LayerNorm(6), head=nn.Linear(6, 3)),
        4,
        5,
        6,
        labels=(5,),
    )


def in_place():
    def run(m, x):
        h = F.relu(m.first(x), inplace=True)
        y = m.second(h)
        y += h
        logits = m.head(y)
        logits *= 2
        return logits

    return plain(
        Custom(run, first=nn.Linear(6, 7), second=nn.Linear(7, 7), head=nn.Linear(7, 3)),
        4,
        5,
        6,
        labels=(5,),
    )


def padding_row():
    model = Custom(
        lambda m, x: m.head(m.embed(x % 4).tanh())[..., :3],
        embed=nn.Embedding(VOCAB, 64, padding_idx=0),
        head=nn.Linear(64, VOCAB),
    )
    model.head.weight = model.embed.weight
    model.embed.weight.data.normal_(0, 0.1)
    return plain(model, 4, 3, labels=(3,), tokens=True)


def bare_parameters():
    def run(m, x):
        h = torch.cat([m.token.expand(len(x), 1, -1), x + m.table], 1) * m.gain
        return (torch.einsum("btd,de->bte", h, m.matrix.tanh()) / m.temperature.exp()).mean(1)

    sizes = {"token": (1, 1, 6), "table": (4, 6), "gain": (6,), "matrix": (6, 3), "temperature": ()}
    return plain(Custom(run, **{name: torch.randn(size) for name, size in sizes.items()}), 4, 4, 6)


def flattened(time_major):
    def run(m, x):
        h = (x.transpose(0, 1) if time_major else x).reshape(-1, 6)
        out = m.head(m.norm(m.layer(h)).tanh())
        return out.view(5, -1, 3).transpose(0, 1) if time_major else out.view(-1, 5, 3)

    return plain(
        Custom(run, layer=nn.Linear(6, 7), norm=nn.RMSNorm(7), head=nn.Linear(7, 3)),
        4,
        5,
        6,
        labels=(5,),
    )


def routed():
    def run(m, x):
        h = x.flatten(0, 1)
        gates, out = m.router(h).softmax(-1), h.new_zeros(len(h), 3)
        for index, expert in enumerate(m.experts):
            chosen = (gates.argmax(-1) == index).nonzero()[:, 0]
            out = out.index_add(0, chosen, expert(h[chosen]) * gates[chosen, index, None])
        return out.view(len(x), -1, 3)

    experts = nn.ModuleList(nn.Linear(6, 3) for _ in range(3))
    return plain(Custom(run, router=nn.Linear(6, 3), experts=experts), 4, 5, 6, labels=(5,))


def reordered():
    model = Custom(
        lambda m, x: m.head(m.inner(m.first(x).flip(0)).tanh().flip(0)),
        first=nn.Linear(6, 5),
        inner=nn.Linear(5, 5),
        head=nn.Linear(5, 3),
    )
    return plain(model, 4, 6)


def functional_tie():
    model = Custom(
        lambda m, x: F.linear(m.embed(x).tanh(), m.embed.weight)[..., :3],
        embed=nn.Embedding(VOCAB, 6),
    )
    return plain(model, 4, 5, labels=(5,), tokens=True)


def recurrent():
    model = Custom(
        lambda m, x: m.head(m.lstm(x)[0][:, -1]),
        lstm=nn.LSTM(6, 5, batch_first=True),
        head=nn.Linear(5, 3),
    )
    return plain(model, 4, 7, 6)


def parts_called_from_outside():
    def loss(m, batch):
        h = m["embed"](batch["x"]) + m["position"](torch.arange(4))
        return F.cross_entropy(m["head"](h.tanh()).flatten(0, 1), batch["labels"].flatten())

    parts = nn.ModuleDict(
        {"embed": nn.Embedding(VOCAB, 6), "position": nn.Embedding(4, 6), "head": nn.Linear(6, 3)}
    )
    return Case(parts, plain(parts, 4, 4, labels=(4,), tokens=True).batch, loss)


def returns_only_its_loss():
    def run(m, batch):
        return F.cross_entropy(
            m.head(m.layer(batch["x"] @ m.matrix.tanh()).tanh()), batch["labels"]
        )

    model = Custom(run, matrix=torch.randn(6, 6), layer=nn.Linear(6, 5), head=nn.Linear(5, 3))
    return Case(model, mlp().batch, lambda m, batch: m(batch))


def two_forward_passes():
    def loss(model, batch):
        return (
            cross_entropy(model, batch)
            + (model(batch["x"] * 2) - model(batch["x"])).square().mean()
        )

    case = mlp()
    return Case(case.model, case.batch, loss)


def subset(case, wanted):
    for name, parameter in case.model.named_parameters():
        parameter.requires_grad_(wanted(name))
    return case


def lora(warm=True):
    import peft

    case = t5()
    config = peft.LoraConfig(
        r=2, target_modules=["q", "v"], task_type="SEQ_2_SEQ_LM", init_lora_weights=not warm
    )
    return Case(peft.get_peft_model(case.model, config), case.batch)


def resized():
    case = t5()
    case.model.resize_token_embeddings(VOCAB + 1, mean_resizing=False)
    case.batch["input_ids"][:, 0] = VOCAB
    return case


CASES = {
    **{
        f"t5-{'gated' if gated else 'relu'}-{'tied' if tied else 'untied'}-{attention}": (
            lambda gated=gated, tied=tied, attention=attention: t5(
                gated=gated, tied=tied, attention=attention
            )
        )
        for gated in (False, True)
        for tied in (False, True)
        for attention in ("eager", "sdpa")
    },
    "t5-no-mask-sdpa": lambda: t5({"masked": False}),
    "t5-no-mask-eager": lambda: t5({"masked": False}, attention="eager"),
    "t5-left-padded": lambda: t5({"left": True}),
    "t5-all-sizes-equal": lambda: t5({"size": 3, "source": 3, "target": 3}),
    "t5-wide": lambda: t5(d_model=96, d_ff=128, d_kv=32),
    "t5-lora": lora,
    "t5-lora-at-step-0": lambda: lora(warm=False),
    "t5-resized": resized,
    "t5-frozen-embeddings": lambda: subset(t5(), lambda name: "shared" not in name),
    "mt5": lambda: t5(family="MT5", gated=True),
    "bart": bart,
    "gpt2": gpt2,
    "gpt2-batch-equals-length": lambda: gpt2(size=5, length=5),
    "gpt2-batch-equals-heads": lambda: gpt2(size=3),
    "gpt2-biases-only": lambda: subset(gpt2(), lambda name: name.endswith("bias")),
    "gpt2-attention-only": lambda: subset(gpt2(), lambda name: "attn" in name),
    "llama": lambda: decoder("Llama"),
    "gemma": lambda: decoder("Gemma", head_dim=8),
    "cohere": lambda: decoder("Cohere", eos_token_id=1),
    "mixtral": lambda: decoder("Mixtral", num_local_experts=3),
    "bert": lambda: masked_lm("Bert"),
    "roberta": lambda: masked_lm("Roberta"),
    "vit": vit,
    "whisper": whisper,
    "nn.Transformer": lambda: transformer(True),
    "nn.Transformer-time-first": lambda: transformer(False),
    "nn.Transformer-time-first-square": lambda: transformer(False, size=3, length=3),
    "time-first-input": time_first_input,
    "cnn": cnn,
    "cnn-batchnorm-in-eval": lambda: cnn(nn.BatchNorm2d(4).eval()),
    "mlp": mlp,
    "lstm": recurrent,
    "called-twice": called_twice,
    "in-place": in_place,
    "padding-row": padding_row,
    "bare-parameters": bare_parameters,
    "flattened": lambda: flattened(False),
    "flattened-time-major": lambda: flattened(True),
    "routed": routed,
    "reordered": reordered,
    "functional-tie": functional_tie,
    "parts-called-from-outside": parts_called_from_outside,
    "returns-only-its-loss": returns_only_its_loss,
    "two-forward-passes": two_forward_passes,
}
