"""Only the second rank has the bad rows, and both have to act."""

import os
import sys

import pytest
from bad_rows import NOTIFY, SIZE, told
from test_command import LAUNCHER, run
from test_stopping import script

import gaugeboard as gb

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="gloo")]

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
TORCHRUN += ["--local-addr=127.0.0.1", *LAUNCHER[1:]]
SCRIPT = """
import os, torch.distributed as dist
os.environ["GLOO_SOCKET_IFNAME"] = "lo"

class Waiting(Loop):
    def loss(self, batch):
        if self.steps == 9 and dist.get_rank() == 1 and "stalls" in sys.argv:
            while not Path(TOLD).exists() or '"stall"' not in Path(TOLD).read_text():
                time.sleep(0.05)
            # The first rank may have reported its own wait before it heard of this one.
            while '"1":"train.py' not in Path("log/steps.jsonl").read_text():
                time.sleep(0.05)
        return super().loss(batch)

def train(rank=None):
    joining = {} if rank is None else dict(init_method=STORE, rank=rank, world_size=2)
    dist.init_process_group("gloo", **joining)
    rank = dist.get_rank()
    loop = Waiting([2, 4, 7] * rank, seed=rank, wrap=nn.parallel.DistributedDataParallel)
    if "stalls" in sys.argv:
        stalling_only_if(lambda: loop.steps == 9).start()
    try:
        loop.train(skips="by hand" in sys.argv)
    finally:
        time.sleep(0.5 * (rank == 0))  # a slow save, which torchrun must not cut short
        weights = torch.cat([p.flatten() for p in loop.net.parameters()])
        Path(f"{sys.argv[1]}-{rank}").write_text(f"{loop.steps} {weights.tolist()}")
    dist.barrier()

STORE = f"file://{os.path.abspath('store ' + sys.argv[1])}".replace(" ", "")
if "RANK" in os.environ:
    train()
else:
    torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
"""


def saved(name):
    first, second = (open(f"{name}-{rank}").read() for rank in (0, 1))  # noqa: SIM115
    assert first == second and "nan" not in first
    return first


@pytest.mark.parametrize("launcher", [TORCHRUN, LAUNCHER], ids=["torchrun", "spawned"])
def test_both_stop(launcher):
    done = run(*launcher, "-o", "log", "--stop-on-error", "--notify", NOTIFY, script(SCRIPT), "a")
    assert done.returncode == 1 and saved("a").startswith("2 "), done.stderr
    assert [each.cause for each in gb.diagnose("log")] == ["nonfinite_input"]
    assert sorted(each["event"] for each in told()) == ["end", "finding"]


def test_both_skip_a_stall_names_each_ranks_line_and_the_job_fails():
    options = "-o", "log", "--skip-nonfinite", "--fail-on=warning", "--stall-after=2"
    done = run(*TORCHRUN, *options, "--notify", NOTIFY, script(SCRIPT), "stalls")
    assert run(sys.executable, "train.py", "by hand").returncode == 0
    assert done.returncode == 1 and saved("stalls") == saved("by hand"), done.stderr
    skipped, stalled = gb.diagnose("log")
    assert (skipped.severity, skipped.examples) == ("warning", [n * SIZE + 3 for n in (2, 4, 7)])
    assert f"Rank 0 waits at {os.path.dirname(__file__)}/bad_rows.py:" in stalled.evidence
    assert "Rank 1 waits at train.py:1" in stalled.evidence
