"""The ground that OCX's apps stand on.

Every Python module of OCX is private. docs/architecture.md lists what is public.
"""

PACKAGES = ("ocxweb", "patterns", "runs", "nodes", "releases", "comparisons", "gitbridge", "knowledge", "care")
