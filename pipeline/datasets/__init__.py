"""Data set files, the samples they describe, and the rendered streets."""
