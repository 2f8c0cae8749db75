"""The entries of `limits.network`, and what each of them allows."""

import ipaddress
import re
from collections.abc import Iterable
from typing import NamedTuple

LOOPBACK = ("127.0.0.1", "::1")
_ENTRY = re.compile(r"(\*|\[[0-9a-f:.]+\]|(?:\*\.)?[a-z0-9_][a-z0-9_.-]*?)(?:(?<!\*)\.)?(?::(\d{1,5}))?")
_GLOBAL_UNICAST, _NAT64 = ipaddress.ip_network("2000::/3"), ipaddress.ip_network("64:ff9b::/96")


class Host(NamedTuple):
    name: str
    """A name, an address in its shortest spelling, `*.example.org` or `*`."""
    port: int | None = None
    """None is any port."""

    @classmethod
    def read(cls, typed: str) -> "Host":
        """Raises ValueError."""
        found = _ENTRY.fullmatch(typed.lower())
        if not found or not 0 < int(found[2] or 1) < 65536:
            raise ValueError("must be a host, *.example.org or *, with an optional :port, and no https:// or path")
        name = str(ipaddress.ip_address(found[1][1:-1])) if found[1].startswith("[") else found[1]
        if name.startswith("*.") and name.rpartition(".")[2].isdigit():
            raise ValueError("must give an address in full, because * stands only for a part of a name")
        return cls(name, int(found[2]) if found[2] else None)

    def __str__(self) -> str:
        return (f"[{self.name}]" if ":" in self.name else self.name) + (f":{self.port}" if self.port else "")

    def allows(self, other: "Host") -> bool:
        return self.port in (None, other.port) and self.allows_name(other.name)

    def covers(self, entry: "Host") -> bool:
        """Whether it allows all that another entry does."""
        return self.allows(entry) and (self._opens_loopback or not entry._opens_loopback)

    @property
    def _opens_loopback(self) -> bool:
        """It takes a port, because every port of the node's loopback includes those of Fossil and Redis."""
        return self.name == "localhost" and bool(self.port)

    def allows_name(self, name: str) -> bool:
        if self.name == "*":
            return is_public(name) if is_address(name) else name != "localhost"
        if self.name.startswith("*."):
            return name.endswith(self.name[1:])
        return name == self.name or (self._opens_loopback and name in LOOPBACK)


def is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def is_loopback(name: str) -> bool:
    return is_address(name) and ipaddress.ip_address(name).is_loopback


def is_public(text: str) -> bool:
    address = ipaddress.ip_address(text)
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        if inner := address.ipv4_mapped or address.sixtofour or translated:
            return is_public(str(inner))
        return address.is_global and address in _GLOBAL_UNICAST
    # Older Pythons count most of 192.0.0.0/24 as global, where some clouds have their metadata.
    return address.is_global and not address.is_multicast and not text.startswith("192.0.0.")


def is_within(asked: Iterable[str], allowed: list[str]) -> bool:
    return all(any(Host.read(each).covers(host) for each in allowed) for host in map(Host.read, asked))


def common(first: list[str], second: list[str]) -> list[str]:
    """The entries that allow just what both lists do."""
    narrowed = (
        Host(name, one.port or other.port)
        for one in map(Host.read, first)
        for other in map(Host.read, second)
        for name in (one.name, other.name)
        if all(each.covers(Host(name, one.port or other.port)) for each in (one, other))
    )
    return list(dict.fromkeys(map(str, narrowed)))
