"""Read the variables for e-mail and the webhook."""

import base64
import os
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from ocxlib.errors import OcxError
from ocxlib.protocol.hosts import Host

from . import topics

PORTS = {"smtp": 25, "smtp+tls": 587, "smtps": 465}


def _typed(name: str) -> str:
    return os.environ.get(name, "").strip()


def outcomes() -> list[str]:
    """Those that are mailed to a person who has not chosen."""
    named = _typed("OCX_EMAIL_OUTCOMES").lower().replace(",", " ").split()
    if not set(named) <= topics.OF_RUNS.keys():
        raise OcxError(f"OCX_EMAIL_OUTCOMES may name only {', '.join(topics.OF_RUNS)}. Correct it, or unset it.")
    return named or topics.DEFAULT_OF_RUNS


def webhook_hosts() -> list[Host]:
    """The private ones that a project's webhook may reach."""
    try:
        return [Host.read(each) for each in _typed("OCX_WEBHOOK_HOSTS").replace(",", " ").split()]
    except ValueError as error:
        raise OcxError(f"Each entry of OCX_WEBHOOK_HOSTS {error}. Correct it.") from error


def mail() -> tuple[SplitResult, str]:
    """The server, and the sender."""
    url, sender = _typed("OCX_EMAIL_URL"), _typed("OCX_EMAIL_FROM")
    if url and ("@" not in sender or not sender.isprintable()):
        raise OcxError("OCX_EMAIL_URL needs a sender. Set OCX_EMAIL_FROM to an address such as ocx@example.org.")
    with suppress(ValueError):
        parts = urlsplit(url)
        # After a bare /, ? or # in the password, part of the user's name would pass for the host.
        is_whole = url.count("@") == parts.netloc.count("@")
        if not url or (is_whole and parts.scheme in PORTS and parts.hostname and parts.port != 0):
            return parts, sender
    raise OcxError(
        "OCX_EMAIL_URL must be smtp+tls://USER:PASSWORD@HOST:PORT, smtps:// or smtp://. "
        "Percent-encode the user and the password, as in %2F for / and %23 for #."
    )


def webhook() -> tuple[str, bytes]:
    url, secret = _typed("OCX_WEBHOOK_URL"), _typed("OCX_WEBHOOK_SECRET")
    if not url:
        return "", b""
    with suppress(ValueError):
        key = base64.b64decode(secret[6:], validate=True) if secret.startswith("whsec_") else secret.encode()
        if urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname and len(key) >= 16:
            return url, key
    raise OcxError(
        "A webhook needs an address in OCX_WEBHOOK_URL, and 16 bytes or more in OCX_WEBHOOK_SECRET. Correct them."
    )
