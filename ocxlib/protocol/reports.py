"""The failures in a job's reports, as the file that its `ended` names."""

from .schemas import Schema

NAMED, QUOTED = 5000, 100
"""How many failures are named, and how many of those have their text."""


class Failure(Schema):
    test: str
    message: str = ""
    text: str = ""


class Failures(Schema):
    failures: list[Failure]
