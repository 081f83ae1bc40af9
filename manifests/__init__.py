"""The shipped data set files and training manifests."""
