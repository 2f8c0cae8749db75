"""Caddy, which owns the public port. Its configuration is written once, when it starts, and needs no Django."""
