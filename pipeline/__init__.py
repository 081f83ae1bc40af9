"""The two stages on disk: data sets to stores, and stores to trained models."""
