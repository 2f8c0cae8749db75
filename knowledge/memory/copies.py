"""Find where else an item's words stand: in other items, and in Fossil. Only what the reviewer may read is searched."""

import json
import re
import time
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from sqlite3 import Row

from core.accounts.people import Actor
from core.mirror import lookup, sealed_files
from core.mirror.models import Artifact, Attachment, ChatMessage, Checkin, Post, Technote, TicketChange, WikiVersion
from knowledge import stop_words
from ocxlib.errors import OcxError
from ocxlib.fossil import checkins
from ocxlib.protocol import terminal
from ocxlib.protocol.constants import State
from runs.models import READING, Run

from . import item_index
from .access import HAS_RIGHTS
from .queries import Memory

_PHRASE_WORDS, _SENTENCE_WORDS = 4, 3
_FILE_SECONDS = 20
_LARGEST_FILE = 16 << 20
_JSON_ESCAPE = re.compile(r"\\(?:u[0-9a-fA-F]{4}|[nrt])")
_SENTENCE_END = re.compile(r"[.!?:;](?=[\s\"])|\n")
_RUNS_OWN_WORDS = re.compile(
    r"\A[^\n]*? was asked: |^(?:[^\n]*?: )?Run \w{10} (?:was )?\w+(?: after [\d\\.]+ s)?|It made check.{1,2}in \w{10}"
    r"|Some files were left out of its changes|The end of the output|\(The rest is in the (?:log|run)\.\)",
    re.MULTILINE,
)


def _plain(text: str) -> str:
    """A request holds its prompt as JSON, and a log may be in colour."""
    return terminal.ESCAPE.sub("", _JSON_ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text))


def _key_words(text: str) -> list[str]:
    """Without the common English ones, unless there is no other."""
    words = re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text).lower())
    return [word for word in words if word not in stop_words.ENGLISH] or words


def _phrases(words: list[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(words[start:] for start in range(_PHRASE_WORDS)), strict=False)


def _sentences(text: str) -> list[str]:
    every = map(_key_words, _SENTENCE_END.split(text))
    return [f" {' '.join(words)} " for words in every if len(words) == _SENTENCE_WORDS]


class CopyMatcher:
    """A copy has the whole text, or shares four key words in a row with it, or a whole sentence of three."""

    def __init__(self, text: str) -> None:
        self._words = _key_words(text := _plain(text))
        self._phrases, self._sentences = set(_phrases(self._words)), _sentences(text)
        # A script without spaces has no words to go by.
        self._whole = " ".join(self._words) if re.search(r"[\u0e00-\u0eff\u3040-\u9fff]", text) else f" {self} "

    def __str__(self) -> str:
        return " ".join(self._words)

    def is_in(self, text: str) -> bool:
        words = _key_words(text := _plain(text))
        if not self._words or not words:
            return False
        theirs, ours = f" {' '.join(words)} ", f" {self} "
        if self._whole in theirs or not self._phrases.isdisjoint(_phrases(words)):
            return True
        return len(set(self._words).intersection(words)) >= _SENTENCE_WORDS and (
            any(each in theirs for each in self._sentences) or any(each in ours for each in _sentences(text))
        )


@dataclass(frozen=True)
class InFossil:
    label: str
    hash: str
    """Empty for a chat message, which is no artifact."""


@dataclass
class Copies:
    items: list[Row]
    unfinished_runs: list[str]
    """Each would leave an item with its prompt."""
    in_fossil: list[InFossil] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    """What was not searched, in sentences."""


def find(memory: Memory, item: Row) -> Copies:
    actor = memory.reader.actor
    # Every finished run's item has some sentences of OCX's own.
    matcher = CopyMatcher(_RUNS_OWN_WORDS.sub("\n", item["text"]) if item["series"] else item["text"])
    others = memory.rows(f"id != :id AND {HAS_RIGHTS}", limit=-1, id=item["id"])
    unfinished = Run.objects.visible_to(actor).exclude(state=State.ENDED)
    found = Copies(
        [row for row in others if matcher.is_in(row["text"])],
        [run.hash for run in unfinished if matcher.is_in(run.prompt)],
    )
    found.in_fossil += [InFossil(label, name) for label, name, text in _texts(actor) if matcher.is_in(text)]
    if actor.can("o"):
        _search_files(actor, matcher, found, {row["id"] for row in (item, *others)})
    if not actor.capabilities.issuperset(READING):
        found.gaps.append("You may not read everything in this project, so an admin may find more copies.")
    return found


def in_changes(run: Run, changed: Mapping[str, bytes]) -> dict[str, str]:
    """The files into which a run has copied a sentence of an item that is not public. A check-in cannot be sealed."""
    if not (ids := sealed_files.items_read(run.project_id, run.hash)):
        return {}
    sql = "SELECT text FROM items JOIN item_words ON item_words.rowid = number WHERE id = ?"
    with item_index.SECTION.current(run.project) as db:
        texts = [_RUNS_OWN_WORDS.sub("\n", row["text"]) for id in ids for row in db.execute(sql, [id])]
    every = (_key_words(part) for text in texts for part in _SENTENCE_END.split(_plain(text)))
    sentences = {f" {' '.join(words)} " for words in every if len(words) >= _SENTENCE_WORDS}

    def found_in(content: bytes) -> set[str]:
        words = f" {' '.join(_key_words(_plain(content.decode(errors='replace'))))} "
        return {sentence for sentence in sentences if sentence in words}

    # What the file or a prompt on the thread said before is no copy: the item has it from there.
    prompts = Run.objects.filter(project=run.project_id, thread=run.thread).values_list("request__prompt", flat=True)
    sentences -= found_in("\n".join(map(str, prompts)).encode())
    copied = {path: found for path, content in changed.items() if (found := found_in(content))}
    with run.project.open() as repository:
        before = {file.path: file.hash for file in checkins.files(repository, run.started["checkin"])} if copied else {}
        return {
            path: "It repeats an item of the memory that is not public. Take that sentence out."
            for path, found in copied.items()
            if path not in before or found - found_in(repository.read(before[path]))
        }


def _texts(actor: Actor) -> Iterator[tuple[str, str, str]]:
    """The label, hash and text of every version of what people write."""
    kinds = (
        ("2", "A forum post", Post, ("title", "text")),
        ("r", "A change to a ticket", TicketChange, ("text", "fields")),
        ("j", "A version of a wiki page", WikiVersion, ("name", "text")),
        ("j", "A technote", Technote, ("comment", "text")),
        ("o", "A check-in's comment", Checkin, ("comment",)),
    )
    for capability, label, model, columns in kinds:
        if actor.can(capability):
            rows = model._default_manager.filter(project=actor.project).values_list("artifact__hash", *columns)
            yield from ((label, name, "\n".join(map(str, texts))) for name, *texts in rows.iterator())
    if actor.can("C"):
        for message in ChatMessage.objects.filter(project=actor.project).iterator():
            yield f"A chat message from {message.sender}, of {message.at:%Y-%m-%d}", "", message.text


def _file_labels(actor: Actor) -> dict[str, str]:
    """By hash. An empty label is that of a file which this person may not read."""
    labels = dict.fromkeys(Attachment.objects.filter(project=actor.project).values_list("content", flat=True), "")
    readable = lookup.readable_attachments(actor.project, actor.capabilities).values_list("content", "filename")
    labels |= {name: f"The attachment {filename}" for name, filename in readable}
    for run in Run.objects.filter(project=actor.project, state=State.ENDED).iterator():
        ended, is_shown = run.whole_ended, run.shows_output_to(actor)
        kept = {each["hash"]: f"The file {each['name']}" for each in ended.get("files", ())}
        for name, what in (kept | {ended.get("log", ""): "The log"}).items():
            labels[name] = labels.get(name) or f"{what} of run {run.hash[:10]}" * is_shown
    return labels


def _search_files(actor: Actor, matcher: CopyMatcher, found: Copies, items: set[str]) -> None:
    """Logs, kept files, attachments, public items and checked-in files. The newest first, for a limited time."""
    labels = _file_labels(actor) | dict.fromkeys(items, "A public item of the memory")
    structural = set(Artifact.objects.filter(project=actor.project).values_list("hash", flat=True))
    sql = """SELECT uuid, (SELECT name FROM filename WHERE fnid = (SELECT fnid FROM mlink WHERE fid = rid))
             FROM blob WHERE size > 0 ORDER BY rid DESC"""
    deadline, skipped = time.monotonic() + _FILE_SECONDS, 0
    with actor.project.open() as repository:
        labels = {name: f"The file {path}" if path else labels.get(name, "") for name, path in repository.query(sql)}
        names = (name for name, label in labels.items() if label and name not in structural)
        while batch := list(islice(names, 500)):
            for blob in reversed([each for each in repository.blobs(batch) if not (each.held or each.shunned)]):
                if blob.size > _LARGEST_FILE or time.monotonic() > deadline:
                    skipped += 1
                    continue
                try:
                    content = sealed_files.unpack(actor.project.name, blob.hash, repository.read(blob.hash))
                except OcxError:
                    skipped += 1
                    continue
                if matcher.is_in(content.decode(errors="replace")):
                    found.in_fossil.append(InFossil(labels[blob.hash], blob.hash))
    if skipped:
        found.gaps.append(
            f"{skipped:,} files or logs were not searched: those over {_LARGEST_FILE >> 20} MiB, those that have not "
            f"arrived whole, and the oldest, after {_FILE_SECONDS} s."
        )
