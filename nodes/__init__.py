"""Nodes: their registry and API on the server, and in `worker` the node itself."""
