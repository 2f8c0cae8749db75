"""A container's only way out: connections that the node makes for it, to the hosts in `limits.network`."""

import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.hosts import Host, is_public
from ocxlib.retries import attempt

_CONNECT_SECONDS = 20
_MOST_NAMED = 20
_MOST_COUNTED = 10_000


class HostFilter:
    def __init__(self, allowed: list[str], on_blocked: Callable[[str], object] | None = None) -> None:
        self.allowed, self._on_blocked = list(map(Host.read, allowed)), on_blocked
        self._blocked: dict[str, None] = {}
        self._guard = threading.Lock()

    @property
    def blocked(self) -> list[str]:
        """The first hosts. A last entry counts the rest."""
        hosts = list(self._blocked)
        rest = f"{'at least ' * (len(hosts) >= _MOST_COUNTED)}{len(hosts) - _MOST_NAMED:,} more"
        return hosts if len(hosts) <= _MOST_NAMED else [*hosts[:_MOST_NAMED], rest]

    def lists(self, host: Host) -> bool:
        return any(each.allows(host) for each in self.allowed)

    def connect(self, target: str, default_port: int = 0) -> socket.socket:
        """It resolves the name once, and connects to the very address that it has checked."""
        try:
            name, port = Host.read(target)
        except ValueError as error:
            raise self.block(target[:100], "is no host") from error
        host = Host(name, port := port or default_port)
        if "*" in name:
            raise self.block(str(host), "is no host")
        if not self.lists(host):  # before any lookup, which could itself carry data out
            raise self.block(str(host), 'is not in "limits.network"')
        try:
            found = addresses_of(name)
            usable = [(each, port) for each in found if is_public(each) or self.lists(Host(each, port))]
            if not usable:
                raise self.block(
                    str(host), f'leads to the private address {found[0]}, which is not in "limits.network"'
                )
            for address in usable[:-1]:
                with suppress(OSError):
                    return socket.create_connection(address, _CONNECT_SECONDS)
            return socket.create_connection(usable[-1], _CONNECT_SECONDS)
        except (OSError, UnicodeError) as error:
            raise OcxError(f"The node cannot reach {host}: {error}. Check that it is up.") from error

    def block(self, shown: str, cause: str) -> NotAllowed:
        with self._guard:
            if is_new := shown not in self._blocked and len(self._blocked) < _MOST_COUNTED:
                self._blocked[shown] = None
        if is_new and self._on_blocked:
            attempt(partial(self._on_blocked, f"{shown} {cause}"))
        return NotAllowed(f"{shown} {cause}. An admin can add it to the pattern.")


def addresses_of(name: str) -> list[str]:
    return [str(each[4][0]) for each in socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)]
