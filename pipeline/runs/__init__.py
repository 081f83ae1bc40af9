"""Stage 2: training manifests, the loop, scoring and reports."""
