"""The tools' pages: each tool's reference, with a form to try it. Fossil shows the same at /ext/ocx."""

import json
import re
from collections.abc import Callable
from typing import Any

from django.core import signing
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import render
from django.urls import reverse
from django.views.decorators.csrf import csrf_exempt

from core.accounts import people
from core.accounts.callers import Caller
from core.accounts.people import Actor
from core.api import errors
from core.mirror.models import Project
from core.web.pages import project_page, show
from ocxlib.errors import NotAllowed, OcxError, status_of
from ocxlib.protocol.constants import Role
from ocxlib.tools.client import Json

from . import registry

_LONG = ("text", "prompt", "patch", "question")
_FORM_SECONDS = 12 * 3600

Show = Callable[[str, Json, int], HttpResponse]


@project_page
def in_dashboard(request: HttpRequest, actor: Actor, name: str = "") -> HttpResponse:
    def page(template: str, context: Json, status: int) -> HttpResponse:
        more = {"part": template, "top": reverse("tools", args=[actor.project.name])}
        return show(request, actor, "tools/page.html", context | more, status)

    return _serve(request, actor, name, page)


@csrf_exempt
def in_fossil(request: HttpRequest, name: str = "") -> HttpResponse:
    """The gateway sets `ocx.ext` for a request that Fossil has relayed, and no client can."""
    if "ocx.ext" not in request.META:
        raise Http404
    project, login, top, host = request.META["ocx.ext"]
    actor, salt = people.actor(Project.objects.get(name=project), login), f"ocx.ext/{project}"

    def page(template: str, context: Json, status: int) -> HttpResponse:
        more = {"part": template, "top": f"{top}/", "project": actor.project, "proof": signing.dumps(login, salt=salt)}
        response = render(request, "tools/in_fossil.html", context | more, status=status)
        response["Content-Security-Policy"] = "frame-ancestors 'none'"  # Fossil's page brings its own policy
        return response

    try:
        if actor.sender.role == Role.STRANGER:
            raise NotAllowed("Sign in to Fossil under your own name to use OCX's tools.")
        if request.method == "POST":
            _check_own_form(request, login, salt, host)
        return _serve(request, actor, name, page)
    except OcxError as error:
        return page("", {"error": str(error)}, status_of(error))


def _check_own_form(request: HttpRequest, login: str, salt: str, host: str) -> None:
    """Django's cookie cannot reach Fossil's address, so the form carries a proof that is signed for this person."""
    try:
        signed_for = signing.loads(request.POST.get("proof", ""), salt=salt, max_age=_FORM_SECONDS)
    except signing.BadSignature:
        signed_for = None
    referer = request.headers.get("Referer")
    if signed_for != login or (referer and not re.match(rf"https?://{re.escape(host)}/", referer)):
        raise NotAllowed("The form is out of date, or came from another site. Reload it and send it again.")


def _serve(request: HttpRequest, actor: Actor, name: str, page: Show) -> HttpResponse:
    as_json = "on" in (request.GET.get("json"), request.POST.get("json"))
    if not name:
        tools = registry.descriptions()
        return JsonResponse(tools, safe=False) if as_json else page("tools/_list.html", {"tools": tools}, 200)
    tool = registry.find(name)
    described, typed = tool.describe(), request.POST if request.method == "POST" else request.GET
    fields = {key: field for key, field in described["input"]["properties"].items() if key != "project"}
    context: Json = {
        "tool": described,
        "as_json": as_json,
        "fields": [_field(key, fields[key], typed.get(key, ""), described) for key in fields],
    }
    context["schemas"] = {side: json.dumps(described[side], indent=2) for side in ("input", "output")}
    status = 200
    # A link may fill in a tool that writes, but never call it.
    if request.method == "POST" or (not tool.writes and (as_json or fields.keys() & typed.keys())):
        try:
            arguments = {key: _value(key, fields[key], typed[key]) for key in fields if typed.get(key)}
            caller = Caller(actor.login, project=actor.project.name, clearance=people.IN_PERSON)
            result = registry.call(tool, caller, arguments)
        except OcxError as error:
            if as_json:
                return errors.handle(error)
            context["error"], status = str(error), status_of(error)
        else:
            if as_json:
                return JsonResponse(result, json_dumps_params={"indent": 2})
            context["result"] = _shown(result)
    return page("tools/_tool.html", context, status)


def _field(name: str, field: Json, value: str, tool: Json) -> Json:
    kind = field["type"][0] if isinstance(field["type"], list) else field["type"]
    widget = "long" if name in _LONG else kind
    return field | {
        "name": name,
        "label": name.replace("_", " "),
        "widget": widget,
        "value": value,
        "required": name in tool["input"].get("required", ()),
    }


def _value(name: str, field: Json, typed: Any) -> object:
    try:
        return json.loads(typed) if "object" in field["type"] else typed
    except (ValueError, RecursionError) as error:
        raise OcxError(f'"{name}" must be a JSON object ({error}). Correct it.') from error


def _shown(value: Any, name: str = "") -> Json:
    """Says how the template is to show each part of an answer."""
    if isinstance(value, dict):
        parts = [(key, _shown(each, key)) for key, each in value.items() if each not in (None, "", [], {})]
        return {"kind": "record", "parts": parts}
    if isinstance(value, list):
        return {"kind": "list", "parts": [_shown(each) for each in value]}
    is_link = name in ("url", "review_url", "preview_url") and re.match(r"https?://", value)
    text = ("yes" if value else "no") if isinstance(value, bool) else str(value)
    return {"kind": "link" if is_link else "text" if name == "text" else "word", "text": text}
