"""The HTTP API that nodes call. It is private."""
