"""The hosts that a run was kept from reaching."""

from collections.abc import Iterator

from core.accounts.people import Actor

from .models import Run


def reported(actor: Actor, run: Run) -> Iterator[tuple[Run, str]]:
    """For a pipeline, those of its jobs, each with its job."""
    for each in run.job_runs.exclude(outcome="").order_by("position") if run.is_pipeline else [run]:
        if each.ended and each.shows_output_to(actor) and (hosts := each.whole_ended.get("blocked")):
            actor.note_read(each.output_needs)
            # A look-up of the name comes before the connection that tells its port.
            yield from ((each, host) for host in hosts if not any(other.startswith(f"{host}:") for other in hosts))


def named(actor: Actor, run: Run) -> list[str]:
    return list(dict.fromkeys(host for _, host in reported(actor, run)))
