"""The Django project: settings, URLs, the `ocx` command, the supervisor and the starter project."""
