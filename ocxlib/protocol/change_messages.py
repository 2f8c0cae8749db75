"""The messages about a change, and how each reads in Fossil's forum."""

import re
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from . import post_text
from .constants import Kind, plain_name
from .schemas import Hash, Name, PatternName, Schema, Text, must

TITLE_CHARACTERS = 125
"""As in Fossil's form for a new thread."""
COMMENTS = 200

_Folded = BeforeValidator(lambda word: plain_name(word) if isinstance(word, str) else word)
Prefix = Annotated[Name, must(re.compile(r"[0-9a-f]{4,64}").fullmatch, "must be four or more digits of its hash")]
Title = Annotated[
    str,
    AfterValidator(lambda title: " ".join(title.split())),
    must(lambda title: len(title) <= TITLE_CHARACTERS, f"may have {TITLE_CHARACTERS} characters"),
]
CommentId = Annotated[
    Name, must(re.compile(r"[0-9a-f]{10,64}-\d{1,4}").fullmatch, "must be a comment's id, such as 3fa9c2d1e0-1")
]
Verdict = Annotated[Literal["approve", "changes", "comment"], _Folded]

_SUGGESTION = re.compile(r"^ {0,3}(`{3,})suggestion[ \t]*\n(.*?)^ {0,3}\1`*[ \t]*$", re.DOTALL | re.MULTILINE | re.I)
_CODE = re.compile(r"(?<!`)(`++).*?(?<!`)\1(?!`)", re.DOTALL)
_MENTION = re.compile(r"(?<![\w@/.+-])@(\w(?:[\w.@+-]{0,98}\w)?)")


class AboutChange(Schema):
    kind: ClassVar[Kind]

    branch: Text
    """The branch that is proposed."""


class Propose(AboutChange):
    kind: ClassVar = Kind.PROPOSE

    title: Title = ""
    """One line. By default the branch's name."""
    text: str | None = None
    """The description, in Markdown. By default the rest of the post."""
    target: Text | None = None
    """The branch to merge into. By default the one that it grew from."""
    ticket: Hash | None = None
    """The ticket that the change is for. By default the one on which this is posted."""
    checkin: Hash | None = None
    """The branch's tip at the time, for the record."""
    author: Text | None = None
    """Whose work it is, in place of the sender. OCX only."""
    result_of: Hash | None = None
    """The run whose result it is. OCX only."""


class LineComment(Schema):
    file: Annotated[str, Field(min_length=1, max_length=4096, description="The file's path.")]
    line: Annotated[int, Field(ge=1, le=1_000_000_000, description="The line's number, from 1.")]
    text: Annotated[str, Field(description="Markdown.")] = ""
    suggestion: Annotated[str | None, Field(description="What should replace that line.")] = None
    side: Annotated[Literal["new", "old"], _Folded, Field(description="old is for a line that was removed.")] = "new"

    @property
    def replacement(self) -> str | None:
        """The field, or else what a fence marked `suggestion` holds. An empty one removes the line."""
        found = _SUGGESTION.search(self.text.replace("\r\n", "\n"))
        return self.suggestion if self.suggestion is not None or not found else found[2]

    @property
    def words(self) -> str:
        """Its text, without a fence that is its replacement."""
        is_fenced = self.suggestion is None and self.replacement is not None
        return _SUGGESTION.sub("", self.text.replace("\r\n", "\n"), count=1).strip() if is_fenced else self.text


class Review(AboutChange):
    kind: ClassVar = Kind.REVIEW

    checkin: Prefix
    """The branch's tip, as it was reviewed."""
    verdict: Verdict
    """`approve`, `changes` or `comment`."""
    text: str | None = None
    """A summary, in Markdown. By default the rest of the post."""
    comments: Annotated[list[LineComment], Field(max_length=COMMENTS)] = []
    """Up to 200, each with `file`, `line` and `text`, and perhaps `suggestion`. A removed line's `side` is `old`."""
    base: Hash | None = None
    """The check-in in which the removed lines are numbered."""


class Reply(AboutChange):
    kind: ClassVar = Kind.REPLY

    comment: CommentId
    """The first ten digits of the review's id, a dash, and the comment's number from 1."""
    text: Annotated[str, must(str.strip, "is empty")]
    """Markdown."""
    resolve: bool = False
    """It also resolves the comment."""


class Resolve(AboutChange):
    kind: ClassVar = Kind.RESOLVE

    comment: CommentId
    """As in `reply`."""
    resolved: bool = True
    """False opens the comment again."""
    checkin: Hash | None = None
    """The check-in that applied its suggestion."""


class Close(AboutChange):
    kind: ClassVar = Kind.CLOSE

    note: str = ""
    """Why."""


class Reopen(AboutChange):
    kind: ClassVar = Kind.REOPEN


class Retarget(AboutChange):
    kind: ClassVar = Kind.RETARGET

    target: Text
    """The branch that the change is now for."""


class Merge(AboutChange):
    kind: ClassVar = Kind.MERGE

    checkin: Prefix
    """The branch's tip, as it was reviewed."""
    onto: Prefix | None = None
    """Merge only if this is the target's tip."""
    override: Annotated[list[PatternName], Field(max_length=50)] = []
    """The failed checks to pass over. It counts only if the target has no gate."""
    ticket: Hash | None = None
    """A ticket to close once it is merged."""


class Merged(AboutChange):
    kind: ClassVar = Kind.MERGED

    change: Hash
    """The id of the `propose`."""
    checkin: Hash
    """The tip that was merged."""
    result: Hash
    """The check-in on the target that took it in."""
    by: str
    """Who merged it."""
    request: Hash | None = None
    """The id of the `merge`. There is none if it was merged in a checkout."""
    changes_move_to: Text | None = None
    """The branch that the open changes are now for which were proposed for the merged one."""


class Held(AboutChange):
    kind: ClassVar = Kind.HELD

    request: Hash
    """The id of the `merge`."""
    note: str
    """Why it was not merged, and what to do."""


ABOUT_CHANGE: dict[str, type[AboutChange]] = {shape.kind: shape for shape in AboutChange.__subclasses__()}


def comment_id(review: str, number: int) -> str:
    return f"{review[:10]}-{number}"


def short_comment_id(typed: str) -> str:
    review, _, number = plain_name(typed).rpartition("-")
    return f"{review[:10]}-{number}"


def mentioned(*texts: str) -> set[str]:
    """The logins after an @, in small letters. Code and e-mail addresses name no one."""
    return {name.casefold() for text in texts if "@" in text for name in _MENTION.findall(_CODE.sub(" ", text))}


def post(message: AboutChange, url: str) -> str:
    """People's words stand in quotations, where they can never be taken for the message."""
    parts = [f"{post_text.as_text(_sentence(message))} [Open the change.]({url})"]
    parts += [post_text.quoted(text) for name in ("text", "note") if (text := _words(message, name))]
    for each in message.comments if isinstance(message, Review) else ():
        place = f"{each.file}, line {each.line}" + " of the old version" * (each.side == "old")
        parts += [f"**{post_text.as_text(place)}:**", *[post_text.quoted(each.text.strip())] * bool(each.text.strip())]
        if each.suggestion is not None:
            code = "".join(f"    {line}\n" for line in each.suggestion.splitlines())
            parts += ["Suggested in its place:", code.rstrip()] if code.strip() else ["Suggested: remove the line."]
    return "\n\n".join([*parts, post_text.block(message.kind, message.fields())])


def _words(message: AboutChange, name: str) -> str:
    words: Any = getattr(message, name, None)
    return "" if isinstance(message, Held) else str(words or "").strip()


def _sentence(message: AboutChange) -> str:
    branch = message.branch
    match message:
        case Propose():
            title = f": {message.title.rstrip('.')}" if message.title else ""
            return f"The branch {branch} is proposed for {message.target}{title}."
        case Review():
            verb = {"approve": "approve", "changes": "ask for changes to", "comment": "comment on"}[message.verdict]
            return f"I {verb} {branch}, at check-in {message.checkin[:10]}."
        case Reply():
            return f"I reply to comment {message.comment} on {branch}{', and resolve it' * message.resolve}."
        case Resolve(checkin=str(checkin)):
            return f"I applied the suggestion of comment {message.comment} to {branch}, as check-in {checkin[:10]}."
        case Resolve():
            return f"Comment {message.comment} on {branch} is {'resolved' if message.resolved else 'open again'}."
        case Close():
            return f"The change on {branch} is closed without a merge."
        case Retarget():
            return f"The change on {branch} is now for {message.target}, which has become the main branch."
        case Merge():
            override = f" I override the failure of {', '.join(message.override)}." if message.override else ""
            ticket = f" Then close ticket {message.ticket[:10]}." if message.ticket else ""
            return f"Please merge {branch}, at check-in {message.checkin[:10]}.{override}{ticket}"
        case Merged():
            how = "" if message.request else " in a checkout"
            moved = f" The changes that stood on it are now for {to}." if (to := message.changes_move_to) else ""
            return f"{message.by} merged {branch}{how}, as check-in {message.result[:10]}.{moved}"
        case Held():
            return f"The branch {branch} was not merged. {message.note}"
    return f"The change on {branch} is open again."
