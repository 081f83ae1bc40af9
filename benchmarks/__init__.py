"""Measurements: `python -m benchmarks`, and its modules `commands`, `kills` and `scale`."""
