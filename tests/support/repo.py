"""A real Fossil repository with a small cast, and the ways that people write to it."""

import json
import re
import secrets
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlencode

from ocxlib.errors import Busy
from ocxlib.fossil import administration, artifacts, cards, checkins, program
from ocxlib.fossil.push import push
from ocxlib.fossil.repository import Repository
from tests.support import block, wait_for

CAST = {"admin": "s", "dev": "4Cijknrw", "dev2": "4ijknrw", "member": "4jkor", "moderated": "3jor", "outsider": "h"}


def password(login):
    return f"secret of {login}"


@dataclass
class Said:
    """A post or a ticket comment, read from Fossil with none of the protocol's code."""

    hash: str
    sender: str
    text: str
    artifact: artifacts.Artifact

    @cached_property
    def fields(self):
        found = re.search(r"^```json\n(.*?)\n```", self.text, re.DOTALL | re.MULTILINE)
        return json.loads(found[1]) if found else {}


@cache
def _with_cast(executable, name):
    """A new repository and Fossil's own settings. One is made for each name, since projects' codes must differ."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, name)
        program.run("init", "--admin-user", "admin", path, home=Path(folder))
        with Repository(path) as repository:
            for login, capabilities in CAST.items():
                administration.set_user(repository, login, capabilities, password(login))
            for category in ("nobody", "anonymous"):
                administration.set_user(repository, category, "")
        return path.read_bytes(), Path(folder, ".fossil").read_bytes()


class Repo:
    def __init__(self, path, create=True):
        self.path, self.home = path, path.parent
        if create:
            content, settings = _with_cast(program.executable(), path.name)
            path.write_bytes(content)
            if not (self.home / ".fossil").exists():
                (self.home / ".fossil").write_bytes(settings)
        self.repository = Repository(path)
        self._said = {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.repository.close()

    def fossil(self, *arguments, stdin=b""):
        """Fossil's commands fail at once if they meet another write, such as its backoffice's after a push."""

        def printed():
            with suppress(Busy):
                return [program.run(*arguments, home=self.home, stdin=stdin)]

        return wait_for(printed, f"a turn for fossil {arguments[0]}")[0]

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.path, timeout=30)) as db, db:
            db.execute(statement, values)

    @contextmanager
    def locked(self):
        """As by another program's write."""
        with closing(sqlite3.connect(self.path, isolation_level=None, timeout=30)) as other:
            other.execute("BEGIN IMMEDIATE")
            yield

    def grant(self, login, capabilities):
        administration.set_user(self.repository, login, capabilities)

    def push(self, sender, *things):
        contents = [each if isinstance(each, bytes) else each.encode() for each in things]
        push(self.repository, sender, contents, self.home)
        return cards.name_of(contents[-1])

    def draft(self, text, user="dev", to=None, **more):
        topic = {"root": to, "parent": to} if to else {"title": "A thread"}
        return artifacts.ForumPost(**{"date": artifacts.next_date(), "user": user, "text": text, **topic, **more})

    def post(self, text, sender="dev", to=None, **more):
        return self.push(sender, self.draft(text, **{"user": sender, "to": to, **more}))

    def ask(self, sender="dev", **fields):
        return self.post("Please.\n\n" + block("run", **fields), sender)

    def shell(self, script, **fields):
        return self.ask("admin", **{"command": ["sh", "-c", script], "checkout": False, **fields})

    def tell(self, kind, run, sender="dev", **fields):
        return self.post(block(kind, run=run, **fields), sender, to=run)

    def ticket(self, sender="dev", ticket=None, **fields):
        ticket = ticket or secrets.token_hex(20)
        change = artifacts.TicketChange(date=artifacts.next_date(), user=sender, ticket=ticket, fields=fields)
        return ticket, self.push(sender, change)

    def wiki(self, name, text, sender="admin", **more):
        page = {"date": artifacts.next_date(), "user": sender, "name": name, "text": text, **more}
        return self.push(sender, artifacts.WikiPage(**page))

    def pattern(self, name, sender="admin", **fields):
        return self.wiki(f"run/{name}", "What it does.\n\n" + block("pattern", **fields), sender)

    def app(self, name, sender="admin", **fields):
        return self.wiki(f"app/{name}", "What it is.\n\n" + block("app", **{"serve": "static", **fields}), sender)

    def stage(self, app, sender="dev", **fields):
        return self.post(block("stage", app=app, **fields), sender)

    def answers(self, request):
        return [each for each in self.said() if each.sender == "ocx" and each.fields.get("request") == request]

    def commit(self, files, branch="trunk", sender="dev", without=(), modes=None, parent="trunk", renames=None, **more):
        """`files` is the whole tree."""
        contents = {path: each if isinstance(each, bytes) else each.encode() for path, each in files.items()}
        tags = [("*", "branch", "*", branch), ("*", f"sym-{branch}", "*"), ("-", f"sym-{parent}", "*")]
        checkin = artifacts.Checkin(
            date=artifacts.next_date(),
            user=more.get("user", sender),
            comment=more.get("comment", "A change"),
            files=tuple(
                artifacts.File(path, cards.name_of(content), (modes or {}).get(path, ""))
                for path, content in contents.items()
            ),
            parents=(checkins.resolve(self.repository, parent), *more.get("merged", ())),
            renames=renames or {},
            tags=tuple(artifacts.Tag(*tag) for tag in tags * (branch != parent) + more.get("tags", [])),
        )
        return self.push(sender, *(content for path, content in contents.items() if path not in without), checkin)

    def tag(self, checkin, name, sign="+", sender="dev"):
        tags = (artifacts.Tag(sign, f"sym-{name}", checkin),)
        return self.push(sender, artifacts.Control(date=artifacts.next_date(), user=sender, tags=tags))

    def web(self, login, path, **form):
        """Sends one of Fossil's own forms, as a signed-in person."""
        signed_in = self._http("/login", "", {"u": login, "p": password(login)})
        cookie = re.search(r"Set-Cookie: (fossil-[^;]+)", signed_in)[1]
        page = self._http(form.pop("form_page", path), cookie, None)
        csrf = re.search(r'name="csrf" value="([^"]+)"', page)
        return self._http(path, cookie, form | ({"csrf": csrf[1]} if csrf else {}))

    def _http(self, path, cookie, form):
        body = urlencode(form or {})
        head = f"{'POST' if form else 'GET'} {path} HTTP/1.0\r\nHost: localhost\r\nReferer: http://localhost/\r\n"
        head += f"Cookie: {cookie}\r\nUser-Agent: Mozilla/5.0 Firefox/130.0\r\n"
        if form:
            head += f"Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {len(body)}\r\n"
        command = [program.executable(), "http", self.path, "--nojail", "--nossl", "--ipaddr", "127.0.0.1"]
        request = f"{head}\r\n{body}".encode()
        done = subprocess.run(command, input=request, capture_output=True, env=program.environment(self.home))
        return done.stdout.decode(errors="replace")

    def chat(self, sender, text):
        self.sql(
            """CREATE TABLE IF NOT EXISTS chat(msgid INTEGER PRIMARY KEY AUTOINCREMENT,
               mtime, lmtime, xfrom, xmsg, fname, fmime, mdel, file)"""
        )
        self.sql("INSERT INTO chat(mtime, xfrom, xmsg) VALUES (julianday(), ?, ?)", sender, text)

    def shun(self, name):
        self.web("admin", "/shun", uuid=name, add="Shun")
        assert name in self.repository.shunned()

    def newest(self):
        return self.repository.value("SELECT uuid FROM blob WHERE size >= 0 ORDER BY rcvid DESC, rid DESC")

    def said(self, after=0):
        """Every post and ticket change that Fossil shows, in the order of receipt. `after` is a receipt."""
        rids = [rid for (rid,) in self.repository.query("SELECT objid FROM event WHERE type IN ('f', 't')")]
        rids = set(rids) & set(self.repository.received_after(after)) if after else rids
        blobs = self.repository.blobs(rids)
        for blob in blobs:
            if blob.hash not in self._said:
                parsed = artifacts.parse(self.repository.read(blob.hash))
                text = getattr(parsed, "text", None) or getattr(parsed, "fields", {}).get("icomment", "")
                self._said[blob.hash] = Said(blob.hash, blob.sender, text, parsed)
        return [self._said[blob.hash] for blob in blobs]

    def reports(self, run, kind=None):
        own = [each for each in self.said() if each.sender == "ocx" or each.sender.startswith("node-")]
        return [each for each in own if each.fields.get("run") == run and kind in (None, each.fields["kind"])]

    def kinds(self, run):
        return [each.fields["kind"] for each in self.reports(run)]

    def explanations(self, post):
        return [each.text for each in self.said() if each.sender == "ocx" and f"/info/{post}" in each.text]

    def tip(self, branch="trunk"):
        return checkins.resolve(self.repository, branch)

    def tree(self, checkin):
        """Each file's mode and content."""
        return {
            each.path: (each.mode, self.repository.read(each.hash)) for each in checkins.files(self.repository, checkin)
        }

    def stored(self, name):
        """A log or a kept file, as Fossil's own command gives it."""
        wrapper, _, content = self.fossil("artifact", name, "-R", self.path).partition(b"\n")
        assert wrapper == b"#ocx wrapped"
        return content
