"""The library of ready patterns. Each is a wiki page's text, and nothing else knows of any agent."""

from pathlib import Path

from core.accounts.people import Actor
from core.mirror import pages, sync
from ocxlib.errors import NotFound, OcxError
from ocxlib.protocol.pages import Pattern


def texts() -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("*.md"))}


def install(actor: Actor, name: str) -> None:
    key = Pattern.prefix + name
    actor.require_admin("install a pattern")
    if name not in texts():
        raise NotFound(f"The library has only these: {', '.join(texts())}.")
    sync.catch_up(actor.project)
    if pages.active(actor.project, key):
        raise OcxError(f"There is a page {key} already, and it was left as it is. Remove it first to install this one.")
    sync.write(actor.project, pages.next_version(actor.project, key, actor.login, texts()[name]))
