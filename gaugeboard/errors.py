"""Exceptions and warnings."""

import logging
import warnings


class GaugeboardError(Exception):
    """Base of every error that gaugeboard raises."""


class UsageError(GaugeboardError, ValueError):
    """The API was misused. Raised at once, whatever `strict` says."""


class LogError(GaugeboardError):
    """A folder cannot be read as a run."""


class Unavailable(GaugeboardError):
    """A statistic cannot be had in this setting. The message says what would help."""


class GaugeboardWarning(UserWarning):
    """A finding, or something that could not be measured."""


def warn(message: str) -> None:
    """Warn without ever raising: under `-W error` a warning would end the training."""
    try:
        warnings.warn(message, GaugeboardWarning, stacklevel=2)
    except GaugeboardWarning:
        logging.getLogger("gaugeboard").warning(message)
