"""In git a branch points at a commit. In Fossil each check-in is on one branch. This maps the one onto the other."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime, timedelta

from ocxlib.fossil import artifacts
from ocxlib.fossil.artifacts import Tag
from ocxlib.fossil.checkins import AS_BRANCH, AS_TAG
from ocxlib.fossil.git_ids import DROPPED, TAGGED
from ocxlib.fossil.repository import Repository

from . import history
from .history import UPSTREAM, Entry
from .upstream import Upstream


class Plan:
    def __init__(self, upstream: Upstream, main: str, repository: Repository, served: Mapping[str, str]) -> None:
        """`served` has the ids that git has got, by check-in. The source may have taken those commits in."""
        self.upstream = upstream
        self.entries = history.entries(repository)
        self.imported = {each.commit: each for each in self.entries.values() if each.commit}
        self.known = {served[name]: each for name, each in self.entries.items() if name in served} | self.imported
        own = [each for each in self.entries.values() if not each.commit]
        self._local = {each.branch for each in own}
        ahead = {each.branch for each in own if served.get(each.hash) not in upstream.parents}
        # Shared commits go to the main branch, and else to the oldest, so that a new branch takes none away.
        ages = {name: age for age, name in enumerate(dict.fromkeys(each.branch for each in self.entries.values()))}
        # Of two new ones, that on which the other is built is the older.
        heads, places = upstream.heads, {commit: place for place, commit in enumerate(upstream.parents)}
        order = sorted(heads, key=lambda name: (name != main, ages.get(name, len(ages)), places[heads[name]], name))
        self.labels = {name: UPSTREAM * (name in ahead) + name for name in order}
        """Where a branch has check-ins that the source lacks, the source's go beside them instead of forking it."""
        self.branches: dict[str, str] = {}
        """By commit."""
        lines = self._assign({label: upstream.heads[name] for name, label in self.labels.items()})
        self._assign({TAGGED + name: commit for name, commit in upstream.tags.items()})
        # Work from here keeps its branch. If another branch was fast-forwarded over it, that one gets a copy.
        self._returned = {
            commit: entry.branch
            for commit, entry in self.known.items()
            if commit not in self.imported
            and lines.get(commit, entry.branch) in (entry.branch, UPSTREAM + entry.branch)
        }
        # What work from here is built on stays too, unless a branch that comes earlier has taken it in.
        ranks = {each: rank for rank, name in enumerate(order) for each in (name, UPSTREAM + name)}
        built_on = {
            commit: branch
            for commit, branch in self._under_local_work().items()
            if ranks.get(lines.get(commit, ""), len(order)) >= ranks.get(branch, len(order))
        }
        self.branches |= built_on | self._returned
        self._own_ids = {served.get(each.hash) for each in own}
        self.copies = {each.hash: copy.hash for each in own if (copy := self.imported.get(served.get(each.hash, "")))}

    def new(self) -> dict[str, str]:
        """The branch of each commit that needs a check-in, parents first."""
        # Not those below an imported one: a check-in that was shunned must not come back.
        done = set(self.imported)
        for commit, parents in reversed(self.upstream.parents.items()):
            done.update(parents if commit in done else ())
        # A branch that ends at work from here needs its copy all the same, or it would stay behind.
        heads = self.upstream.heads
        ends = {heads[name] for name, label in self.labels.items() if self.branches[heads[name]] == label}
        done -= ends & (self.known.keys() - self.imported.keys())
        done.update(self._returned)
        return {commit: self.branches[commit] for commit in self.upstream.parents if commit not in done}

    def _under_local_work(self) -> dict[str, str]:
        """The branch of each commit that a local check-in on that same branch descends from."""
        reached: set[str] = set()
        for entry in reversed(self.entries.values()):
            if not entry.commit or entry.hash in reached:
                parents = (self.entries[each] for each in entry.parents if each in self.entries)
                reached |= {each.hash for each in parents if each.branch == entry.branch}
        return {commit: entry.branch for commit, entry in self.imported.items() if entry.hash in reached}

    def _assign(self, tips: Mapping[str, str]) -> dict[str, str]:
        """Returns what it has assigned along first parents."""
        for label, tip in tips.items():
            line = [tip]
            while line and line[0] not in self.branches:
                self.branches[line[0]] = label
                line = self.upstream.parents[line[0]][:1]
        lines = dict(self.branches)
        # What was merged from a branch that is gone belongs to the branch that took it in.
        for commit, parents in reversed(self.upstream.parents.items()):
            for parent in parents if commit in self.branches else ():
                self.branches.setdefault(parent, self.branches[commit])
        return lines

    def branch_of(self, entry: Entry) -> str:
        if not entry.commit:
            return entry.branch
        return self.branches.get(entry.commit) or DROPPED + entry.branch.removeprefix(DROPPED)

    @property
    def beside(self) -> list[str]:
        """The branches whose news went to `upstream/NAME`."""
        heads = self.upstream.heads
        return [name for name, label in self.labels.items() if name not in (label, self.branches[heads[name]])]

    @property
    def clashing_tags(self) -> set[str]:
        """Fossil has one set of names for branches and tags, and only in UTF-8."""
        taken = {*self._local, *self.labels, *self.labels.values(), *self.branches.values()}
        return {name for name in self.upstream.tags if name in taken or name.encode() not in self.upstream.all_tags}

    def pointers(self) -> set[tuple[str, str, str]]:
        """Name, check-in and kind of each tag, and of each branch that has no commit of its own."""
        heads, clashing = self.upstream.heads, self.clashing_tags
        found = [(name, commit, AS_TAG) for name, commit in self.upstream.tags.items() if name not in clashing]
        for name, label in self.labels.items():
            if self.branches[heads[name]] not in (name, label) and not (
                label in self._local and heads[name] in self._own_ids
            ):
                found.append((label, heads[name], AS_BRANCH))
        return {(name, self.known[commit].hash, kind) for name, commit, kind in found if commit in self.known}


def corrections(plan: Plan, repository: Repository, login: str, marks: list[Tag]) -> list[bytes]:
    """The control artifacts that bring Fossil's branches and tags to the plan. The last one also has `marks`."""
    sql = """SELECT (SELECT substr(tagname, 5) FROM tag WHERE tagid = x.tagid),
               (SELECT uuid FROM blob WHERE rid = x.rid), iif(tagtype, value, '') FROM tagxref x
             WHERE tagtype < 2 AND tagid IN (SELECT tagid FROM tag WHERE tagname GLOB 'sym-*')"""
    single = repository.query(sql)
    present, wanted = {each for each in single if each[2] in (AS_BRANCH, AS_TAG)}, plan.pointers()
    moves = list(_moves(plan, {(name, target) for name, target, _ in single}))
    overwritten = {(tag.name.removeprefix("sym-"), tag.target) for tags in moves for tag in tags}
    steps = [
        [Tag("-", f"sym-{name}", target) for name, target, _ in present - wanted],
        *moves,
        [
            Tag("+", f"sym-{name}", target, kind)
            for name, target, kind in wanted
            if (name, target, kind) not in present or (name, target) in overwritten
        ]
        + marks,
    ]
    # Of two tags Fossil heeds the later, so each step needs a date after all that came before.
    start, last = datetime.now(UTC), repository.value("SELECT (max(mtime) - 2440587.5) * 86400 FROM tagxref") or 0
    if 0 <= last - start.timestamp() < 86400:
        start = datetime.fromtimestamp(last, UTC)
    return [
        artifacts.Control(date=start + timedelta(milliseconds=2 * number), user=login, tags=tuple(tags)).encode()
        for number, tags in enumerate(filter(None, steps), 1)
    ]


def _moves(plan: Plan, single: set[tuple[str, str]]) -> Iterator[list[Tag]]:
    """A branch tag runs down to all descendants, so a child that is not to follow gets its own again.

    `single` has the names that were given to or taken from one check-in. There that name stops on its way down.
    """
    regained: set[str] = set()
    for entry in plan.entries.values():
        parent = plan.entries.get(entry.parents[0]) if entry.parents else None
        above = (parent.branch, plan.branch_of(parent)) if parent else ("", "")
        old, new = entry.branch, plan.branch_of(entry)
        follows = (old, new) == above and not entry.begins_branch
        is_stopped = entry.commit and (new, entry.hash) in single
        is_reached = parent and parent.hash in regained
        if is_stopped or (is_reached and new == above[1]):
            regained.add(entry.hash)
        if is_stopped or (new and (old != new or above[0] != above[1]) and not follows):
            yield artifacts.onto_branch(new, entry.hash, old, above[1])
        elif is_reached and new != above[1]:  # it branched off while its parent had no name to cancel
            yield [Tag("-", f"sym-{above[1]}", entry.hash)]
