"""Read a request's body whole, for a program that must be told its length."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import IO

from aiohttp import web

from .proxy_answers import Rejected

BODY_BYTES = 100 << 20
IN_MEMORY_BYTES = 64 << 10
SILENT_SECONDS = 60
_MOST_BYTES, _MOST_REQUESTS = 1 << 30, 512
"""For one release at once, so that its visitors cannot fill the disk or the memory that all apps share."""


def busy() -> Rejected:
    return Rejected(HTTPStatus.SERVICE_UNAVAILABLE, "It is busy. Try again.", ("Retry-After", "1"))


class Bodies:
    def __init__(self) -> None:
        self.requests = self._bytes = 0

    @asynccontextmanager
    async def whole(self, request: web.BaseRequest) -> AsyncIterator[IO[bytes]]:
        """Raises Rejected. The request is counted until the block ends."""
        self.requests += 1
        size = 0
        try:
            with tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES) as file:
                while chunk := await self._next(request, size):
                    file.write(chunk)
                    size, self._bytes = size + len(chunk), self._bytes + len(chunk)
                file.seek(0)
                yield file
        finally:
            self.requests, self._bytes = self.requests - 1, self._bytes - size

    async def _next(self, request: web.BaseRequest, size: int) -> bytes:
        if max(size, request.content_length or 0) > BODY_BYTES:
            text = f"A request may carry {BODY_BYTES >> 20} MiB. Send less."
            raise Rejected(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, text)
        if self._bytes > _MOST_BYTES or (not size and self.requests > _MOST_REQUESTS):
            raise busy()
        try:
            async with asyncio.timeout(SILENT_SECONDS):
                return await request.content.readany()
        except (ConnectionError, TimeoutError, web.RequestPayloadError) as error:
            raise Rejected(HTTPStatus.BAD_REQUEST, "The request ended before its body did. Send it again.") from error
