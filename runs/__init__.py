"""Runs: from the request to its one `ended`, with their pages."""
