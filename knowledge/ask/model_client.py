"""Talk to the model, and tell the dashboard how it goes: one JSON object a line."""

import json
import os
import re
import time
from functools import cached_property

from nodes.guest.clients import Json, number
from nodes.guest.model import Answer, Model, request_for

_STREAM_SECONDS = 0.15
_TOKENS = 700
_USUAL_CONTEXT = 8192
"""Also the most that is filled unasked, since more costs time or money."""


def emit(kind: str, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)


class ModelClient:
    def __init__(self) -> None:
        self.is_configured = bool(os.environ.get("MODEL_URL", "").strip())
        self._model = Model.from_variables(_TOKENS) if self.is_configured else Model("", "", "", _TOKENS)
        self.usage, self.read = self._model.usage, self._model.read

    @cached_property
    def room(self) -> int:
        """For the sources, in characters, of which a token is about three. The asker lowers it if that was too many."""
        context = (self.is_configured and self._model.context) or _USUAL_CONTEXT
        context = context if os.environ.get("MODEL_CONTEXT") else min(context, _USUAL_CONTEXT)
        # The Critic's call is the longest: the pages, the draft, and its own answer.
        return max(context - 2 * min(number("MODEL_TOKENS", _TOKENS), context // 3) - 600, 400) * 3

    def request(
        self, role: str, system: str, said: str, schema: Json | None = None, examples: tuple[tuple[str, Json], ...] = ()
    ) -> Json:
        messages = [{"role": "system", "content": f"You are the {role}. {system}"}]
        for question, answer in examples:
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": json.dumps(answer)}]
        return request_for([*messages, {"role": "user", "content": said}], schema, role.lower())

    def choose(self, request: Json) -> Json:
        return self._model.complete(request).as_object()

    def write(self, request: Json) -> str:
        return _finished(self._model.complete(request))

    def stream(self, request: Json) -> str:
        pending, emitted_at = [], 0.0

        def show(part: str) -> None:
            nonlocal emitted_at
            pending.append(part)
            if time.monotonic() - emitted_at > _STREAM_SECONDS:
                emit("text", text="".join(pending))
                pending.clear()
                emitted_at = time.monotonic()

        return _finished(self._model.complete(request, show))


def _finished(answer: Answer) -> str:
    """With each citation in the one form that is checked."""
    text = re.sub(r"(?i)(?:\[sources? |【)(\d[\d, ]*)[\]】]", r"[\1]", answer.text)
    return text + " …" * (answer.is_cut and bool(text))
