"""Whole runs of a preset, first step and all: at its own cadence, or with `--budget`."""

import argparse
import sys
from collections import Counter

from tables import show
from workloads import EXPERTS, GPT2, T5, Workload, seconds, stepper, whole_run

import gaugeboard as gb
from gaugeboard.log.facts import ObserverTimes, Overhead

WORKLOADS = {
    "t5": T5,
    "gpt2": GPT2,
    "lora": GPT2._replace(lora=True),
    "experts": Workload(EXPERTS, size=4),
    "t5-base": Workload("google/flan-t5-base", 16, 512, 128, bf16=True),  # these two are for a GPU
    "gpt2-long": Workload("openai-community/gpt2", 16, 1024, bf16=True),
}
COUNTED = {"Noise": "grad_variance", "Rate": "critical_rate", "Curvature": "hessian_max_ev"}


def costliest(run):
    return Counter(run.facts_of(ObserverTimes)[-1].seconds).most_common(8)


def measure(workload, preset, steps, budget):
    watched, plain = stepper(workload, preset, budget=budget), stepper(workload)
    ratio = whole_run(plain, watched, steps, every=2 if budget else 10)
    run = gb.load(watched.board.log_dir)
    logged = run.facts_of(Overhead)[-1]
    print({name: round(s, 1) for name, s in costliest(run)}, file=sys.stderr)
    return {
        f"{steps} steps": workload,
        "A plain step": f"{1e3 * seconds(plain):.0f} ms",
        "Time": ratio,
        "By its own clock": f"{logged.wall / (logged.wall - logged.seconds):.3f}",
        "Incidents": (run.events["kind"] == "incident").sum(),
        **{f"{name} readings": len(run.series(metric)) for name, metric in COUNTED.items()},
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--budget", type=float)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--quantities", default="standard")
    parser.add_argument("--random-weights", action="store_true", help="download no weights")
    args = parser.parse_args()
    options = {"device": args.device, "random_weights": args.random_weights}
    chosen = [WORKLOADS[name]._replace(**options) for name in args.workloads]
    for workload in chosen:
        show([measure(workload, args.quantities, args.steps, args.budget)])
