"""Whether a model will survive fp16, and three remedies if it will not."""

from .remedies import keep_in_float32, rescale
from .repairs import Repair, repair
from .survey import Survey, check

__all__ = ["Repair", "Survey", "check", "keep_in_float32", "repair", "rescale"]
