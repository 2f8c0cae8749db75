"""What the app host asks Django about a private app's visitor, and what Django answers."""

from pydantic import BaseModel

from .proxy_answers import Answer

HOST = "app-host.invalid"
"""The proxy passes no request for this name to Django, so one that has it comes from here."""


class Question(BaseModel):
    project: str
    app: str
    to: str = ""
    method: str = "GET"
    target: str = "/"
    passes: str = ""
    """The visitor's cookies that are passes."""
    is_framed: bool = False
    fossil_login: str | None = None
    """Under Fossil's /ext, where Fossil says who the visitor is."""
    wants_next: bool = False


class Verdict(BaseModel):
    visitor: str = ""
    answer: Answer | None = None
    """What to answer in the app's place."""
