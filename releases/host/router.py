"""Answer the proxy's question about a request: who may see it, and which file or socket it is for."""

import asyncio
import time
from http import HTTPStatus

from aiohttp import web

from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import ext

from . import access, cgi_requests, proxy_answers, sockets, state
from .access import Access
from .access_messages import Question
from .cgi import Cgi
from .instance import Instance
from .proxy_answers import Answer, Rejected, Rule
from .reconciler import Reconciler
from .state import DesiredApp, Route

_PAUSE_SECONDS, _STALE_SECONDS = 120, 5
_NOT_ACCEPTED = "No release is accepted for this address yet. Accept one in the dashboard."


class Router:
    def __init__(self, reconciler: Reconciler) -> None:
        self._reconciler, self.access = reconciler, Access()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        name, rules = request.headers.get(proxy_answers.ROUTE, "").lower().removesuffix("."), list[Rule]()
        try:
            if proxy_answers.ROUTE not in request.headers:
                return await self._from_fossil(request)
            if not (found := await self._find(name)):
                text = "No app or preview has this address, or it was cleaned up. The dashboard lists them."
                raise Rejected(HTTPStatus.NOT_FOUND, text)
            rules = _rules(found[1], request)
            answer = await self._answer(*found, request)
        except Rejected as rejected:
            answer = rejected.answer
        except OcxError:
            answer = Rejected(HTTPStatus.SERVICE_UNAVAILABLE, "OCX cannot serve this now. Run `ocx doctor`.").answer
        return sockets.response(answer.with_rules(rules))

    async def _find(self, name: str) -> tuple[DesiredApp, Route] | None:
        """A page can show a new address a moment before the desired state has it."""
        deadline = time.monotonic() + _STALE_SECONDS
        while name not in self._reconciler.state.routes and state.is_stale() and time.monotonic() < deadline:
            await asyncio.sleep(0.05)
        return self._reconciler.state.routes.get(name)

    async def _answer(self, app: DesiredApp, route: Route, request: web.BaseRequest) -> Answer:
        method, target, visitor = request.headers[proxy_answers.METHOD], request.headers[proxy_answers.TARGET], ""
        if route.needs_sign_in:
            asked = Question(project=app.project, app=app.name, to=route.to, method=method, is_framed=_framed(request))
            asked.target = proxy_answers.escaped(target)
            asked.passes = access.passes_in(proxy_answers.escaped("; ".join(request.headers.getall("Cookie", [])), " "))
            verdict = await self.access.check(asked)
            if verdict.answer:
                return verdict.answer
            access.refuse_other_sites(method, request.headers)
            visitor = verdict.visitor
        return (await self._ready(app, route)).answer(method, target, visitor)

    async def _ready(self, app: DesiredApp, route: Route) -> Instance:
        """Requests wait for a release that is starting."""
        deadline = time.monotonic() + _PAUSE_SECONDS
        while time.monotonic() < deadline:
            try:
                instance = self._reconciler.instance_at(app, route)
            except Busy:
                await asyncio.sleep(0.05)
                continue
            if not instance:
                raise Rejected(HTTPStatus.NOT_FOUND, _NOT_ACCEPTED)
            instance.last_used = time.monotonic()
            # A check that was already under way may have begun before it went down.
            for _ in range(2):
                if not instance.is_ready:
                    await asyncio.wrap_future(self._reconciler.pool.check(instance))
            if self._reconciler.pool.find(instance.spec) is not instance:
                continue  # it was replaced meanwhile
            if instance.is_ready:
                return instance
            cause = route.preview and instance.status.error
            text = cause or "The app cannot start. Its page in the dashboard says why."
            raise Rejected(HTTPStatus.SERVICE_UNAVAILABLE, text, ("Retry-After", "5"))
        raise Rejected(HTTPStatus.SERVICE_UNAVAILABLE, "The app's data is being restored.", ("Retry-After", "5"))

    async def _from_fossil(self, request: web.BaseRequest) -> web.StreamResponse:
        key, relayed = request.headers.get("OCX-Key", ""), request.headers.get("OCX-Variables", "")
        unwrapped = await sockets.in_thread(lambda: ext.unwrap(key, relayed))
        project, given = unwrapped or ("", {})
        name = ext.script_of(given)
        app = self._reconciler.state.apps.get((project, name.removesuffix("-next")))
        if not app or not app.ext:
            raise Rejected(HTTPStatus.NOT_FOUND, "This project has no app under that name.")
        variables, wants_next = cgi_requests.from_fossil(given), name != app.name
        if app.private or wants_next:
            target = variables["REQUEST_URI"].removeprefix(given["SCRIPT_NAME"])
            asked = Question(project=project, app=app.name, fossil_login=ext.login_of(given), wants_next=wants_next)
            asked.target = proxy_answers.escaped("/" + target.removeprefix("/"))
            if answer := (await self.access.check(asked)).answer:
                return sockets.response(answer)
        instance = await self._ready(app, Route(to="", host="", preview="", needs_sign_in=False))
        if not isinstance(instance, Cgi):
            raise Rejected(HTTPStatus.NOT_FOUND, _NOT_ACCEPTED)
        return await instance.serve(request, variables, is_private=app.private)


def _framed(request: web.BaseRequest) -> bool:
    """Only a secure context sends this header."""
    return request.headers.get("Sec-Fetch-Dest") == "iframe"


def _rules(route: Route, request: web.BaseRequest) -> list[Rule]:
    applies = {
        Rule.PREVIEW: route.preview,
        Rule.PRIVATE: route.needs_sign_in,
        Rule.FRAMED: route.preview and _framed(request),
    }
    return [rule for rule, does in applies.items() if does]
