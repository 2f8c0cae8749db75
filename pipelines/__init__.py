"""Pipelines: runs whose jobs come from a file in the check-in. Each job is an ordinary run."""
