"""Saved tasks, and comparing who does them best."""
