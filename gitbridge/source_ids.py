"""Store the objects that the source's ids need, besides those that are stored with each new check-in."""

from core.mirror.copier import Progress
from ocxlib.fossil import administration, artifacts, checkins

from . import branches, commits, converter, history, kept_tags, objects, origin, upstream
from .batch import Batch

_ONLY_IN_GIT = "Fossil can have no such tag. Git gets it back."


def of_earlier_commits(plan: branches.Plan, batch: Batch, progress: Progress) -> None:
    """An earlier version imported them without. Their check-ins stay, and get a tag."""
    source, manifests = plan.upstream, history.Manifests(batch.repository)
    earlier, tags = [each for each in source.parents if each in plan.imported and not plan.imported[each].kept], []
    with objects.opened(source.store) as stored:
        for done, (commit, changes) in enumerate(upstream.changes(source, earlier), 1):
            name = plan.imported[commit].hash
            if kept := converter.keep(batch, stored, commit, source.parents[commit], changes, manifests.get(name)):
                tags.append(artifacts.Tag("+", history.KEPT, name, kept))
            progress("Keeping the source's ids", done, len(earlier))
    if tags:
        batch.add_tags(*tags)
    batch.flush()
    administration.set_setting(batch.repository, origin.EXACT_SINCE, artifacts.next_date().isoformat())


def of_tags(plan: branches.Plan, batch: Batch) -> dict[bytes, kept_tags.KeptTag]:
    """Stores their objects. Call it before Fossil's own tags are moved."""
    repository, clashing, found = batch.repository, plan.clashing_tags, {}
    before, is_exact = kept_tags.read(repository, kept_tags.IMPORTED), repository.setting(origin.EXACT_SINCE)
    batch.notes |= {name: "" for name, note in origin.notes(repository).items() if note == _ONLY_IN_GIT}
    with objects.opened(plan.upstream.store) as stored:
        for exact, (own, commit) in plan.upstream.all_tags.items():
            in_fossil = bool(commit) and (name := exact.decode(errors="replace")) not in clashing
            if not in_fossil:
                batch.notes[exact.decode(errors="replace")] = _ONLY_IN_GIT
            # An earlier version has served it as a plain tag, and git refuses a tag that changes.
            elif own == commit or (not is_exact and exact not in before and checkins.tip(repository, name)):
                continue
            if exact in before and before[exact].id == own:
                found[exact] = before[exact]._replace(in_fossil=in_fossil)
            elif (contents := commits.to_keep_of_tag(stored, own)) is None:
                batch.notes[exact.decode(errors="replace")] = "What this tag names is too large. It is left out."
            else:
                names = batch.add_objects(contents)
                found[exact] = kept_tags.KeptTag(own, commit, names, in_fossil)
    batch.flush()
    return found
