"""What is asked after each sync and at each sweep."""

from django.db.models import Exists, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Concat

from changes.models import OPEN, QUEUED, Change, Merge
from comparisons.models import Comparison
from core.compiled_queries import rows
from core.mirror.models import Artifact, Outgoing, Project
from ocxlib.protocol.constants import State
from patterns.models import Pattern
from runs.models import Lease, Run


@rows
def due_comparisons(project: Project) -> QuerySet[Comparison, tuple[object]]:
    return Comparison.objects.filter(project=project, due=True).values_list("pk")[:1]


@rows
def projects_with_work() -> QuerySet[Project, str]:
    unfinished = (
        Run.objects.filter(state__in=(State.WAITING, State.RUNNING)),
        Artifact.objects.filter(unread=True),
        Outgoing.objects.all(),
        Change.objects.filter(state=OPEN, due=True),
        Merge.objects.filter(state=QUEUED),
        Comparison.objects.filter(due=True),
    )
    has_any = (Exists(each.filter(project=OuterRef("name"))) for each in unfinished)
    # By its key, since a restored repository may have taken the run away.
    has_lease = Exists(Lease.objects.filter(run__key__startswith=Concat(OuterRef("name"), Value(Run.key_of("", "")))))
    return Project.objects.filter(Q(*has_any, has_lease, held_up=True, _connector=Q.OR)).values_list("name", flat=True)


@rows
def projects_with_schedules() -> QuerySet[Pattern, str]:
    return Pattern.objects.filter(settings__has_key="schedule").values_list("project", flat=True)
