"""The commands that read a log."""

import csv
import json
from pathlib import Path

import numpy as np
import pyarrow.parquet
import pytest
import zoo
from made_logs import HOSTILE, hostile_run
from oracles import watch
from test_log import FIXTURE, LINES

from gaugeboard import cli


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


def test_watch_draws_again_only_when_the_log_grows(monkeypatch, capsys):
    folder = watch(zoo.mlp(), "light").path
    events = [lambda: None, lambda: (folder / "steps.jsonl").write_bytes(LINES[0][:9])]

    def sleep(_):
        if not events:
            raise KeyboardInterrupt
        events.pop()()

    monkeypatch.setattr(cli.actions.time, "sleep", sleep)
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
