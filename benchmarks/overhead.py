"""Step time and peak memory as ratios to a plain step, for gaugeboard and its peers."""

import gc
import statistics
import sys

import pandas as pd
import peers
import torch
from tables import show
from workloads import (
    board_for,
    from_command_line,
    peak_memory,
    ratios_in_turns,
    stepper,
    with_spread,
)

import gaugeboard as gb
from gaugeboard import quantities as q

LIGHT, TENTH, RAREST = "`light`", "`standard`, each 10th step", "`standard`, each 500th step"
NORMS = "Variance, SNR, noise scale"


def standard_with(longest_interval):
    """Those of the standard preset's gauges that are due this often, on every step."""
    gauges = [gauge for gauge in q.preset("standard") if gauge.every <= longest_interval]
    for gauge in gauges:
        gauge.offset, gauge.every = int(gauge.every == 500), 1  # no curvature while warming up
    return gauges


def settings():
    tests = (q.MeanGSNR, q.NormTest, q.InnerTest, q.OrthoTest, q.GradNorm, q.ExampleGradients)
    norms = (q.GradVariance, q.GradSNR, q.NoiseScale)
    return {
        "Plain against plain": None,
        "Attached, nothing due": [],
        LIGHT: "light",
        NORMS: [kind() for kind in norms],
        "Those, GSNR, the tests, examples": [kind() for kind in (*norms, *tests)],
        TENTH: standard_with(10),
    }


def loop_variances(model, batch):
    size, sums = len(batch["labels"]), {name: 0 for name, _ in model.named_parameters()}
    for n in range(size):
        loss = model(**{key: value[n : n + 1] for key, value in batch.items()}).loss
        for name, grad in zip(
            sums, torch.autograd.grad(loss, list(model.parameters())), strict=True
        ):
            sums[name] += grad.double().square().sum()
    means = torch.autograd.grad(model(**batch).loss, list(model.parameters()))
    return pd.Series(
        {
            n: float(s - size * g.double().square().sum()) / (size - 1)
            for (n, s), g in zip(sums.items(), means, strict=True)
        }
    )


def answer(found, expected):
    wrong = ~((pd.Series(found).map(float) / expected - 1).abs() < 1e-3)
    return f"wrong in {wrong.sum()} of {len(wrong)} tensors" if wrong.any() else "equals the loop"


def without_dropout(model):
    """Opacus only works in training mode."""
    for module in model.modules():
        for field in ("p", "dropout"):
            if isinstance(getattr(module, field, None), float):
                setattr(module, field, 0.0)
    return model


def measure(workload, rounds):
    plain, plain_memory = stepper(workload), peak_memory(stepper, workload)
    rows, medians = {}, {}

    def add(make, arguments, rounds):
        others = {name: make(workload, argument) for name, argument in arguments.items()}
        times = ratios_in_turns(plain, others, rounds)
        del others
        gc.collect()
        for name, ratios in times.items():
            medians[name] = statistics.median(ratios)
            fresh = {**arguments, **settings()}[name]  # gauges that have not been used
            memory = 1 if fresh is None else peak_memory(make, workload, fresh) / plain_memory
            rows[name] = {"Time": with_spread(ratios), "Peak memory": f"{memory:.2f}"}
            print(name, rows[name], file=sys.stderr)

    add(stepper, settings(), rounds)
    few = max(1, rounds // 8)
    ratios = ratios_in_turns(plain, {RAREST: stepper(workload, standard_with(500))}, few)[RAREST]
    memory = f"{peak_memory(stepper, workload, standard_with(500)) / plain_memory:.2f}"
    average = (450 * medians[LIGHT] + 49 * medians[TENTH] + statistics.median(ratios)) / 500
    rows[RAREST] = {"Time": with_spread(ratios), "Peak memory": memory}
    rows["`standard`, over 500 steps"] = {"Time": f"{average:.2f}", "Peak memory": memory}

    model, batch = without_dropout(workload.model()), workload.batch()
    expected = loop_variances(model, batch)
    with board_for(model, None, [q.GradVariance()]) as board, board(loss := model(**batch).loss):
        loss.backward()
    rows[NORMS]["Answer"] = answer(
        gb.load(board.log_dir).per_layer("grad_variance").loc[0], expected
    )
    for name, peer in peers.PEERS.items():
        try:
            verdict = answer(peer(without_dropout(workload.model()))(batch), expected)
        except Exception as error:
            rows[name] = {"Answer": f"refused: {str(error).splitlines()[0][:90]}"}
        else:
            add(peers.stepper, {name: name}, 2 * few)
            rows[name]["Answer"] = verdict
    show([{str(workload): name, **row} for name, row in rows.items()])
    print(f"A plain step peaks at {plain_memory / 2**30:.2f} GiB.\n", flush=True)


if __name__ == "__main__":
    workloads, rounds = from_command_line(__doc__, rounds=20)
    for workload in workloads:
        measure(workload, rounds)
