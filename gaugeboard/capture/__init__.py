"""Hooks that record what a model does, and replays of what they recorded."""
