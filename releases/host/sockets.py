"""The app host's one event loop, which serves all its sockets, and where those of the apps lie."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from aiohttp import web

from ocxlib import paths

from .proxy_answers import HEAD_BYTES, Answer
from .routes import SOCKETS

BACKLOG = 4096
Result = TypeVar("Result")
_making = threading.Lock()


def loop() -> asyncio.AbstractEventLoop:
    with _making:  # `cache` alone lets two threads that ask at once each make one
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    made = asyncio.new_event_loop()
    threading.Thread(target=made.run_forever, daemon=True).start()
    return made


def wait_for(work: Coroutine[Any, Any, Result]) -> Result:
    """From any other thread."""
    return asyncio.run_coroutine_threadsafe(work, loop()).result()


async def in_thread(work: Callable[[], Result]) -> Result:
    """In a new one. A pool's would all be taken by whichever app is slow."""
    executor = ThreadPoolExecutor(1)
    try:
        return await loop().run_in_executor(executor, work)
    finally:
        executor.shutdown(wait=False)


def path_for(files: Path) -> Path:
    """No two instances share a name, so the proxy never reuses a connection to a release that was replaced."""
    return paths.routes() / SOCKETS / f"{files.name[-12:]}.sock"


def response(answer: Answer) -> web.Response:
    return web.Response(status=answer.status, headers=[("Server", "OCX"), *answer.headers], body=answer.text.encode())


class HttpServer:
    def __init__(self, path: Path, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> None:
        self._path = path
        self._runner = wait_for(self._start(handler))

    async def _start(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]) -> web.ServerRunner:
        sizes: dict[str, Any] = dict.fromkeys(("max_line_size", "max_field_size", "max_headers"), 2 * HEAD_BYTES)
        # The proxy closes an idle connection first, and so never sends a request down one that is closing.
        server = web.Server(handler, access_log=None, auto_decompress=False, keepalive_timeout=600, **sizes)
        runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await runner.setup()
        await web.UnixSite(runner, self._path, backlog=BACKLOG).start()
        self._path.chmod(0o600)
        return runner

    def close(self) -> None:
        wait_for(self._runner.cleanup())
        self._path.unlink(missing_ok=True)
