"""What a gauge can ask to have prepared."""

from enum import Enum, auto

from .capture.attention import AttentionLogits
from .capture.watchers import Activations, Logits, Underflow, Watcher


class Need(Enum):
    """Gauges that are due together share what they need."""

    GRAD_NORM = auto()  # step.grad_sq_norm, step.grad_sq_norms; always there
    EXAMPLE_NORMS = auto()  # step.example_sq_norms, step.examples
    EXAMPLE_DOTS = auto()  # step.examples.dots
    GSNR = auto()  # step.examples.gsnr(eps), for the quantity's `gsnr_epsilon`
    SECOND_MOMENTS = auto()  # step.examples.second_moment(name); a copy of the weights' size
    REPLAY = auto()  # step.examples.projections, .visit, .weighted_sq_norm
    HESSIAN = auto()  # see CurvatureQuantity
    ACTIVATIONS = auto()
    ATTENTION = auto()
    LOGITS = auto()
    UNDERFLOW = auto()


PER_EXAMPLE = frozenset(
    {Need.EXAMPLE_NORMS, Need.EXAMPLE_DOTS, Need.GSNR, Need.SECOND_MOMENTS, Need.REPLAY}
)

WATCHERS: dict[Need, type[Watcher]] = {
    Need.ACTIVATIONS: Activations,
    Need.ATTENTION: AttentionLogits,
    Need.LOGITS: Logits,
    Need.UNDERFLOW: Underflow,
}
