"""Apply a comment's suggested replacement, as a check-in."""

from codecs import BOM_UTF8

from core.accounts.people import Actor
from core.mirror import direct_checkins, sync
from ocxlib.diffs.hunks import split_lines
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, cards, checkins
from ocxlib.protocol.constants import SUGGESTION_TAG
from runs import commits

from .comments import threads
from .models import OPEN, BranchRule, Change, Comment
from .status import Status


def replaced(content: bytes, line: int, suggestion: str) -> bytes:
    """The file keeps its kind of line break, its byte order mark, and its lack of a last line break."""
    lines = split_lines(content)
    old = lines[line - 1]
    ending = b"\r\n" if (old if old.endswith(b"\n") else lines[0]).endswith(b"\r\n") else b"\n"
    text = suggestion.replace("\r\n", "\n")
    new = ending.join(text.removesuffix("\n").encode().split(b"\n")) + ending * old.endswith(b"\n") if text else b""
    lines[line - 1] = BOM_UTF8 * (line == 1 and old.startswith(BOM_UTF8)) + new.removeprefix(BOM_UTF8)
    return b"".join(lines)


def objection(status: Status, login: str) -> str:
    """Why this developer can apply no suggestion now, or nothing."""
    change = status.change
    if BranchRule.of(change.project, change.branch):
        return f"The branch {change.branch} has a gate itself. Propose the edit for it."
    if status.working:
        return "An agent is working on the branch. Apply the suggestion when it has ended."
    if status.rule and status.rule.approvals and not change.is_by_agent and login not in status.authors:
        return f"Applying it would make you an author, whose approval does not count. Leave it to {change.author}."
    return ""


def apply(actor: Actor, change: Change, comment: Comment) -> str:
    project = actor.project
    try:
        with sync.at_rest(project), project.open() as repository:
            change.refresh_from_db()
            status = Status(change)
            placed = next(each for each in threads(status) if each.comment == comment)
            if placed.comment.suggestion is None or placed.comment.resolved_by:
                raise OcxError(f"Comment {comment.key} is resolved, or suggests nothing. Nothing was changed.")
            if not placed.line:
                raise OcxError("That line has changed since, so the suggestion is outdated. Make the edit by hand.")
            if change.state != OPEN or checkins.leaves(repository, change.branch) != [status.tip]:
                raise OcxError(f"The branch {change.branch} is closed or has forked. Make the edit in a checkout.")
            if why := objection(status, actor.login):
                raise OcxError(why)
            files = checkins.tree(repository, status.tip)
            old = checkins.content(repository, files[placed.file])
            content = replaced(old, placed.line, placed.comment.suggestion)
            if content == old:
                raise OcxError("The line is like that already. Resolve the comment.")
            if b"\0" in old or files[placed.file].plain_mode == "l" or commits.is_like_an_artifact(content):
                raise OcxError(f"{placed.file} is no plain text. Make the edit in a checkout.")
            if not placed.comment.suggestion.isascii() and old.decode(errors="replace").encode() != old:
                raise OcxError(f"{placed.file} is not in UTF-8, as the suggestion is. Make the edit in a checkout.")
            files[placed.file] = files[placed.file]._replace(hash=cards.name_of(content))
            checkin = artifacts.Checkin(
                date=checkins.date_after(repository, status.tip),
                user=actor.login,
                comment=commits.escaped(f"Apply the suggestion of {comment.review.sender} to {placed.file}"),
                files=tuple(files.values()),
                parents=(status.tip,),
                tags=(artifacts.Tag("+", SUGGESTION_TAG, "*", comment.key),),
            )
            return direct_checkins.add(project, repository, checkin, [content])
    finally:
        sync.catch_up(project)
