"""DDP or FSDP2 on the CPU, with a tiny T5 that learns to copy.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/distributed.py [--fsdp]
"""

import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from transformers import T5Config, T5ForConditionalGeneration

import gaugeboard as gb

dist.init_process_group("gloo")
torch.manual_seed(0)
config = T5Config(
    vocab_size=50, d_model=32, d_kv=8, d_ff=64, num_layers=2, num_heads=4, decoder_start_token_id=0
)
model = T5ForConditionalGeneration(config)
if "--fsdp" in sys.argv:
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    for module in (*model.encoder.block, *model.decoder.block, model):
        fully_shard(module, mesh=mesh)
else:
    model = DistributedDataParallel(model)
optimizer = torch.optim.AdamW(model.parameters(), 3e-3)

torch.manual_seed(dist.get_rank())
with gb.Board(model, optimizer) as board:  # on every rank, with the wrapped model
    for _ in range(12):
        tokens = torch.randint(2, 50, (4, 6))
        loss = model(input_ids=tokens, labels=tokens).loss
        with board(loss):
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

if dist.get_rank() == 0:
    print(gb.load(board.log_dir).scalars[["loss", "batch_size", "grad_snr"]].dropna())
dist.destroy_process_group()
