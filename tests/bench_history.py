"""Real Fossil repositories with a long history, for the benchmark of growth.

Pushing each artifact would take half an hour. So this stores them with their receipts, and has Fossil index them.
"""

import hashlib
import itertools
import os
import random
import secrets
import shutil
import sqlite3
import zlib
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ocxlib.fossil import administration, artifacts, cards, users
from ocxlib.protocol import output, post_text
from ocxlib.protocol.messages import Ended, Request, Started
from ocxlib.protocol.schemas import Limits
from tests.support import block
from tests.support.repo import Repo

LONG_TITLE = "The long thread"
_NODE = "node-local"
_ROLES = {"admin": "admin", "dev": "developer", "dev2": "developer", _NODE: "own"}
_PATTERNS = ("test", "lint", "docs")
_WORDS = [f"{a}{b}{c}" for a in "bdfgklmnprst" for b in ("a", "e", "io", "u") for c in ("n", "ld", "st", "ther", "ck")]


def cached(size, folder):
    """A copy in this folder."""
    recipe = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:12]
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "ocx-bench")
    kept = cache / f"{size}-{recipe}.fossil"
    if not kept.exists():
        print(f"Generating {size:,} artifacts, which are kept in {cache}", flush=True)
        cache.mkdir(parents=True, exist_ok=True)
        for older in cache.glob(f"{size}-*"):
            older.unlink()
        generate(folder / "draft.fossil", size, long_thread=5000)
        shutil.move(folder / "draft.fossil", kept.with_suffix(".draft"))
        kept.with_suffix(".draft").rename(kept)
    return Path(shutil.copy(kept, folder / "large.fossil"))


def generate(path, size, long_thread):
    """A fifth as many runs as artifacts, each with its request, two reports and a log, among people's other work."""
    with Repo(path) as repo:
        for login in ("ocx", _NODE):
            administration.set_user(repo.repository, login, "", secrets.token_hex(16), own=True)
        administration.set_setting(repo.repository, "ocx-attached-at", str(repo.repository.last_receipt()))
        with closing(sqlite3.connect(path)) as db, db:
            _History(repo.repository, db, size).write(long_thread)
        repo.fossil("rebuild", path, "--cluster", "--quiet")


class _History:
    def __init__(self, repository, db, size):
        self.db, self.size, self.draw = db, size, random.Random(size)
        self.uids = {user.login: user.uid for user in users.everyone(repository)}
        self.now, self.judged, self.files, self.tickets, self.pages = datetime.now(UTC), set(), {}, [], {}
        # Fossil's first check-in is dated now, and would else be the tip.
        self.db.execute("DELETE FROM blob")
        self.tip, self.stored = "", 0

    def write(self, long_thread):
        runs = self.size // 5
        self.versions = {name: self.pattern(name) for name in _PATTERNS}
        self.commit(20)
        root = self.post("dev", self.prose(30), title=LONG_TITLE)
        # Nine in ten of its posts are runs' own, as in a thread of triggered runs.
        in_thread = set(self.draw.sample(range(runs), long_thread * 3 // 10))
        talk = set(self.draw.sample(range(runs), long_thread - 3 * len(in_thread) - 1))
        other_work = itertools.cycle([self.commit, self.ticket, self.wiki, self.ticket, self.thread, self.tag])
        for number in range(runs):
            if number in talk:
                self.post("dev2", self.prose(60), root)
            while self.stored + 4 * (runs - number) < self.size - (self.size - 4 * runs) * (1 - (number + 1) / runs):
                next(other_work)()
            self.run(root if number in in_thread else "")

    @property
    def date(self):
        """Five minutes an artifact, up to a day ago."""
        return self.now - timedelta(days=1, minutes=5 * (self.size - self.stored))

    def prose(self, words):
        return " ".join(self.draw.choices(_WORDS, k=words)).capitalize() + ".\n"

    def store(self, sender, *contents):
        """Under one receipt, as a push does. Returns the last one's name."""
        sql = "INSERT INTO rcvfrom(uid, mtime, nonce, ipaddr) VALUES (?, julianday(?), ?, '127.0.0.1')"
        receipt = self.db.execute(sql, [self.uids[sender], self.date.isoformat(), secrets.token_hex(20)]).lastrowid
        for content in contents:
            name, packed = cards.name_of(content), len(content).to_bytes(4) + zlib.compress(content)
            sql = "INSERT INTO blob(rcvid, size, uuid, content) VALUES (?, ?, ?, ?)"
            self.position = receipt << 32 | self.db.execute(sql, [receipt, len(content), name, packed]).lastrowid
            self.stored += 1
        return name

    def send(self, kind, sender, before=(), **fields):
        return self.store(sender, *before, kind(date=self.date, user=sender, **fields).encode())

    def judge(self, sender, name, *more):
        """The tags that OCX writes for a sender's first message, and for a page that it puts in force."""
        tags = [artifacts.Tag("+", each, name) for each in more]
        if sender not in self.judged:
            self.judged.add(sender)
            verdict = f"{_ROLES[sender]} {self.uids[sender]} {self.position} {sender}"
            tags.append(artifacts.Tag("+", "ocx-role", name, verdict))
        if tags:
            self.send(artifacts.Control, "ocx", tags=tuple(tags))
        return name

    def post(self, sender, text, root="", parent="", title="", files=()):
        return self.send(artifacts.ForumPost, sender, files, text=text, root=root, parent=parent or root, title=title)

    def pattern(self, name):
        text = f"Runs `make {name}`.\n\n{block('pattern', command=['make', name])}"
        return self.judge(
            "admin", self.send(artifacts.WikiPage, "admin", name=f"run/{name}", text=text), "ocx-in-force"
        )

    def run(self, root):
        pattern, asker = self.draw.choice(_PATTERNS), self.draw.choice(("dev", "dev2"))
        request = post_text.post(Request(pattern=pattern, prompt=self.prose(6)))
        run = self.judge(asker, self.post(asker, request, root, title="" if root else f"Run {pattern}"))
        started = Started(
            run=run,
            node="local",
            command=["make", pattern],
            limits=Limits().model_dump(exclude_none=True),
            checkin=self.tip,
            pattern_version=self.versions[pattern],
        )
        self.judge(_NODE, self.post(_NODE, post_text.post(started), root or run, run))
        printed = "".join(self.prose(8) for _ in range(10)).encode()
        log, failed = output.wrap(printed), self.draw.random() < 0.1
        ended = Ended(
            run=run,
            outcome="failed" if failed else "succeeded",
            note="The program exited with 2. Read its log." if failed else None,
            exit=2 * failed,
            seconds=round(self.draw.uniform(1, 90), 3),
            usage={"memory_mb": 40},
            log=cards.name_of(log),
        )
        self.post(
            _NODE,
            post_text.post(ended) + post_text.end_of_output(output.last_lines(printed)),
            root or run,
            run,
            files=[log],
        )

    def commit(self, count=2):
        changed = {f"src/{n}.txt": self.prose(200).encode() for n in self.draw.sample(range(20), count)}
        self.files |= {path: artifacts.File(path, cards.name_of(content)) for path, content in changed.items()}
        trunk = artifacts.Tag("*", "branch", "*", "trunk"), artifacts.Tag("*", "sym-trunk", "*")
        line = {"parents": (self.tip,)} if self.tip else {"tags": trunk}
        files, comment = tuple(self.files.values()), self.prose(8).strip()
        self.tip = self.send(artifacts.Checkin, "dev", changed.values(), comment=comment, files=files, **line)

    def ticket(self):
        fields = {"icomment": self.prose(50), "mimetype": artifacts.MARKDOWN}
        if not self.tickets or self.draw.random() < 0.3:
            self.tickets.append(self.draw.randbytes(20).hex())
            fields |= {"title": self.prose(5).strip(), "status": "Open"}
        self.send(artifacts.TicketChange, "dev2", ticket=self.tickets[-1], fields=fields)

    def wiki(self):
        name = f"Notes {self.draw.randrange(self.size // 200 + 1)}"
        previous = self.pages.get(name, "")
        self.pages[name] = self.send(artifacts.WikiPage, "dev", name=name, text=self.prose(300), previous=previous)

    def thread(self):
        self.post("dev", self.prose(80), title=self.prose(4).strip())

    def tag(self):
        self.send(artifacts.Control, "dev", tags=(artifacts.Tag("+", "reviewed", self.tip),))
