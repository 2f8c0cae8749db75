"""The operator's settings that say where OCX is reached. Django, the proxy and the supervisor all read them here."""

import re
from contextlib import suppress
from ipaddress import IPv4Network, IPv6Network, ip_address, ip_network
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from . import site
from .errors import OcxError

LOOPBACK = [ip_network("127.0.0.0/8"), ip_network("::1")]
_LETS_ENCRYPT = "https://acme-v02.api.letsencrypt.org/directory"


class Acme(NamedTuple):
    """How the proxy gets certificates by itself."""

    email: str
    directory: str
    bind: str
    """Empty for every address of the machine."""
    http_port: int
    https_port: int


def _url(name: str) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(site.variable(name).rstrip("/"))
        if not parts.geturl() or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0):
            return parts
    raise OcxError(f"{name} must be an address such as https://example.org. Correct it.")


def public() -> SplitResult:
    return _url("OCX_PUBLIC_URL")


def public_fossil() -> SplitResult:
    return _url("OCX_PUBLIC_FOSSIL_URL")


def public_origin() -> str:
    return f"{public().scheme}://{public().netloc}" if public().hostname else ""


def dashboard_hosts() -> list[str]:
    return list(dict.fromkeys(filter(None, ["127.0.0.1", "localhost", "[::1]", site.load().host, public().hostname])))


def apps_domain() -> str:
    domain = site.variable("OCX_APPS_DOMAIN").lower().removeprefix("*").strip(".") or "localhost"
    if not re.fullmatch(r"[a-z0-9.-]+", domain):
        raise OcxError(
            "OCX_APPS_DOMAIN must be a domain such as apps.example.net, with no https:// or port. Correct it."
        )
    return domain


def generated_hosts() -> str:
    """A regular expression for the names that OCX gives to apps and previews."""
    return rf"(?:preview-[0-9a-f]+|[a-z0-9-]+--[a-z0-9-]+)\.{re.escape(apps_domain())}"


def trusted_proxies() -> list[IPv4Network | IPv6Network] | None:
    """None if the operator has not said."""
    typed = site.variable("OCX_TRUSTED_PROXIES").replace(",", " ").lower().split()
    try:
        return [ip_network(each, strict=False) for each in typed if each != "none"] if typed else None
    except ValueError as error:
        raise OcxError(
            f"OCX_TRUSTED_PROXIES must list addresses or networks such as 10.0.0.0/8, or be none. {error}. Correct it."
        ) from error


def acme() -> Acme | None:
    """None unless the operator has asked for certificates."""
    if not (email := site.variable("OCX_ACME_EMAIL")):
        return None
    if not re.fullmatch(r"[^@\s{}]+@[^@\s{}]+", email):
        raise OcxError("OCX_ACME_EMAIL must be a mail address, for the certificates' issuer. Correct it.")
    if public().scheme != "https":
        raise OcxError("OCX_ACME_EMAIL needs OCX_PUBLIC_URL, such as https://ocx.example.org. Set it.")
    if site.app_ports():
        raise OcxError("Certificates are for host names, and OCX_APPS_PORTS gives apps none. Unset one of the two.")
    bind, port = site.variable("OCX_ACME_BIND"), site.variable("OCX_ACME_HTTP_PORT") or "80"
    try:
        bind = bind and str(ip_address(bind))
    except ValueError as error:
        raise OcxError("OCX_ACME_BIND must be an IP address of this machine. Correct it, or unset it.") from error
    if not (port.isdecimal() and 0 < int(port) < 65536):
        raise OcxError("OCX_ACME_HTTP_PORT must be a port. Correct it, or unset it for 80.")
    return Acme(email, _url("OCX_ACME_URL").geturl() or _LETS_ENCRYPT, bind, int(port), public().port or 443)
