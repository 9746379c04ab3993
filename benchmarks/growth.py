"""How the cost grows with the length and the model, in time and in peak memory."""

import gc
import sys

from overhead import standard_with
from tables import show
from workloads import T5, Workload, peak_memory, ratios_in_turns, stepper, with_spread

from gaugeboard import quantities as q

ROUNDS = 3
WORKLOADS = [
    T5._replace(size=2),
    T5._replace(size=2, source=1280, target=320),
    Workload("google/flan-t5-base"),
]


def gauges():
    return {
        "Variance": [q.GradVariance()],
        "GSNR, tests, attention": [q.MeanGSNR(), q.InnerTest(), q.AttentionHealth()],
    }


if __name__ == "__main__":
    rows = []
    for workload in WORKLOADS:
        memory = peak_memory(stepper, workload)
        row = {"Workload": workload, "Plain step": f"{memory / 2**20:.0f} MiB"}
        others = {name: stepper(workload, quantities) for name, quantities in gauges().items()}
        times = ratios_in_turns(stepper(workload), others, ROUNDS)
        del others
        gc.collect()
        for name, quantities in gauges().items():
            extra = peak_memory(stepper, workload, quantities) - memory
            row[name] = f"{with_spread(times[name])}, {extra / 2**20:+.0f} MiB"
        row["`standard`, all due"] = (
            f"{peak_memory(stepper, workload, standard_with(500)) / memory:.2f}"
        )
        rows.append(row)
        print(row, file=sys.stderr)
    show(rows)
