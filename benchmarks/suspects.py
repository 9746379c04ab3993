"""Spoils a tenth of a real dataset's targets, and asks how well one watched training finds them.

The scores and thresholds were chosen on seed 0. A task that has been run is only scored again.
"""

import argparse
import json
import shutil
import time
import warnings
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import transformers as tf
from dirty_data import TASKS, planted
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold
from tables import show
from torch.utils.data import DataLoader

import gaugeboard as gb
from gaugeboard.log.visits import read_visits

WORDS = {"mislabelled": "mislabelled", "swapped": "does not belong", "garbled": "garbled"}


def train(task, rows, seed, log=None):
    """With `log`, a copy of it is kept as the first epoch ends."""
    torch.manual_seed(seed)
    model = task.model().train()
    loader = gb.indexed(DataLoader(rows, task.batch_size, True, collate_fn=task.collate))
    optimizer = torch.optim.AdamW(model.parameters(), task.rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, task.epochs * len(loader))
    board = log and gb.Board(model, optimizer, log_dir=log, tokenizer=task.tokenizer)
    for epoch in range(task.epochs):
        for batch in loader:
            loss = model(**batch)["loss"]
            with board(loss) if board else nullcontext():
                loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
        if log and epoch == 0:
            shutil.copytree(log, f"{log}, one epoch")
    if board:
        board.close()
    return model.eval()


@torch.no_grad()
def probabilities(task, model, rows):
    batches = DataLoader(rows, 32, collate_fn=task.collate)
    return torch.cat([model(**batch)["logits"].softmax(1) for batch in batches]).numpy()


@torch.no_grad()
def held_out_score(task, model):
    if task.classes:
        guesses = probabilities(task, model, task.held_out).argmax(1)
        return f"{np.mean(guesses == [label for _, label in task.held_out]):.1%}"
    batches = DataLoader(task.held_out, 20, collate_fn=task.collate)
    return f"{np.mean([model(**batch).loss.item() for batch in batches]):.3f} nats"


def by_cleanlab(task, rows, seed):
    from cleanlab.rank import get_label_quality_scores

    predicted = np.zeros((len(rows), task.classes))
    for inside, outside in KFold(5, shuffle=True, random_state=seed).split(rows):
        model = train(task, [rows[n] for n in inside], seed)
        predicted[outside] = probabilities(task, model, [rows[n] for n in outside])
    return (-get_label_quality_scores(np.array([label for _, label in rows]), predicted)).tolist()


def timed(function, *args):
    """In seconds of processor time, which other work on the machine disturbs less."""
    start = time.process_time()
    return function(*args), time.process_time() - start


def experiment(name, seed, folder):
    task = TASKS[name]()
    rows, faults = planted(task, seed)
    model, seconds = timed(train, task, rows, seed, folder / "dirty")
    results = {"faults": faults, "seconds": seconds, "before": held_out_score(task, model)}
    train(task, task.rows, seed, folder / "clean")
    if task.classes:
        results["cleanlab"], results["cleanlab seconds"] = timed(by_cleanlab, task, rows, seed)
    return results


def without_the_listed(name, seed, folder, results):
    found = gb.suspects(folder / "dirty")
    listed = sorted(found.loc[found["reason"] != "", "id"])
    if results.get("dropped") == listed:
        return results
    task = TASKS[name]()
    rest = [row for index, row in enumerate(planted(task, seed)[0]) if index not in listed]
    return results | {"dropped": listed, "after": held_out_score(task, train(task, rest, seed))}


def quality(scores, faults):
    """AUROC, and the precision of as many top rows as were spoiled."""
    is_bad = scores.index.isin(faults)
    top = is_bad[np.argsort(-scores.to_numpy(), kind="stable")[: is_bad.sum()]]
    return f"{roc_auc_score(is_bad, scores):.3f} / {top.mean():.0%}"


def last_losses(log):
    visits = read_visits(log)
    return visits.table.groupby("example")["loss"].last().rename(visits.ids.__getitem__)


def verdict(log):
    found = [finding.severity for finding in gb.diagnose(log) if finding.cause == "noisy_labels"]
    events = gb.load(log).events
    live = ((events["kind"] == "finding") & (events["where"] == "noisy_labels")).any()
    return found[0] if found else "only live" if live else "none"


def gradient_scores(log, faults):
    """On the examples whose gradient was measured: AUROC alone, and added to the score."""
    measured = gb.load(log).examples.dropna(subset="grad_norm")
    measured["grad_norm"] /= measured.groupby("step")["grad_norm"].transform("median")
    means = measured.groupby("id")[["grad_norm", "cosine"]].mean().fillna(0) * [1, -1]
    ranks, own = means.rank(), gb.suspects(log).set_index("id")["score"][means.index].rank()
    is_bad = means.index.isin(faults)
    return {"Score": f"{roc_auc_score(is_bad, own):.3f}"} | {
        title: f"{roc_auc_score(is_bad, ranks[name]):.3f} / "
        f"{roc_auc_score(is_bad, 3 * own + ranks[name]):.3f}"
        for name, title in (("grad_norm", "Gradient norm"), ("cosine", "Disagreement"))
    }


def scored(folder, results):
    faults, log = {int(n): fault for n, fault in results["faults"].items()}, folder / "dirty"
    ranking = {}
    for title, path in (("One epoch", folder / "dirty, one epoch"), ("All epochs", log)):
        found, seconds = timed(gb.suspects, path)
        ranking[title] = quality(found.set_index("id")["score"], faults)
        ranking[f"{title}, last loss"] = quality(last_losses(path), faults)
    ranking["Training, and ranking"] = f"{results['seconds']:.0f} s, {seconds:.2f} s"
    if "cleanlab" in results:
        ranking["cleanlab"] = quality(pd.Series(results["cleanlab"]), faults)
        ranking["Its time"] = f"{results['cleanlab seconds']:.0f} s"
    listed = found[found["reason"] != ""]
    bad = listed[listed["id"].isin(faults)]
    right = sum(WORDS[faults[row.id]] in row.reason for row in bad.itertuples())
    use = {
        "Finding": verdict(log),
        "Listed": len(listed),
        "Spoiled": f"{len(bad)} of {len(faults)}",
        "Right reason": right,
        "Held out": results["before"],
        "Without them": results["after"],
        "Clean: finding": verdict(folder / "clean"),
        "Clean: listed": (gb.suspects(folder / "clean")["reason"] != "").sum(),
    }
    return ranking, use, gradient_scores(log, faults)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--logs", type=Path, default=Path("runs/suspects"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    tf.logging.set_verbosity_error()
    tf.logging.disable_progress_bar()
    tables = [[], [], []]
    for name in args.tasks:
        folder = args.logs / f"{name}-{args.seed}"
        if not (saved := folder / "results.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            saved.write_text(json.dumps(experiment(name, args.seed, folder)))
        results = without_the_listed(name, args.seed, folder, json.loads(saved.read_text()))
        saved.write_text(json.dumps(results))
        for table, row in zip(tables, scored(folder, results), strict=True):
            table.append({"Task": name, **row})
    for table in tables:
        show(table)


if __name__ == "__main__":
    main()
