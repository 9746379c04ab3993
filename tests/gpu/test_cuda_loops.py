"""On a real GPU, a watched loop ends with the plain one's bits, and no gauge fails."""

import subprocess
import warnings
from pathlib import Path

import cuda_loops
import device_runs
import pytest
import torch
import zoo
from safetensors.torch import load_file
from test_loops import quick_full
from training import LOOPS, assert_same_bits, train

import gaugeboard as gb
from gaugeboard.cli import main

pytestmark = pytest.mark.slow

TRUE_OF_THESE_TOYS = {"too_few_steps", "loss_normalisation", "untrained_weights"}
NEVER_CLEARED = """
import torch
model = torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 1)).cuda()
optimizer = torch.optim.SGD(model.parameters(), 0.1)
while True:
    x = torch.randn(16, 6, device="cuda")
    torch.nn.functional.mse_loss(model(x), x[:, :1]).backward()
    optimizer.step()
"""


@pytest.mark.parametrize("name", cuda_loops.LOOPS)
def test_a_launched_loop(name):
    if name == "liger":
        pytest.importorskip("liger_kernel")
    cuda_loops.in_new_process(cuda_loops.__file__, name)
    for preset in cuda_loops.PRESETS:
        assert_same_bits(*(load_file(f"{way}.safetensors") for way in (preset, "plain")))
        run = gb.load(preset)
        failures = run.events.query("kind == 'gauge_failed'")["message"]
        assert not [why for why in failures if name != "memory-limit" or "OutOfMemory" not in why]
        assert {f.cause for f in gb.diagnose(run) if f.severity != "note"} <= TRUE_OF_THESE_TOYS
        is_unseen = name in ("graphed-step", "graphed-passes")
        assert run.count("loss") == (3 if is_unseen else cuda_loops.STEPS)
        assert ("from step 3 on, which a CUDA graph" in str(gb.verdict(run))) == is_unseen


def test_a_failed_kernel_ends_it_with_the_scripts_traceback_and_a_verdict(capfd):
    script = "import device_runs\ndevice_runs.until_a_token_is_out_of_range('cuda')"
    Path("train.py").write_text(script)
    with pytest.raises(subprocess.CalledProcessError):
        cuda_loops.in_new_process("-m", "gaugeboard", "run", "-o", "lost", "train.py")
    said = capfd.readouterr().err
    assert 'train.py", line 2' in said and "[ended_early]" in said and "lost sys.stderr" not in said
    device_runs.assert_loss_of_the_device_is_explained("lost")


def test_an_overflow_of_fp16_is_traced_to_its_module():
    case = zoo.on_device(zoo.t5(dropout=0.1), "cuda")
    optimizer = torch.optim.AdamW(case.model.parameters(), 1e-3, fused=True)
    scaler, name = torch.amp.GradScaler(), "encoder.block.1.layer.1.DenseReluDense.wo"
    with gb.watch("run", quantities="auto"):
        for step in range(18):
            case.model.get_submodule(name).weight.data *= 4e4 if step == 15 else 1
            with torch.autocast("cuda", torch.float16):
                loss = case.loss()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
    first = gb.diagnose("run")[0]
    assert (first.cause, first.step, first.where) == ("fp16_overflow", 15, name)


def test_a_boards_block_may_be_captured():
    def trained(folder):
        torch.manual_seed(0)
        return cuda_loops.graphed_step(folder=folder).state_dict()

    with pytest.warns(gb.GaugeboardWarning, match="CUDA graph replays"):
        assert_same_bits(trained("run"), trained(None))
    assert gb.load("run").count("loss") == 3


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_with_a_board(name):
    def make():
        return zoo.t5(dropout=0.1, num_layers=1)

    watched, run = train(make, quick_full(), device="cuda", **LOOPS[name])
    assert_same_bits(watched, train(make, None, device="cuda", **LOOPS[name])[0])
    assert (run.scalars["coverage"] == 1).all()


@pytest.mark.parametrize("preset", ["light", "auto", "standard"])
def test_the_host_waits_once_on_a_usual_step(preset, recwarn):
    case = zoo.on_device(zoo.t5(), "cuda")
    warnings.simplefilter("always")
    optimizer, waits = torch.optim.AdamW(case.model.parameters(), 1e-5), {}
    for folder in (None, "run"):
        board = folder and gb.Board(case.model, optimizer, log_dir=folder, quantities=preset)
        for _ in range(8):
            recwarn.clear()
            torch.cuda.set_sync_debug_mode("warn")
            try:
                loss = case.loss()
                with board(loss) if board else torch.enable_grad():
                    loss.backward()
                optimizer.step()
                optimizer.zero_grad()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits[folder] = [f"{w.filename}:{w.lineno}" for w in recwarn if "synchroniz" in str(w)]
    board.close()
    assert len(waits["run"]) - len(waits[None]) == 1, waits


def test_a_trial_can_use_the_device_from_its_sandbox(capsys):
    Path("train.py").write_text(NEVER_CLEARED)
    assert main(["try", "--steps", "60", "-o", "trials", "train.py"]) == 0
    assert "cures gradients_not_cleared" in capsys.readouterr().out
