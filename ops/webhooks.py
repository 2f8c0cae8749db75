"""A project's webhooks. They are in a file of the data folder, since every clone could read a key in Fossil."""

import base64
import ipaddress
import secrets
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
from django.conf import settings
from pydantic import BaseModel, Field
from pydantic_core import to_json

from core.accounts.people import Actor
from core.mirror.models import Project
from ocxlib import paths, site
from ocxlib.errors import NotFound, OcxError
from ocxlib.protocol.hosts import Host, is_public
from ocxlib.sandbox.host_filter import addresses_of
from releases.host import state_files

from .models import Notification

MOST = 10


class Webhook(BaseModel):
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    url: str
    topics: list[str]
    added_by: str
    project_code: str
    """Another project may come to have this one's name."""
    secret: str = Field(default_factory=lambda: f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}")

    @property
    def key(self) -> bytes:
        return base64.b64decode(self.secret.removeprefix("whsec_"))

    @property
    def label(self) -> str:
        """Without its password and its query, either of which may be a credential."""
        return str(httpx.URL(self.url).copy_with(userinfo=b"", query=None, fragment=None))


def _path(project: str) -> Path:
    return paths.data() / "webhooks" / f"{project}.json"


def of(project: str) -> list[Webhook]:
    found = state_files.read(list[Webhook], _path(project)) or []
    # While its repository is away, an app's alerts must still go out.
    code = found and project in site.load().names and (Project(name=project).code or site.load().codes.get(project))
    return [each for each in found if each.project_code == code]


def named(project: str, id: str) -> Webhook:
    if found := next((each for each in of(project) if each.id == id), None):
        return found
    raise NotFound("That webhook was removed. Add it again if you need it.")


def check_admin(actor: Actor) -> None:
    actor.require_admin("manage its webhooks")


@contextmanager
def _editing(actor: Actor) -> Iterator[list[Webhook]]:
    check_admin(actor)
    paths.inside("webhooks")
    with paths.turn(f"{actor.project.name}.webhooks"):
        yield (webhooks := of(actor.project.name))
        paths.write_privately(_path(actor.project.name), to_json(webhooks), durable=True)


def add(actor: Actor, url: str, topics: list[str]) -> Webhook:
    check_admin(actor)
    checked_addresses(url)
    with _editing(actor) as webhooks:
        if len(webhooks) >= MOST:
            raise OcxError(f"A project may have {MOST} webhooks. Remove one first.")
        if any(each.url == url for each in webhooks):
            raise OcxError("A webhook has this address already. Remove it first to change its events or its key.")
        webhooks.append(made := Webhook(url=url, topics=topics, added_by=actor.login, project_code=actor.project.code))
    return made


def remove(actor: Actor, id: str) -> None:
    with _editing(actor) as webhooks:
        webhooks.remove(named(actor.project.name, id))
    Notification.objects.filter(channel=Notification.WEBHOOK, to=id).delete()


def checked_addresses(url: str) -> list[str]:
    """Those to which a project's webhook may connect. Connect only to these, since a name can move meanwhile."""
    try:
        parts = httpx.URL(url)
        host = Host(parts.raw_host.decode(), parts.port or {"http": 80, "https": 443}[parts.scheme])
    except (httpx.InvalidURL, KeyError, ValueError) as error:
        raise OcxError("That is no web address. Give one such as https://example.org/hook.") from error
    if not host.name or not 0 < (host.port or 0) < 65536:
        raise OcxError("That address lacks a host, or has no valid port. Give one such as https://example.org/hook.")
    try:
        found = addresses_of(host.name)
    except OSError as error:
        raise OcxError(f"The host {host.name} cannot be found: {error.strerror}. Check its spelling.") from error
    if usable := [each for each in found if _is_listed(host, each) or (is_public(each) and not is_own(each))]:
        return usable
    raise OcxError(
        f"{host} is a private address, or this server's own. The server's operator can allow it in OCX_WEBHOOK_HOSTS."
    )


def _is_listed(host: Host, address: str) -> bool:
    """A bare `*` stands for public hosts, as in `limits.network`, and any name can be made to lead inside."""
    listed = (each for each in settings.WEBHOOK_HOSTS if each.name != "*")
    return any(each.allows(host) or each.allows(Host(address, host.port)) for each in listed)


def is_own(address: str) -> bool:
    """No firewall stands between this machine and its own public address."""
    asked = ipaddress.ip_address(address)
    interfaces = (each for addresses in psutil.net_if_addrs().values() for each in addresses)
    own = {
        ipaddress.ip_address(each.address) for each in interfaces if each.family in (socket.AF_INET, socket.AF_INET6)
    }
    return (getattr(asked, "ipv4_mapped", None) or asked) in own
