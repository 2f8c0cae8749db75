"""The root of the REST API."""

from rest_framework.decorators import api_view
from rest_framework.request import Request
from rest_framework.response import Response

from ocxweb.mirror.models import Project

from . import people


@api_view(["GET"])
def root(request: Request) -> Response:
    """Whose token this is, and their role in each project."""
    login = request.user.get_username()
    actors = [people.actor(project, login) for project in Project.attached()]
    projects = [{"name": actor.project.name, "role": actor.sender.role} for actor in actors if actor.letters]
    return Response({"login": login, "projects": projects})
