"""Whether a visitor may see a private app. Django decides, and this asks it.

While Django does not answer, it admits whom Django admitted lately, if their account in Fossil is the same.
"""

import asyncio
import re
import time
from collections.abc import Mapping
from http import HTTPStatus
from urllib.parse import urlsplit

import aiohttp

from ocxlib import paths, site
from ocxlib.fossil import pool, users

from . import sockets
from .access_messages import HOST, Question, Verdict
from .proxy_answers import Rejected

_SECONDS = 5
_SILENT_SECONDS = 10
"""For so long after Django has let a question wait, or until it answers one, those admitted lately do not wait."""
_AT_ONCE = 32
"""Each holds one of the dashboard's threads."""
_REMEMBERED_SECONDS = 3600
_MOST_REMEMBERED = 10_000


def passes_in(cookies: str) -> str:
    return "; ".join(re.findall(r"(?:^|;)\s*(ocx_pass_[^;]*)", cookies))


def refuse_other_sites(method: str, headers: Mapping[str, str]) -> None:
    """Another app or a preview may be on the same site, and its forms and WebSockets would carry the pass."""
    is_foreign = headers.get("Sec-Fetch-Site", "").endswith("-site")
    is_foreign |= urlsplit(headers.get("Origin", "")).netloc.lower() not in ("", headers.get("Host", "").lower())
    if is_foreign and (method not in ("GET", "HEAD") or "Sec-WebSocket-Key" in headers):
        raise Rejected(HTTPStatus.FORBIDDEN, "This app is private, and takes no request from another site's page.")


class Access:
    def __init__(self) -> None:
        self._session: aiohttp.ClientSession | None = None
        self._admitted: dict[str, tuple[float, str, object]] = {}
        self._silent_until = 0.0
        self._asking: dict[str, asyncio.Task[Verdict | None]] = {}

    def forget(self) -> None:
        """Someone has signed out."""
        self._admitted = {}

    async def close(self) -> None:
        for task in self._asking.values():
            task.cancel()
        if self._session:
            await self._session.close()

    async def check(self, question: Question) -> Verdict:
        key = question.model_dump_json(exclude={"method", "target", "is_framed"})
        if time.monotonic() < self._silent_until and (verdict := await self._recall(key, question.project)):
            if key not in self._asking:  # so that Django decides on this visitor again as soon as it can
                self._asking[key] = asyncio.create_task(self._ask_and_remember(key, question))
                self._asking[key].add_done_callback(lambda _: self._asking.pop(key))
            return verdict
        if verdict := await self._ask_and_remember(key, question) or await self._recall(key, question.project):
            return verdict
        text = "This needs a sign-in, and the dashboard does not answer. Try again soon."
        raise Rejected(HTTPStatus.SERVICE_UNAVAILABLE, text, ("Retry-After", "5"))

    async def _ask_and_remember(self, key: str, question: Question) -> Verdict | None:
        admitted = self._admitted  # not the one that a sign-out puts in its place meanwhile
        if not (verdict := await self._ask(question)):
            return None
        self._silent_until = 0
        if verdict.answer:
            admitted.pop(key, None)
        elif time.monotonic() > admitted.get(key, (0,))[0] - _REMEMBERED_SECONDS + 60:
            account = await sockets.in_thread(lambda: _account(verdict.visitor, question.project))
            if len(admitted) >= _MOST_REMEMBERED:
                del admitted[next(iter(admitted))]
            admitted[key] = time.monotonic() + _REMEMBERED_SECONDS, verdict.visitor, account
        return verdict

    async def _recall(self, key: str, project: str) -> Verdict | None:
        until, visitor, account = self._admitted.get(key, (0, "", None))
        if time.monotonic() < until and account == await sockets.in_thread(lambda: _account(visitor, project)):
            return Verdict(visitor=visitor)
        return None

    async def _ask(self, question: Question) -> Verdict | None:
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(str(paths.socket("web")), limit=_AT_ONCE),
            timeout=aiohttp.ClientTimeout(_SECONDS),
            raise_for_status=True,
        )
        try:
            async with self._session.post(f"http://{HOST}/", data=question.model_dump_json()) as response:
                return Verdict.model_validate_json(await response.read())
        except TimeoutError:
            self._silent_until = time.monotonic() + _SILENT_SECONDS
            return None
        except aiohttp.ClientError:
            return None


def _account(login: str, name: str) -> object:
    """Anything that would change the person's rights there changes this. They sign in at the home project."""
    found, attached = [], site.load()
    for path in dict.fromkeys([attached.projects[0].path, attached.project(name).path]):
        with pool.borrow(path) as repository:
            found.append((users.find(repository, login), users.capabilities(repository, login)))
    return found
