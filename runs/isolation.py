"""What a run may not read while a comparison goes on: the work of its attempts, and its task's solution."""

from core.accounts.people import Hidden
from core.mirror.models import Checkin
from ocxlib.fossil import checkins
from ocxlib.protocol.constants import SERVER, State

from .models import Run


def hidden_from(run: Run) -> Hidden:
    runs = Run.objects.filter(project=run.project_id)
    unfinished = runs.filter(state__in=(State.WAITING, State.RUNNING), sent_by=SERVER, request__has_key="attempt")
    comparisons = dict(unfinished.values_list("cause", "thread"))
    if not comparisons:
        return Hidden()
    attempts = list(runs.filter(cause__in=comparisons, sent_by=SERVER, request__has_key="attempt").exclude(pk=run.pk))
    # Their checks too, and the runs that they asked for.
    names, causes, threads = set[str](), {each.hash for each in attempts}, set(comparisons.values())
    while causes:
        names |= causes
        caused = runs.filter(cause__in=causes).values_list("hash", "thread", "job")
        causes = {name for name, _, _ in caused} - names
        threads |= {thread for _, thread, job in caused if job}
    made = Checkin.objects.filter(project=run.project_id, run__in=names).values_list("artifact__hash", flat=True)
    own = (run.started or {}).get("checkin")
    with run.project.open() as repository:
        results = [
            (each.ended["result"], each.started["checkin"]) for each in attempts if "result" in (each.ended or {})
        ]
        work = {*made, *(name for pair in results for name in checkins.ancestry_beyond(repository, *pair, -1))}
        if solution := solution_of(run):
            work |= set(checkins.ancestry_beyond(repository, solution, own, -1))
        # What its own checkout holds is no secret: a person may have merged an attempt already.
        unseen = [name for name in work if not checkins.contains(repository, own, name)]
        later = checkins.with_descendants(repository, unseen)
    return Hidden(frozenset(threads), frozenset(names - {run.hash}), frozenset(later))


def solution_of(run: Run) -> str:
    """Of the attempt that this run is, or that asked for it."""
    if "solution" in run.request or not run.cause:
        return str(run.request.get("solution", ""))
    cause = Run.objects.filter(pk=Run.key_of(run.project_id, run.cause), position__lt=run.position).first()
    return solution_of(cause) if cause else ""
