from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from core.accounts.people import Actor
from core.admin.base import administered
from core.admin.pages import PageSection
from core.mirror.pages import ActivePage
from core.web.page_forms import PageForm
from core.web.pages import public_url
from core.web.tags import ago
from ocxlib.errors import OcxError
from ocxlib.protocol import pages
from ocxlib.tools.client import is_loopback
from runs.models import Lease

from . import installer, registry
from .models import Node, NodeStatus


class NodeForm(PageForm):
    schema = pages.Node
    sections = {
        "What it takes": {
            "labels": "What it offers, separated by commas.",
            "slots": "How many runs it takes at once.",
            "paused": "It finishes its runs, and takes no new one.",
            "patterns": "The only patterns that it takes. Empty is all.",
            "users": "The only run users that it acts as. Empty is all.",
            "strength": "Of its model. It lends that to the Critics of weaker nodes, if it has OCX_CRITIC_URL.",
        }
    }


@admin.register(Node)
class NodeSection(PageSection):
    page_form = NodeForm
    list_display = ("name", "status", "labels", "slots", "running_now", "last_seen", "active")
    list_filter = ()
    actions = ("pause", "resume", "rotate")

    def actors(self, request: HttpRequest) -> dict[str, Actor]:
        """Only the home project's pages count."""
        return dict(list(administered(request).items())[:1])

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).filter(project__in=self.actors(request))

    def status(self, node: Node) -> str:
        known = registry.KnownNode(node, NodeStatus.objects.filter(name=node.name).first())
        return f"{known.status}. {known.problem}" if known.problem else known.status

    def labels(self, node: Node) -> str:
        return ", ".join(node.parsed.labels)

    def slots(self, node: Node) -> int:
        return node.parsed.slots

    def running_now(self, node: Node) -> str:
        keys = Lease.objects.filter(node=node.name).values_list("run", flat=True)
        return ", ".join(key.partition("/")[2][:10] for key in keys) or "nothing"

    def last_seen(self, node: Node) -> str:
        return ago(NodeStatus.objects.filter(name=node.name).values_list("seen", flat=True).first())

    def saved(self, request: HttpRequest, actor: Actor, name: str, is_new: bool) -> HttpResponse | None:
        return self._with_new_tokens(request, [name]) if is_new and name != registry.LOCAL else None

    def remove(self, actor: Actor, form: PageForm) -> None:
        name = form.initial["name"]
        registry.check_removable(name)
        form.remove(actor)
        registry.revoke_access(name)

    @admin.action(description="Pause")
    def pause(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        self._set_paused(request, nodes, True)

    @admin.action(description="Resume")
    def resume(self, request: HttpRequest, nodes: QuerySet[Node]) -> None:
        self._set_paused(request, nodes, False)

    def _set_paused(self, request: HttpRequest, nodes: QuerySet[Node], paused: bool) -> None:
        for node in list(nodes):
            try:
                registry.set_paused(node, request.user.get_username(), paused)
                messages.success(request, f"{node.name} is {'paused' if paused else 'resumed'}.")
            except OcxError as error:
                messages.error(request, str(error))

    @admin.action(description="Rotate token")
    def rotate(self, request: HttpRequest, nodes: QuerySet[Node]) -> HttpResponse | None:
        names = [node.name for node in nodes if node.name != registry.LOCAL]
        if len(names) < len(nodes):
            messages.warning(request, "The node local gets a new token each time that `ocx up` starts.")
        return self._with_new_tokens(request, names) if names else None

    def _with_new_tokens(self, request: HttpRequest, names: list[str]) -> HttpResponse:
        lines = {name: installer.lines(registry.grant_access(name)) for name in names}
        return self.page(request, "shown_once", "Start the node", text=_advice(), secrets=lines)

    def about(self, page: ActivePage) -> dict[str, Any]:
        lines = {"advice": _advice(), "lines": installer.lines("ITS_TOKEN")} if page.name != registry.LOCAL else {}
        return super().about(page) | lines


def _advice() -> str:
    elsewhere = " Another machine cannot reach this address: start OCX with --bind, or behind a proxy."
    return (
        f"Type these lines on the node's machine. Only its newest token works.{elsewhere * is_loopback(public_url())}"
    )
