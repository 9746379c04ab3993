"""Choose a clipping norm for DP-SGD on GPT-2, training the biases only or attention only.

Use public text for this: a norm that was chosen on the private data is not private.
"""

import argparse

from transformers import AutoModelForCausalLM, AutoTokenizer

import gaugeboard as gb
from gaugeboard import quantities as q
from gaugeboard.corpus import builtin_text

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="distilbert/distilgpt2")
parser.add_argument("--train", choices=["bias", "attn"], default="bias")
parser.add_argument("--steps", type=int, default=4)
args = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(args.model)
model = AutoModelForCausalLM.from_pretrained(args.model)
for name, parameter in model.named_parameters():
    parameter.requires_grad_(args.train in name)
texts = builtin_text()


def measure(gauge):
    with gb.Board(model, quantities=[gauge]) as board:
        for start in range(0, 8 * args.steps, 8):
            batch = tokenizer(
                texts[start : start + 8], truncation=True, max_length=20, return_tensors="pt"
            )
            loss = model(**batch, labels=batch["input_ids"]).loss
            with board(loss):
                loss.backward()
            model.zero_grad()
    return gb.load(board.log_dir)


norms = measure(q.ExampleGradients()).examples["grad_norm"]
for max_norm in norms.quantile([0.1, 0.5, 0.9]):
    mean = measure(q.Clipping(max_norm)).scalars.mean()
    print(
        f"max_norm {max_norm:.3g} clips {mean.clipped_share:.0%} of the examples, and keeps a "
        f"cosine of {mean.clipping_cosine:.3f} with the gradient"
    )
