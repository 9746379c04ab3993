"""The launcher under torchrun."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from three_ways import assert_same_logs

import gaugeboard as gb

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("processes")]

ONE_WATCHED = """
import contextlib, datetime, sys, torch.distributed as dist
sys.path.append({folder!r})
import gaugeboard as gb, launched_ranks as ranks
from gaugeboard.launch import rank_handshake
rank_handshake._PATIENCE = datetime.timedelta(seconds=1)
dist.init_process_group("gloo")
with gb.watch("alone") if dist.get_rank() == 0 else contextlib.nullcontext():
    ranks.ddp(ranks.NoBoard)
dist.destroy_process_group()
"""


def torchrun(*arguments):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = str(free.getsockname()[1])
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    address = ["--master-addr", "127.0.0.1", "--master-port", port]
    no_gpu = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(
        [*launch, *address, *arguments], env=no_gpu, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_ddp_and_fsdp_train_the_same_and_get_a_boards_numbers():
    said = torchrun(Path(__file__).with_name("launched_ranks.py"))
    assert "No training" not in said and "followed" not in said
    for name in ("ddp", "fsdp", "fsdp1"):
        assert_same_logs(Path(name, "launched"), Path(name, "by hand"))
        assert set(gb.load(Path(name, "launched")).examples["rank"]) == {0, 1}


def test_a_rank_that_is_not_watched_is_not_waited_for():
    Path("train.py").write_text(ONE_WATCHED.format(folder=str(Path(__file__).parent)))
    assert "not every rank is watched" in torchrun("train.py")
    assert gb.load("alone").series("batch_size").tolist() == [10] * 11
