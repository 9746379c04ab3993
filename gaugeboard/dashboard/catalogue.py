"""Which panels there are, under the question that each helps to answer."""

from ..log.run import Run
from .names import clipped
from .panels import ExampleCloud, HeatMap, Histogram, JointHistogram, Lines, Panel, Sharpness

_LEARNING: list[Panel] = [
    Lines(
        "Loss",
        "It should fall. Crosses along the top are steps where it was not finite.",
        {"loss": "training", "eval_loss": "evaluation", "val_loss": "validation"},
    ),
    Lines(
        "Gradient norm",
        "Before clipping. A spike often comes just before the loss's.",
        {"grad_norm": ""},
    ),
    Lines("Learning rate", "That of the first parameter group.", {"lr": ""}),
    Lines(
        "Update, as a share of the weights",
        "About 1e-3 is usual from scratch, and less in fine-tuning.",
        {"update_ratio": ""},
    ),
    Lines(
        "Size of the weights",
        "Steady growth without weight decay is normal; a jump is not.",
        {"param_norm": ""},
    ),
    Lines(
        "How far the weights move",
        "A flat distance with large updates is a walk on the spot.",
        {"distance": "from the start", "update_size": "in one step"},
    ),
    Lines(
        "Where the step lands (alpha)",
        "−1 has not left the start, 0 is the minimum, and past +1 the loss rises.",
        {"alpha": "alpha"},
        {1: "far wall"},
    ),
    HeatMap(
        "Gradient norm by layer", "Look for a layer that lights up before the others.", "grad_norm"
    ),
    HeatMap(
        "Update share by layer", "A layer far above the rest is being thrown about.", "update_ratio"
    ),
]

_NOISE: list[Panel] = [
    Lines(
        "Gradient variance",
        "How much the examples' gradients differ from their mean.",
        {"grad_variance": ""},
    ),
    Lines(
        "Signal-to-noise ratio",
        "Near 1 / batch size, the batch's gradient is all noise.",
        {"grad_snr": "whole gradient", "mean_gsnr": "mean coordinate"},
    ),
    Lines(
        "Batch size that would pay",
        "Below the noise scale, a larger batch speeds training up.",
        {"noise_scale": "noise scale", "cabs": "CABS", "batch_size": "in use"},
    ),
    Lines(
        "Noise around the gradient",
        "Near 1, the noise in the batch's gradient is as large as that gradient.",
        {"norm_test": "all of it", "inner_test": "along it", "ortho_test": "across it"},
    ),
    ExampleCloud(
        "Each example's gradient norm",
        "A dot far above the rest is an example to read.",
        "grad_norm",
    ),
    ExampleCloud(
        "Each example's cosine with the rest",
        "Examples below zero pull against their batch.",
        "cosine",
    ),
    Lines(
        "Evidence for stopping",
        "Above zero, the gradient cannot be told from noise.",
        {"early_stopping": "criterion"},
        {0: "only noise"},
    ),
    Lines(
        "Per-example clipping",
        "What DP-SGD would clip, and how much of the direction it would keep.",
        {"clipped_share": "share clipped", "clipping_cosine": "cosine"},
    ),
    HeatMap("Gradient variance by layer", "Where the examples disagree most.", "grad_variance"),
    HeatMap(
        "Signal-to-noise by layer",
        "Bright layers have a direction that the examples agree on.",
        "grad_snr",
    ),
    Histogram(
        "Gradient elements",
        "A band that widens is growing; one that narrows to zero is vanishing.",
        "grad_hist_1d",
    ),
    JointHistogram(
        "Gradients against weights",
        "Large gradients on small weights make large relative steps.",
        "grad_hist_2d",
    ),
]

_SHARPNESS: list[Panel] = [
    Lines(
        "Hessian eigenvalues",
        "A rising largest value means a narrowing valley. The smallest is often negative.",
        {
            "hessian_max_ev": "largest",
            "hessian_ev_2": "second",
            "hessian_ev_3": "third",
            "hessian_min_ev": "smallest",
        },
    ),
    Sharpness(
        "Sharpness, as the optimizer sees it",
        "Near the stability limit is normal. Far above it, lower the learning rate.",
        {"adaptive_sharpness": "sharpness"},
    ),
    Lines(
        "Hessian trace",
        "The sum of the curvatures in all directions.",
        {"hessian_trace": "trace", "hessian_trace_stderr": "standard error"},
    ),
    Lines(
        "Noise over curvature (TIC)",
        "A rising value hints at a growing generalisation gap.",
        {"tic_trace": "by traces", "tic_diag": "by diagonals"},
    ),
    Lines(
        "Gradient over Adam's memory of it",
        "Well above 1, the second moment is out of date and a spike may follow.",
        {"adam_rms_ratio": "ratio"},
        {1: "as expected"},
    ),
    Lines(
        "Share of steps set by Adam's epsilon",
        "If it is large where there are gradients, lower eps.",
        {"adam_eps_share": "all coordinates", "adam_eps_share_active": "those with gradients"},
    ),
    HeatMap(
        "Where the sharpest direction lies",
        "Each parameter's share of the top eigenvector.",
        "hessian_top_share",
        log=False,
    ),
]

_OVERFLOW: list[Panel] = [
    Lines(
        "fp16 headroom, in bits",
        "Each bit is a factor of two to spare. At zero, fp16 overflows.",
        {"fp16_headroom": "headroom"},
        {0: "overflow"},
    ),
    Lines(
        "Largest attention logit",
        "Steady growth towards 1e3 and beyond comes before a divergence.",
        {"attention_logit_max": ""},
    ),
    Lines(
        "Attention entropy, in nats",
        "Near zero, each position attends to one other alone.",
        {"attention_entropy": ""},
    ),
    Lines(
        "Output logits",
        "A logsumexp that drifts away calls for a z-loss.",
        {"output_log_z": "mean logsumexp", "output_logit_max": "largest"},
    ),
    Lines(
        "Share of gradients that fp16 would lose",
        "In an fp16 run, a large share calls for a higher loss scale.",
        {"grad_underflow": ""},
    ),
    Lines(
        "Loss scale",
        "It halves on each overflow. A scale that keeps falling has another cause.",
        {"loss_scale": ""},
    ),
    HeatMap("Largest activation by module", "fp16 ends at 65504.", "activation_max"),
    HeatMap(
        "fp16 headroom by module",
        "The brightest module will overflow first.",
        "fp16_headroom",
        low_is_bad=True,
        log=False,
    ),
    HeatMap(
        "Largest attention logit by layer",
        "Growth usually begins in one layer.",
        "attention_logit_max",
    ),
    HeatMap(
        "Attention entropy by layer",
        "A layer that turns bright has collapsed.",
        "attention_entropy",
        low_is_bad=True,
        log=False,
    ),
]

QUESTIONS: dict[str, list[Panel]] = {
    "Is it learning?": _LEARNING,
    "How noisy?": _NOISE,
    "How sharp?": _SHARPNESS,
    "Will it overflow?": _OVERFLOW,
}

# These are in the log for the diagnosis and for scripts.
_BOOKKEEPING = {
    "activation_max", "chance_loss", "coverage", "curvature_examples", "fp16", "hessian_products",
    "hessian_residual", "hessian_top_share", "loss_factor", "mean_loss", "micro_batches",
    "stability_ratio", "step_time", "tokens",
}  # fmt: skip
MAX_OWN_PANELS = 24


def sections(run: Run) -> dict[str, list[Panel]]:
    """The panels that this run has data for. Metrics that we do not know get one each."""
    every = [panel for panels in QUESTIONS.values() for panel in panels]
    known = _BOOKKEEPING.union(*(panel.metrics for panel in every if isinstance(panel, Lines)))
    own: list[Panel] = [
        Lines(clipped(metric, 36), "Logged by your code or your own gauge.", {metric: ""})
        for metric in run.scalars
        if metric not in known
    ]
    found = {
        question: [panel for panel in panels if panel.has_data(run)]
        for question, panels in {**QUESTIONS, "Your own numbers": own[:MAX_OWN_PANELS]}.items()
    }
    return {question: panels for question, panels in found.items() if panels}
