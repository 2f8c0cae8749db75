"""A check-in's page: what it is, and everything that has run on it."""

from django.db.models import Max
from django.http import HttpRequest, HttpResponse

from core.accounts.people import Actor
from core.mirror import lookup
from core.mirror.models import Checkin
from core.web.pages import live, project_page
from ocxlib.fossil import checkins, git_ids
from ocxlib.protocol.constants import Outcome, State

from .history import FAILURES
from .models import Run

_EARLIER = 30


@project_page
def checkin(request: HttpRequest, actor: Actor, id: str) -> HttpResponse:
    actor.require("o")
    rows = Checkin.objects.filter(artifact__project=actor.project).select_related("artifact__receipt")
    with actor.project.open() as repository:
        by_git_id = git_ids.checkins_beginning(repository, id.lower())
        found = lookup.by_prefix(rows, "artifact__hash", min(by_git_id, default=id), "check-in")
        tags = checkins.tags(repository, found.artifact.hash)
    on_it = Run.objects.visible_to(actor).without_jobs().filter(checkin=found.artifact.hash, denied=False)
    positions = [last for _, last in on_it.values_list("pattern").annotate(Max("position"))]
    latest = list(on_it.filter(position__in=positions).order_by("pattern"))
    earlier = list(on_it.exclude(position__in=positions).order_by("-position")[: _EARLIER + 1])
    context = {
        "checkin": found,
        "git_id": tags.get(git_ids.IMPORTED) or tags.get(git_ids.PUSHED),
        "parents": rows.filter(artifact__hash__in=found.parents),
        "latest": sorted(latest, key=lambda run: run.outcome not in FAILURES),
        "failed": sum(run.outcome in FAILURES for run in latest),
        "passed": sum(run.outcome == Outcome.SUCCEEDED for run in latest),
        "unended": sum(run.state != State.ENDED for run in latest),
        "earlier": earlier[:_EARLIER],
        "has_more": len(earlier) > _EARLIER,
        "may_start": actor.sender.role.develops,
    }
    return live(request, actor, "runs/checkin.html", "runs/_checkin.html", context)
