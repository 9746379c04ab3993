"""The gauges. docs/gauges.md explains each, and docs/extending.md how to write your own."""

from ..needs import Need
from ..step import Step
from .base import Quantity, Reading, Readings, logarithmic
from .curvature import AdaptiveSharpness, HessianEigenvalues, HessianTrace, TICDiag, TICTrace
from .examples import Clipping, ExampleGradients
from .health import ActivationRange, AttentionHealth, GradUnderflow, OutputLogits, TensorStats
from .histograms import GradHist1d, GradHist2d
from .noise import (
    CABS,
    EarlyStopping,
    GradNorm,
    GradSNR,
    GradVariance,
    InnerTest,
    MeanGSNR,
    NoiseScale,
    NormTest,
    OrthoTest,
)
from .presets import preset
from .steps import AdamState, Alpha, Distance, ParamNorm, UpdateSize

__all__ = [
    "ActivationRange",
    "AdamState",
    "AdaptiveSharpness",
    "Alpha",
    "AttentionHealth",
    "CABS",
    "Clipping",
    "Distance",
    "EarlyStopping",
    "ExampleGradients",
    "GradHist1d",
    "GradHist2d",
    "GradNorm",
    "GradSNR",
    "GradUnderflow",
    "GradVariance",
    "HessianEigenvalues",
    "HessianTrace",
    "InnerTest",
    "MeanGSNR",
    "Need",
    "NoiseScale",
    "NormTest",
    "OrthoTest",
    "OutputLogits",
    "ParamNorm",
    "Quantity",
    "Reading",
    "Readings",
    "Step",
    "TICDiag",
    "TICTrace",
    "TensorStats",
    "UpdateSize",
    "logarithmic",
    "preset",
]
