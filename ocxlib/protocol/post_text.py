"""The text of what OCX posts: a sentence, then the block, and only then any text from a program."""

import json
import re
from collections.abc import Collection, Sequence
from typing import Any

from . import message_finder
from .comparisons import Compare
from .constants import VERSION
from .messages import AboutRun, Ended, Request, Start, Started, Stop
from .output import TAIL_BYTES
from .pages import Page
from .release_messages import Accept, Answer, Asking, Declined, Exec, Reject, Rejected, Rollback, Served, Stage, Staged
from .terminal import CONTROL, ESCAPE

_MARKUP = re.compile(r"[\\`*\[\]<>&#@~|{]|(?<![^\W_])_|_(?![^\W_])")


def as_text(words: str) -> str:
    """One line that Markdown shows as it is."""
    return _MARKUP.sub(r"\\\g<0>", " ".join(words.split()))


def listed(names: Sequence[str], most: int = 10) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def block(kind: str, fields: dict[str, Any]) -> str:
    text = json.dumps({"ocx": VERSION, "kind": kind, **fields}, indent=2, ensure_ascii=False)
    # Fossil's Markdown ends a fence at the next three backticks, even inside a line.
    return "```json\n" + text.replace("```", "\\u0060" * 3) + "\n```\n"


def post(
    message: Request | AboutRun | Asking | Answer | Exec | Compare,
    *,
    review: str = "",
    skipped: Collection[str] = (),
    title: str = "",
) -> str:
    """`review` is a review page's address, `skipped` are the request's unknown keys, and `title` is its release's."""
    keys = listed([f'"{key[:40]}"' for key in sorted(skipped)], 5)
    remark = f" The request's unknown keys had no effect: {keys}." if keys else ""
    link = f" [Open the review page.]({review})" if review else ""
    return f"{as_text(_sentence(message, title) + remark)}{link}\n\n{block(message.kind, message.fields())}"


def clean(answer: str) -> str:
    return CONTROL.sub("", ESCAPE.sub("", message_finder.normalized(answer))).strip()


def quoted_answer(answer: str, whole_at: str = "") -> str:
    """`whole_at` is the address of an answer that is too long for the post."""
    rest = f"\nIt is cut short here. [Read the whole answer.]({whole_at})\n" if whole_at else ""
    return f"\n{quoted(answer.encode()[:TAIL_BYTES].decode(errors='ignore'))}\n{rest}"


def end_of_output(program_text: str) -> str:
    # Indented, because no content can close such a block, in Fossil's Markdown or in CommonMark.
    return "\nThe end of the output:\n\n" + "".join(
        f"    {line}\n" for line in message_finder.normalized(program_text).split("\n")
    )


def link_to(what: str, url: str) -> str:
    return f"\n[Read {what} in the dashboard.]({url}) It draws on what some readers here may not read.\n"


def late_opening(run: str) -> str:
    return f"The node of run {run[:10]} is back"


def late_log(run: str, log: str) -> str:
    return f"{late_opening(run)}, and its program has ended. The run stays lost. [This is its log.](/info/{log})\n"


def as_prose(typed: str) -> tuple[str, bool]:
    """A text that is neither a message nor a mention, and whether it had to be quoted for that."""
    text = message_finder.normalized(typed).strip("\n").rstrip()
    if message_finder.find(text) is None and not re.match(r"\s*@", message_finder.normalized(text)):
        return text, False
    return quoted(text), True


def quoted(text: str) -> str:
    return "\n".join(f"> {line}" for line in text.split("\n"))


def page(settings: Page, prose: str) -> str:
    return f"{prose}\n\n{block(settings.kind, settings.fields())}".lstrip("\n")


def with_block(text: str, old: message_finder.Message, kind: str, fields: dict[str, Any]) -> str:
    """The page with another block in place of its own."""
    lines = message_finder.normalized(text).split("\n")
    lines[slice(*old.lines)] = [block(kind, fields).rstrip()]
    return "\n".join(lines)


def explanation(post_id: str, cause: str) -> str:
    return (
        f"OCX did nothing with [{post_id[:10]}](/info/{post_id}): {as_text(cause)}. "
        "Correct it and post it again, as a new post: an edit carries no message.\n"
    )


def refusal(post_id: str, why: str) -> str:
    """`why` is in whole sentences."""
    return f"OCX did nothing with [{post_id[:10]}](/info/{post_id}). {as_text(why)} Send a new post, not an edit.\n"


def _sentence(message: Request | AboutRun | Asking | Answer | Exec | Compare, title: str) -> str:
    def named(release: str) -> str:
        return f"{title} (release {release[:10]})" if title else f"release {release[:10]}"

    match message:
        case Request(job=str(job)):
            return f"Please run the job {job} of pipeline {(message.cause or '')[:10]}."
        case Request(retry=str(earlier)):
            return f"Please run the jobs of {message.pattern} again that did not succeed in {earlier[:10]}."
        case Request(change=str()):
            return f"Please continue {message.pattern}. {message.prompt}"
        case Request():
            return f"Please run {message.pattern or 'this command'}."
        case Start():
            return f"Please start run {message.run[:10]}."
        case Stop():
            return f"Please stop run {message.run[:10]}."
        case Started():
            at = f", at check-in {message.checkin[:10]}" if message.checkin else ""
            where = f"was taken by {message.person}" if message.person else f"started on node {message.node}"
            return f"Run {message.run[:10]} {'started its jobs' if message.jobs else where}{at}."
        case Ended():
            verb = message.outcome if message.outcome in ("succeeded", "failed") else f"was {message.outcome}"
            took = f" after {message.seconds:.1f} s" if message.seconds is not None else ""
            made = f"It made check-in {message.result[:10]}." if message.result else ""
            left_out = "Some files were left out of its changes." if message.left_out else ""
            return f"Run {message.run[:10]} {verb}{took}. {message.note or ''} {made} {left_out}"
        case Compare():
            return f"Please give the task {message.task} to {', '.join(message.patterns)}."
        case Stage():
            return f"Please stage {message.app} from {message.checkout or 'the main branch'}."
        case Accept():
            branch = f" I confirm that it is from the branch {message.branch}." if message.branch else ""
            return f"For {message.app}, I accept {named(message.release)}.{branch}"
        case Rollback():
            to = f" to {named(message.release)}" if message.release else ""
            data = f", and restore its data from snapshot {message.restore[:10]}" if message.restore else ""
            return f"Please roll {message.app} back{to}{data}. {message.reason or ''}"
        case Reject():
            return f"For {message.app}, I reject {named(message.release)}. {message.reason}"
        case Exec():
            return f"With the data and the secrets of {message.app}, I run a command in {named(message.release)}."
        case Staged():
            source = f"check-in {message.checkin[:10]}"
            return f"A release of {message.app} is staged, from {f'{title} ({source})' if title else source}."
        case Served():
            return f"{message.app} now serves {named(message.release)}."
        case Rejected():
            return f"{message.app} can no longer serve {named(message.release)}, which is rejected."
        case Declined():
            return f"Request {message.request[:10]} was declined. {message.note}"
