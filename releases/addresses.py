"""Where an app and its previews are found: each at a host name of its own, or else on a port of its own."""

import json
import re
from collections.abc import Collection
from dataclasses import dataclass
from urllib.parse import urlsplit

from django.conf import settings

from ocxlib import paths, site
from ocxlib.errors import OcxError

from .models import App, Release


@dataclass(frozen=True)
class Address:
    app: App
    preview: Release | None = None
    own_domain: bool = False

    @property
    def needs_sign_in(self) -> bool:
        """A port can be guessed, and a preview's host name cannot. An earlier app may have been private."""
        app, preview = self.app, self.preview
        if app.rules.private:
            return True
        return bool(preview and (preview.kind.operators_only or app.inherited(preview) or site.app_ports()))

    @property
    def origin(self) -> str:
        """Raises OcxError if the ports are used up."""
        if not self.preview and not self.app.kind.is_hosted:
            return self.app.kind.url()
        public = urlsplit(settings.PUBLIC_URL)
        proxied = public.hostname and (self.own_domain or settings.APPS_DOMAIN != "localhost")
        scheme, port = (public.scheme, public.port) if proxied else ("http", site.load().port)
        if self.own_domain:
            host = self.app.domain
        elif site.app_ports():
            host, port = settings.APPS_DOMAIN, _port_of(self._key)
        else:
            label = self.preview.label if self.preview else f"{self.app.name}--{self.app.project_id}"
            host = f"{label}.{settings.APPS_DOMAIN}"
        return f"{scheme}://{host}" + (f":{port}" if port and port != {"http": 80, "https": 443}[scheme] else "")

    @property
    def _key(self) -> str:
        return f"{self.app.project_id}/{self.app.name}/{self.preview.hash if self.preview else ''}"


def is_reserved(host: str) -> bool:
    """No app's `domain` may stand in for the dashboard, a Fossil or another app's own address."""
    fossils = {urlsplit(project.url).hostname for project in site.load().projects}
    fossils.add(urlsplit(settings.PUBLIC_FOSSIL_URL).hostname)
    return host in settings.ALLOWED_HOSTS or host in fossils or bool(_generated(host))


def _generated(host: str) -> re.Match[str] | None:
    return re.fullmatch(rf"(?:(preview-[0-9a-f]+)|([a-z0-9-]+)--([a-z0-9-]+))\.{re.escape(settings.APPS_DOMAIN)}", host)


def locate(host: str, port: int) -> Address | None:
    """`port` is the one that the request came in on."""
    if port in site.app_ports():
        project, name, preview = _ports().get(str(port), "//").split("/")
        return _address(project, name, Release.objects.filter(project=project, hash=preview).first(), bool(preview))
    if found := _generated(host):
        if site.app_ports():
            return None
        release = Release.objects.filter(label=found[1]).first() if found[1] else None
        return _address(release.project_id, release.app, release, True) if release else _address(found[3], found[2])
    holder = None if is_reserved(host) else holder_of(host)
    return Address(holder, own_domain=True) if holder else None


def holder_of(domain: str) -> App | None:
    """Where two apps name one domain, the earlier project's has it."""
    order = [project.name for project in site.load().projects]
    apps = App.objects.filter(domain=domain, project__in=order).select_related("project") if domain else []
    return min(apps, key=lambda app: (order.index(app.project_id), app.name), default=None)


def holds_its_domain(app: App) -> bool:
    return holder_of(app.domain) == app and not is_reserved(app.domain)


def _address(project: str, name: str, release: Release | None = None, preview: bool = False) -> Address | None:
    app = App.named(project, name) if any(each.name == project for each in site.load().projects) else None
    exists = app and app.last_good and bool(release) == preview and (preview or app.kind.is_hosted)
    return Address(app, release) if app and exists else None


def _ports() -> dict[str, str]:
    """What each port serves, in the order in which they were given out."""
    path = paths.inside("apps") / "ports.json"
    given = json.loads(path.read_text()) if path.exists() else {}
    return {port: key for port, key in given.items() if int(port) in site.app_ports()}


def _port_of(key: str) -> int:
    """An app keeps its port. When none is free, the oldest preview gives up its own."""
    with paths.Lock(paths.inside("locks") / "ports"):
        given = _ports()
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
        with paths.Lock(paths.inside("locks") / "ports"):
            _save({port: key for port, key in _ports().items() if key.rpartition("/")[2] not in releases})


def _save(given: dict[str, str]) -> None:
    paths.write_privately(paths.inside("apps") / "ports.json", json.dumps(given, indent=2) + "\n")
