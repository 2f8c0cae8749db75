"""How model APIs state their usage. The node knows nothing else about any vendor."""

import json
from collections import Counter
from contextlib import suppress
from typing import Any

from ocxlib.protocol.apis import Tokens

Counts = dict[str, int]
"""The numbers of a usage object, each by its path."""

CACHE_WRITE = "cache_creation_input_tokens"
_FORMATS = (  # Each figure is the sum of its counts. The first format whose input or output is there applies.
    {  # OpenAI's Chat Completions
        "input_tokens": ["prompt_tokens"],
        "cached_tokens": ["prompt_tokens_details.cached_tokens"],
        "output_tokens": ["completion_tokens"],
        "thinking_tokens": ["completion_tokens_details.reasoning_tokens"],
    },
    {  # OpenAI's Responses, and Anthropic's Messages, whose input_tokens leave out what the cache read or wrote
        "input_tokens": ["input_tokens", "cache_read_input_tokens", CACHE_WRITE],
        "cached_tokens": ["input_tokens_details.cached_tokens", "cache_read_input_tokens"],
        "output_tokens": ["output_tokens"],
        "thinking_tokens": ["output_tokens_details.reasoning_tokens", "output_tokens_details.thinking_tokens"],
    },
    {  # Gemini, whose candidates leave out the thinking
        "input_tokens": ["promptTokenCount", "toolUsePromptTokenCount"],
        "cached_tokens": ["cachedContentTokenCount"],
        "output_tokens": ["candidatesTokenCount", "thoughtsTokenCount"],
        "thinking_tokens": ["thoughtsTokenCount"],
    },
    # Ollama's own
    {
        "input_tokens": ["prompt_eval_count"],
        "cached_tokens": [],
        "output_tokens": ["eval_count"],
        "thinking_tokens": [],
    },
)
_MOST = 10**10
SILENT_STREAMS = "/completions"
"""A stream from a path with this ending states its usage only if the request asks for it."""


def counts_in(event: dict[str, Any]) -> Counts:
    """`event` is a whole answer, or one part of a stream. A stream's counts are running totals."""
    for holder in (event, event.get("message"), event.get("response")):
        if isinstance(holder, dict) and isinstance(usage := holder.get("usage") or holder.get("usageMetadata"), dict):
            # Anthropic's totals leave out the passes that compact the context, which are listed here with the rest.
            passes = usage["iterations"] if type(usage.get("iterations")) is list else []
            summed = sum((Counter(_numbers(each)) for each in passes if type(each) is dict), Counter[str]())
            return (stated := _numbers(usage)) | dict(Counter(stated) | summed)
    return _numbers({name: event.get(name) for name in ("prompt_eval_count", "eval_count")})


def _numbers(usage: dict[str, Any]) -> Counts:
    inner = {f"{key}.{name}": each[name] for key, each in usage.items() if type(each) is dict for name in each}
    return {path: each for path, each in (usage | inner).items() if type(each) is int and 0 <= each < _MOST}


def is_provisional(event: dict[str, Any]) -> bool:
    """Anthropic's stream begins with its input, and states its output only at its end."""
    return event.get("type") == "message_start"


def tokens_of(counts: Counts) -> Tokens | None:
    for paths in _FORMATS:
        if counts.keys() & {*paths["input_tokens"], *paths["output_tokens"]}:
            found = {name: sum(counts.get(path, 0) for path in each) for name, each in paths.items()}
            # Some services that speak OpenAI's format have the thinking only in the total.
            if (rest := counts.get("total_tokens", 0) - found["input_tokens"] - found["output_tokens"]) > 0:
                found["output_tokens"] += rest
                found["thinking_tokens"] = max(found["thinking_tokens"], rest)
            return Tokens(**found)
    return None


def is_from_model(event: dict[str, Any]) -> bool:
    is_ollamas = "model" in event and event.get("done") is False  # its reply to loading a model is only `done`
    is_typed = str(event.get("type")).startswith(("message", "response."))
    return "choices" in event or "candidates" in event or is_ollamas or is_typed


def asking_for_usage(body: bytes) -> bytes | None:
    """For SILENT_STREAMS. None if the request needs no change."""
    with suppress(ValueError, RecursionError, AttributeError):
        request = json.loads(body)
        if request.get("stream") and (options := request.get("stream_options") or {}).get("include_usage") is not True:
            return json.dumps(request | {"stream_options": options | {"include_usage": True}}).encode()
    return None


def is_only_usage(event: dict[str, Any]) -> bool:
    """The part that `asking_for_usage` adds to a stream."""
    return bool(event.get("usage")) and not event.get("choices")
