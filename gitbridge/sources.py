"""What a person types as a source, split into an address that may be kept and credentials that may not."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from ocxlib import checkouts
from ocxlib.errors import OcxError

SCHEMES = ("https", "http", "git")
_HOST = re.compile(r"(\w[\w.-]*|\[[0-9a-f:.]+\])(:\d+)?")
_SSH = re.compile(rf"(?i:ssh://)(\w[\w.-]*@)?{_HOST.pattern}/[^\s?#]+|\w[\w.-]*@\w[\w.-]*:[\w~/][^\s?#@]*", re.ASCII)
# Some forges have addresses like example.org/@team/shop.
_BROKEN_CREDENTIALS = re.compile(rf"(?i)\w+://(?![\w-]+\.[^/?#]*/@[^@]*$)[^/?#]*[/?#].*@{_HOST.pattern}/")


@dataclass(frozen=True)
class Source:
    address: str
    """A URL, or a folder's absolute path."""
    user: str = field(default="", repr=False)
    password: str = field(default="", repr=False)

    @property
    def is_folder(self) -> bool:
        return self.address.startswith("/")

    @property
    def is_ssh(self) -> bool:
        return bool(_SSH.fullmatch(self.address))

    @property
    def name(self) -> str:
        return re.split("[/:]", self.address.removesuffix(".git").rstrip("/"))[-1]

    def is_at(self, address: str) -> bool:
        """Forges take an address with and without its `.git`."""
        ending = "" if self.is_folder else ".git"
        return self.address.removesuffix(ending) == address.rstrip("/").removesuffix(ending)

    def is_same_repository(self, address: str) -> bool:
        """Also if the two are reached in different ways, such as HTTPS and SSH."""
        is_other_way = self.address.rpartition("://")[0] != address.rpartition("://")[0]
        spelt = str if self.is_folder else str.lower  # forges ignore case
        return Source(spelt(self.address)).is_at(spelt(address)) or (
            is_other_way and checkouts.of_source(self.address) == checkouts.of_source(address)
        )

    def completed_from(self, kept: "Source | None") -> "Source":
        """A user or a token that was left empty is the kept one, which goes only to the address that it was for."""
        if not kept or kept.address != self.address:
            return self
        if not kept.password:  # its user may be a token, which a typed one replaces
            return self if self.user or self.password else kept
        return Source(self.address, self.user or kept.user, self.password or kept.password)


def url(typed: str, user: str = "", password: str = "") -> Source:
    """No error repeats what was typed, which may hold a password."""
    typed = re.sub(r"^git\s+clone\s+", "", typed.strip())
    if _BROKEN_CREDENTIALS.match(typed):  # a part of the password would be kept and shown, as the path
        raise OcxError(
            "The address seems to hold a password with /, ? or # in it. Give the password apart from the address, or "
            "write those as %2F, %3F and %23. Write an @ that belongs to the path as %40."
        )
    return parse(typed, user, password)


def parse(typed: str, user: str = "", password: str = "") -> Source:
    if _SSH.fullmatch(typed) and typed.isprintable():
        return Source(re.sub("(?i)^ssh://", "ssh://", typed).rstrip("/"))
    with suppress(ValueError):
        parts = urlsplit(typed)
        host = parts.netloc.rpartition("@")[2].lower()
        if parts.scheme in SCHEMES and _HOST.fullmatch(host) and parts.port != 0 and typed.isprintable():
            if parts.query:
                raise OcxError("A git address has no ? part. Give the one that `git clone` takes.")
            user, password = (
                user.strip() or unquote(parts.username or ""),
                password.strip() or unquote(parts.password or ""),
            )
            if not (user + password).isprintable():
                raise OcxError("The user or the token holds a line break or a control character. Paste it again.")
            return Source(f"{parts.scheme}://{host}{parts.path.rstrip('/').replace(' ', '%20')}", user, password)
    raise OcxError(
        "The address must begin with https://, http://, git:// or ssh://, or be like git@example.org:team/shop. "
        "Correct it."
    )


def url_or_folder(typed: str, user: str = "", password: str = "") -> Source:
    """Only for the server's terminal, whose user can read the folder anyway."""
    with suppress(OSError, RuntimeError):
        if typed.strip() and (folder := Path(typed.strip().removeprefix("file://")).expanduser()).is_dir():
            return Source(str(folder.resolve()))
    if ":" in typed or "@" in typed:
        return url(typed, user, password)
    raise OcxError(f'There is no folder "{typed.strip()}". Name a git repository\'s folder, or an https:// address.')
