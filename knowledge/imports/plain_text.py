"""Write plain text as Markdown that shows it as it is. It also runs in the parsers' container."""

import re

_SPECIAL = re.compile(
    r"[\\`*\[\]<|]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])|~(?=~)|^ {0,3}(?:[#>]|[-=](?=[-=]*$))", re.MULTILINE
)


def escaped(text: str) -> str:
    return _SPECIAL.sub(lambda found: f"{found[0][:-1]}\\{found[0][-1]}", text)


def as_markdown(text: str) -> str:
    """Its line breaks stay. An indented paragraph is a block of code, in which nothing is escaped."""
    paragraphs = (each for each in re.split(r"\n(?:[ \t]*\n)+", text.replace("\f", "\n\n").strip("\n")) if each.strip())
    return "\n\n".join(map(_paragraph, paragraphs))


def _paragraph(text: str) -> str:
    lines = [line.rstrip() for line in text.rstrip().split("\n")]
    if all(line.startswith(("    ", "\t")) for line in lines):
        return "\n".join(lines)
    if len(lines) == 2 and re.fullmatch(r"={3,}|-{3,}", lines[1]):
        return f"{'#' if '=' in lines[1] else '##'} {escaped(lines[0].strip())}"
    return "  \n".join(escaped(line.strip()) for line in lines)
