"""Talk to the model, and tell the dashboard how it goes: one JSON object a line."""

import json
import os
import re
import time
from contextlib import suppress

from nodes.guest.clients import Json, Model, number, request_for

_STREAM_SECONDS = 0.15


def emit(kind: str, **fields: object) -> None:
    print(json.dumps({"type": kind, **fields}), flush=True)


class ModelClient(Model):
    def __init__(self) -> None:
        super().__init__()
        self.is_configured = bool(os.environ.get("MODEL_URL", "").strip())
        self._tokens = number("MODEL_TOKENS", 700)
        # The Critic's call is the longest: the pages, the draft, and its own answer. A token is about three characters.
        self.room = max(number("MODEL_CONTEXT", 8192) - 2 * self._tokens - 600, 400) * 3

    def request(
        self, role: str, system: str, said: str, schema: Json | None = None, examples: tuple[tuple[str, Json], ...] = ()
    ) -> Json:
        messages = [{"role": "system", "content": f"You are the {role}. {system}"}]
        for question, answer in examples:
            messages += [{"role": "user", "content": question}, {"role": "assistant", "content": json.dumps(answer)}]
        return request_for(
            [*messages, {"role": "user", "content": said}], schema, role.lower(), max_tokens=self._tokens
        )

    def choose(self, request: Json) -> Json:
        return parsed(self.complete(request)[0])

    def write(self, request: Json) -> str:
        return _finished(*self.complete(request))

    def stream(self, request: Json) -> str:
        pending, emitted_at = [], 0.0

        def show(part: str) -> None:
            nonlocal emitted_at
            pending.append(part)
            if time.monotonic() - emitted_at > _STREAM_SECONDS:
                emit("text", text="".join(pending))
                pending.clear()
                emitted_at = time.monotonic()

        return _finished(*self.complete(request, show))


def _without_thoughts(text: str) -> str:
    return re.sub(r"^\s*<think>.*?(</think>|$)", "", text, flags=re.DOTALL).strip()


def _finished(text: str, is_cut: bool) -> str:
    """With each citation in the one form that is checked."""
    text = re.sub(r"(?i)(?:\[sources? |【)(\d[\d, ]*)[\]】]", r"[\1]", _without_thoughts(text))
    return text + " …" * (is_cut and bool(text))


def parsed(text: str) -> Json:
    """Nothing, if the model ignored the schema."""
    with suppress(ValueError, RecursionError):
        if isinstance(found := json.loads(re.sub(r"^```\w*|```$", "", _without_thoughts(text))), dict):
            return found
    return {}
