"""Two ranks train three ways in one process: plain, launched, and with boards placed by hand."""

from contextlib import nullcontext
from pathlib import Path

import launched_loops as loops
import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.nn import functional as F

import gaugeboard as gb


def train(board, model, micro_batches=1, between=lambda: None):
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    watch = board(model, optimizer)
    torch.manual_seed(dist.get_rank())
    for i, (x, y) in enumerate(loops.batches(11 * micro_batches), 1):
        last = i % micro_batches == 0
        with (
            nullcontext() if last else model.no_sync(),
            watch(loss := F.cross_entropy(model(x), y), final=last),
        ):
            (loss / micro_batches).backward()
        if last:
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            optimizer.zero_grad()
            between()
    return [model]


def ddp(board):
    model = torch.nn.parallel.DistributedDataParallel(loops.net())

    def saliency_on_one_rank():
        if dist.get_rank() == 0:
            x = torch.ones(2, 6, requires_grad=True)
            model.module(x).sum().backward(inputs=[x, model.module[0].bias])
            model.zero_grad()
        dist.barrier()

    return train(board, model, 2, saliency_on_one_rank)


def fsdp(board):
    model = loops.net()
    fully_shard(model[0])
    return train(board, fully_shard(model))


def main():
    dist.init_process_group("gloo")
    for function in (ddp, fsdp):
        folder = Path(function.__name__)
        plain = loops.weights_after(function, loops.NoBoard)
        with gb.watch(folder / "launched"):
            launched = loops.weights_after(function, loops.NoBoard)
        assert all(map(torch.equal, plain, launched))
        with loops.ByHand(folder / "by hand") as board:
            loops.weights_after(function, board)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
