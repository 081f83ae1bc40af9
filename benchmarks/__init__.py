"""Measurements: `python -m benchmarks`, and the long checks `kills` and `scale`."""
