"""What is behind scripts/chaos."""
