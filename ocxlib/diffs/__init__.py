"""The one way to compare files: on bytes, so that any difference shows. No Django."""
