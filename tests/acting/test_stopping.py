"""`stop_on_error`, and the exit status."""

import sys
from pathlib import Path

import lightning
import pytest
import torch
from bad_rows import IMPORTS, NOTIFY, Loop, Net, told, trainer_for
from safetensors.torch import load_file
from test_command import LAUNCHER, run
from test_skipping import WAYS, Scaled, SteepAtTimes, findings, watched
from training import assert_same_bits

import gaugeboard as gb
from gaugeboard.errors import TrainingStopped
from gaugeboard.integrations import GaugeboardCallback, LightningCallback
from gaugeboard.log.facts import ScriptEnded


class ByHand(Loop):
    def __init__(self, bad):
        super().__init__(bad)
        self.optimizer = None

    def train(self, board=None, until=None):
        for batch in list(self.loader)[:until]:
            self.net.zero_grad()
            loss = self.loss(batch)
            with board(loss) if board else torch.enable_grad():
                loss.backward()
            with torch.no_grad():
                for parameter in self.net.parameters():
                    parameter -= 0.1 * parameter.grad
        return self

    @property
    def state(self):
        return self.net.state_dict()


@WAYS
@pytest.mark.parametrize(
    ("make", "step"),
    [(lambda: Loop([4]), 4), (SteepAtTimes, 2), (lambda: ByHand([4]), 4), (lambda: Loop([0]), 0)],
)
def test_it_stops_before_the_bad_update(way, make, step):
    loop = make()
    with pytest.raises(TrainingStopped) as stop, watched(way, loop, stop_on_error=True) as board:
        loop.train(board)
    assert_same_bits(loop.state, make().train(until=step).state)
    ((cause, severity),) = findings()
    assert cause.startswith("nonfinite") and severity == "error"
    assert f"stopped at step {step}" in stop.value.code
    assert f"stopped at step {step}" in gb.verdict("log").summary


@WAYS
def test_it_stops_a_loop_whose_scaler_skips_every_step(way):
    loop = Scaled(range(3, 30), 30)
    with pytest.raises(TrainingStopped), watched(way, loop, stop_on_error=True) as board:
        loop.train(board)
    assert 12 <= loop.steps <= 14 and findings() == [("nonfinite_input", "error")]


@WAYS
def test_a_sound_run_is_left_as_it_is(way):
    options = {"stop_on_error": True, "skip_nonfinite": True, "quantities": "standard"}
    with watched(way, loop := Loop(middle=torch.nn.BatchNorm1d), **options) as board:
        loop.train(board)
    plain = Loop(middle=torch.nn.BatchNorm1d).train()
    assert_same_bits([loop.state, loop.net.state_dict()], [plain.state, plain.net.state_dict()])


@pytest.mark.slow
def test_trainer_stops_with_sound_weights_and_saves():
    (plain := trainer_for(steps=12, max_steps=4)).train()
    trainer = trainer_for([4], save_strategy="epoch")
    trainer.add_callback(GaugeboardCallback(trainer, log_dir="log", stop_on_error=True))
    trainer.train()
    assert_same_bits(load_file("out/checkpoint-5/model.safetensors"), plain.model.state_dict())


@pytest.mark.slow
@pytest.mark.parametrize(("option", "steps"), [("stop_on_error", 4), ("skip_nonfinite", 12)])
def test_under_lightning(option, steps):
    class Module(Net, lightning.LightningModule):
        def training_step(self, batch):
            return self(**batch)["loss"]

        def configure_optimizers(self):
            return torch.optim.AdamW(self.parameters(), 0.03)

    torch.manual_seed(0)
    module, callback = Module(), LightningCallback(log_dir="log", **{option: True})
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(
        accelerator="cpu", max_epochs=1, gradient_clip_val=1, callbacks=[callback], **quiet
    )
    trainer.fit(module, Loop([4]).loader)
    saved = torch.load(trainer.checkpoint_callback.best_model_path)["state_dict"]
    assert_same_bits(saved, Loop([4]).train(skips=True, until=steps).net.state_dict())
    assert len(gb.load("log").scalars) == min(12, steps + 1)


@pytest.mark.parametrize(
    "option",
    [{"fail_on": "note"}, {"skip_nonfinite": 0}, {"notify": ["mail"]}, {"stall_after": -1}],
)
def test_a_bad_option_is_refused_at_once(option):
    for make in (gb.watch, LightningCallback, lambda **given: gb.Board(Net(), **given)):
        with pytest.raises(gb.UsageError, match=f"{next(iter(option))} is"):
            make(**option)


def test_a_board_that_an_exception_closes_says_so():
    with pytest.raises(KeyError), watched("board", loop := Loop()) as board:
        loop.train(board)
        raise KeyError("planted")
    assert findings() == [("ended_early", "warning")]


def script(text):
    Path("train.py").write_text(IMPORTS + text)
    return "train.py"


@pytest.mark.slow
def test_the_command_stops_a_plain_loop_and_its_finally_runs():
    text = "loop = Loop([4])\ntry: loop.train()\nexcept Exception: pass\nfinally: print(loop.steps)"
    done = run(*LAUNCHER, "--stop-on-error", "--notify", NOTIFY, script(text))
    assert (done.returncode, done.stdout) == (1, "4\n") and "[nonfinite_input]" in done.stderr
    assert [(each["event"], each["severity"]) for each in told(seconds=0)] == [
        ("finding", "error"),
        ("end", "error"),
    ]


@pytest.mark.slow
def test_the_command_lets_a_trainer_script_save_and_then_exits_with_1():
    text = "trainer = trainer_for([4])\ntrainer.train()\ntrainer.save_model('last')"
    done = run(*LAUNCHER, "--stop-on-error", "--notify", NOTIFY, script(text))
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert all(each.isfinite().all() for each in load_file("last/model.safetensors").values())
    assert "stopped at step 4" in told(seconds=0)[-1]["summary"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("level", "text", "status"),
    [
        ("error", "Loop([1, 4, 7, 9]).train()", 0),
        ("warning", "Loop([1, 4, 7, 9]).train(); sys.exit(0)", 1),
        ("warning", "Loop([1, 4, 7, 9]).train(); sys.exit(3)", 3),
    ],
)
def test_fail_on_sets_the_status_of_a_script_that_ended_well(level, text, status):
    options = "--quantities=light", "--fail-on", level, "--skip-nonfinite"
    assert run(*LAUNCHER, *options, script(text)).returncode == status


@pytest.mark.slow
def test_fail_on_does_not_pass_a_script_that_trained_nothing():
    Path("idle.py").write_text("pass")
    assert run(*LAUNCHER, "--fail-on=error", "idle.py").returncode == 2


IN_PYTHON = {
    "board": "loop = Loop([4])\nloop.train(never_closed := gb.Board(loop.model, **options))",
    "watch": "with gb.watch(**options):\n    Loop([4]).train()",
    "callback": "from gaugeboard.integrations import GaugeboardCallback as Callback\n"
    "trainer = trainer_for([4])\ntrainer.add_callback(Callback(trainer, **options))\n"
    "trainer.train()",
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("way", "own"), [("board", 0), ("watch", 3), ("watch", 0), ("callback", 0)]
)
def test_fail_on_in_python_cuts_nothing_short(way, own):
    before = "import atexit, gaugeboard as gb\natexit.register(print, 'last')\n"
    before += "options = dict(log_dir='log', quantities='light', fail_on='error')\n"
    before += "unclosed = open('results', 'w')\n"
    text = f"{before}{IN_PYTHON[way]}\nunclosed.write('all')\nsys.exit({own})"
    done = run(sys.executable, script(text))
    assert done.returncode == (own or 1) and done.stdout.endswith("last\n"), done.stderr
    assert Path("results").read_text() == "all"
    assert way != "board" or gb.load("log").facts_of(ScriptEnded)[-1].how == "finished"
