"""An admin of the guest's OCX, who posts through Fossil's own forms and reads through the API."""

import json
import re
from contextlib import contextmanager

import httpx

from tests.host.guest import PATIENCE
from tests.support import block, wait_for

OCX = "/opt/ocx/bin/ocx"


class Admin:
    def __init__(self, guest, account, data, dashboard, fossil):
        self.guest, self.account, self.data, self.dashboard, self.fossil = guest, account, data, dashboard, fossil

    def ocx(self, arguments):
        """As an operator would, with no login session of that account."""
        return self.guest.run(
            f"cd /; runuser -u {self.account} -- env -i PATH=/usr/bin {self.variables} {OCX} {arguments}"
        )

    @property
    def variables(self):
        return f"HOME=/home/{self.account} OCX_DATA={self.data} OCX_ENGINE=none"

    def sign_in(self, output):
        self.first_output = output
        password = re.search(r"Password +(\w+)", output)[1]
        self.fossil.headers["Referer"] = f"{self.fossil.base_url}/"
        assert self.fossil.post("/login", data={"u": "admin", "p": password}).is_redirect
        self.dashboard.headers["Authorization"] = f"Bearer {self.ocx('token admin')}"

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
        wait_for(lambda: f'"{name.partition("/")[2]}"' in json.dumps(self.tool("status", wait=1)), name, PATIENCE)

    def ask(self, **fields):
        posted = self._send("/forume1", title="A run", content=block("run", **fields), submit="Submit")
        run = posted.headers["Location"].rpartition("/")[2]
        wait_for(lambda: self.dashboard.post("/api/v1/tools/status/", json={"run": run}).is_success, run, PATIENCE)
        return run

    def shell(self, script, **fields):
        return self.ask(command=["sh", "-c", script], checkout=False, **fields)

    def ended(self, run):
        wait_for(lambda: self.tool("status", run=run, wait=30)["run"]["state"] == "ended", run, PATIENCE)
        return self.tool("status", run=run)["run"]

    def await_output(self, run, text):
        def printed():
            log = self.tool("log", run=run, wait=30)
            assert text in log["text"] or log["state"] != "ended", (log, self.ended(run))
            return text in log["text"]

        wait_for(printed, text, PATIENCE)

    def accept(self, app):
        def staged():
            return next(each["next"] for each in self.tool("status", wait=2)["apps"] if each["name"] == app)

        self.ocx(f"accept {app} {wait_for(staged, 'the release', PATIENCE)}")

    def thread(self, run):
        """As Fossil shows it."""
        return self.fossil.get(f"/forumpost/{run}").text


@contextmanager
def admin_of(guest, account, data, output):
    with guest.forwarding(8000, 8080) as addresses:
        options = {"trust_env": False, "timeout": PATIENCE, "headers": {"User-Agent": "Mozilla/5.0 Firefox/130.0"}}
        with (
            httpx.Client(base_url=addresses[0], **options) as web,
            httpx.Client(base_url=addresses[1], **options) as fossil,
        ):
            admin = Admin(guest, account, data, web, fossil)
            admin.sign_in(output)
            yield admin
