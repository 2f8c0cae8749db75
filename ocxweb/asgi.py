"""The web process. Its event loop holds the live pages' streams, and everything else goes to Django's threads."""

from ocxlib.events import STREAM_PATH

from . import wsgi  # sets Django up

# isort: split
from .proxy.dashboard import THREADS
from .streams import Hub
from .wsgi_threads import Message, Receive, Send, WsgiThreads

threads = WsgiThreads(wsgi.application, THREADS)
_streams = Hub(wsgi.application, threads)


async def application(scope: Message, receive: Receive, send: Send) -> None:
    if scope["type"] != "http":
        await send({"type": "websocket.close"})
    elif (scope["method"], scope["path"]) == ("GET", STREAM_PATH):
        await _streams(scope, receive, send)
    else:
        await threads(scope, receive, send)
