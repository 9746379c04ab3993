"""The flight recorder: looks closely at a step that went wrong, before the optimizer moves."""

from .archive import replay
from .recorder import FlightRecorder

__all__ = ["FlightRecorder", "replay"]
