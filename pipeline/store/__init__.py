"""Stage 1: zarr shards of image, label and depth, and their manifest."""
