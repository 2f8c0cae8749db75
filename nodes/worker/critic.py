"""Lend this node's model to another's Critic, or borrow one. The server relays only what the two have sealed."""

import json
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from nacl.exceptions import CryptoError
from nacl.public import Box, PublicKey

from nodes import wire
from nodes.guest.model import Model, NoAnswer
from ocxlib.errors import OcxError
from ocxlib.retries import attempt
from ocxlib.tools.client import Json, is_loopback

from .context import NodeContext

_FIELDS = ("messages", "response_format", "temperature")
_MOST_TOKENS = 4000


def public_key(context: NodeContext) -> str:
    return bytes(context.private_key().public_key).hex()


def _box(context: NodeContext, other: str) -> Box:
    return Box(context.private_key(), PublicKey(bytes.fromhex(other)))


def _endpoint() -> str:
    return os.environ.get("OCX_CRITIC_URL", "").strip().rstrip("/")


def lends() -> bool:
    return bool(_endpoint())


def borrow(
    context: NodeContext, lease_id: wire.LeaseId, request: Json, is_over: Callable[[float], bool]
) -> tuple[str, Any]:
    """The lender and its model's reply, or no one if no stronger node offers it. `is_over` waits up to some seconds."""
    if not (lender := context.client.find_lender(lease_id)):
        return "", None
    try:
        box = _box(context, lender.key)
        sealed = bytes(box.encrypt(json.dumps(request).encode()))
        critic_request = wire.CriticRequest(lease_id=lease_id, id=sealed[:16].hex(), node=lender.node, sealed=sealed)
        deadline = time.monotonic() + wire.CRITIC_SECONDS
        while not (answer := context.client.borrow(critic_request)):
            critic_request.sealed = b""  # the server has it
            if is_over(0.25) or time.monotonic() > deadline:
                raise OcxError(f"Node {lender.node} did not answer in time.")
        message = json.loads(box.decrypt(answer.sealed))
        if message["id"] != critic_request.id:
            raise ValueError
    except (CryptoError, ValueError, LookupError, TypeError):
        raise OcxError(f"The answer of node {lender.node} cannot be opened.") from None
    if "fault" in message:
        raise OcxError(f"The model of node {lender.node} gave no answer ({message['fault']}).")
    return lender.node, message.get("reply")


class Lender:
    """One request at a time. The server offers one until it is answered, so a restart loses none."""

    def __init__(self, context: NodeContext) -> None:
        self._context, self._busy = context, threading.Lock()

    def wake(self) -> None:
        if self._busy.acquire(blocking=False):
            threading.Thread(target=self._work, daemon=True).start()

    def _work(self) -> None:
        while attempt(self._next):
            pass
        self._busy.release()

    def _next(self) -> bool:
        if critic_message := self._context.client.lend(wire.CriticMessage()):
            self._context.client.lend(wire.CriticMessage(id=critic_message.id, sealed=self._answer(critic_message)))
        return bool(critic_message)

    def _answer(self, critic_message: wire.CriticMessage) -> bytes:
        try:
            box = _box(self._context, critic_message.key)
            request = json.loads(box.decrypt(critic_message.sealed))
            body = {name: request[name] for name in _FIELDS if name in request}
        except (CryptoError, ValueError, TypeError):
            return b"unopened"
        return bytes(box.encrypt(json.dumps({"id": critic_message.id, **_reply_to(body)}).encode()))


def _reply_to(request: Json) -> Json:
    url, (name, key) = _endpoint(), (os.environ.get(f"OCX_CRITIC_{each}", "").strip() for each in ("MODEL", "KEY"))
    try:
        model = Model(url, name, key, _MOST_TOKENS, direct=is_loopback(url), seconds=wire.CRITIC_SECONDS)
        return {"reply": model.complete(request).as_reply()}
    except NoAnswer as error:
        return {"fault": error.brief}
