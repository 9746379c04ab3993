"""Watches a script that has no board: `gaugeboard run` and `gaugeboard.watch`."""
