"""Let an admin add a host that a run could not reach to the pattern that it ran under.

The program chose the host's name, and anyone who can check in chose the program. So one press is enough only for a
public name, and a pattern with nothing to steal.
"""

import ipaddress
from dataclasses import dataclass

from core.accounts.people import Actor
from core.mirror import pages, sync
from core.web.page_forms import saving
from ocxlib.errors import OcxError
from ocxlib.protocol import hosts, message_finder, post_text
from ocxlib.protocol.hosts import Host
from ocxlib.protocol.pages import Pattern as PatternPage
from ocxlib.protocol.schemas import Invalid
from patterns.models import Pattern
from runs import blocked_hosts
from runs.models import Run

_LOCAL_ENDINGS = (".localhost", ".local", ".internal", ".lan", ".home.arpa")

_LISTED = "It is listed. If its address is not a public one, list that too. `getent hosts` on the node shows it."


@dataclass(frozen=True)
class Blocked:
    run: Run
    host: str
    """As it would be listed, or else as the node reported it."""
    obstacle: str = ""
    """Why there is nothing to press."""
    warning: str = ""
    """What the admin must confirm first."""
    is_allowed: bool = False
    """The pattern lists it now, so a new run would reach it."""


def of(actor: Actor, run: Run) -> list[Blocked]:
    """For a pipeline, those of its jobs. A host appears once for each pattern."""
    found: dict[tuple[str, str], Blocked] = {}
    for each, text in blocked_hosts.reported(actor, run):
        active = Pattern.active(each.project, each.planned.pattern or "")
        blocked = _judge(each, text, active.settings if active else None)
        found.setdefault((each.pattern, blocked.host), blocked)
    return list(found.values())


def _judge(run: Run, text: str, settings: PatternPage | None) -> Blocked:
    try:
        name, port = Host.read(text)
    except ValueError:  # it has a secret masked, went over UDP, or only counts the rest
        return Blocked(run, text, "A pattern cannot list this.")
    if "*" in name:
        return Blocked(run, text, "This is no host's name.")
    if not settings:
        return Blocked(run, text, "It has no working pattern to list it in.")
    # With no port, an entry would open all of them. If it is another, the next run will name it.
    host = str(Host(name, port or 443))
    if _lists(run.planned.limits.network, name, port):
        return Blocked(run, host, _LISTED)
    if _lists(settings.limits.network, name, port):
        if _narrows_network(run):
            return Blocked(run, host, 'The pattern lists it, but the request or the job has a "network" of its own.')
        return Blocked(run, host, is_allowed=True)
    if _is_link_local(name):
        return Blocked(run, host, "Clouds hand out a machine's credentials at such addresses. List it only by hand.")
    return Blocked(run, host, warning=" ".join(_warnings(run.pattern, name, settings)))


def _lists(network: list[str], name: str, port: int | None) -> bool:
    if port:
        return hosts.is_within([str(Host(name, port))], network)
    return any(Host.read(each).allows_name(name) for each in network)


def _narrows_network(run: Run) -> bool:
    job, asked = run.planned.job, run.pipeline or run
    return bool(job and "network" in job.limits.fields()) or "network" in asked.request.get("limits", {})


def _is_link_local(name: str) -> bool:
    if not hosts.is_address(name):
        return False
    address = ipaddress.ip_address(name)
    return (getattr(address, "ipv4_mapped", None) or address).is_link_local


def _warnings(pattern: str, name: str, settings: PatternPage) -> list[str]:
    found = []
    if hosts.is_address(name) and hosts.is_public(name):
        found.append("An address does not tell who is behind it.")
    elif hosts.is_address(name) or "." not in name or name.endswith(_LOCAL_ENDINGS):
        found.append("It is on the node or its private network, where a service may trust whoever connects.")
    held = [
        *(f"the secret {each}" for each in settings.secrets),
        *(f"the answers of {each.url}" for each in settings.apis.values()),
        *(f"the home {each}" for each in settings.homes),
        *[f"whatever {settings.user} reads"] * bool(settings.user),
    ]
    return found + [f"Any code that runs under {pattern} could send it {post_text.listed(held)}."] * bool(held)


def allow(actor: Actor, run: Run, host: str, confirmed: str = "") -> None:
    """`confirmed` is the warning that the admin has read. The rest of the page stays as it is."""
    actor.require_admin("allow a host")
    project, key = actor.project, PatternPage.prefix + run.pattern
    with saving(project):
        sync.catch_up(project)
        blocked = next((each for each in of(actor, run) if each.host == host and each.run == run), None)
        if not blocked:
            raise OcxError("This run was not kept from that host. Add it in the pattern's settings.")
        if blocked.obstacle:
            raise OcxError(f"{host} was not added. {blocked.obstacle}")
        if blocked.is_allowed:
            return
        if blocked.warning not in ("", confirmed):
            raise OcxError(f"{host} was not added. {blocked.warning} Confirm that first.")
        # The active version, since a later one may be by someone who is no admin.
        version = pages.active(project, key)
        if not version or not isinstance(block := message_finder.find(version.text), message_finder.Message):
            raise OcxError(f"{key} has just been changed. Look at it, and try again.")
        limits = block.fields.get("limits") or {}
        limits = limits | {"network": [*(limits.get("network") or []), host]}
        text = post_text.with_block(version.text, block, block.kind, block.fields | {"limits": limits})
        try:
            PatternPage.from_text(text)
        except Invalid as error:
            raise OcxError(f"{key} would be broken: {error}. Shorten it first.") from error
        sync.write(project, pages.next_version(project, key, actor.login, text))
