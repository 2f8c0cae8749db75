"""A tab's stream of server-sent events: `GET /live/?page=PATH&version=V&log=PATH&offset=N`.

At an event that its page depends on, the stream asks Django for that page as the tab would, with the tab's own cookie
or token. So rights are checked each time, and the stream knows no page. It sends the answer if that has changed. A
run's log and its posts are rendered once for all who watch it, so a crowd need not wait for its pages.

The tab says what it has, so it can resume after any break. A stream that meets a refusal later on simply ends, and the
tab comes back with the cookie that it has by then.
"""

import asyncio
import hashlib
import logging
import resource
import threading
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote_to_bytes
from wsgiref.types import WSGIApplication, WSGIEnvironment

from django.http import HttpResponse

from core.web.pages import whole_number
from ocxlib import events
from runs import feeds
from runs.viewers import VIEWER, Viewer

from .wsgi_threads import Message, Receive, Send, WsgiThreads, environ_of

Result = TypeVar("Result")

_UNREAD_EVENTS = 100
_FEED_BYTES_PER_SECOND = 256 << 10
_STALE_SECONDS = 60
_HEADERS = [(b"content-type", b"text/event-stream"), (b"cache-control", b"no-store"), (b"x-accel-buffering", b"no")]

log = logging.getLogger(__name__)


def _event(name: str, data: str = "") -> bytes:
    lines = data.replace("\r\n", "\n").replace("\r", "\n").replace("\n", "\ndata: ")
    return f"event: {name}\ndata: {lines}\n\n".encode()


def _timed(work: Callable[[], Result]) -> tuple[Result, float]:
    began = time.thread_time()
    return work(), time.thread_time() - began


@dataclass(frozen=True)
class _Queue:
    """Where pages wait to be rendered."""

    delay: float
    rest: float
    """After each, as a multiple of the processor time that it took."""
    turns: asyncio.Semaphore


class _Tab:
    def __init__(self, hub: "Hub", scope: Message) -> None:
        self._hub, self._environ = hub, environ_of(scope)
        self._asked = dict(parse_qsl(self._environ["QUERY_STRING"]))
        self._version = self._asked.get("version", "")
        self._topics, self._heard = set[str](), set[str]()
        self._due = {hub.urgent: asyncio.Event(), hub.background: asyncio.Event()}
        self._rendering, self._is_open = asyncio.Lock(), False
        self.outbox: asyncio.Queue[bytes | None] = asyncio.Queue()
        self.rendered_at = time.monotonic()

    def put(self, event: bytes) -> None:
        self.outbox.put_nowait(event if self.outbox.qsize() < _UNREAD_EVENTS else None)

    def end(self) -> None:
        self.outbox.put_nowait(None)

    def hear(self, topics: set[str]) -> None:
        if self._rendering.locked():  # what the page depends on is known only afterwards
            self._heard |= topics
        elif concerning := topics & self._topics:
            is_urgent = any(each.startswith(events.THREAD) for each in concerning)
            self._due[self._hub.urgent if is_urgent else self._hub.background].set()

    async def follow(self) -> None:
        try:
            async with self._hub.urgent.turns:
                await self._render()
                if "log" in self._asked:
                    await self._join_log()
            self._is_open = True
            self.put(_event("ready"))
            async with asyncio.TaskGroup() as group:
                for queue in self._due:
                    group.create_task(self._render_when_due(queue))
        finally:
            self.end()

    async def _render_when_due(self, queue: _Queue) -> None:
        while await self._due[queue].wait():
            await asyncio.sleep(queue.delay)
            await queue.turns.acquire()
            seconds = 0.0
            try:
                seconds = await self._render() if self._due[queue].is_set() else 0
            finally:
                asyncio.get_running_loop().call_later(seconds * queue.rest, queue.turns.release)

    async def _render(self) -> float:
        """Returns the processor time that it took."""
        async with self._rendering:
            for due in self._due.values():
                due.clear()
            environ = self._request(self._asked.get("page", "")) | {"HTTP_X_VERSION": self._version}
            (response, topics), seconds = await self._hub.threads.run(lambda: _timed(lambda: self._get(environ)))
            self._topics, self.rendered_at = topics | {events.EVERYTHING}, time.monotonic()
            if viewer := environ[VIEWER]:
                self._hub.add_viewer(feeds.POSTS, self, viewer)
            if self._admits(response) and response.status_code != 204:
                version = response.get("X-Version") or hashlib.sha256(response.content).hexdigest()[:16]
                if version != self._version:
                    self._version = version
                    self.put(_event("page", f"{version}\n{response.text}"))
        heard, self._heard = self._heard, set()
        self.hear(heard)
        return seconds

    async def _join_log(self) -> None:
        environ = self._request(self._asked["log"])
        response, _ = await self._hub.threads.run(lambda: self._get(environ))
        if response.status_code == 400:  # it was shunned, as the page will say
            response.status_code = 404
        if self._admits(response) and (viewer := environ[VIEWER]):
            viewer.offset = whole_number(self._asked.get("offset", ""))
            self._hub.add_viewer(feeds.LOG, self, viewer).set()

    def _request(self, address: str) -> WSGIEnvironment:
        path, _, query = address.partition("?")
        return self._environ | {
            "PATH_INFO": unquote_to_bytes(path).decode("latin-1"),
            "QUERY_STRING": query.encode().decode("latin-1"),
            "HTTP_ACCEPT": "*/*",
            "HTTP_HX_REQUEST": "true",
            "HTTP_HX_CURRENT_URL": self._environ.get("HTTP_REFERER", ""),
            VIEWER: None,
        }

    def _get(self, environ: WSGIEnvironment) -> tuple[HttpResponse, set[str]]:
        start: Any = lambda *_: None  # noqa: E731 (Django's response has its status and headers itself)
        with events.dependencies() as topics:
            response = self._hub.application(environ, start)
        getattr(response, "close", lambda: None)()
        return response if isinstance(response, HttpResponse) else HttpResponse(status=404), topics

    def _admits(self, response: HttpResponse) -> bool:
        """Otherwise the stream ends. A tab that is refused at once is told to load another page, or its own again."""
        to = response.get("HX-Redirect", "")
        is_sent_away = bool(to) or "HX-Refresh" in response or response.status_code in (401, 403, 404)
        if response.status_code < 300 and not is_sent_away:
            return True
        if is_sent_away and not self._is_open:
            self.put(_event("leave", to))
        self.end()
        return False


class Hub:
    def __init__(self, application: WSGIApplication, threads: WsgiThreads) -> None:
        self.application, self.threads = application, threads
        self.urgent = _Queue(0, 0, asyncio.Semaphore(2))
        """For a post on the page's own thread."""
        self.background = _Queue(0.15, 9, asyncio.Semaphore(2))
        """Every tab of a project comes here at each artifact. That takes a fifth of a core at most, however many."""
        self._most_tabs = resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2
        self._tabs: set[_Tab] = set()
        self._feeds: dict[tuple[str, str], tuple[dict[_Tab, Viewer], asyncio.Event]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_listening = False

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if len(self._tabs) >= self._most_tabs:
            await send({"type": "http.response.start", "status": 503, "headers": [(b"content-type", b"text/plain")]})
            text = b"Too many pages are open. Close some, or raise the server's limit on open files."
            return await send({"type": "http.response.body", "body": text})
        if not self._is_listening:
            self._is_listening = True
            threading.Thread(target=self._listen, args=[asyncio.get_running_loop()], daemon=True).start()
            self._spawn(self._keep_alive())
        self._tabs.add(tab := _Tab(self, scope))
        tasks = [self._spawn(tab.follow()), self._spawn(_end_with_client(tab, receive))]
        try:
            await send({"type": "http.response.start", "status": 200, "headers": _HEADERS})
            while event := await tab.outbox.get():
                await send({"type": "http.response.body", "body": event, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            self._tabs.remove(tab)
            for viewers, due in self._feeds.values():
                if viewers.pop(tab, None) and not viewers:
                    due.set()
            for task in tasks:
                task.cancel()

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        """The loop itself keeps only a weak reference."""
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    def _listen(self, loop: asyncio.AbstractEventLoop) -> None:
        for topics in events.listen():
            if self._tabs:
                loop.call_soon_threadsafe(self._hear, topics)

    def _hear(self, topics: set[str]) -> None:
        for viewers, due in self._feeds.values():
            if any(topics & viewer.topics for viewer in list(viewers.values())[:1]):
                due.set()
        for tab in self._tabs:
            tab.hear(topics)

    async def _keep_alive(self) -> None:
        """Proxies close a silent stream. And an event can be lost, or a sign-in expire, with no one the wiser."""
        while True:
            await asyncio.sleep(events.QUIET_SECONDS)
            for tab in self._tabs:
                tab.put(_event("alive"))
            for tab in sorted(self._tabs, key=lambda tab: tab.rendered_at)[:5]:
                if time.monotonic() - tab.rendered_at > _STALE_SECONDS:
                    tab.hear({events.EVERYTHING})

    def add_viewer(self, feed: str, tab: _Tab, viewer: Viewer) -> asyncio.Event:
        """Returns what makes the feed look for news."""
        if (feed, viewer.run) not in self._feeds:
            self._feeds[feed, viewer.run] = {}, asyncio.Event()
            self._spawn(self._feed(feed, viewer.run))
        viewers, due = self._feeds[feed, viewer.run]
        viewers[tab] = viewer
        return due

    async def _feed(self, feed: str, run: str) -> None:
        viewers, due = self._feeds[feed, run]
        try:
            while await due.wait() and viewers:
                due.clear()
                await asyncio.sleep(await self._send_news(feed, run, dict(viewers)))
        except Exception:
            log.exception("The live %s of a run has failed.", feed)
        finally:
            del self._feeds[feed, run]
            for tab in viewers:
                tab.end()

    async def _send_news(self, feed: str, run: str, viewers: dict[_Tab, Viewer]) -> float:
        """Returns how long to rest, so that a program that prints without pause cannot take the server."""
        parts, seconds = await self.threads.run(lambda: _timed(lambda: feeds.news(feed, run, list(viewers.values()))))
        encoded = {part: _event(feed, part) for part in set(parts) if part}
        for tab, part in zip(viewers, parts, strict=True):
            if part is None:
                tab.end()
            elif part:
                tab.put(encoded[part])
        return max(2 * seconds, max(map(len, encoded.values()), default=0) / _FEED_BYTES_PER_SECOND)


async def _end_with_client(tab: _Tab, receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    tab.end()
