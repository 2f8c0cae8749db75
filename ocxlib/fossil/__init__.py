"""Read a Fossil repository, parse and build artifacts, and push them. No Django."""
