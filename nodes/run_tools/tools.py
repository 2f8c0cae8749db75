"""The tools that the node itself gives a program: for its files, its trials, its branch and its Critic."""

from pathlib import Path
from typing import Annotated, Any

from nodes import wire
from nodes.worker import critic, history, kept_files, launcher, pipeline_trial
from ocxlib.diffs.files import FileDiff
from ocxlib.errors import OcxError
from ocxlib.fossil.artifacts import File
from ocxlib.fossil.cards import name_of
from ocxlib.protocol.constants import UNNAMED
from ocxlib.protocol.planner import Plan
from ocxlib.protocol.strict_json import storable
from ocxlib.tools import toolkit
from ocxlib.tools.definition import Tool, define
from ocxlib.tools.toolkit import CHARACTERS, Characters, More, Offset, Record, about

from . import changes
from .tool_dispatcher import ToolDispatcher

FilePath = Annotated[str, about("From the top of your checkout, such as src/main.py.")]
_TEXT_BYTES = 4 << 20
_LISTED = 200
_MOST_MATCHES = 10_000
_LINE_CHARACTERS = 200


class Files(Record):
    files: list[str]
    more: More


class Text(Record):
    text: str
    more: More


class Matches(Record):
    matches: list[str] = about("Each is path:line: text.")
    more: More
    note: str | None = about("What was not searched.")


class Changed(Record):
    path: str
    changed: bool
    ignored: bool = about("A .gitignore or ignore-glob names it, so it will not be checked in.")


def _inner(path: str) -> str:
    return toolkit.inner_path(path.strip().removeprefix("/src/"))


def _text_of(dispatcher: ToolDispatcher, path: str) -> str:
    content = dispatcher.tree.read(path, _TEXT_BYTES)
    if b"\0" in content:
        raise OcxError(f"{path} is a binary file. Choose a text file.")
    return content.decode(errors="surrogateescape")


def file_list(
    dispatcher: ToolDispatcher, path: Annotated[str, about("Only this folder.")] = "", offset: Offset = 0
) -> Files:
    """List your own files, with those in their folders."""
    under = "" if path.strip() == "/src" else _inner(path)
    names = [storable(name) for name in dispatcher.tree.files() if f"{name}/".startswith(under and f"{under}/")]
    files, more = toolkit.rows_of(names, len(names), offset, "files", _LISTED)
    return Files(files=files, more=more)


def file_read(
    dispatcher: ToolDispatcher, path: FilePath, offset: Offset = 0, characters: Characters = CHARACTERS
) -> Text:
    """Read one of your own files."""
    text, more = toolkit.part_of(storable(_text_of(dispatcher, _inner(path))), offset, characters)
    return Text(text=text, more=more)


def file_search(
    dispatcher: ToolDispatcher,
    text: Annotated[str, about("Plain text, in any case.", min_length=1)],
    offset: Offset = 0,
) -> Matches:
    """Find the lines in your own files that hold a text."""
    found: list[str] = []
    large, stopped = [], ""
    for name, file in dispatcher.tree.files().items():
        if len(found) >= _MOST_MATCHES:
            stopped = f"The search stopped before {name}, at {len(found):,} matches. Search for a longer text."
            break
        if file.size > _TEXT_BYTES:
            large.append(name)
        elif file.mode in ("", "x"):
            content = dispatcher.tree.content(name, file)
            lines = enumerate(content.decode(errors="replace").split("\n") if b"\0" not in content else (), 1)
            found += [
                storable(f"{name}:{number}: {_around(line.strip(), text)}")
                for number, line in lines
                if text.lower() in line.lower()
            ]
    matches, more = toolkit.rows_of(found, len(found), offset, "matches")
    skipped = (
        large and f"Files over {_TEXT_BYTES >> 20} MiB are not searched: {kept_files.listed(large, dispatcher.mask)}."
    )
    return Matches(matches=matches, more=more, note=storable(f"{skipped or ''} {stopped}").strip() or None)


def _around(line: str, text: str) -> str:
    start = max(line.lower().find(text.lower()) - _LINE_CHARACTERS // 2, 0) if len(line) > _LINE_CHARACTERS else 0
    end = start + _LINE_CHARACTERS
    return "..." * bool(start) + line[start:end] + "..." * (end < len(line))


def file_replace(
    dispatcher: ToolDispatcher,
    path: FilePath,
    old: Annotated[str, about("Text that is in the file exactly once.", min_length=1)],
    new: Annotated[str, about("What to put in its place.")],
) -> Changed:
    """Replace one piece of text in one of your own files."""
    text = _text_of(dispatcher, path := _inner(path))
    if "\r\n" in text and "\r" not in old + new:  # a model writes LF, whatever the file has
        old, new = old.replace("\n", "\r\n"), new.replace("\n", "\r\n")
    if old == new:
        raise OcxError('"old" and "new" are the same, so nothing would change. Put the corrected text in "new".')
    if old not in text:
        raise OcxError(f"The text {old[:60]!r} is not in {path}. Call file_read, and copy the text exactly.")
    if text.find(old) != text.rfind(old):
        raise OcxError(f"The text {old[:60]!r} is in {path} more than once. Add text from around the one you mean.")
    dispatcher.tree.write(path, text.replace(old, new).encode(errors="surrogateescape"))
    return Changed(path=path, changed=True, ignored=dispatcher.tree.ignores(path))


def file_write(
    dispatcher: ToolDispatcher, path: FilePath, text: Annotated[str, about("Its whole content.")]
) -> Changed:
    """Create one of your own files, or replace all of it."""
    dispatcher.tree.write(path := _inner(path), text.encode())
    return Changed(path=path, changed=True, ignored=dispatcher.tree.ignores(path))


def file_diff(dispatcher: ToolDispatcher, offset: Offset = 0, characters: Characters = CHARACTERS) -> Text:
    """Show how your own files differ from the check-in that the run began with."""
    shown = []
    for name, found, content in changes.differences(dispatcher.tree, dispatcher.base):
        before = dispatcher.base.get(name)
        shown.append(change := FileDiff(before, File(storable(name), "", found.mode) if found else None))
        if isinstance(content, OcxError):
            change.error = str(content)
        else:
            change.compare(dispatcher.original(before) if before else b"", content)
    text, more = toolkit.part_of(
        "".join(change.unified() for change in sorted(shown, key=lambda each: each.path)), offset, characters
    )
    return Text(text=text, more=more)


def trial(
    dispatcher: ToolDispatcher, pattern: Annotated[str, about("By default the project's checks.")] = ""
) -> launcher.Trial:
    """Try a pattern on a copy of your own files, and wait for it. Nothing is written to Fossil."""
    checks = dispatcher.assignment.checks
    if not (pattern := pattern.strip() or (checks and checks.pattern) or ""):
        raise OcxError("This run knows of no checks of the project. Name a pattern, or run its tests yourself.")
    plan = Plan.read(dispatcher.remote("read_plan", {"pattern": dispatcher.mask.hide_in(pattern)})["plan"])
    project, hidden = dispatcher.assignment.lease_id.project, map(Path, dispatcher.assignment.hidden)
    with dispatcher.busy:
        return pipeline_trial.trial(
            plan,
            project,
            dispatcher.tree,
            hidden=hidden,
            add_history=history.of_run(dispatcher.context.client, dispatcher.assignment),
            stop_note=lambda: "The run ended." * dispatcher.over.is_set(),
        )


def push(
    dispatcher: ToolDispatcher, comment: Annotated[str, about("What you changed, and why.", min_length=1)]
) -> wire.Pushed:
    """Check in your own files on the run's branch. What you leave unpushed is checked in when the run ends."""
    if not dispatcher.assignment.checkin:
        raise OcxError('This run began with an empty folder, so it has no branch. Its pattern needs a "checkout".')
    with dispatcher.busy:
        wanted = dispatcher.to_push(comment)
        pushed = dispatcher.with_retries(lambda: dispatcher.context.client.push(wanted))
        if UNNAMED not in pushed.left_out:
            dispatcher.pushed |= {
                name_of(each.content) for name, each in wanted.files.items() if name not in pushed.left_out
            }
        return pushed


class Lent(Record):
    node: str | None = about("Null if no stronger node offers its model.")
    reply: dict[str, Any] | None


def borrow_critic(
    dispatcher: ToolDispatcher, request: Annotated[dict[str, Any], about("A chat completion's body.")]
) -> Lent:
    """Have a stronger node's model answer one request, which is sealed on its way."""
    if not dispatcher.assignment.plan.borrow_critic:
        return Lent(node=None, reply=None)
    node, reply = critic.borrow(
        dispatcher.context, dispatcher.assignment.lease_id, dispatcher.mask.hide_in(request), dispatcher.over.wait
    )
    return Lent(node=node or None, reply=reply if isinstance(reply, dict) else None)


TOOLS: dict[str, Tool] = {
    function.__name__: define(
        function, writes=function in (file_replace, file_write, push), positional=("pattern",) * (function is trial)
    )
    for function in (file_list, file_read, file_search, file_replace, file_write, file_diff, trial, push, borrow_critic)
}
