"""An admin of an OCX on another host, who posts through Fossil's own forms and reads through the API."""

import json
import re
from contextlib import contextmanager

import httpx

from tests.host.guest import PATIENCE
from tests.support import as_read, block, wait_for

OCX = "/opt/ocx/bin/ocx"


class Admin:
    """A subclass says how to run `ocx` on the server."""

    patience = PATIENCE

    @contextmanager
    def signed_in(self, dashboard, fossil, output):
        options = {"trust_env": False, "timeout": self.patience, "headers": {"User-Agent": "Mozilla/5.0 Firefox/130.0"}}
        with (
            httpx.Client(base_url=dashboard, **options) as self.dashboard,
            httpx.Client(base_url=fossil, **options) as self.fossil,
        ):
            self.first_output, self.password = output, re.search(r"[Pp]assword +([0-9a-f]{16})", output)[1]
            self.fossil.headers["Referer"] = f"{self.fossil.base_url}/"
            assert self.fossil.post("/login", data={"u": "admin", "p": self.password}).is_redirect
            self.dashboard.headers["Authorization"] = f"Bearer {self.ocx('token admin')}"
            yield self

    def tool(self, name, **arguments):
        answer = self.dashboard.post(f"/api/v1/tools/{name}/", json=arguments)
        assert answer.is_success, answer.text
        return answer.json()

    def _send(self, path, **form):
        csrf = re.search(r'name="csrf" value="([^"]+)"', self.fossil.get("/forume1").text)
        form |= {"csrf": csrf[1]} if csrf else {}  # Fossil 2.21 has none
        return self.fossil.post(path, data={"mimetype": "text/x-markdown", **form})

    def save_page(self, name, kind, **fields):
        saved = self._send("/wikiajax/save", page=name, content=block(kind, **fields), isnew="1")
        assert saved.json().get("name") == name, saved.text
        wait_for(lambda: f'"{name.partition("/")[2]}"' in json.dumps(self.tool("status", wait=1)), name, self.patience)

    def post(self, kind, **fields):
        posted = self._send("/forume1", title="A request", content=block(kind, **fields), submit="Submit")
        assert posted.is_redirect, as_read(posted.text)[:500]
        return posted.headers["Location"].rpartition("/")[2]

    def ask(self, **fields):
        run = self.post("run", **fields)
        wait_for(lambda: self.dashboard.post("/api/v1/tools/status/", json={"run": run}).is_success, run, self.patience)
        return run

    def shell(self, script, **fields):
        return self.ask(command=["sh", "-c", script], checkout=False, **fields)

    def ended(self, run):
        wait_for(lambda: self.tool("status", run=run, wait=30)["run"]["state"] == "ended", run, self.patience)
        return self.tool("status", run=run)["run"]

    def await_output(self, run, text):
        def printed():
            log = self.tool("log", run=run, wait=30)
            assert text in log["text"] or log["state"] != "ended", (log, self.ended(run))
            return text in log["text"]

        wait_for(printed, text, self.patience)

    def accept(self, app):
        def staged():
            return next(each["next"] for each in self.tool("status", wait=2)["apps"] if each["name"] == app)

        self.ocx(f"accept {app} {wait_for(staged, 'the release', self.patience)}")

    def thread(self, run):
        """As Fossil shows it."""
        return self.fossil.get(f"/forumpost/{run}").text


class GuestAdmin(Admin):
    def __init__(self, guest, account, data):
        self.guest, self.account, self.data = guest, account, data

    def ocx(self, arguments, engine="none"):
        """As an operator would, with no login session of that account."""
        variables = f"PATH=/usr/bin HOME=/home/{self.account} OCX_DATA={self.data} OCX_ENGINE={engine}"
        return self.guest.run(f"cd /; runuser -u {self.account} -- env -i {variables} {OCX} {arguments}")


@contextmanager
def admin_of(guest, account, data, output):
    with guest.forwarding(8000, 8080) as ports, GuestAdmin(guest, account, data).signed_in(*ports, output) as admin:
        yield admin
