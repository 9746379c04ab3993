"""The user's command, and stalls."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import pytest
import torch
from bad_rows import NOTIFY, Loop, stalling_only_if, told, trainer_for
from test_command import LAUNCHER, run
from test_skipping import WAYS, findings, watched
from test_stopping import script

import gaugeboard as gb
from gaugeboard.integrations import GaugeboardCallback
from gaugeboard.log.facts import Stalled
from gaugeboard.watching import notifier
from gaugeboard.watching.stalls import StallWatch

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="fork, sh")]


@WAYS
def test_it_hears_of_each_finding_once_and_of_the_end(way):
    with watched(way, loop := Loop([4]), notify=NOTIFY) as board:
        loop.train(board)
    first, last = told()
    assert (first["event"], first["findings"][0]["cause"]) == ("finding", "nonfinite_input")
    assert last["log"] == str(Path("log").absolute()) and last["steps"] == 12
    assert last["text"].startswith(str(gb.verdict("log")))


def test_the_runs_text_reaches_no_command_line():
    planted = "$(touch planted) `touch planted`; '\" touch planted"
    with pytest.raises(KeyError), watched("watch", loop := Loop(), notify=NOTIFY):
        loop.train()
        raise KeyError(planted)
    assert "$(touch planted)" in told()[-1]["text"] and not Path("planted").exists()


def test_a_command_that_hangs_holds_nothing_up():
    hanging = f"until [ -e go ]; do sleep 0.1; done; {NOTIFY}; exit 3"
    with watched("board", loop := Loop([4]), notify=hanging) as board:
        loop.train(board)
    Path("go").touch()
    assert loop.steps == 12 and [each["event"] for each in told()] == ["finding", "end"]


@pytest.mark.parametrize(
    ("command", "words"), [("sleep 60", "ended after"), ("exit 3", "status 3")]
)
def test_a_failing_command_is_reported(command, words, monkeypatch, capsys):
    monkeypatch.setattr(notifier, "LONGEST_COMMAND", 0.5)
    notifier.Notifier(command).send("end")
    assert words in capsys.readouterr().out


@pytest.mark.parametrize(
    ("text", "event", "words"),
    [
        ("import os; Loop().train(); os.kill(os.getpid(), 9)", "killed", "was killed"),
        ("raise MemoryError('too large')", "end", "ended with MemoryError: too large"),
    ],
)
def test_it_hears_of_a_kill_and_of_a_crash_before_the_first_step(text, event, words):
    run(*LAUNCHER, "--quantities=light", "--notify", NOTIFY, script(text))
    (message,) = told(event)
    assert words in message["text"]


class Waiting(Loop):
    is_paused = False

    def update(self, skips):
        super().update(skips)
        if self.steps == 5:
            self.is_paused = True
            self.pause()
            self.is_paused = False

    def pause(self):
        self.heard = told("stall")


@WAYS
def test_a_stall_is_a_warning_with_its_line_until_the_loop_goes_on(way):
    loop, options = Waiting(), {"notify": NOTIFY, "stall_after": 0.4}
    with stalling_only_if(lambda: loop.is_paused), watched(way, loop, **options) as board:
        loop.train(board)
    (finding,) = loop.heard[-1]["findings"]
    assert (finding["cause"], finding["severity"], finding["step"]) == ("stalled", "warning", 5)
    assert "bad_rows.py:" in finding["where"] and findings() == [("stalled", "note")]


def test_a_stall_under_trainer():
    trainer = trainer_for()
    trainer.model.register_forward_hook(
        lambda *_: told("stall") and None if trainer.state.global_step == 5 else None
    )
    options = {"quantities": "light", "notify": NOTIFY, "stall_after": 0.4}
    trainer.add_callback(GaugeboardCallback(trainer, log_dir="log", **options))
    with stalling_only_if(lambda: trainer.state.global_step == 5):
        trainer.train()
    assert told()[-1]["findings"][0]["cause"] == "stalled"


def test_neither_an_evaluation_nor_what_follows_the_loop_is_a_stall():
    class Evaluating(Waiting):
        @torch.no_grad()
        def pause(self):
            end = time.monotonic() + 1.5
            while time.monotonic() < end:
                self.loss(next(iter(self.loader)))

    def main():
        with watched("board", loop, stall_after=0.8) as board:
            loop.train(board)
            time.sleep(1.5)

    loop = Evaluating()
    is_judged = stalling_only_if(lambda: loop.is_paused or loop.steps == len(loop.loader))
    with is_judged, ThreadPoolExecutor() as elsewhere:  # pytest's own loop would be around it
        elsewhere.submit(main).result()
    assert not gb.load("log").facts_of(Stalled)


def test_a_rank_that_goes_on_first_keeps_its_line_in_the_report():
    events = mock.Mock(last_logged_step=5)
    watch = StallWatch(events, stated_seconds=1)
    for second in ("", "train.py:24", ""):
        watch._report({"0": "train.py:31", "1": second})
    assert [call.args[0].lines["1"] for call in events.fact.call_args_list] == ["", "train.py:24"]
