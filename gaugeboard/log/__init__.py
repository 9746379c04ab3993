"""The log: its format, its writer and its reader. Nothing here imports torch."""
