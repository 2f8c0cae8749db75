"""Whether a branch's new tip has changed any file that a pattern's `paths` and `paths_ignore` care about."""

from core.mirror.models import Checkin
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from ocxlib.fossil.repository import Repository
from ocxlib.protocol import protected_files
from ocxlib.protocol.constants import SERVER, Outcome
from ocxlib.protocol.pages import Pattern as PatternPage
from patterns.models import Pattern

from .models import Run

_LOOK_BACK = 500


def lets_through(pattern: Pattern, settings: PatternPage, checkin: Checkin) -> bool:
    """It compares two whole trees, which covers a push of many check-ins, a merge, and both names of a moved file."""
    if not (settings.paths or settings.paths_ignore):
        return True
    with pattern.project.open() as repository:
        try:
            if not (base := _base(repository, pattern, checkin)):
                return True
            old, new = (set(checkins.files(repository, name)) for name in (base, checkin.artifact.hash))
        except OcxError:  # a check-in was shunned, so there is no telling
            return True
    wanted, ignored = (
        protected_files.matcher(tuple(globs), False) for globs in (settings.paths or ["*"], settings.paths_ignore)
    )
    # The file that says what to do is always of interest.
    own = (pattern.settings or {}).get("pipeline")
    return any(file.path == own or (wanted(file.path) and not ignored(file.path)) for file in old ^ new)


def _base(repository: Repository, pattern: Pattern, checkin: Checkin) -> str | None:
    """The branch's last check-in whose run has a verdict or will get one. Failing that, where the branch grew from."""
    earlier = checkins.latest_on(repository, checkin.branch, _LOOK_BACK)
    runs = Run.objects.filter(cause__in=earlier).values_list("position", "cause", "pattern", "outcome", "stop")
    runs = runs.filter(sent_by=SERVER, project__name=pattern.project_id).exclude(request__has_key="tag")
    for _, cause, name, outcome, stop in sorted(runs, reverse=True):
        if name == pattern.name and (outcome in (Outcome.SUCCEEDED, Outcome.FAILED) or not (outcome or stop)):
            return str(cause)
    target, tip = checkins.merge_target(repository, checkin.artifact.hash)
    return None if target == checkin.branch else checkins.common_ancestor(repository, checkin.artifact.hash, tip)
