"""What needs no Django: the protocol, Fossil, diffs and the sandbox."""

import sys

PACKAGES = (
    "ocxweb",
    "ops",
    "changes",
    "comparisons",
    "gitbridge",
    "knowledge",
    "releases",
    "pipelines",
    "nodes",
    "runs",
    "patterns",
    "core",
    "ocxlib",
)
# -P keeps the working folder off the path, where a checkout's own `runs` would shadow ours.
OCX_COMMAND = [sys.executable, "-P", "-m", "ocxweb"]
