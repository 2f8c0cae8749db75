"""A container's only way out: connections that the node makes for it, to the hosts in `limits.network`."""

import socket
import threading
from collections import OrderedDict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from ipaddress import IPv4Address
from typing import NamedTuple

from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.hosts import LOOPBACK, Host, is_address, is_public
from ocxlib.retries import attempt

from . import outbound_proxy

NODE_NAME, NODE_ADDRESS = "host.ocx.internal", "192.0.0.1"
"""The node's loopback, for a program that has the same port open on its own."""
_FIRST_PLACEHOLDER = IPv4Address("240.0.0.1")  # a reserved range, where no host is
_CONNECT_SECONDS = 20
_MOST_NAMED = 20
_MOST_COUNTED = 10_000
_UNLISTED = 'is not in "limits.network"'
_PRIVATE = 'leads to the private address {}, which is not in "limits.network"'


class _Resolved(NamedTuple):
    name: str
    """The last that led to the address."""
    ports: frozenset[int | None] = frozenset()
    """Those listed for any name that did."""


class HostFilter:
    def __init__(self, allowed: list[str], on_blocked: Callable[[str], object] | None = None) -> None:
        self.allowed, self._on_blocked = list(map(Host.read, allowed)), on_blocked
        self._blocked: dict[str, None] = {}
        self._resolved: OrderedDict[str, _Resolved] = OrderedDict()
        self._placeholders: dict[str, str] = {}
        """By name: the address that the program was given, since only the node's proxy can look that name up."""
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
        """For the proxy. It resolves the name once, and connects to the very address that it has checked."""
        try:
            name, port = Host.read(target)
        except ValueError as error:
            raise self.block(target[:100], "is no host") from error
        host = Host(name, port := port or default_port)
        if "*" in name:
            raise self.block(str(host), "is no host")
        if name == NODE_NAME or (name == "localhost" and any(self.lists(Host(each, port)) for each in LOOPBACK)):
            return self.connect_to_address(Host(NODE_ADDRESS, port))
        if not self.lists(host):  # before any lookup, which could itself carry data out
            raise self.block(str(host), _UNLISTED)
        try:
            found = addresses_of(name)
        except OSError as error:
            if outbound_proxy.serves(host):
                return outbound_proxy.connect(host, _CONNECT_SECONDS)
            raise _unreachable(host, error) from error
        if not (usable := [each for each in found if is_public(each) or self.lists(Host(each, port))]):
            raise self.block(str(host), _PRIVATE.format(found[0]))
        return _connect(host, usable)

    def require_name(self, name: str) -> None:
        if not any(each.allows_name(name) for each in self.allowed):
            raise self.block(name, _UNLISTED)

    def resolve(self, name: str) -> list[str]:
        """The addresses that the program may learn. Raises NotAllowed, or OSError if the lookup fails."""
        self.require_name(name)
        try:
            found = self._look_up(name)
        except OSError:
            if not outbound_proxy.serves(Host(name)) or len(self._placeholders) >= _MOST_COUNTED:
                raise
            with self._guard:
                return [self._placeholders.setdefault(name, str(_FIRST_PLACEHOLDER + len(self._placeholders)))]
        if usable := [one for one in found if is_public(one) or any(each.allows_name(one) for each in self.allowed)]:
            return usable
        raise self.block(name, _PRIVATE.format(found[0]))

    def connect_to_address(self, target: Host) -> socket.socket:
        """For a program that has resolved the name itself, or never had one."""
        address, port = target
        if address in (NODE_ADDRESS, *LOOPBACK):
            either = sorted(LOOPBACK, key=lambda each: each != address)
            if usable := [each for each in either if self.lists(Host(each, port))]:
                return _connect(target, usable)
            raise self.block(str(Host(LOOPBACK[0], port)), _UNLISTED)
        if name := next((name for name, given in self._placeholders.copy().items() if given == address), None):
            return self.connect(str(Host(name, port)))
        is_allowed = self.lists(target) or (is_public(address) and self._is_of_listed_name(target))
        shown = Host(self._resolved.get(address, _Resolved(address)).name, port)
        if is_allowed:
            return _connect(shown if self.lists(shown) else target, [address])
        raise self.block(str(shown), _PRIVATE.format(address) if self.lists(shown) else _UNLISTED)

    def _is_of_listed_name(self, target: Host) -> bool:
        def is_known() -> bool:
            return bool((known := self._resolved.get(target.name)) and known.ports & {None, target.port})

        for name, port in self.allowed:
            if port in (None, target.port) and "*" not in name and not is_address(name) and not is_known():
                with suppress(OSError):
                    self._look_up(name)
        return is_known()

    def _look_up(self, name: str) -> list[str]:
        """An address stays allowed after its name has moved on, because programs keep what they have resolved."""
        found = addresses_of(name)
        ports = frozenset(each.port for each in self.allowed if each.allows_name(name))
        with self._guard:
            for address in found:
                self._resolved[address] = _Resolved(name, ports | self._resolved.get(address, _Resolved(name)).ports)
                self._resolved.move_to_end(address)
            while len(self._resolved) > _MOST_COUNTED:
                self._resolved.popitem(last=False)
        return found

    def unblock(self, shown: str) -> None:
        with self._guard:
            self._blocked.pop(shown, None)

    def block(self, shown: str, cause: str) -> NotAllowed:
        with self._guard:
            if is_new := shown not in self._blocked and len(self._blocked) < _MOST_COUNTED:
                self._blocked[shown] = None
        if is_new and self._on_blocked:
            attempt(partial(self._on_blocked, f"{shown} {cause}"))
        return NotAllowed(f"{shown} {cause}. An admin can add it to the pattern.")


def addresses_of(name: str) -> list[str]:
    """Raises OSError."""
    # As bytes, or Python would raise another error for a name that is too long.
    found = socket.getaddrinfo(name.encode(), None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(each[4][0]) for each in found))


def _connect(host: Host, addresses: list[str]) -> socket.socket:
    if host.port == 443 and all(map(is_public, addresses)) and outbound_proxy.serves(host):
        return outbound_proxy.connect(host, _CONNECT_SECONDS)
    for address in addresses[:-1]:
        with suppress(OSError):
            return socket.create_connection((address, host.port or 0), _CONNECT_SECONDS)
    try:
        return socket.create_connection((addresses[-1], host.port or 0), _CONNECT_SECONDS)
    except OSError as error:
        raise _unreachable(host, error) from error


def _unreachable(host: Host, error: OSError) -> OcxError:
    return OcxError(f"The node cannot reach {host}: {error}. Check that it is up.")
