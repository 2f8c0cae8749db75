"""Expected failures. Anything else that is raised is a bug in OCX."""

from collections.abc import Iterator
from contextlib import contextmanager


class OcxError(Exception):
    """Its text is for a person: the cause, then the next step."""


class NotAllowed(OcxError):
    """The caller lacks a right."""


class NotFound(OcxError):
    """There is no such thing, or the caller may not know that there is."""


class Busy(OcxError):
    """Nothing is wrong with what was asked, and it may work in a moment."""


class Unreadable(Busy):
    """A repository is missing or damaged. Work for it waits until it is back. The text names its path."""

    FOR_VISITORS = "A repository of the server cannot be read. An admin must run `ocx doctor`."


class Corrupt(Exception):
    """Damage that a query met. It is no OcxError, so that nothing records it as the reason for a refusal."""


class DiskFull(Busy):
    """It names no path, because anyone may be told."""

    def __str__(self) -> str:
        return (
            "The server's disk is full. An admin must make room, and `ocx doctor` says where. "
            "Then check whether this was done before you repeat it."
        )


_STATUSES = {NotAllowed: 403, NotFound: 404, Busy: 503}
CODES = {400: "invalid", 401: "unauthenticated", 403: "not_allowed", 404: "not_found", 405: "wrong_method"}
CODES |= {429: "rate_limited", 500: "fault", 503: "busy"}


def expected(error: Exception) -> Exception:
    """For whoever tells a person of it."""
    return Unreadable(str(error)) if isinstance(error, Corrupt) else error


@contextmanager
def suppress_lasting() -> Iterator[None]:
    """Any OcxError but Busy. What is left out because of a passing outage would be left out for good."""
    try:
        yield
    except Busy:
        raise
    except OcxError:
        pass


def status_of(error: OcxError) -> int:
    return next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)


def error_for(status: int) -> type[OcxError]:
    return next((kind for kind, each in _STATUSES.items() if each == status), OcxError)
