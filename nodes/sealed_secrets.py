"""Secrets that an admin types for a pattern. The server seals each to the chosen nodes' keys, and cannot open it."""

from dataclasses import dataclass, field

from django.db import transaction
from django.db.models import F, QuerySet
from nacl.public import PublicKey, SealedBox

from core.accounts.people import Actor
from ocxlib.errors import NotFound, OcxError
from ocxlib.protocol import planner
from ocxlib.protocol.constants import SERVER, Role, plain_secret
from ocxlib.protocol.planner import Plan
from patterns.models import Pattern
from runs import services as runs
from runs.models import Run

from . import registry, wire
from .models import SealedSecret
from .worker.secret_store import check_value

_TEST = "This is a test of your setup. Use no tool, change nothing, and answer only that you are ready."


def plan_of(pattern: Pattern) -> Plan:
    try:
        return planner.rights({"pattern": pattern.name}, planner.Sender(SERVER, Role.OWN), pattern.rules)
    except planner.Refusal as refusal:
        raise OcxError(str(refusal)) from refusal


def is_testable(pattern: Pattern) -> bool:
    """Only an agent: any other pattern would ignore the prompt, and do its real work."""
    settings = pattern.rules.settings
    return bool(settings and settings.user and settings.mention)


def of(project: str, pattern: str | None) -> QuerySet[SealedSecret]:
    return SealedSecret.objects.filter(project=project, pattern=pattern or "")


def _usable(project: str, plan: Plan) -> QuerySet[SealedSecret]:
    return of(project, plan.pattern).filter(name__in=plan.all_secrets, key=F("node__key"))


def for_node(node: str, project: str, plan: Plan) -> dict[str, bytes]:
    rows = _usable(project, plan).filter(node=node) if plan.all_secrets else ()
    return {each.name: bytes(each.sealed) for each in rows}


def chosen_nodes(plan: Plan) -> set[str]:
    """Those to which all of the pattern's typed secrets were sealed."""
    if not plan.all_secrets or not (page := Pattern.objects.filter(version=plan.pattern_version or "").first()):
        return set()
    held = set(_usable(page.project_id, plan).values_list("node", "name"))
    return {node for node, _ in held if all((node, name) in held for _, name in held)}


def seal(actor: Actor, pattern: Pattern, name: str, value: str, nodes: list[str]) -> None:
    """What other nodes have is left as it is."""
    actor.require_admin("set a pattern's secret")
    if name not in plan_of(pattern).all_secrets:
        raise NotFound(f'{pattern.name} has no secret "{name[:80]}". Reload its page.')
    check_value(value := plain_secret(value), "Type it again.")
    statuses = {each.name: each.node_status for each in registry.known()}
    if not nodes:
        raise OcxError("No node was chosen, so nothing was stored. Tick at least one, and type the value again.")
    content = wire.Secret(project=pattern.project_id, name=name, value=value).model_dump_json().encode()
    with transaction.atomic():
        for node in nodes:
            if not ((status := statuses.get(node)) and status.key):
                raise OcxError(f"Node {node[:40]} has no key yet, so nothing was stored. Start it, and try again.")
            sealed = SealedBox(PublicKey(bytes.fromhex(status.key))).encrypt(content)
            SealedSecret.objects.update_or_create(
                {"key": status.key, "sealed": bytes(sealed), "by": actor.login},
                project=pattern.project_id,
                pattern=pattern.name,
                name=name,
                node=status,
            )


def remove(actor: Actor, pattern: str, name: str = "", node: str = "") -> int:
    """By default all of the pattern's, from every node. The pattern itself may be gone. Returns how many."""
    actor.require_admin("remove a pattern's secret")
    only = {key: value for key, value in (("name", name), ("node", node)) if value}
    return of(actor.project.name, pattern).filter(**only).delete()[0]


@dataclass
class Listed:
    name: str
    pattern: str
    is_named: bool
    """False once the pattern no longer names it, or is gone."""
    sealed: list[SealedSecret] = field(default_factory=list)


def listed(actor: Actor) -> list[Listed]:
    """Each secret that a pattern of the project names, or that was typed for one."""
    actor.require_admin("see the secrets")
    rows = {
        (name, pattern.name): Listed(name, pattern.name, is_named=True)
        for pattern in Pattern.objects.filter(project=actor.project, fault="")
        for name in plan_of(pattern).all_secrets
    }
    for each in SealedSecret.objects.filter(project=actor.project.name).select_related("node").order_by("node"):
        rows.setdefault((each.name, each.pattern), Listed(each.name, each.pattern, is_named=False)).sealed.append(each)
    return [rows[key] for key in sorted(rows)]


def test(actor: Actor, pattern: Pattern, node: str) -> Run:
    """A real run with a tiny task. Whatever is missing then has its usual words on that run's page."""
    actor.require_admin("test a pattern")
    if not is_testable(pattern):
        raise OcxError(f'{pattern.name} has no "user" and "mention", so it is no agent to test. Run it instead.')
    return runs.create(actor, pattern.name, _TEST, node=node)
