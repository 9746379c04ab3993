"""Fine-tune t5-small on real text under the standard preset. About five minutes on two cores."""

import argparse
from itertools import islice

import torch
from tqdm import tqdm
from transformers import AutoTokenizer, T5ForConditionalGeneration

import gaugeboard as gb
from gaugeboard.corpus import span_batches

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="google-t5/t5-small")
parser.add_argument("--steps", type=int, default=150)
args = parser.parse_args()

torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(args.model)
model = T5ForConditionalGeneration.from_pretrained(args.model).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

with gb.Board(model, optimizer, tokenizer=tokenizer) as board:
    for ids, batch in tqdm(islice(span_batches(tokenizer, size=8), args.steps), total=args.steps):
        loss = model(**batch).loss
        with board(loss, ids=ids):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

gb.plot(board.log_dir, board.log_dir / "dashboard.png")
print(board.log_dir / "dashboard.png")
