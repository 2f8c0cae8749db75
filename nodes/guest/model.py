"""A model behind an OpenAI-compatible endpoint, for `ocx-agent`, Ask and a lent Critic.

A container has only the standard library. The endpoints differ, so this asks each for its context, and learns from its
refusals which fields it takes.
"""

import json
import os
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException, HTTPResponse, IncompleteRead
from math import inf
from time import monotonic, sleep
from typing import Any
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from .clients import Json, Stop, number, setting

_THINKING_TOKENS = 16_000
_PAUSES, _LONGEST_PAUSE = (1, 2, 4, 8, 16), 120
_PASSING = (408, 429, 502, 503, 504, 529)
_TOO_LONG = re.compile(r"context[ _](length|size|window)", re.IGNORECASE)
# Some chat templates write the opening tag themselves. JSON's strings hold no line break, so none is cut.
_THINKING = re.compile(r"\A(\s*<think>.*?(</think>|\Z)|.*?(^</think>|</think>$))", re.DOTALL | re.MULTILINE)
_DROPPED = (ConnectionResetError, IncompleteRead)
_MALFORMED = (ValueError, LookupError, TypeError, AttributeError)


class NoAnswer(Stop):
    def __init__(self, text: str, brief: str) -> None:
        """`brief` has none of the endpoint's words, which may repeat its key."""
        super().__init__(text)
        self.brief = brief


class TooLong(NoAnswer):
    """The messages and the answer do not fit the context. Shorter ones may."""


@dataclass
class Answer:
    text: str
    """Without its thinking."""
    is_cut: bool
    has_thought: bool
    usage: Json

    def as_object(self) -> Json:
        """Empty if the model ignored the schema."""
        with suppress(ValueError, RecursionError):
            if isinstance(found := json.loads(re.sub(r"^```\w*|```$", "", self.text)), dict):
                return found
        return {}

    def as_reply(self) -> Json:
        choice = {"message": {"content": self.text}, "finish_reason": "length" if self.is_cut else "stop"}
        return {"choices": [choice], "usage": self.usage}


class _Refusal(Exception):
    def __init__(self, error: HTTPError) -> None:
        with error:
            self.text = error.read(2000).decode(errors="replace").strip()
        self.status, self.retry_after, self.fields = error.code, error.headers.get("Retry-After", ""), Json()
        with suppress(*_MALFORMED):
            said = json.loads(self.text)
            said = said.get("error") or said
            self.fields = said if isinstance(said, dict) else {"message": said}
        self.text = str(self.fields.get("message") or self.fields.get("detail") or self.text)[:500].rstrip(".")

    def pause(self, tries: int) -> float | None:
        """The seconds until the next try, if one could succeed."""
        kind = self.fields.get("type")
        # The node's own 502 is for a lost connection, and also for an endpoint that is not running.
        is_doubtful = self.status == 500 or (kind, self.status) == ("ocx", 502)
        most = 1 if is_doubtful else len(_PAUSES) * (self.status in _PASSING)
        if kind == "insufficient_quota" or tries > most:
            return None
        asked = int(self.retry_after) if self.retry_after.isdecimal() else _PAUSES[tries - 1]
        return asked if asked <= _LONGEST_PAUSE else None


class _NoRedirect(HTTPRedirectHandler):
    """It would take the key along."""

    def redirect_request(self, *_: Any) -> None:
        return None


def request_for(messages: list[Json], schema: Json | None, name: str, temperature: float = 0) -> Json:
    form = {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}
    return {"messages": messages, "temperature": temperature} | ({"response_format": form} if schema else {})


class Model:
    def __init__(
        self, url: str, name: str, key: str, tokens: int, *, direct: bool = False, seconds: float | None = None
    ) -> None:
        """`tokens` is the most in one answer. `direct` is without any proxy. `seconds` bounds its waits."""
        self._url, self._name, self._key, self._seconds = url.rstrip("/"), name, key, seconds
        self._tokens, self._most_tokens, self._most_context = tokens, tokens, 0
        self._opener = build_opener(_NoRedirect, ProxyHandler({} if direct else None))
        self._limit_field, self._takes_temperature, self._is_ollama = "max_tokens", True, False
        self.usage = {"input_tokens": 0, "output_tokens": 0}

    @classmethod
    def from_variables(cls, tokens: int) -> "Model":
        """A model that turns out to think gets more than `tokens`, unless MODEL_TOKENS is set."""
        url = setting("MODEL_URL", 'Set it in the pattern\'s "apis", with a "url" such as http://127.0.0.1:11434/v1.')
        name = setting("MODEL_NAME", "Set it in the pattern's \"env\" to the endpoint's name for the model.")
        model = cls(url, name, os.environ.get("MODEL_KEY", "").strip(), number("MODEL_TOKENS", tokens))
        model._most_tokens, model._most_context = number("MODEL_TOKENS", _THINKING_TOKENS), number("MODEL_CONTEXT", 0)
        return model

    @cached_property
    def context(self) -> int:
        """In tokens, or 0 if neither the endpoint nor MODEL_CONTEXT tells."""
        return min(filter(None, (self._stated_context(), self._most_context)), default=0)

    @property
    def tokens(self) -> int:
        """The most in one answer. The question must have room too."""
        return min(self._tokens, self.context // 3) if self.context else self._tokens

    def _stated_context(self) -> int:
        with suppress(_Refusal, OSError, HTTPException, *_MALFORMED):
            listed = self._call("/models")["data"]
            own = listed[0] if len(listed) == 1 else {each["id"]: each for each in listed}[self._name]
            if found := own.get("max_model_len") or own.get("meta", {}).get("n_ctx"):  # vLLM's, and llama.cpp's
                return int(found)
        with suppress(_Refusal, OSError, HTTPException, *_MALFORMED):
            self._is_ollama = "models" in self._call("/api/ps")
            self._call("/api/generate", {"model": self._name})  # it tells the context only of a loaded model
            names = (self._name.lower(), f"{self._name}:latest".lower())
            return min(
                int(each["context_length"]) for each in self._call("/api/ps")["models"] if each["name"].lower() in names
            )
        return 0

    def _open(self, path: str, body: Json | None) -> HTTPResponse:
        base = self._url.removesuffix("/v1") if path.startswith("/api/") else self._url
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self._key}"} if self._key else {})
        request = Request(base + path, json.dumps(body).encode() if body else None, headers)
        try:
            response: HTTPResponse = self._opener.open(request, timeout=self._seconds)
        except HTTPError as error:
            raise _Refusal(error) from None
        return response

    def _call(self, path: str, body: Json | None = None) -> Json:
        with self._open(path, body) as response:
            return dict(json.load(response))

    def complete(self, request: Json, shown: Callable[[str], None] | None = None) -> Answer:
        """Raises NoAnswer. With `shown`, the text is streamed to it."""
        try:
            answer = self._answer(request, shown)
        except _Refusal as error:
            raise self._explained(error) from None
        except (OSError, HTTPException, *_MALFORMED) as error:
            raise NoAnswer(
                f"The model at {self._url} gave no answer ({error}). Check that it is running, and that the pattern "
                "has it in apis or limits.network.",
                type(error).__name__,
            ) from None
        if answer.is_cut and answer.has_thought and self._make_room_to_think() and not (shown and answer.text):
            return self.complete(request, shown)
        if answer.is_cut and answer.has_thought and not answer.text:
            more = "MODEL_TOKENS" if self.tokens == self._tokens else "MODEL_TOKENS and the model's context"
            raise NoAnswer(f"The model used all its {self.tokens:,} tokens to think. Raise {more}.", "it only thought")
        return answer

    def _make_room_to_think(self) -> bool:
        before, self._tokens = self.tokens, max(self._tokens, self._most_tokens)
        return self.tokens > before

    def _answer(self, request: Json, shown: Callable[[str], None] | None) -> Answer:
        tries, began, is_stream = 0, monotonic(), False
        while True:
            body = {name: each for name, each in request.items() if name != "temperature" or self._takes_temperature}
            body |= {"model": self._name, self._limit_field: self.tokens}
            body |= {"stream": True, "stream_options": {"include_usage": True}} if shown else {}
            try:
                self._check_fit(request["messages"])
                with self._open("/chat/completions", body) as response:
                    is_stream = response.headers.get_content_type() == "text/event-stream"
                    answer = self.read(_events(response) if is_stream else [json.load(response)], shown)
            except _DROPPED:
                if is_stream or (tries := tries + 1) > 1:  # part of a stream may have been shown
                    raise
                sleep(_PAUSES[0])
            except _Refusal as error:
                if adapted := self._adapted(request, error):
                    request = adapted
                elif (pause := error.pause(tries := tries + 1)) is None or monotonic() - began + pause > (
                    self._seconds or inf
                ):
                    raise
                else:
                    sleep(pause)
            else:
                # llama.cpp ends an answer where the context does, and an old Ollama cuts the front off the messages.
                given, stated = answer.usage.get("prompt_tokens") or 0, self.context
                if stated and (given >= stated or (answer.is_cut and given + self.tokens > stated)):
                    raise self._too_long()
                return answer

    def _check_fit(self, messages: list[Json]) -> None:
        """Ollama drops what does not fit, and answers 200. Only its own API can be told to refuse instead.

        It keeps the messages that it has read, so this costs little. No text has more tokens than bytes.
        """
        if (
            self._is_ollama
            and len(json.dumps(messages, ensure_ascii=False).encode()) + self.tokens > self.context - 200
        ):
            body = {"model": self._name, "messages": messages, "stream": False, "truncate": False}
            given = self._call("/api/chat", body | {"options": {"num_predict": 1}}).get("prompt_eval_count", 0)
            if self.context and given + self.tokens > self.context:
                raise self._too_long()

    def _adapted(self, request: Json, error: _Refusal) -> Json | None:
        """OpenAI's reasoning models refuse two fields, and its strict schemas refuse a quotation mark in a choice."""
        if error.status not in (400, 422):
            return None
        form = request.get("response_format", {})
        if self._limit_field == "max_tokens" and re.search(r"(?i)use .?max_completion_tokens", error.text):
            self._limit_field = "max_completion_tokens"
            self._make_room_to_think()
        elif self._takes_temperature and "temperature" in error.text:
            self._takes_temperature = False
        elif form.get("json_schema", {}).get("strict") and "schema" in error.text.lower():
            return request | {"response_format": form | {"json_schema": form["json_schema"] | {"strict": False}}}
        else:
            return None
        return request

    def _too_long(self) -> TooLong:
        size = f" of {self.context:,} tokens" if self.context else ""
        how = "Start Ollama with a larger OLLAMA_CONTEXT_LENGTH" if self._is_ollama else "Give it a larger one"
        return TooLong(f"This does not fit the model's context{size}. {how}, or ask for less.", "it does not fit")

    def _explained(self, error: _Refusal) -> NoAnswer:
        if error.status in (400, 413, 500) and _TOO_LONG.search(f"{error.text} {error.fields.get('code')}"):
            return self._too_long()
        advice = {
            401: "Check its key.",
            403: "Check its key, and the pattern's limits.",
            404: "Check MODEL_NAME, and that the address ends as the endpoint's manual says, often in /v1.",
            429: "Check the account's limits and credit, or ask again later.",
        }.get(error.status, "Check that it is running, and that MODEL_NAME is right.")
        brief = f"status {error.status}"
        return NoAnswer(f"The model at {self._url} gave no answer ({brief}: {error.text}). {advice}", brief)

    def read(self, replies: Iterable[Json], shown: Callable[[str], None] | None = None) -> Answer:
        """One whole reply, or the parts of a stream."""
        text, declined, reason, has_thought, usage = "", "", None, False, Json()
        for reply in replies:
            if "error" in reply:
                raise ValueError(str(reply["error"])[:500])
            usage = reply.get("usage") or usage
            for choice in reply["choices"][:1]:
                said = choice.get("message") or choice.get("delta") or {}
                has_thought |= bool(said.get("reasoning") or said.get("reasoning_content"))
                declined += said.get("refusal") or ""
                text += (part := said.get("content") or "")
                reason = choice.get("finish_reason") or ("stop" if "message" in choice else reason)
                if shown and part:
                    shown(part)
        if not reason:
            raise ValueError("it broke off")
        self.usage["input_tokens"] += usage.get("prompt_tokens") or 0
        self.usage["output_tokens"] += usage.get("completion_tokens") or 0
        if declined or reason == "content_filter":
            why = declined[:500].rstrip(".") or "its filter stopped the answer"
            raise NoAnswer(f"The model declined to answer ({why}). Word the task differently.", "it declined")
        text, thoughts = _THINKING.subn("", text)
        has_thought |= bool(thoughts or (usage.get("completion_tokens_details") or {}).get("reasoning_tokens"))
        return Answer(text.strip(), reason == "length", has_thought, usage)


def _events(response: HTTPResponse) -> Iterable[Json]:
    for line in response:
        if line.startswith(b"data:") and (data := line[5:].strip()) != b"[DONE]":
            yield json.loads(data)
