"""10,000 steps of a tiny model; and reading a 100,000-step log with t5-small's layers."""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from contextlib import nullcontext
from pathlib import Path

import torch
from tables import show
from workloads import T5, board_for, in_new_process, resident, seconds

ENVIRONMENT = dict(os.environ)  # before the allocator is told anything
READ = """
import re, sys, time, gaugeboard as gb
start = time.perf_counter()
run = gb.load(sys.argv[1])
run.scalars, run.examples, run.per_layer("grad_norm")
loaded = time.perf_counter()
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
gb.plot(run, sys.argv[2])
print(loaded - start, int(peak) / 2**20, time.perf_counter() - loaded)
"""


def flatness():
    torch.set_num_threads(1)
    models = [
        torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 4))
        for _ in range(2)
    ]
    optimizers = [torch.optim.AdamW(model.parameters()) for model in models]
    board = board_for(models[0], optimizers[0], "standard")

    def step(n):
        x = torch.randn(8, 8)
        loss = torch.nn.functional.cross_entropy(models[n](x), x[:, :4].argmax(1))
        with board(loss) if n == 0 else nullcontext():
            loss.backward()
        optimizers[n].step()
        optimizers[n].zero_grad()

    rows = []
    for end in range(2000, 10_001, 2000):
        times = [[seconds(lambda n=n: step(n)) for n in (0, 1)] for _ in range(2000)]
        watched, plain = (statistics.mean(column) for column in zip(*times, strict=True))
        rows.append(
            {
                "Steps up to": end,
                "Time over plain": f"{watched / plain:.1f}",
                "Memory": f"{resident('VmRSS') / 2**20:.1f} MiB",
            }
        )
    return rows


def real_steps():
    """Twenty real steps, whose lines the long logs repeat."""
    model, batch = T5.model(), T5._replace(source=32, target=8).batch()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-6)
    with board_for(model, optimizer, "standard") as board:
        for _ in range(20):
            with board(loss := model(**batch).loss):
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return board.log_dir


def lengthen(source, folder, steps):
    lines = [json.loads(line) for line in (source / "steps.jsonl").read_text().splitlines()]
    folder.mkdir()
    shutil.copy(source / "run.json", folder)
    with open(folder / "steps.jsonl", "w") as file:
        for step in range(steps):
            model_step = step % 10 + (10 if step % 500 >= 10 else 0)
            for line in (x for x in lines if x["step"] == model_step and x["type"] != "event"):
                line = {**line, "step": step}
                if step == steps // 3:  # one spike, to look for in the picture
                    line["scalars"] = {**line["scalars"], "loss": 20.0}
                file.write(json.dumps(line, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    show(in_new_process(flatness))
    source, rows = real_steps(), []
    for steps in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "long")
            lengthen(source, folder, steps)
            command = [sys.executable, "-c", READ, folder, f"runs/long-{steps}.png"]
            load, memory, plot = map(
                float, subprocess.check_output(command, env=ENVIRONMENT).split()
            )
            size = (folder / "steps.jsonl").stat().st_size / 1e6
        rows.append(
            {
                "Steps": steps,
                "On disk": f"{size:.0f} MB",
                "Load": f"{load:.1f} s",
                "Memory": f"{memory:.2f} GiB",
                "Plot": f"{plot:.1f} s",
            }
        )
    show(rows)
