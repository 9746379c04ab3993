"""The dashboard, the report and the command line."""

import csv
import itertools
import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from urllib.parse import unquote

import fine_tuning
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import torch
import zoo
from oracles import backpropagate, board_for, watch
from test_log import FIXTURE, LINES, copy_with
from training import train

import gaugeboard as gb
from gaugeboard import cli
from gaugeboard import quantities as q
from gaugeboard.dashboard.catalogue import QUESTIONS, sections
from gaugeboard.dashboard.comparison import overlay
from gaugeboard.dashboard.panels import MAX_POINTS, thinned
from gaugeboard.log.assembly import Assembly
from gaugeboard.log.format import Record, record_line

HOSTILE = '=</td><img src=x onerror="alert(1)">$\\frac$'


def hostile_run():
    case = zoo.mlp()
    case.model.add_module(HOSTILE, torch.nn.Linear(3, 3))
    case.batch["x"][0] *= torch.nan
    with board_for(case.model, "standard") as board:
        for rows in (slice(1, 8), slice(0, 7)):
            backpropagate(board, case.loss(zoo.rows(case.batch, rows)), ids=[HOSTILE, *range(6)])
        board.log(**{HOSTILE: -1.0})
    return board.log_dir


def test_every_gauge_has_a_panel_and_every_panel_a_gauge():
    run = train(zoo.t5, "full", scale=2.0)[1]
    others = [fine_tuning.train(name, 0, name) for name in ("SFT, experts", "DPO", "GRPO")]
    shown = [sections(each) for each in (run, *others)]
    assert all(found.keys() <= QUESTIONS.keys() for found in shown)
    for question, panels in QUESTIONS.items():
        assert all(any(panel in found.get(question, []) for found in shown) for panel in panels)
    for each in (run, others[0]):
        assert len(gb.plot(each, "full.png").axes) == sum(map(len, sections(each).values()))


@pytest.mark.parametrize(
    ("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF"), ("svg", b"<?xml")]
)
def test_formats(suffix, start):
    folder = watch(zoo.mlp(), "light").path  # one step
    assert cli.main(["plot", str(folder), "-o", f"new/out.{suffix}"]) == 0
    assert Path(f"new/out.{suffix}").read_bytes().startswith(start)


@pytest.mark.parametrize("lines", [[], [LINES[0], LINES[1][:50]]], ids=["no-steps", "torn"])
def test_a_partial_log_is_plotted(lines):
    assert cli.main(["plot", str(copy_with(lines))]) == cli.main(["report", "run"]) == 0
    assert Path("run/dashboard.png").stat().st_size


def test_a_nan_step_and_its_finding_are_marked():
    figure = gb.plot(hostile_run(), "out.png")
    marks = {
        (line.get_marker(), line.get_linestyle()): list(line.get_xdata())
        for line in figure.axes[0].lines
    }
    assert marks["x", "None"] == [1] and marks["None", "--"] == [1, 1]
    assert any("dashed upright line is a finding" in text.get_text() for text in figure.texts)
    assert figure.axes[0].get_shared_x_axes().joined(figure.axes[0], figure.axes[-1])


def loss_panel(values, resume=None):
    log = Assembly({"parameters": [], "modules": [], "settings": {}})
    for step, value in enumerate(values):
        if step == resume:
            log.add({"type": "resume", "step": step})
        log.add(record_line(Record(step, {"loss": value}), "step", {}))
    return gb.plot(log.run(None)).axes[0]


def test_minus_infinity_is_crossed_below_and_a_resumption_is_drawn():
    lines = loss_panel([1.0, -np.inf, np.nan, 2.0], resume=3).lines
    crosses = [line.get_xydata().tolist() for line in lines if line.get_marker() == "x"]
    assert crosses == [[[2, 1]], [[1, 0]]]
    assert [2.5, 2.5] in [list(line.get_xdata()) for line in lines]


@pytest.mark.parametrize("ends", [(0, 1e3), (-1e4, 1e4), (-3, 1e30), (-1e60, 2), (-1e300, 1e300)])
def test_tick_labels_stay_apart_over_many_decades(ends):
    axes = loss_panel([1.0, 1.0, 1.0, *map(float, ends)])
    axes.figure.draw_without_rendering()
    boxes = [label.get_window_extent() for label in axes.get_yticklabels()]
    assert axes.get_yscale() == "symlog" and len(boxes) >= 3
    assert all(below.y1 <= above.y0 for below, above in itertools.pairwise(boxes))


def test_thinning_keeps_one_step_spikes():
    series = pd.Series(np.random.default_rng(0).random(100_000))
    series[[777, 55_555]] = 9, -9
    assert len(thinned(series)) <= MAX_POINTS and {777, 55_555} <= set(thinned(series).index)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_report_in_a_browser(tmp_path):
    page = gb.report(hostile_run())
    assert not re.search(r'(src|href)="(?!data:)', page.read_text())
    probe = """<script>
      const table = document.querySelector("table");
      const column = () => [...table.tBodies[0].rows].map(row => +row.cells[2].dataset.number);
      const seen = {text: document.body.innerText, before: column()};
      table.querySelectorAll("th")[2].click(); seen.down = column();
      table.querySelectorAll("th")[2].click(); seen.up = column();
      seen.strayImages = document.querySelectorAll("img:not([src^='data:'])").length;
      seen.overflows = document.documentElement.scrollWidth > innerWidth;
      document.body.textContent = "SEEN" + encodeURIComponent(JSON.stringify(seen)) + "SEEN";
    </script></body>"""
    page.write_text(page.read_text().replace("</body>", probe))
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--no-first-run",
        "--disable-component-update",
        "--window-size=500,800",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (os.getuid() == 0)
    dom = subprocess.run(
        ["chromium", *flags, "--dump-dom", page.absolute().as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    seen = json.loads(unquote(dom.split("SEEN")[1]))
    assert seen["up"] == sorted(seen["before"]) == seen["down"][::-1] != seen["before"]
    assert HOSTILE in seen["text"] and not seen["strayImages"]
    assert seen["text"].index("The data holds NaN") < seen["text"].index("Is it learning?")
    assert not seen["overflows"]


def test_export_keeps_text_as_text_and_nan_apart_from_missing():
    folder = str(hostile_run())
    assert cli.main(["export", folder, "-o", "tables"]) == 0
    cells = [
        c
        for path in Path("tables").iterdir()
        for row in csv.reader(path.read_text().splitlines())
        for c in row
    ]
    assert f"'{HOSTILE}" in cells and not any(cell.startswith("=") for cell in cells)
    last = list(csv.DictReader(Path("tables/scalars.csv").read_text().splitlines()))[1]
    assert (last["loss"], last["grad_variance"], last[f"'{HOSTILE}"]) == ("NaN", "", "-1.0")
    assert cli.main(["export", folder, "-o", "tables", "--format", "parquet"]) == 0
    last = pyarrow.parquet.read_table("tables/scalars.parquet").to_pylist()[1]
    assert np.isnan(last["loss"]) and last["grad_variance"] is None


def test_diagnose_json_and_its_exit_status(capsys):
    assert cli.main(["diagnose", str(FIXTURE), "--json"]) == 1
    assert json.loads(capsys.readouterr().out)[0]["cause"] == "nonfinite_input"
    assert cli.main(["diagnose", str(watch(zoo.mlp()).path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == []


def test_compare_names_where_runs_part(capsys):
    for name, later_rate in (("a", 0.1), ("b", 0.5)):
        torch.manual_seed(0)
        case = zoo.mlp()
        optimizer = torch.optim.SGD(case.model.parameters(), 0.1)
        with gb.Board(case.model, optimizer, log_dir=name, quantities=[q.GradNorm()]) as board:
            for step in range(12):
                optimizer.param_groups[0]["lr"] = 0.1 if step < 4 else later_rate
                optimizer.zero_grad()
                backpropagate(board, case.loss())
                optimizer.step()
    assert cli.main(["compare", "a", "b", "a"]) == 0
    printed = capsys.readouterr().out
    assert "part at step 4, in lr (0.1 against 0.5)" in printed and "agree on all 12" in printed
    assert Path("compare.png").exists()


def test_compare_marks_estimates():
    runs = [watch(zoo.mlp(), [q.HessianEigenvalues(max_iter=n)]) for n in (2, 60)]
    axes = overlay(runs, [], "compare.png").axes[-1]
    hollow = [list(line.get_ydata()) for line in axes.lines if line.get_mfc() == "white"]
    assert hollow == [runs[0].series("hessian_max_ev").tolist()]


def test_watch_draws_again_only_when_the_log_grows(monkeypatch, capsys):
    folder = watch(zoo.mlp(), "light").path
    events = [lambda: None, lambda: (folder / "steps.jsonl").write_bytes(LINES[0][:9])]

    def sleep(_):
        if not events:
            raise KeyboardInterrupt
        events.pop()()

    monkeypatch.setattr(cli.commands.time, "sleep", sleep)
    assert cli.main(["plot", str(folder), "--watch"]) == 130
    assert len(capsys.readouterr().out.splitlines()) == 2


@pytest.mark.parametrize("command", ["plot", "diagnose", "report", "export"])
@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("missing", "does not exist"),
        ("empty", "is empty"),
        ("foreign/run.json", "not written by"),
        ("notes.txt", "is a file"),
    ],
)
def test_what_is_not_a_run_gets_one_line(command, path, cause, capsys):
    for folder in ("empty", "foreign"):
        Path(folder).mkdir()
    for file in ("foreign/run.json", "notes.txt"):
        Path(file).write_text("{}")
    assert cli.main([command, path]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_notebooks_get_escaped_html_and_a_picture():
    run = gb.load(hostile_run())
    for shown in (run, gb.diagnose(run)[0]):
        assert "&lt;img" in shown._repr_html_() and "<img" not in shown._repr_html_()
    assert gb.plot(watch(zoo.mlp(), "light"))._repr_png_().startswith(b"\x89PNG")
