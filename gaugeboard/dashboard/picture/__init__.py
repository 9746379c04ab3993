"""The dashboard as a matplotlib figure."""
