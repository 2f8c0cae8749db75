"""Build a run's check-ins: on its one branch, in its run user's name."""

import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass

from django.db.models import QuerySet

from core.accounts import audience
from core.mirror import outbox, sync, transactions
from core.mirror.models import Checkin
from ocxlib import archives
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import artifacts, cards, checkins
from ocxlib.fossil.artifacts import File, Tag
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import LEFT_OUT_TAG, RUN_TAG, default_branch

from . import credentials, rename_detection
from .models import Run

# Wider than OCX's own parser: Fossil's decides, and takes some that ours does not.
_LIKE_AN_ARTIFACT = re.compile(rb"(?:\A|\n)Z [0-9a-fA-F]{32}\s*(?:\Z|-----BEGIN )")
_BAD_NAME = re.compile(r"[\x00-\x1f\x7f\\\ufffe\uffff]|(?:\A|/)(?:\.{0,2}|\.fslckout|_FOSSIL_)(?:/|\Z)")
_COMMENT_CHARACTERS, _NAME_BYTES = 10_000, 255

CONTENT_CHECKS: list[Callable[[Run, Mapping[str, bytes]], dict[str, str]]] = []
"""Other apps add to them. Each takes a run's changed files, and returns those to leave out, with the reasons."""


@dataclass(frozen=True)
class Pushed:
    checkin: Checkin | None
    """The run's last, if it has made any."""
    left_out: dict[str, str]


def is_like_an_artifact(content: bytes) -> bool:
    return bool(_LIKE_AN_ARTIFACT.search(content))


def _checkins(run: Run) -> QuerySet[Checkin]:
    return Checkin.objects.filter(run=run.hash, project=run.project_id, artifact__sender=run.author)


def last_checkin(run: Run) -> Checkin | None:
    return _checkins(run).select_related("artifact").order_by("-artifact__position").first()


def push(
    run: Run,
    comment: str,
    changed: Mapping[str, tuple[bytes, str]],
    removed: Collection[str],
    held: Mapping[str, str],
    *,
    stored: Collection[File] = (),
    as_person: bool = False,
) -> Pushed:
    """Takes all that differs from the run's checkout, so sending it again adds nothing. `held` stay as last pushed.

    `stored` are files whose content the run's checkout or one of its check-ins has.
    A person sends only what differs from their last check-in, and it is taken whole or not at all.
    """
    user, base, key = (
        run.person if as_person else credentials.user_of(run),
        run.started.get("checkin"),
        f"push/{run.hash}",
    )
    sync.catch_up(run.project)
    last, left_out = last_checkin(run), dict(held)
    if not base:
        return Pushed(None, left_out)
    for check in CONTENT_CHECKS:
        left_out |= check(run, {path: content for path, (content, _) in changed.items()})
    parent = last.artifact.hash if last else base
    with run.project.open() as repository:
        before = {file.path: file for file in checkins.files(repository, parent)}
        begun = before if as_person or not last else {file.path: file for file in checkins.files(repository, base)}
        files = {path: file for path, file in begun.items() if path not in removed}
        contents: dict[str, bytes] = {}
        known = _known(repository, run, {file.hash for file in stored}, [*before.values(), *begun.values()])
        sent = [File(path, _hash(content, known), mode) for path, (content, mode) in changed.items()]
        for path, name, mode in (*sent, *stored):
            if _BAD_NAME.search(path):
                left_out[path] = "Fossil cannot hold a file of this name."
            elif any(len(part.encode()) > _NAME_BYTES for part in path.split("/")):
                left_out[path] = f"No checkout can have a name of over {_NAME_BYTES} bytes."
            elif name not in known and path not in changed:
                left_out[path] = "Its content was not sent, and is in none of the run's check-ins."
            elif name not in known and is_like_an_artifact(changed[path][0]):
                left_out[path] = "It would parse as a Fossil artifact."
            else:
                files[path] = File(path, name, mode if mode in ("x", "l") else "")
                contents |= {} if name in known else {name: changed[path][0]}
        files = {path: file for path, file in files.items() if path not in left_out}
        files |= {path: before[path] for path in left_out.keys() & before.keys()}
        files = _moved_in_vain(before, files, left_out.keys() - before.keys(), [*sent, *stored]) | files
        while clash := archives.path_error(files):  # a file that was left out has become a folder, or the reverse
            left_out[clash] = "A file has the name of one of its folders."
            del files[next(each for each in files if each.startswith(clash))]
        # An unfinished merge stays out of the history: the run's first check-in takes its place.
        parents = checkins.parents(repository, base) if run.request.get("merges") and not last else (parent,)
        tags: tuple[Tag, ...] = (Tag("+", RUN_TAG, "*", run.hash), *_branch_tags(repository, run, parents[0]))
        count = str(len(left_out)) if left_out else ""
        tags += (Tag("+", LEFT_OUT_TAG, "*", count),) if count else ()
        # The tag must tell of the run's files as they are now, even if that takes a check-in with no change.
        is_news = files != before or (last and checkins.tags(repository, parent).get(LEFT_OUT_TAG, "") != count)
        first = before if parents == (parent,) else checkins.tree(repository, parents[0])
        moved = rename_detection.find(first, files, lambda file: _read(repository, contents, file))
        date = checkins.date_after(repository, parent)
    if as_person and left_out:
        path, why = next(iter(left_out.items()))
        others = f" So it is with {len(left_out) - 1:,} more." * (len(left_out) > 1)
        raise OcxError(f"{path[:200]} cannot be checked in. {why}{others} Change that.")
    if is_news:
        checkin = artifacts.Checkin(
            date=date,
            user=user,
            comment=_comment(run, user, comment),
            files=tuple(files.values()),
            parents=parents,
            tags=tags,
            renames=moved,
        )
        with transactions.of(run.project):
            is_next = not outbox.holds(run.project, key) and last_checkin(run) == last
            if as_person and not is_next:
                raise Busy("Another change of this run is being saved. Save this one again.")
            if is_next:
                new = contents.keys() & {file.hash for file in files.values()}
                outbox.add(run.project, checkin, key=key, files=[contents[name] for name in sorted(new)])
        sync.catch_up(run.project)
    if outbox.holds(run.project, key):
        raise Busy("Fossil has not taken the check-in yet.")
    return Pushed(last_checkin(run), left_out)


def _known(repository: Repository, run: Run, wanted: set[str], at_hand: list[File]) -> set[str]:
    """The hashes that a run may name. Any other could be that of a private file, or of a post."""
    known = {file.hash for file in at_hand}
    for name in _checkins(run).values_list("artifact__hash", flat=True) if wanted - known else ():
        known |= {file.hash for file in checkins.files(repository, name)}
    return known


def _hash(content: bytes, known: set[str]) -> str:
    """An older repository has its files under their SHA1 names."""
    old = cards.name_of(content, like="0" * 40)
    return old if old in known else cards.name_of(content)


def _read(repository: Repository, contents: Mapping[str, bytes], file: File) -> bytes:
    """Only to tell a rename, so what was shunned counts as empty."""
    with suppress(OcxError):
        return contents[file.hash] if file.hash in contents else repository.read(file.hash)
    return b""


def _moved_in_vain(
    before: dict[str, File], files: dict[str, File], lacking: set[str], sent: list[File]
) -> dict[str, File]:
    """A removed file stays if its content is nowhere else, and one that was left out has its name or its content."""
    names, hashes = {path.rpartition("/")[2] for path in lacking}, {each.hash for each in sent if each.path in lacking}
    there = {file.hash for file in files.values()}
    return {
        path: file
        for path, file in before.items()
        if file.hash not in there and (file.hash in hashes or path.rpartition("/")[2] in names)
    }


def _comment(run: Run, user: str, text: str) -> str:
    """Whoever may read the code or clone it reads this, so it repeats nothing that fewer may read."""
    is_open = not run.is_sealed and audience.may_copy(run.project, needs=run.output_needs, to="og")
    text = " ".join(text.split()) if is_open else ""
    if len(text) > _COMMENT_CHARACTERS:
        text = f"{text[:_COMMENT_CHARACTERS]}... ({len(text) - _COMMENT_CHARACTERS:,} more characters were cut)"
    return escaped(f"{text or f'Changes by {user}'} (run [{run.hash[:10]}])")


def escaped(comment: str) -> str:
    """Fossil shows a check-in's comment as wiki text, in which `<` begins a tag."""
    return comment.replace("<", "&lt;")


def _branch_tags(repository: Repository, run: Run, parent: str) -> list[Tag]:
    """If others have added to the branch meanwhile, the run gets its own instead of forking theirs."""
    branch, on = run.branch, checkins.tags(repository, parent).get("branch", "")
    if on.startswith(default_branch(run.hash)):
        branch = on if checkins.is_leaf(repository, parent) else f"{default_branch(run.hash)}-{parent[:6]}"
    elif checkins.tip(repository, branch) not in ("", parent):
        branch = default_branch(run.hash)
    return [] if branch == on else artifacts.onto_branch(branch, "*", on)
