"""Encoders, heads, fusion, and the segmenter that joins them."""
