from typing import Any

from django.contrib import admin, messages
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse

from core.accounts.people import Actor
from core.admin.base import administered
from core.admin.pages import PageSection
from core.mirror.pages import ActivePage
from core.web.tags import ago
from ocxlib.errors import OcxError
from runs.models import Lease

from . import installer, registry
from .forms import LOCAL_TOKEN, NodeForm, advice
from .models import Node, NodeStatus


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
            messages.warning(request, LOCAL_TOKEN)
        if names and "confirmed" not in request.POST:
            return self.page(request, "rotate", f"Replace the token of {', '.join(names)}?", nodes=nodes)
        return self._with_new_tokens(request, names) if names else None

    def _with_new_tokens(self, request: HttpRequest, names: list[str]) -> HttpResponse:
        lines = {name: installer.lines(registry.grant_access(name)) for name in names}
        return self.page(request, "shown_once", "Start the node", text=advice(), secrets=lines)

    def about(self, page: ActivePage) -> dict[str, Any]:
        lines = {"advice": advice(), "lines": installer.lines("ITS_TOKEN")} if page.name != registry.LOCAL else {}
        return super().about(page) | lines
