"""Make a pack from a folder of Markdown. OCC's layout has a manifest, and lists its pages in wiki/index.md."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import yaml

from core.accounts.people import Actor
from core.mirror import sync
from core.mirror.models import Outgoing
from ocxlib.errors import Busy, OcxError
from ocxlib.fossil import artifacts
from ocxlib.protocol import message_finder, post_text
from ocxlib.protocol.constants import POST_BYTES, plain_name

from . import pack_updates, packs, texts

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)\n---[ \t]*(?:\n|\Z)", re.DOTALL)
_CODE_OR_LINK = re.compile(
    r"(?s:```.*?```)|`[^`\n]*`"
    r"|\[\[([^\[\]|#\n]+)(?:#[^\[\]|\n]*)?(?:\|([^\[\]\n]*))?\]\]"
    r'|\[([^\[\]\n]*)\]\(<?([^)>#"\n]{1,400}+)(?:[#">][^)\n]{0,400}+)?\)'
)
_ENDINGS = (".md", ".markdown")
_NAME_BYTES = 100
_VALUE_CHARACTERS = 50_000
_NOT_PAGES = ("index.md", "log.md", "schema.md")


@dataclass
class Imported:
    name: str
    pages: int
    written: int = 0
    left_out: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)


def import_folder(actor: Actor, folder: Path, name: str = "", replace: bool = False) -> Imported:
    """All of it or nothing. It writes what has changed, and overwrites others' work only with `replace`."""
    packs.check_admin(actor)
    is_occ = (folder / "manifest.yaml").is_file() and (folder / "wiki").is_dir()
    manifest = _mapping(_read(folder / "manifest.yaml"), folder / "manifest.yaml") if is_occ else {}
    manifest = {key: _plain(manifest.get(key, ""), folder / "manifest.yaml") for key in ("name", "title", "summary")}
    name = plain_name(name) or "-".join(re.findall(r"[a-z0-9]+", (manifest["name"] or folder.name).lower()))
    top = folder / "wiki" if is_occ else folder
    found = [path for path in sorted(top.rglob("*")) if path.suffix.lower() in _ENDINGS and _is_plain(path, top)]
    files = _listed(top, found) if is_occ else found
    if not files:
        raise OcxError(f"{top} holds no Markdown page. Name a folder with .md files in it.")
    names = _page_names(name, top / "concepts" if is_occ else top, top, files)
    sync.catch_up(actor.project)
    slugs = {each.stem.casefold(): page for each, page in reversed(names.items())}
    slugs |= {page.removeprefix(f"kb/{name}/").casefold(): page for page in names.values()}
    wanted = {page: _page_text(path, names, slugs) for path, page in names.items()}
    earlier = packs.visible_to(actor).filter(name=name).first()
    title = manifest["title"] or (earlier.title if earlier else manifest["name"] or folder.name)
    summary = manifest["summary"] or (earlier.prose if earlier else "")
    update = pack_updates.plan(actor, name, earlier, folder, wanted, replace)
    pack = packs.version_for(actor, name, title, summary, update.versions)
    before = earlier and (earlier.pages, earlier.title, earlier.prose)
    if update.new or before != (update.versions, title, summary.strip()):
        _write(actor, pack, update.new)
    pack_updates.record(actor.project, name, folder, update)
    left_out = [str(path.relative_to(folder)) for path in found if path not in names and path.name not in _NOT_PAGES]
    written = len(update.new) - len(update.removed)
    return Imported(name, len(update.versions), written, left_out, update.kept, update.removed)


def _write(actor: Actor, pack: artifacts.WikiPage, pages: list[bytes]) -> None:
    """A large pack takes more pushes than one write waits for."""
    try:
        sync.write(actor.project, pack, files=pages)
    except Busy:
        unsent = Outgoing.objects.filter(project=actor.project, sender=actor.login)
        while left := unsent.count():
            sync.catch_up(actor.project)
            if unsent.count() >= left:
                raise


def _is_plain(path: Path, top: Path) -> bool:
    is_hidden = any(part.startswith(".") for part in path.relative_to(top).parts)
    return path.is_file() and not is_hidden and path.resolve().is_relative_to(top.resolve())


def _read(path: Path) -> str:
    try:
        if path.stat().st_size > POST_BYTES:
            raise OcxError(f"{path} is larger than {POST_BYTES >> 20} MiB, so nothing was imported. Split it.")
        text = path.read_bytes().decode("utf-8-sig")
        if "\0" in text:
            raise UnicodeError
    except UnicodeError:
        raise OcxError(f"{path} is not UTF-8 text, so nothing was imported. Save it as UTF-8.") from None
    except OSError as error:
        raise OcxError(f"{path} cannot be read: {error.strerror}. Nothing was imported.") from error
    return message_finder.normalized(text)


def _mapping(text: str, path: Path) -> dict[str, Any]:
    """Every value stays as it was typed: a title of 1.10 is no number."""
    try:
        found = yaml.load(text, yaml.BaseLoader) or {}
    except (yaml.YAMLError, RecursionError) as error:
        cause = " ".join(str(error).split())[:200]
        raise OcxError(f"The YAML in {path} is not valid ({cause}), so nothing was imported. Correct it.") from None
    return {key.lower(): value for key, value in found.items()} if isinstance(found, dict) else {}


def _listed(top: Path, found: list[Path]) -> list[Path]:
    pages = [path for path in found if path.parent != top or path.name not in _NOT_PAGES]
    table = _read(top / "index.md") if (top / "index.md").is_file() else ""
    listed = {Path(each).name.lower() for each in re.findall(r"[^\s|\[\]()`]+\.md", table, re.IGNORECASE)}
    return [path for path in pages if path.name.lower() in listed or not listed]


def _page_names(pack: str, usual: Path, top: Path, files: list[Path]) -> dict[Path, str]:
    """Under kb/, where no page can configure OCX."""
    names: dict[str, Path] = {}
    for path in files:
        inner = path.relative_to(usual if path.is_relative_to(usual) else top).with_suffix("").as_posix()
        name = " ".join(f"kb/{pack}/{inner}".split())
        if not name.isprintable() or len(name.encode()) > _NAME_BYTES:
            raise OcxError(f"Fossil cannot name a page {name!r}: it takes {_NAME_BYTES} bytes of text. Rename {path}.")
        if names.setdefault(name, path) != path:
            raise OcxError(f"{path} and {names[name]} would both be the page {name}. Rename one.")
    return {path: name for name, path in names.items()}


def _page_text(path: Path, names: dict[Path, str], slugs: dict[str, str]) -> str:
    """Its front matter becomes a heading, a first paragraph and a last section, which Fossil can show."""
    text = _read(path)
    front = _FRONT_MATTER.match(text)
    facts = _mapping(front[1], path) if front else {}
    body = _linked(text[front.end() if front and facts else 0 :], path, names, slugs).strip()
    heading = ""
    if body.startswith("# "):
        heading, _, body = (each.strip() for each in body[2:].partition("\n"))
    title, summary = (
        _plain(facts.pop("title", ""), path) or heading or path.stem,
        _plain(facts.pop("summary", ""), path),
    )
    about = "\n".join(
        f"- {post_text.as_text(f'{key}: {_plain(value, path)}')}" for key, value in facts.items() if key != "slug"
    )
    parts = [f"# {title}", "" if summary in body else summary, body, about and f"## About this page\n\n{about}"]
    return "\n\n".join(filter(None, parts)) + "\n"


def _plain(value: Any, path: Path) -> str:
    """Bounded, because YAML's aliases can make a loop, or repeat a text without end."""
    waiting, parts, size = [value], [], 0
    while waiting:
        each = waiting.pop()
        if (size := size + len(each) + 1) > _VALUE_CHARACTERS:
            raise OcxError(
                f"A value in the YAML of {path} has over {_VALUE_CHARACTERS:,} characters, so nothing was imported. "
                "Shorten it."
            )
        if isinstance(each, str):
            parts.append(" ".join(each.split()))
        else:
            waiting += reversed(list(each.values() if isinstance(each, dict) else each))
    return ", ".join(parts)


def _linked(text: str, path: Path, names: dict[Path, str], slugs: dict[str, str]) -> str:
    """Links between the folder's files lead to their pages."""

    def link(found: re.Match[str]) -> str:
        slug, label, text, address = found.groups()
        if slug:
            page = slugs.get(plain_name(slug))
        else:
            page = names.get(Path(texts.beside(str(path), unquote((address or "").strip()))))
        return f"[{(label or slug or text).strip()}](/wiki?name={quote(page)})" if page else found[0]

    return _CODE_OR_LINK.sub(link, text)
