"""The tokens that nodes have measured for a project's runs, and its monthly cap."""

from datetime import UTC, datetime
from typing import Any

from django.db.models import Count, F, Q, Sum
from django.db.models.functions import Coalesce, Now, TruncMonth
from django.utils import timezone

from core.mirror import pages
from core.mirror.models import Project
from ocxlib.errors import OcxError
from ocxlib.protocol.apis import Tokens
from ocxlib.protocol.pages import Cap
from ocxlib.protocol.schemas import Invalid

from .models import Run, RunQuerySet

CAP_NAME = "monthly"
_TOTAL = Sum(F("input_tokens") + F("output_tokens"), default=0)


def record(run: Run, tokens: Tokens | None) -> None:
    """What a run has used so far. Its `ended` has the last word."""
    if tokens and tokens != run.tokens:
        Run.objects.filter(pk=run.key, ended_at=None).update(**tokens.model_dump())


def this_month() -> datetime:
    return timezone.now().astimezone(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)


def _measured(runs: RunQuerySet) -> RunQuerySet:
    return runs.filter(input_tokens__isnull=False)


def of_month(runs: RunQuerySet, month: datetime) -> RunQuerySet:
    """A run counts in the month of its end, and until then in the present one."""
    return _measured(runs).filter(_ended_in(month) | Q(ended_at=None) if month == this_month() else _ended_in(month))


def _ended_in(month: datetime) -> Q:
    after = month.replace(year=month.year + month.month // 12, month=month.month % 12 + 1)
    return Q(ended_at__gte=month, ended_at__lt=after)


def partly_measured(runs: RunQuerySet, month: datetime) -> int:
    return runs.filter(_ended_in(month), ended__usage__has_key="unmeasured").count()


def used(project: Project, but: str = "") -> int:
    """This month. `but` is the key of a run to leave out."""
    runs = of_month(Run.objects.filter(project=project).exclude(pk=but), this_month())
    return int(runs.aggregate(total=_TOTAL)["total"])


def grouped(runs: RunQuerySet, by: str) -> list[dict[str, Any]]:
    """By `month`, the latest first, or by one of a run's fields, the largest first."""
    name = TruncMonth(Coalesce("ended_at", Now()), tzinfo=UTC) if by == "month" else F(by)
    sums = {each.removesuffix("_tokens"): Sum(each) for each in Tokens.model_fields}
    rows = _measured(runs).values(name=name).annotate(runs=Count("*"), total=_TOTAL, **sums)
    return [dict(row) for row in rows.order_by(*["-name"] if by == "month" else ["-total", "name"])]


def cap(project: Project) -> int | None:
    """Raises OcxError if its page is broken."""
    version = pages.active(project, Cap.prefix + CAP_NAME)
    try:
        return Cap.from_text(version.text).tokens if version else None
    except Invalid as error:
        raise OcxError(
            f"The page {Cap.prefix}{CAP_NAME} is broken: {error}. An admin must set the cap again on the Usage page."
        ) from error


def require_room(project: Project) -> None:
    if (most := cap(project)) is not None and (total := used(project)) >= most:
        raise OcxError(
            f"The project has used {total:,} tokens this month, and its monthly cap is {most:,}. "
            "An admin can raise the cap on the Usage page."
        )


def allowance(run: Run) -> int | None:
    """How many tokens the cap leaves for this run in all. A broken page ends no run that has begun."""
    try:
        most = cap(run.project) if run.plan and run.planned.apis else None
    except OcxError:
        return None
    return None if most is None else most - used(run.project, but=run.key)
