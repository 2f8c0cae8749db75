"""Where a program's calls arrive: those of the node's own tools, and those that go to the server as its run user."""

import json
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from nodes import wire
from nodes.worker.client import Gone, Unreachable
from nodes.worker.context import NodeContext
from ocxlib.errors import Busy, NotAllowed, OcxError, error_for
from ocxlib.fossil.artifacts import File
from ocxlib.protocol.strict_json import nests_too_deep
from ocxlib.sandbox.masking import Mask
from ocxlib.tools.client import Json
from ocxlib.tools.definition import Tool

from . import changes
from .file_tree import Tree

Answer = TypeVar("Answer")
_RETRY_SECONDS = 60


@dataclass
class ToolDispatcher:
    tools: dict[str, Tool]
    context: NodeContext
    assignment: wire.Assignment
    tree: Tree
    base: dict[str, File]
    original: Callable[[File], bytes]
    mask: Mask
    over: threading.Event = field(default_factory=threading.Event)
    busy: threading.Lock = field(default_factory=threading.Lock)
    """Held by a trial or a push."""
    pushed: set[str] = field(default_factory=set)
    """The hashes of what it has checked in."""

    def describe(self) -> list[Json]:
        borrows = self.assignment.plan.borrow_critic
        own = [tool for name, tool in self.tools.items() if name != "borrow_critic" or borrows]
        return [*(tool.describe() for tool in own), *self.remote("", {})["tools"]]

    def call(self, name: str, arguments: object, key: str = "") -> Json:
        """The server writes only once for calls that have the same key."""
        tool = self.tools.get(name.strip().lower().replace("-", "_"))
        if nests_too_deep(arguments):
            raise OcxError("The arguments are nested too deeply. Send a flat object.")
        if not tool:
            return self.remote(name or " ", self.mask.hide_in(arguments), key)
        try:
            return tool.call(self, tool.read(arguments))
        except OSError as error:
            raise OcxError(f"{tool.name} failed: {error.strerror}. Check the files.") from error

    def to_push(self, comment: str) -> wire.Push:
        return changes.to_push(self.assignment.lease_id, comment, self.tree, self.base, self.mask, self.pushed)

    def remote(self, name: str, arguments: object, key: str = "") -> Json:
        call = wire.ToolCall(
            lease_id=self.assignment.lease_id,
            key=key or secrets.token_hex(16),
            name=self.mask.hide_in(name),
            arguments=json.dumps(arguments),
        )
        answer = self.with_retries(lambda: self.context.client.tool(call))
        if answer.status != 200:
            raise error_for(answer.status)(answer.body)
        return dict(json.loads(answer.body))

    def with_retries(self, step: Callable[[], Answer]) -> Answer:
        """The server may be restarting, and every call is safe to repeat."""
        deadline = time.monotonic() + _RETRY_SECONDS
        while True:
            try:
                return step()
            except Gone as error:
                raise NotAllowed("This run is over, and so is its credential.") from error
            except Unreachable as error:
                if self.over.wait(0.5) or time.monotonic() > deadline:
                    raise Busy("The server does not answer. Try again in a minute.") from error
