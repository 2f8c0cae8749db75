"""Give a service the length of a body that came in chunks, which Caddy 2.6 cannot do.

Django and many other programs take a request with no Content-Length for an empty one, and say nothing.
"""

import io
from collections.abc import AsyncIterator
from http import HTTPStatus
from pathlib import Path
from typing import IO
from wsgiref.util import is_hop_by_hop

import aiohttp
from aiohttp import web
from yarl import URL

from . import sockets
from .bodies import Bodies
from .proxy_answers import HEAD_BYTES, Rejected
from .routes import CHUNKED


class Measurer:
    def __init__(self, service: Path) -> None:
        self._service, self.bodies = service, Bodies()
        self._server = sockets.HttpServer(Path(f"{service}{CHUNKED}"), self._pass_on)

    def close(self) -> None:
        self._server.close()

    async def _pass_on(self, request: web.BaseRequest) -> web.StreamResponse:
        url, response = URL(f"http://service{request.raw_path}", encoded=True), web.StreamResponse()
        session = aiohttp.ClientSession(
            connector=aiohttp.UnixConnector(str(self._service)),
            timeout=aiohttp.ClientTimeout(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
            max_field_size=HEAD_BYTES,
        )
        try:
            async with session, self.bodies.whole(request) as body:
                headers = request.headers.copy()
                for name in set(filter(is_hop_by_hop, headers)):
                    headers.popall(name, None)
                headers["Content-Length"] = str(body.seek(0, io.SEEK_END))  # the proxy gives an empty body one too
                body.seek(0)
                asked = session.request(request.method, url, headers=headers, data=_pieces(body), allow_redirects=False)
                async with asked as answer:
                    response.set_status(answer.status)
                    response.headers.extend(each for each in answer.headers.items() if not is_hop_by_hop(each[0]))
                    await response.prepare(request)
                    async for chunk in answer.content.iter_any():
                        await response.write(chunk)
        except Rejected as rejected:
            return sockets.response(rejected.answer)
        except (aiohttp.ClientError, ConnectionError):
            if not response.prepared:
                return sockets.response(Rejected(HTTPStatus.BAD_GATEWAY, "The app gave no answer.").answer)
            if request.transport:
                request.transport.abort()  # so that a broken answer does not look whole
        return response


async def _pieces(body: IO[bytes]) -> AsyncIterator[bytes]:
    while piece := body.read(1 << 16):
        yield piece
