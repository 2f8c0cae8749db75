"""The app host in this process and a real Caddy, with no Django. The test writes the desired state."""

import io
import secrets
import signal
import subprocess
from contextlib import suppress
from functools import partial

import httpx
import pytest

from ocxlib import archives, paths, site
from ocxweb.proxy import caddy
from releases.host import client, logs, state
from releases.host.spec import Spec
from releases.host.status import Status
from tests.support import free_port, services, wait_for
from tests.support.dashboard import fetch


class Hosting:
    def __init__(self, app_host):
        self.app_host, self.port, self.apps = app_host, free_port(), {}
        site.Site(port=self.port, projects=[site.Attached(name="demo", path="/absent")]).save()

    def url(self, host="app--demo.localhost"):
        return f"http://{host}:{self.port}"

    def get(self, path="/", method="GET", host="app--demo.localhost", **options):
        return fetch(self.url(host) + path, method, **options)

    def release(self, files, name="app", modes=(), **fields):
        entries = [
            archives.Entry(path, dict(modes).get(path, ""), len(text.encode()), partial(io.BytesIO, text.encode()))
            for path, text in files.items()
        ]
        archive = archives.store("demo", partial(archives.pack, entries, "."))
        hosts = (f"{name}--demo.localhost",)
        return Spec("demo", name, secrets.token_hex(32), False, archive, "c" * 64, {"serve": "static"} | fields, hosts)

    def desire(self, name, **changes):
        routes = [
            state.Route(to=to, host=host, preview="", needs_sign_in=False)
            for to, host in (("", f"{name}--demo.localhost"), ("domain", f"{name}.example.test"))
        ]
        first = {"project": "demo", "name": name, "served": None, "hosts": (routes[0].host,), "previews": {}}
        first |= {"routes": routes, "switching": [], "ext": False, "private": False}
        self.apps[name] = (self.apps.get(name) or state.DesiredApp(**first)).model_copy(update=changes)
        state.save("demo", list(self.apps.values()))
        client.call("reconcile", None)

    def switch(self, spec, *, migrate=True, restore=None, request=None, answer=True):
        """As the controller does it. Returns the request's hash."""
        request = request or secrets.token_hex(32)
        self.desire(spec.app, switching=[request])
        client.call("switch", None, request=request, spec=spec, migrate=migrate, restore=restore)
        if answer:
            self.desire(spec.app, switching=[], served=spec)
        return request

    def serve(self, files, name="app", modes=(), **fields):
        self.switch(spec := self.release(files, name, modes, **fields))
        return spec

    def preview(self, files, **fields):
        """At preview-1.localhost."""
        served = self.release(files, **fields)
        spec = Spec("demo", "app", served.release, True, served.archive, served.checkin, served.fields)
        self.desire("app")
        route = state.Route(to=spec.release, host="preview-1.localhost", preview=spec.release, needs_sign_in=False)
        self.desire("app", previews={spec.release: spec}, routes=[*self.apps["app"].routes[:2], route])
        return spec

    def status(self, spec):
        return Status(**client.call("status", None, spec=spec))

    def log(self, spec):
        return logs.tail(spec, 1 << 30)[0].decode()

    def restart_host(self):
        self.app_host.stop()
        self.app_host.start()


@pytest.fixture
def hosting(app_host):
    hosting = Hosting(app_host)

    def is_listening():
        assert proxy.poll() is None
        with suppress(httpx.TransportError):
            return hosting.get().status_code == 404

    with services.running(caddy.command(), stop=signal.SIGKILL, stdin=subprocess.DEVNULL) as proxy:
        wait_for(is_listening, "Caddy")
        yield hosting
    (paths.data() / "site.json").unlink()
