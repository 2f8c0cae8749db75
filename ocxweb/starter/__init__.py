"""The starter project: a small web app with tests, a pattern that runs them, and the page that serves it."""

import secrets
from pathlib import Path

from ocxlib import paths
from ocxlib.fossil import administration, artifacts, cards, checkins
from ocxlib.fossil.push import push
from ocxlib.protocol import post_text
from ocxlib.protocol.constants import FIRST_ADMIN
from ocxlib.protocol.pages import App, Pattern

NAME = "starter"
ADMIN = FIRST_ADMIN
PATTERN = "test"
APP = "guestbook"

_SOURCE = Path(__file__).parent / "project"


def _password_file() -> Path:
    return paths.data() / "starter-password"


def unseen_password() -> str:
    """It waits in a file until it is printed, so that a start that fails does not lose it."""
    return _password_file().read_text() if _password_file().exists() else ""


def forget_password() -> None:
    _password_file().unlink(missing_ok=True)


def create() -> Path:
    path = paths.inside("projects") / f"{NAME}.fossil"
    if not path.exists():
        password = secrets.token_hex(8)
        paths.write_privately(_password_file(), password)
        with administration.new_repository(path, "Starter", ADMIN, password) as repository:
            push(repository, ADMIN, _artifacts(checkins.resolve(repository, "trunk")), paths.inside("fossil"))
    return path


def _artifacts(parent: str) -> list[bytes]:
    contents = {path.name: path.read_bytes() for path in _SOURCE.iterdir() if path.is_file()}
    contents[".fossil-settings/ignore-glob"] = b"*__pycache__*\n*.db\n"
    checkin = artifacts.Checkin(
        date=artifacts.next_date(),
        user=ADMIN,
        comment="Add a guestbook and its tests",
        files=tuple(artifacts.File(name, cards.name_of(content)) for name, content in contents.items()),
        parents=(parent,),
    )
    pattern = Pattern.read({"command": ["python3", "-m", "unittest", "--verbose"], "limits": {"seconds": 120}})
    app = App.read({"serve": "service", "command": ["python3", "guestbook.py"], "health": "/", "checks": [PATTERN]})
    texts = {
        Pattern.prefix + PATTERN: post_text.page(pattern, "Runs the guestbook's tests."),
        App.prefix + APP: post_text.page(app, "The guestbook, as its visitors see it."),
    }
    pages = [artifacts.WikiPage(date=artifacts.next_date(), user=ADMIN, name=name, text=texts[name]) for name in texts]
    return [*contents.values(), *(each.encode() for each in (checkin, *pages))]
