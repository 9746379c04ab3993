"""Does training again without the listed rows improve the held-out score?

Each seed spoils other rows. Its two trainings have the same start, settings and number of epochs.
One pair differs by chance too, so the change is given with its standard error over the seeds.
"""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
from dirty_data import TASKS, planted
from dirty_training import dirty_run, held_out_scores, hush, kept, train
from tables import show

import gaugeboard as gb

STYLES = {"accuracy": (".1%", -1), "loss": (".3f", 1)}  # the format, and which way is worse


def without_the_listed(task, seed, folder):
    found = gb.suspects(folder / "dirty")
    listed = set(found.loc[found["reason"] != "", "id"])
    rest = [row for index, row in enumerate(planted(task, seed)[0]) if index not in listed]
    return held_out_scores(task, train(task, rest, seed))


def compared(name, seeds, logs):
    task, before, after = TASKS[name](), [], []
    for seed in seeds:
        folder = logs / f"{name}-{seed}"
        before.append(dirty_run(task, seed, folder)["held out"])
        after.append(kept(folder / "again.json", partial(without_the_listed, task, seed, folder)))
    before, after = pd.DataFrame(before), pd.DataFrame(after)
    for score, change in (after - before).items():
        style, worse = STYLES[score]
        yield {
            "Task": name,
            "Held out": f"{score} on {len(task.held_out):,} rows",
            "All rows": f"{before[score].mean():{style}}",
            "Without the listed": f"{after[score].mean():{style}}",
            "Change": f"{change.mean():+{style}} ± {change.sem():{style}}",
            "Better in": f"{(worse * change < 0).sum()} of {len(seeds)}",
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--logs", type=Path, default=Path("runs/suspects"))
    args = parser.parse_args()
    hush()
    show([row for name in args.tasks for row in compared(name, args.seeds, args.logs)])


if __name__ == "__main__":
    main()
