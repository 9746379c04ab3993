"""Says what went wrong in a run. Rules read only the log, and nothing here imports torch."""

from .finding import CAUSES, Finding
from .verdict import diagnose, verdict_text

__all__ = ["CAUSES", "Finding", "diagnose", "verdict_text"]
