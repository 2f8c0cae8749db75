"""What a program gets on its standard input. No delivery is stored: the node says how far it has got."""

from typing import Any

from django.db.models import Max, Min

from core.accounts import people
from core.mirror import authority, sealed_files, transactions
from core.mirror.conversation import Entry
from core.mirror.models import Artifact
from ocxlib.errors import suppress_lasting
from ocxlib.protocol import message_finder, planner
from patterns.models import Pattern

from . import isolation
from .models import Run

_POSTS = 200
_CHARACTERS = 1 << 20
_AT_ONCE = 20


def _reads_thread(run: Run) -> bool:
    """The program's output goes to the asker, so it is told only what the asker may read."""
    return people.actor(run.project, run.principal).can(run.topic.right)


def first(run: Run, checkin: str | None) -> tuple[str, int]:
    """The run with its thread so far, and the turn up to which that goes."""
    if run.job:
        return "", 0
    reads = _reads_thread(run) and "attempt" not in run.request  # its thread holds the other attempts' answers
    with transactions.of(run.project):
        entries, earlier = run.topic.last_entries(run.project, _POSTS) if reads else ([], 0)
        turn = run.topic.rows(run.project).aggregate(last=Max("artifact__turn"))["last"] if run.planned.session else 0
    if turn and not run.planned.stdin.shows_thread:  # what was posted while it waited must follow as posts
        asked = Artifact.objects.filter(project=run.project, hash__in=(run.hash, run.cause))
        turn = asked.aggregate(first=Min("turn"))["first"]
    if any(each.own for each in entries) and run.thread in isolation.hidden_from(run).threads:
        entries = [each for each in entries if not each.own]
    thread, too_long = _within(entries, is_for_a_model=run.planned.stdin.form != "lines")
    line = {"kind": "run", "id": run.hash, "prompt": _prompt(run), "from": run.asker, "checkin": checkin}
    line["title"] = run.topic.title(run.project) if reads else ""
    return run.planned.stdin.line(line | {"thread": thread, "left_out": earlier + too_long}), turn or 0


def _prompt(run: Run) -> str:
    if "brief" in run.request:
        with suppress_lasting():  # it was shunned
            return f"{run.prompt}\n\n{sealed_files.read(run.project, run.request['brief']).decode()}"
    return run.prompt


def _within(entries: list[Entry], is_for_a_model: bool) -> tuple[list[dict[str, str]], int]:
    """The last posts that fit, and how many earlier ones do not."""
    thread: list[dict[str, str]] = []
    room = _CHARACTERS
    for number, entry in reversed(list(enumerate(entries, 1))):
        text = message_finder.prose(entry.text) if is_for_a_model else message_finder.normalized(entry.text)
        if (room := room - len(text)) < 0:
            return thread, number
        if text:
            thread.insert(0, {"id": entry.id, "from": entry.editor or entry.sender, "text": text})
    return thread, 0


def later(run: Run, after: int) -> tuple[str, int]:
    """A session's next posts, and the turn up to which they go."""
    newer = run.topic.rows(run.project).filter(artifact__turn__gt=after).select_related("artifact")
    rows: list[Any] = list(newer.order_by("artifact__turn")[:_AT_ONCE])
    if not rows:
        return "", after
    rules, reads, lines = Pattern.active(run.project, run.pattern), _reads_thread(run), []
    with run.project.open() as repository:
        for row in rows:
            artifact = row.artifact
            sender = planner.Sender(artifact.sender, authority.role_today(repository, artifact.sender))
            heard = planner.may_ask(sender, rules) and (reads or sender.login == run.principal)
            if (
                heard
                and not authority.is_copy(artifact)
                and not isinstance(message_finder.find(row.text), message_finder.Message)
            ):
                post = {
                    "kind": "post",
                    "id": artifact.hash,
                    "from": artifact.sender,
                    "text": message_finder.normalized(row.text),
                }
                lines.append(run.planned.stdin.line(post))
    return "".join(lines), rows[-1].artifact.turn
