"""Expected failures. Anything else that is raised is a bug in OCX."""


class OcxError(Exception):
    """Its text is for a person: the cause, then the next step."""


class NotAllowed(OcxError):
    """The caller lacks a right."""


class NotFound(OcxError):
    """There is no such thing, or the caller may not know that there is."""


class Busy(OcxError):
    """Nothing is wrong with what was asked, and it may work in a moment."""
