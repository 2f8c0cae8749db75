"""A browser's cookies, redirects and forms, between the `server` fixture and real servers on this machine."""

import re
import socket
from html import unescape

import httpx
from django.test import Client

from core.mirror.models import Project
from ocxlib import site
from tests.support import as_read
from tests.support.dashboard import ByName
from tests.support.repo import password


class _Transport(ByName):
    def handle_request(self, request):
        if request.url.port != site.load().port:
            return super().handle_request(request)
        kind = request.headers.get("Content-Type", "")
        response = Client(enforce_csrf_checks=True).generic(
            request.method, request.url.raw_path.decode(), request.read(), kind, headers=dict(request.headers)
        )
        cookies = [("Set-Cookie", each.OutputString()) for each in response.cookies.values()]
        return httpx.Response(response.status_code, headers=[*response.items(), *cookies], content=response.content)


class Browser(httpx.Client):
    def __init__(self):
        headers = {"User-Agent": "Mozilla/5.0 Firefox/130.0"}
        super().__init__(transport=_Transport(), base_url=site.load().url, follow_redirects=True, headers=headers)

    def submit(self, page, button, /, **typed):
        """Sends the form that has this button, with its hidden fields. `page` is an address or a response."""
        page = self.get(page) if isinstance(page, str) else page
        forms = re.findall(r"<form.*?</form>", page.text, re.DOTALL)
        form = next(each for each in forms if re.search(rf'(>\s*|value="){re.escape(button)}(\s*</button|")', each))
        hidden = re.findall(r'type="hidden"\s+name="([^"]+)"\s+value="([^"]*)"', form)
        action = re.match(r"""<form[^>]*action=["']([^"']*)""", form)
        data = {name: unescape(value) for name, value in hidden} | typed
        url = page.url.join(unescape(action[1])) if action else page.url
        return self.post(url, data=data, headers={"Referer": str(page.url)})

    def sign_in(self, login, typed=None):
        return self.submit("/sign-in/", "Sign in", username=login, password=typed or password(login))

    def in_dashboard(self):
        """Who it is signed in as, if anyone."""
        found = re.search(r'<form class="account".*?<span[^>]*>(.*?)<', self.get("/settings/").text, re.DOTALL)
        return found and unescape(found[1])

    def in_fossil(self, project="demo"):
        """Who it is signed in as, by a page that leads nowhere else."""
        page = self.get(f"{Project(name=project).url}/logout", follow_redirects=False)
        found = re.search(r"Currently logged in as (\S+?)\.", as_read(page.text))
        return found and found[1]


def shown(page, name):
    """The text of the element with this id."""
    return unescape(re.search(rf'id="{name}"[^>]*>([^<]*)<', page.text)[1]).strip()


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
