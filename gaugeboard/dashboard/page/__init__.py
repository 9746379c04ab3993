"""The interactive page: one file, or served while runs train."""
