"""Step time and peak memory as ratios to a plain step, for gaugeboard and its peers."""

import argparse
import statistics

import pandas as pd
import peers
import torch
from tables import show
from workloads import GPT2, T5, board_for, peak_memory, ratios_in_turns, stepper, with_spread

import gaugeboard as gb
from gaugeboard import quantities as q


def standard_with(longest_interval):
    """Those of the standard preset's gauges that are due this often, on every step."""
    gauges = [gauge for gauge in q.preset("standard") if gauge.every <= longest_interval]
    for gauge in gauges:
        gauge.every = 1
    return gauges


def settings():
    norms = [q.GradVariance(), q.GradSNR(), q.NoiseScale()]
    tests = [*norms, q.MeanGSNR(), q.NormTest(), q.InnerTest(), q.OrthoTest()]
    return {
        "Plain against plain": None,
        "Attached, nothing due": [],
        "`light`": "light",
        "Variance, SNR, noise scale": norms,
        "Those, GSNR and the tests": tests,
        "Those, `GradNorm` and `ExampleGradients`": [*tests, q.GradNorm(), q.ExampleGradients()],
        "`standard`, each 10th step": standard_with(10),
        "`standard`, each 500th step": standard_with(500),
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


def measure(workload, pairs):
    plain, plain_memory = stepper(workload), peak_memory(stepper, workload)
    rows, medians = [], {}

    def add(name, make, argument, pairs, **more):
        ratios = ratios_in_turns(plain, make(workload, argument), pairs)
        medians[name] = statistics.median(ratios)
        memory = peak_memory(make, workload, argument) / plain_memory
        rows.append(
            {
                str(workload): name,
                "Time": with_spread(ratios),
                "Peak memory": f"{memory:.2f}",
                **more,
            }
        )

    model, batch = without_dropout(workload.model()), workload.batch()
    expected = loop_variances(model, batch)
    with board_for(model, None, [q.GradVariance()]) as board, board(loss := model(**batch).loss):
        loss.backward()
    ours = answer(gb.load(board.log_dir).per_layer("grad_variance").loc[0], expected)
    for name, quantities in settings().items():
        more = {"Answer": ours} if name.startswith("Variance") else {}
        add(name, stepper, quantities, 2 if "500th" in name else pairs, **more)
    kinds = {"`light`": 450, "`standard`, each 10th step": 49, "`standard`, each 500th step": 1}
    average = sum(medians[name] * count for name, count in kinds.items()) / 500
    rows.append(
        {**rows[-1], str(workload): "`standard`, over its 500 steps", "Time": f"{average:.2f}"}
    )
    for name, peer in peers.PEERS.items():
        try:
            verdict = answer(peer(without_dropout(workload.model()))(batch), expected)
        except Exception as error:
            rows.append(
                {str(workload): name, "Answer": f"refused: {str(error).splitlines()[0][:70]}"}
            )
        else:
            add(name, peers.stepper, name, max(2, pairs // 4), Answer=verdict)
    show(rows)
    print(f"A plain step peaks at {plain_memory / 2**30:.2f} GiB.\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=16)
    for workload in (T5, GPT2):
        measure(workload, parser.parse_args().pairs)
