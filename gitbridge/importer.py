"""Make a project from a git repository, or bring one up to date. The caller holds its job."""

import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from core.accounts import links
from core.mirror import projects, sync
from core.mirror.copier import Progress
from core.mirror.models import Project
from ocxlib import checkouts, site
from ocxlib.errors import Busy, NotAllowed, OcxError
from ocxlib.fossil import administration, artifacts, checkins, git_ids, users
from ocxlib.fossil.repository import Repository

from . import (
    branches,
    converter,
    exporter,
    git,
    history,
    kept_tags,
    leaves,
    main_branch,
    marks,
    origin,
    remotes,
    source_ids,
    upstream,
)
from .batch import Batch
from .history import UPSTREAM
from .sources import Source
from .transport import Remote


@dataclass(frozen=True)
class Order:
    source: Source
    title: str
    login: str
    password: str = field(default="", repr=False)
    """For the login in a new project's Fossil."""
    follow: bool = False
    """Keep following the source afterwards, with these credentials."""
    afresh: bool = False
    """Give the source's ids to the commits that an earlier version imported."""
    replace_source: bool = False
    """An existing project may get another source. A fork has the same name, and must not take it over by accident."""

    @property
    def name(self) -> str:
        return projects.name_for(self.title)


def check(order: Order) -> None:
    """Raises for what can be known before anything is fetched."""
    if not projects.is_listed(order.name):
        if not order.password:
            raise OcxError(f"{order.name} is a new project. Choose a password for your login in its Fossil.")
        return
    with Repository(site.load().project(order.name).path) as repository:
        if not (before := repository.setting(git_ids.SOURCE)):
            raise OcxError(f"There is a project {order.name} already, which is not from git. Choose another name.")
        if "a" not in users.capabilities(repository, order.login):
            raise NotAllowed(f"{order.login} is no admin of {order.name}. Ask one to update it, or use another name.")
    if not (order.replace_source or order.source.is_at(before)):
        raise OcxError(
            f"{order.name} comes from {before}. To import this as a project of its own, choose another name. If "
            'its source has moved, tick "Replace the project\'s source", or add --replace-source.'
        )


def is_from_own_source(order: Order) -> bool:
    """That of a new project is, and so is the one that it follows."""
    following = remotes.of(order.name).following
    if not projects.is_listed(order.name) or (following and order.source.is_at(following.source.address)):
        return True
    with Repository(site.load().project(order.name).path) as repository:
        return order.source.is_at(repository.setting(git_ids.SOURCE))


def execute(order: Order, progress: Progress) -> str:
    """Says what it did."""
    check(order)
    made = git.folder_of(order.name) / "new" / "project.fossil"
    try:
        projects.abandon(order.name, made)
        if projects.is_listed(order.name):
            project = Project.objects.get_or_create(name=order.name)[0]
            with project.open() as repository:
                outcome = _fill(order, repository, progress)
        else:
            projects.free_path(order.name)
            shutil.rmtree(made.parent, ignore_errors=True)
            made.parent.mkdir(mode=0o700, parents=True)
            title = " ".join(order.title.split())
            with administration.new_repository(made, title, order.login, order.password, bare=True) as repository:
                outcome = _fill(order, repository, progress)
            project = projects.adopt(order.name, made)
            links.link_creator(project)
    finally:
        clean_up(order.name)
    _remember(order)
    with suppress(Busy):  # the sync worker was first, and finishes it
        sync.catch_up(project, progress)
    return outcome


def clean_up(name: str) -> None:
    folder = git.folder_of(name)
    projects.abandon(name, folder / "new" / "project.fossil")
    shutil.rmtree(folder / "new" if projects.is_or_was_listed(name) else folder, ignore_errors=True)


def _remember(order: Order) -> None:
    """A followed project follows the address that it was last updated from."""
    before, typed = remotes.of(order.name).following, order.source
    if typed.is_folder and remotes.of(order.name).folder != typed.address:
        with remotes.editing(order.name) as found:
            found.folder = typed.address
    if before and (typed := typed.completed_from(before.source)) != before.source:
        with remotes.editing(order.name) as found:
            found.following = before.model_copy(update={"source": typed})
    elif order.follow and not before:
        with remotes.editing(order.name) as found:
            found.following = remotes.Following(source=typed, login=order.login)


def _fill(order: Order, repository: Repository, progress: Progress) -> str:
    following = remotes.of(order.name).following
    source, head = _fetch(order, following, repository, progress)
    main, served = main_branch.Choice(repository, source.heads, head), _served(order, repository)
    plan = branches.Plan(source, main.name, repository, served)
    replaced = _record_source(order, repository, plan)
    batch, new = Batch(repository, order.login), plan.new()
    if order.afresh and not repository.setting(origin.EXACT_SINCE):
        source_ids.of_earlier_commits(plan, batch, progress)
    converter.Converter(source, plan.known, batch).run(new, progress)
    tags = source_ids.of_tags(plan, batch)
    plan = branches.Plan(source, main.name, repository, served)  # again: someone may have checked in meanwhile
    is_switched = main.apply(order.name, plan, batch)
    tips = origin.tips(repository)
    starts_runs = bool(following and following.starts_runs and tips)
    retagged = _move_refs(plan, batch, tags, tips, starts_runs=starts_runs)
    if new or retagged:
        shortened = {each.branch for each in plan.entries.values() if plan.branch_of(each) != each.branch}
        leaves.reopen_tips(batch, plan.labels.values())
        leaves.close_passed(batch, {*plan.labels.values(), *shortened}, plan.copies)
    postponed = _save_tips(plan, repository, tips, starts_runs=starts_runs)
    main.save_head()
    said = [_outcome(plan, len(new), retagged)]
    said += [f"The main branch is now {main.name}."] * is_switched
    said += [f"The source is now {order.source.address}, and was {replaced}."] * bool(replaced)
    said += [f"The tag {name} starts no run until it can be in Fossil." for name in postponed]
    return " ".join(said)


def _fetch(
    order: Order, following: remotes.Following | None, repository: Repository, progress: Progress
) -> tuple[upstream.Upstream, str]:
    """Also returns the branch that its HEAD names."""
    store = git.folder_of(order.name) / "upstream.git"
    remote = order.source.completed_from(following.source if following else None)
    head = Remote(order.name, remote, store, progress).fetch()
    # If OCX is that folder's origin, those branches are here already.
    source = upstream.read(store, is_clone=remote.is_folder and not checkouts.cloned_project(Path(remote.address)))
    _undo_renames(order, repository, source)
    if not source.heads:
        raise OcxError(f"{remote.address} has no branch with a commit. Commit something there first.")
    return source, head


def _record_source(order: Order, repository: Repository, plan: branches.Plan) -> str:
    """Returns the address that it replaces, if any."""
    if (before := repository.setting(git_ids.SOURCE)) == order.source.address:
        return ""
    if not before:
        administration.set_setting(repository, origin.EXACT_SINCE, artifacts.next_date().isoformat())
    elif plan.imported.keys() & plan.upstream.parents.keys():
        _remember(order)  # at once, or an update that is cut off would leave it following the earlier source
    else:
        raise OcxError(f"{order.name} came from {before}, and shares no commit with this. Choose another name.")
    administration.set_setting(repository, git_ids.SOURCE, order.source.address)
    return before


def _move_refs(
    plan: branches.Plan, batch: Batch, tags: dict[bytes, kept_tags.KeptTag], tips: dict[str, str], *, starts_runs: bool
) -> bool:
    """Whether Fossil's branches or tags had to change."""
    repository, source = batch.repository, plan.upstream
    marked = marks.former_tips(plan, repository, tips) + marks.copies(plan, repository)
    if starts_runs:
        # A branch of the origin may be years old when a clone first gives it.
        seen = {f"heads/{name}": source.heads[name] for name in source.of_origin & source.heads.keys()} | tips
        marked += marks.news(plan, repository, seen)
    for each in (corrections := branches.corrections(plan, repository, batch.login, marked)):
        batch.add(each)
    kept_tags.write(repository, kept_tags.IMPORTED, tags)
    batch.flush()
    return bool(corrections)


def _save_tips(plan: branches.Plan, repository: Repository, tips: dict[str, str], *, starts_runs: bool) -> list[str]:
    """Returns the new tags that cannot be in Fossil yet. They stay new, so that they start their runs once they can."""
    source = plan.upstream
    in_utf_8 = [name for name in plan.clashing_tags if name.encode() in source.all_tags]  # no other ever can
    postponed = [name for name in in_utf_8 if starts_runs and source.tags[name] != tips.get(f"tags/{name}")]
    origin.save_tips(repository, source.heads, {name: to for name, to in source.tags.items() if name not in postponed})
    return sorted(postponed)


def _undo_renames(order: Order, repository: Repository, source: upstream.Upstream) -> None:
    """The source may have got refs from here, under names that OCX made up for git. Those are not its own."""
    ids = set(git_ids.load(repository).values())
    for name in [name for name in source.heads if ids and not checkins.tip(repository, name)]:
        ours = [each for each in checkins.spellings(repository, name) if git_ids.git_name(each) == name]
        if len(ours) == 1 and checkins.leaves(repository, ours[0]):
            source.heads[ours[0]] = source.heads.pop(name)
    unknown = [
        (kind, name)
        for kind in ("heads", "tags")
        for name, commit in getattr(source, kind).items()
        if commit in ids and not checkins.tip(repository, name)
    ]
    served = git.refs(exporter.refresh(Project.objects.get(name=order.name))) if unknown else {}
    for kind, name in unknown:
        if f"refs/{kind}/{name}".encode() in served:
            del getattr(source, kind)[name]
            if kind == "tags":
                del source.all_tags[name.encode()]


def _served(order: Order, repository: Repository) -> dict[str, str]:
    """Only work that was done here can come back with one of those ids."""
    if all(each.commit for each in history.entries(repository).values()):
        return {}
    exporter.refresh(Project.objects.get(name=order.name))
    return git_ids.load(repository)


def _outcome(plan: branches.Plan, new: int, retagged: bool) -> str:
    nothing = "No commit is new. Branches or tags have moved." if retagged else "Nothing is new."
    said = [f"Imported {new:,} commit{'s' * (new != 1)}." if new else nothing]
    moved = {plan.branch_of(each) for each in plan.imported.values() if plan.branch_of(each) != each.branch}
    if dropped := sorted(name for name in moved if name.startswith(git_ids.DROPPED)):
        said.append(
            f"What the source no longer has is now on {', '.join(dropped[:5])}{' and more' * (len(dropped) > 5)}."
        )
    said += [f"{name} has check-ins of its own, so the source's are on {UPSTREAM}{name}." for name in plan.beside]
    return " ".join(said)
