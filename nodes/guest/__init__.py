"""Programs that run inside a container. They use only Python's standard library."""
