"""Apps and their releases: stage, preview, accept, roll back, and serve."""
