"""Pictures of a run. Nothing here imports torch."""
