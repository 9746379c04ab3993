"""Ranks the rows of the data by how wrong they look. docs/suspects.md has the method."""

from .table import suspects

__all__ = ["suspects"]
