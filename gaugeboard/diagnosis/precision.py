"""Causes that lie in the range of fp16."""

from collections.abc import Iterator

import numpy as np

from ..log.run import Run
from .finding import Finding
from .signals import finite, first, in_fp16, layers, typical_layer

# Pretrained t5-small trains in fp16 with little more than one bit to spare.
HEADROOM_BITS = 0.5
UNDERFLOW_SHARE = 0.1


def overflow_advice(run: Run) -> str:
    if "t5" in str(run.info.get("model", {}).get("type", "")):
        return (
            "Train in bf16, or rescale the checkpoint, which leaves its outputs as they are: "
            "gaugeboard repair MODEL NEW_FOLDER. A GradScaler does not help with activations."
        )
    return (
        "Train in bf16, or run that module in float32 with gaugeboard.precision.keep_in_float32. "
        "A GradScaler does not help with activations."
    )


def fp16_headroom(run: Run) -> Iterator[Finding]:
    bits = finite(run.series("fp16_headroom"))
    step = first(bits < (1 if in_fp16(run) else HEADROOM_BITS))
    if step is None:
        return
    modules = layers(run, "fp16_headroom")
    where = str(finite(modules.loc[step]).idxmin()) if step in modules.index else None
    evidence = f"Its output reaches {65504 * np.exp2(-bits[step]):.3g}, and fp16 ends at 65504."
    if not in_fp16(run):
        evidence += " This run is not in fp16, and is unharmed. One in fp16 would be at risk."
    yield Finding("fp16_headroom", "warning", step, evidence, overflow_advice(run), where)


def gradient_underflow(run: Run) -> Iterator[Finding]:
    share = typical_layer(run, "grad_underflow")
    step = first(share > UNDERFLOW_SHARE) if in_fp16(run) else None
    if step is None:
        return
    scale = run.series("loss_scale").get(step)
    evidence = (
        f"In the typical layer, {share[step]:.0%} of the non-zero activation gradients are too "
        "small for fp16"
    )
    evidence += f" at a loss scale of {scale:g}." if scale else ", and no loss scale was seen."
    advice = "Use a GradScaler with a higher scale, and pass it as scaler=; or train in bf16."
    where = str(run.per_layer("grad_underflow").loc[step].idxmax())
    yield Finding("gradient_underflow", "warning", step, evidence, advice, where)
