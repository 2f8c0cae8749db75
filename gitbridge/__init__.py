"""Projects from git, and back."""
