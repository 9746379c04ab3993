"""How the cost grows with the batch, the length and the model; and the full preset's memory."""

import gc
import sys

from tables import show
from workloads import T5, Workload, peak_memory, ratios_in_turns, stepper, with_spread

from gaugeboard import quantities as q

ROUNDS = 5
SHORT = T5._replace(size=4, source=64, target=16)
WORKLOADS = [
    T5,
    T5._replace(size=80),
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
        rows.append(row)
        print(row, file=sys.stderr)
    show(rows)
    # Two steps, since each gauge of the preset is due on step 0 or 1. The board is strict.
    print(f"`full` on {SHORT} peaks at {peak_memory(stepper, SHORT, 'full') / 2**30:.2f} GiB.")
