"""A container's only way out: the hosts in `limits.network`, through HTTP's proxy protocol."""

import ipaddress
import socket
import threading
from contextlib import suppress

from ocxlib.errors import NotAllowed, OcxError
from ocxlib.protocol.schemas import host_and_port

_CONNECT_SECONDS = 20
_MOST_NAMED = 20
_MOST_COUNTED = 10_000


class HostFilter:
    def __init__(self, allowed: list[str]) -> None:
        self._allowed = set(map(host_and_port, allowed))
        self._blocked: dict[str, None] = {}

    @property
    def blocked(self) -> list[str]:
        """The first hosts. A last entry counts the rest."""
        hosts = list(self._blocked)
        rest = f"{'at least ' * (len(hosts) >= _MOST_COUNTED)}{len(hosts) - _MOST_NAMED:,} more"
        return hosts if len(hosts) <= _MOST_NAMED else [*hosts[:_MOST_NAMED], rest]

    def _lists(self, host: str, port: int) -> bool:
        return bool({(host, port), (host, None)} & self._allowed)

    def connect(self, target: str, default_port: int) -> socket.socket:
        """It resolves the name once, and connects to the very address that it has checked."""
        try:
            host, stated = host_and_port(target)
        except ValueError as error:
            raise self._block(target[:100], "is no host") from error
        port = stated or default_port
        shown = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if not self._lists(host, port):  # before any lookup, which could itself carry data out
            raise self._block(shown, 'is not in this run\'s "limits.network"')
        try:
            addresses = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
            open_to_it = [each for each in addresses if _is_public(each) or self._lists(each, port)]
            if not open_to_it:
                raise self._block(shown, f"leads to the private address {addresses[0]}, which is not listed")
            for address in open_to_it[:-1]:
                with suppress(OSError):
                    return socket.create_connection((address, port), _CONNECT_SECONDS)
            return socket.create_connection((open_to_it[-1], port), _CONNECT_SECONDS)
        except (OSError, UnicodeError) as error:
            raise OcxError(f"The node cannot reach {shown}: {error}. Check that it is up.") from error

    def _block(self, shown: str, cause: str) -> NotAllowed:
        if len(self._blocked) < _MOST_COUNTED:
            self._blocked[shown] = None
        return NotAllowed(f"{shown} {cause}. An admin can add it to the pattern.")


def _is_public(text: str) -> bool:
    address = ipaddress.ip_address(text.partition("%")[0])
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_global and not address.is_multicast


def join(inside: socket.socket, outside: socket.socket, is_over: threading.Event) -> None:
    """Passes bytes both ways until both sides have ended, or the run has."""

    def pass_on(source: socket.socket, target: socket.socket) -> None:
        with suppress(OSError):
            while chunk := source.recv(1 << 16):
                target.sendall(chunk)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)

    for each in (inside, outside):
        each.settimeout(None)
    both = [threading.Thread(target=pass_on, args=pair, daemon=True) for pair in ((inside, outside), (outside, inside))]
    for thread in both:
        thread.start()
    for thread in both:
        while thread.is_alive() and not is_over.is_set():
            thread.join(0.2)
    for each in (inside, outside):
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
