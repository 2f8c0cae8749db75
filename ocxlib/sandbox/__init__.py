"""Run one program in a container, within its limits, and keep secrets out of what it prints."""
