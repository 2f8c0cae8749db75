"""The tool actions. One is chosen from the question alone, so no page or document can choose it."""

import base64
import json
import os
import re
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from html.parser import HTMLParser
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import urlopen

from nodes.guest.clients import Json, Refused, said_in, send, tool

from .sources import CHARACTERS, Source, keywords

_URL = re.compile(r"https?://[^\s<>\"`]+", re.IGNORECASE)
COURTESIES = r"((please|now|also|(can|could|would) you) )*"
# A request, and not a question about the web: the whole question goes to the search engine.
_ASKS_FOR_WEB = re.compile(
    rf"(^|[.,:;!?] |\band ){COURTESIES}"
    r"((search|check|look|find|research)\b(( the)? (web|internet)|[^.?!\n]{0,100} (on the (web|internet)|online))"
    r"|(do |run )?(a )?web search|(what does|according to) the (web|internet))"
    r"(?= *([.,:;!?]|$)| (for|about|on|and|to|if|whether|wh\w+|how|say|too)\b)",
    re.IGNORECASE | re.MULTILINE,
)
_AUDIO = (".mp3", ".wav", ".m4a", ".ogg", ".flac", ".webm")
_FETCHED_BYTES = 10 << 20
_CODE_SECONDS = 30
_WEB_RESULTS = 4
_PRINTED_BYTES = 4000


@dataclass
class QuestionContext:
    """What this question lets the program touch."""

    question: str
    topic: str
    """The ticket or thread that it was asked on."""
    pattern: str = ""
    """The one that answers it."""

    @cached_property
    def urls(self) -> list[str]:
        found = (each.rstrip(".,;:!?'") for each in _URL.findall(self.question))
        return list(dict.fromkeys(url.rstrip(")") if "(" not in url else url for url in found))

    @property
    def is_more_than_urls(self) -> bool:
        """Unlike "Read URL" or "What is on URL?"."""
        return bool(self.urls) and len(keywords(_URL.sub("", self.question))) > 1

    @property
    def asks_for_web(self) -> bool:
        return bool(_ASKS_FOR_WEB.search(self.question))

    @property
    def code(self) -> str:
        """The question's first block."""
        found = re.search(r"```\w*\r?\n(.*?)```", self.question, re.DOTALL)
        return found[1] if found else ""

    @cached_property
    def files(self) -> list[str]:
        """The checkout's. Nothing of them may reach the model or the answer before `may_read_code`."""
        try:
            found = tool("file_list")
        except Refused:
            return []
        if not found["more"]:
            return list(found["files"])
        return [os.path.normpath(os.path.join(folder, name)) for folder, _, names in os.walk(".") for name in names]

    @cached_property
    def may_read_code(self) -> bool:
        """To ask counts as reading code, so the answer is then only for those who may."""
        try:
            tool("read_file")
        except Refused:
            return False
        return True

    @cached_property
    def attachments(self) -> dict[str, Json]:
        """Those that the question names, by name. One on the question's own ticket hides another of that name."""
        found = tool("read_attachment", named_in=self.question)["found"] if "." in self.question else []
        found.sort(key=lambda each: each["target"] == self.topic)
        return {each["filename"]: each for each in found if self._names(each["filename"])}

    def named_files(self) -> list[str]:
        named = re.findall(r"[\w./-]*\w\.\w+|[\w.-]+(?:/[\w.-]*\w)+", self.question)
        exact = [path for path in named if self.files and os.path.isfile(path) and not path.startswith(("/", ".."))]
        found = list(dict.fromkeys(exact + [path for path in self.files if self._names(path.rpartition("/")[2])]))
        return found if found and self.may_read_code else []

    def named_attachments(self, or_own: bool = False) -> list[Json]:
        if self.attachments or not (or_own and self.topic):
            return list(self.attachments.values())
        return list(tool("read_attachment", target=self.topic)["found"])

    def _names(self, name: str) -> bool:
        name, question = name.lower(), self.question.lower()
        return "." in name and name in question and bool(re.search(rf"(?<![\w/]){re.escape(name)}(?!\w)", question))

    def read_file(self, path: str) -> Source:
        if path.lower().endswith((".pdf", *_AUDIO)) and path in self.files:
            with open(path, "rb") as file:
                return Source("checkout", path, text_of(path, file.read()))
        found = tool("file_read", path=path, characters=CHARACTERS)
        return Source("checkout", path, found["text"], is_cut=bool(found["more"]))

    def read_attachment(self, attached: Json) -> Source:
        id, name, content = attached["id"], attached["filename"], b""
        while True:
            part = tool("read_attachment", attachment=id, offset=len(content), characters=8_000_000)
            content += base64.b64decode(part["base64"])
            if not part["more"]:
                return Source("attachment", name, text_of(name, content), id)


def text_of(name: str, content: bytes) -> str:
    if content.startswith(b"%PDF-"):
        text = _from_pdf(name, content)
    elif name.lower().endswith(_AUDIO):
        text = _transcribed(name, content)
    elif content.startswith((b"\xff\xfe", b"\xfe\xff")):
        text = content.decode("utf-16", errors="replace")
    elif b"\0" in content:
        raise Refused(f"{name} is neither text, PDF nor audio. Attach it as one of those.")
    else:
        text = content.decode("utf-8-sig", errors="replace")
    if not text.strip():
        raise Refused(f"{name} holds no text. A scan needs OCR first.")
    return text.replace("\r\n", "\n")


def _from_pdf(name: str, content: bytes) -> str:
    try:
        done = subprocess.run(["pdftotext", "-enc", "UTF-8", "-", "-"], input=content, capture_output=True)
    except FileNotFoundError:
        raise Refused(f"{name} cannot be read without pdftotext. Install poppler-utils on the node.") from None
    if done.returncode:
        raise Refused(f"{name} cannot be read as a PDF: {done.stderr.decode(errors='replace')[-200:].strip()}")
    return done.stdout.decode(errors="replace")


def _transcribed(name: str, content: bytes) -> str:
    if not (url := os.environ.get("TRANSCRIBE_URL", "").strip()):
        raise Refused(f'{name} is audio. An admin can name a transcription endpoint as TRANSCRIBE_URL in the "env".')
    line, model = secrets.token_hex(16), os.environ.get("TRANSCRIBE_MODEL", "whisper-1")
    opening = f'--{line}\r\nContent-Disposition: form-data; name="'
    head = f'{opening}model"\r\n\r\n{model}\r\n{opening}file"; filename="audio{os.path.splitext(name)[1]}"\r\n\r\n'
    body, kind = head.encode() + content + f"\r\n--{line}--\r\n".encode(), f"multipart/form-data; boundary={line}"
    try:
        with send(f"{url.rstrip('/')}/audio/transcriptions", body, os.environ.get("TRANSCRIBE_KEY", ""), kind) as reply:
            return str(json.load(reply)["text"])
    except (OSError, HTTPException, ValueError, LookupError, TypeError) as error:
        raise _unreachable(url, error) from None


def _unreachable(url: str, error: Exception) -> Refused:
    said = said_in(error)[:200] if isinstance(error, HTTPError) and error.code == 403 else error
    return Refused(f"{url} cannot be reached ({said}). The pattern's limits.network must list its host.")


class _Words(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.parts: list[str] = []

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self.parts.append("\n" * (tag in ("p", "div", "li", "br", "tr", "td", "h1", "h2", "h3", "h4", "pre")))

    def handle_data(self, data: str) -> None:
        self.parts.append("" if self.cdata_elem in ("script", "style") else data)


def _get(url: str) -> tuple[bytes, str, str]:
    """The node's proxy is the only way out, and lets only the pattern's hosts through."""
    try:
        if not _URL.match(url):
            raise ValueError("it is no web address")
        with urlopen(url, timeout=30) as response:
            headers = response.headers
            if len(content := response.read(_FETCHED_BYTES + 1)) > _FETCHED_BYTES:
                raise Refused(f"{url} has over {_FETCHED_BYTES >> 20} MiB, so it was not read. Name a smaller page.")
            return content, headers.get_content_type(), headers.get_content_charset("utf-8")
    except (OSError, HTTPException, ValueError) as error:
        raise _unreachable(url, error) from None


def fetch(url: str) -> Source:
    content, kind, charset = _get(url)
    if "html" in kind:
        words = _Words()
        with suppress(LookupError):
            content = content.decode(charset, errors="replace").encode()
        words.feed(content.decode(errors="replace"))
        content = "\n".join(filter(None, map(str.strip, "".join(words.parts).splitlines()))).encode()
    return Source("web", url, text_of(url, content))


def search_web(query: str) -> list[Source]:
    """Through SearXNG's JSON interface. Only the excerpts are used: a result does not choose what is fetched."""
    if not (url := os.environ.get("SEARCH_URL", "").strip()):
        raise Refused('The web cannot be searched. An admin can name a SearXNG as SEARCH_URL in the pattern\'s "env".')
    try:
        results = json.loads(_get(f"{url}?{urlencode({'q': query, 'format': 'json'})}")[0])["results"][:_WEB_RESULTS]
        return [Source("web", str(each["url"]), f"{each.get('title')}\n{each.get('content')}") for each in results]
    except (ValueError, LookupError, TypeError):
        raise Refused(f"{url} does not answer as SearXNG does. Correct SEARCH_URL.") from None


def run_code(code: str) -> str:
    """With none of the run's variables, and outside the checkout, whose changes would be checked in."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as output:
        process = subprocess.Popen(
            [sys.executable, "-I", "-u", "-c", code.replace("\0", "").encode(errors="replace")],
            cwd=folder,
            env={},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        try:
            ending = f"It exited with {process.wait(_CODE_SECONDS)}."
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            ending = f"It was stopped after {_CODE_SECONDS} s."
        skipped = output.seek(max(output.seek(0, 2) - _PRINTED_BYTES, 0))
        ending += f" The first {skipped:,} bytes of its output are left out." * bool(skipped)
        printed = output.read().decode(errors="replace")
    return f"I ran this:\n\n{verbatim(code)}\n\n{ending} It printed:\n\n{verbatim(printed)}"


def list_files() -> str:
    found = tool("file_list")
    return "These are the checkout's files:\n\n" + verbatim(
        "\n".join(found["files"] + ["There are more."] * bool(found["more"]))
    )


def catalogue(question: str) -> str:
    packs = tool("read_catalogue")["packs"]
    for pack in packs:
        if re.search(rf"\b({re.escape(pack['name'])}|{re.escape(pack['title'])})\b", question, re.IGNORECASE):
            return _listing(
                f"The pack {pack['name']} has these pages:", tool("read_catalogue", pack=pack["name"]), "pages"
            )
    return _listing("These are the packs:", tool("read_catalogue"), "packs") if packs else "There is no pack yet."


def _listing(opening: str, found: Json, key: str) -> str:
    lines = [" ".join(f"{each['title']}: {each['summary']}".split()) for each in found[key]]
    return f"{opening}\n\n" + verbatim("\n".join(lines + ["There are more."] * bool(found["more"])))


def verbatim(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.strip("\n").splitlines() or ["(nothing)"])
