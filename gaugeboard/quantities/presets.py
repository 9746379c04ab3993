"""The three presets."""

from collections.abc import Iterable

from ..errors import UsageError
from . import noise
from .base import Quantity
from .curvature import AdaptiveSharpness, HessianEigenvalues, HessianTrace, TICDiag, TICTrace
from .examples import Clipping, ExampleGradients
from .health import ActivationRange, AttentionHealth, GradUnderflow, OutputLogits
from .histograms import GradHist1d, GradHist2d
from .steps import AdamState, Alpha, Distance, ParamNorm, UpdateSize

_NOISE = (
    noise.GradVariance,
    noise.GradSNR,
    noise.NoiseScale,
    noise.MeanGSNR,
    noise.NormTest,
    noise.InnerTest,
    noise.OrthoTest,
    ExampleGradients,
)
_HEALTH = (ActivationRange, GradUnderflow, AttentionHealth, OutputLogits, UpdateSize, AdamState)


def preset(name: str) -> list[Quantity]:
    """A fresh list of a preset's gauges, to pass on as it is or with your own added."""
    light: list[Quantity] = [noise.GradNorm(), ParamNorm()]
    if name == "light":
        return light
    if name == "standard":
        sharpness = HessianEigenvalues(500, tol=1e-2, max_iter=20, max_examples=4)
        return [*light, *(gauge(10) for gauge in (*_NOISE, *_HEALTH)), sharpness]
    if name == "full":
        return [
            *light,
            *(
                gauge()
                for gauge in (*_NOISE, *_HEALTH, noise.CABS, noise.EarlyStopping, Distance, Alpha)
            ),
            Clipping(1.0, 10),
            *(gauge(10) for gauge in (GradHist1d, GradHist2d, HessianTrace, TICTrace, TICDiag)),
            HessianEigenvalues(10, tol=1e-2, max_iter=40),
            AdaptiveSharpness(10, tol=1e-2, max_iter=40, offset=1),  # Adam has no state at step 0
        ]
    raise UsageError(f'There is no preset {name!r}. Choose "light", "standard" or "full".')


def resolve(quantities: str | Iterable[Quantity]) -> list[Quantity]:
    if isinstance(quantities, str):
        return preset(quantities)
    if not isinstance(quantities, Iterable):
        raise UsageError(
            f"quantities is {quantities!r}. Pass a preset's name, or a list of gauges."
        )
    chosen = list(quantities)
    for quantity in chosen:
        if not isinstance(quantity, Quantity):
            hint = f"{quantity.__name__}()" if isinstance(quantity, type) else "GradNorm()"
            raise UsageError(
                f"{quantity!r} in quantities is not a gauge. Pass instances, such as {hint}."
            )
    return chosen
