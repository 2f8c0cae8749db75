"""The address by which a client's wrong passwords are counted."""

import re
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

from django.conf import settings
from django.http import HttpRequest


def address_of(request: HttpRequest) -> str | None:
    """Each proxy adds its own peer at the end of X-Forwarded-For, so an entry counts only if a trusted one wrote it."""
    client = _parsed(request.META.get("REMOTE_ADDR", ""))
    if not client:
        return None
    for entry in reversed(request.headers.get("X-Forwarded-For", "").split(",")):
        if not any(client in network for network in settings.TRUSTED_PROXIES) or not (earlier := _parsed(entry)):
            break
        client = earlier
    if client.version == 6:  # one subscriber has a whole /64
        return str(ip_network((client.packed, 64), strict=False).network_address)
    return str(client)


def _parsed(text: str) -> IPv4Address | IPv6Address | None:
    with_port = re.fullmatch(r"\[(.+)\](?::\d+)?|([\d.]+):\d+", text := text.strip())
    try:
        address = ip_address((with_port[1] or with_port[2]) if with_port else text)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address
