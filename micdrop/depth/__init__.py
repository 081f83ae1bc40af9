"""Depth estimators, depth file encodings, and the recipe that turns either into one map."""
