"""Releases at work: files unpacked and programs running, as WSGI apps. No Django."""
