"""Where an app and its previews are found: each at a host name of its own, or else on a port of its own."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from django.conf import settings

from ocxlib import addresses, paths, site
from ocxlib.errors import OcxError

from .host import client, state
from .host.spec import preview_label
from .models import App, Release


@dataclass(frozen=True)
class Address:
    app: App
    preview: Release | None = None
    own_domain: bool = False
    branch: bool = False
    """That of the preview's branch, which stays the same as the branch moves."""

    @classmethod
    def named(cls, app: App, to: str) -> "Address | None":
        if to in ("", "domain"):
            return cls(app, own_domain=to == "domain" and holds_its_domain(app))
        if release := app.releases.filter(hash=to).first():
            return cls(app, release)
        branches = (cls(app, release, branch=True) for release in app.branch_previews().values())
        return next((each for each in branches if each.to == to), None)

    @property
    def to(self) -> str:
        """Tells it from the app's other addresses."""
        if not self.preview:
            return "domain" if self.own_domain else ""
        whose = f"{self.app.project_id}/{self.app.name}/{self.preview.branch}"
        return preview_label(settings.SECRET_KEY, whose) if self.branch else self.preview.hash

    @property
    def needs_sign_in(self) -> bool:
        """A preview's host name cannot be guessed. A port can, and the name on a certificate is published."""
        app, preview = self.app, self.preview
        if app.rules.private:
            return True
        is_findable = site.app_ports() or addresses.acme()
        # An earlier app of this name may have been private.
        return bool(preview and (is_findable or preview.kind.operators_only or app.inherited(preview)))

    @property
    def host(self) -> str:
        if self.own_domain:
            return self.app.domain
        if site.app_ports():
            return settings.APPS_DOMAIN
        if not self.preview:
            return f"{self.app.name}--{self.app.project_id}.{settings.APPS_DOMAIN}"
        return f"{self.to if self.branch else self.preview.label}.{settings.APPS_DOMAIN}"

    @property
    def has_port(self) -> bool:
        return bool(site.app_ports()) and not self.own_domain

    @property
    def origin(self) -> str:
        """Raises OcxError if the ports are used up."""
        if not self.preview and not self.app.kind.is_hosted:
            return self.app.kind.url()
        public = urlsplit(settings.PUBLIC_URL)
        proxied = public.hostname and (self.own_domain or settings.APPS_DOMAIN != "localhost")
        scheme, port = (public.scheme, public.port) if proxied else ("http", site.load().port)
        port = _port_of(f"{self.app.project_id}/{self.app.name}/{self.to}") if self.has_port else port
        is_usual = port in (None, {"http": 80, "https": 443}[scheme])
        return f"{scheme}://{self.host}" + ("" if is_usual else f":{port}")


def all_of(app: App, preview: Release | None = None) -> list[Address]:
    """Those under which the served release, or this preview, may be asked for."""
    if preview:
        return [Address(app, preview), *[Address(app, preview, branch=True)] * bool(preview.branch)]
    return [*[Address(app, own_domain=True)] * bool(app.domain and not is_reserved(app.domain)), Address(app)]


def is_reserved(host: str) -> bool:
    """No app's `domain` may stand in for the dashboard, a Fossil or another app's own address."""
    fossils = {urlsplit(project.url).hostname for project in site.load().projects}
    fossils.add(urlsplit(settings.PUBLIC_FOSSIL_URL).hostname)
    return host in settings.ALLOWED_HOSTS or host in fossils or bool(re.fullmatch(addresses.generated_hosts(), host))


def holder_of(domain: str) -> App | None:
    """Where two apps name one domain, the earlier project's has it."""
    order = [project.name for project in site.load().projects]
    apps = App.objects.filter(domain=domain, project__in=order).select_related("project") if domain else []
    return min(apps, key=lambda app: (order.index(app.project_id), app.name), default=None)


def holds_its_domain(app: App) -> bool:
    return holder_of(app.domain) == app and not is_reserved(app.domain)


def _port_of(key: str) -> int:
    """An app keeps its port. When none is free, the oldest preview gives up its own."""
    with paths.turn("ports"):
        given = state.ports()
        if key not in given.values():
            free = [str(port) for port in site.app_ports() if str(port) not in given]
            free += [
                port for port, each in given.items() if not each.endswith("/") or not App.named(*each.split("/")[:2])
            ]
            if not free:
                raise OcxError("Every port in OCX_APPS_PORTS serves an app. Widen the range, and start OCX again.")
            given.pop(free[0], None)
            given[free[0]] = key
            _save(given)
        return next(int(port) for port, each in given.items() if each == key)


def free_ports(releases: Collection[str]) -> None:
    if site.app_ports():
        with paths.turn("ports"):
            _save({port: key for port, key in state.ports().items() if key.rpartition("/")[2] not in releases})


def _save(given: dict[str, str]) -> None:
    paths.inside("apps")
    paths.write_privately(state.ports_file(), json.dumps(given, indent=2) + "\n", durable=True)
    with suppress(OcxError):  # it reads the file when it is back
        client.call("reconcile")
