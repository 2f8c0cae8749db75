"""Patterns: the `run/NAME` wiki pages that say what a run does."""
