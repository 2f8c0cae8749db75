from django.http import HttpRequest, HttpResponse

from core.accounts.people import Actor
from core.web.pages import live, project_page


@project_page
def nodes(request: HttpRequest, actor: Actor) -> HttpResponse:
    return live(request, actor, "nodes/list.html", "nodes/_list.html", {})
