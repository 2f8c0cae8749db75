"""Tools: each is one typed function, and its interfaces, schemas and help are made from it.

To add one, put a function under `@tool` in an app's `tools.py`.
"""
