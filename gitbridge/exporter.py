"""Keep a bare git repository level with a project's public check-ins.

A commit follows from its check-in alone, so one that is made again, as after a restore, has the same id.
`fossil git export` would keep serving what was shunned or made private after it was exported.
"""

import hashlib
import json
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from core.mirror.models import Project
from ocxlib import paths
from ocxlib.fossil import artifacts, checkins
from ocxlib.fossil.cards import NotAnArtifact
from ocxlib.fossil.repository import Missing, Repository

from . import artifact_escape, git, history, ref_names

_MODES = {"": b"100644", "x": b"100755", "l": b"120000"}
_RESET = b"reset refs/ocx\n"


def refresh(project: Project) -> Path:
    store = git.folder_of(project.name) / "served.git"
    stamp_file, commits_file = store / "ocx-stamp", store / "ocx-commits"
    with paths.Lock(paths.inside("locks") / f"{project.name}.export"), project.open() as repository:
        last, hidden = repository.last_receipt(), _hidden(repository)
        hidden_digest = hashlib.sha256(" ".join([repository.project_code, *sorted(hidden)]).encode()).hexdigest()
        stamp = f"{hidden_digest} {last} {repository.fingerprint(last)} {repository.setting('main-branch')}"
        before, commits = "", {}
        with suppress(FileNotFoundError, ValueError):
            if (before := stamp_file.read_text()) == stamp:
                return store
            commits = json.loads(commits_file.read_bytes())
        public = {name: entry for name, entry in history.entries(repository).items() if name not in hidden}
        # Git hands out any object that is asked for by id, so what is hidden now must leave the store.
        if store.exists() and not (before.startswith(hidden_digest) and commits and commits.keys() <= public.keys()):
            stamp_file.unlink(missing_ok=True)
            shutil.rmtree(store)
            commits = {}
        git.prepare(store)
        commits |= _Export(repository, hidden, commits).into(store, [name for name in public if name not in commits])
        paths.write_privately(commits_file, json.dumps(commits))
        main = checkins.main_branch(repository)
        head, refs = ref_names.refs(repository, main, [public[name] for name in public if name in commits], hidden)
        # One file, so that a client sees all the refs move at once.
        paths.write_privately(store / "packed-refs", "".join(f"{commits[to]} {ref}\n" for ref, to in refs.items()))
        paths.write_privately(store / "HEAD", f"ref: {head}\n")
        git.run(store, "gc", "--auto", "--quiet")
        paths.write_privately(stamp_file, stamp)
    return store


def _hidden(repository: Repository) -> set[str]:
    """Held posts are private too, but come and go, and are nothing to git."""
    sql = """SELECT (SELECT uuid FROM blob WHERE rid = p.rid) FROM private p
             WHERE EXISTS (SELECT 1 FROM event WHERE objid = p.rid AND type IN ('ci', 'g'))
               OR EXISTS (SELECT 1 FROM mlink WHERE fid = p.rid) OR EXISTS (SELECT 1 FROM plink WHERE pid = p.rid)"""
    return repository.shunned() | {name for (name,) in repository.query(sql) if name}


class _Export:
    def __init__(self, repository: Repository, hidden: set[str], commits: dict[str, str]) -> None:
        self._repository, self._hidden = repository, hidden
        self._manifests = history.Manifests(repository)
        self._known = dict(commits)
        """A commit's id, or the mark of one in this stream."""

    def into(self, store: Path, names: list[str]) -> dict[str, str]:
        if not names:
            return {}
        marks = store / "ocx-marks"
        with (
            tempfile.TemporaryFile(dir=store) as said,
            git.started(store, "fast-import", "--quiet", "--done", f"--export-marks={marks}", stderr=said) as process,
        ):
            with suppress(BrokenPipeError), git.pipe(process.stdin) as stream:
                for number, name in enumerate(names, 1):
                    stream.writelines(self._commit(name, f":{number}"))
                stream.write(_RESET + b"done\n")
            if process.wait():
                said.seek(0)
                raise git.failure("fast-import", said.read())
        return {names[int(mark[1:]) - 1]: commit for mark, commit in map(str.split, marks.read_text().splitlines())}

    def _commit(self, name: str, mark: str) -> Iterator[bytes]:
        """Nothing, while a parent or a file has yet to arrive."""
        try:
            checkin = self._manifests.get(name)
            parents = [each for each in dict.fromkeys(checkin.parents) if each not in self._hidden]
            if not all(each in self._known for each in parents):
                return
            differences = self._manifests.differences(parents[0] if parents else None, name)
        except (Missing, NotAnArtifact):
            return
        removed, added = (sorted(filter(self._is_shown, each)) for each in differences)
        if len(self._repository.blobs(wanted := {file.hash for file in added})) < len(wanted):
            return
        yield _RESET + f"commit refs/ocx\nmark {mark}\n".encode()
        yield f"author {_signature(checkin, history.AUTHOR)}\n".encode()
        yield f"committer {_signature(checkin, history.COMMITTER)}\n".encode()
        yield from _data(f"{checkin.comment}\n".replace("\0", "").encode())
        for number, parent in enumerate(parents):
            yield f"{'merge' if number else 'from'} {self._known[parent]}\n".encode()
        yield from (b"D %s\n" % _quoted(file.path) for file in removed)
        for file in added:
            yield b"M %s inline %s\n" % (_MODES[file.plain_mode], _quoted(file.path))
            yield from _data(artifact_escape.unwrap(self._repository.read(file.hash)))
        self._known[name] = mark

    def _is_shown(self, file: artifacts.File) -> bool:
        return file.hash not in self._hidden and not history.NO_PATH.search(file.path)


def _data(content: bytes) -> tuple[bytes, ...]:
    return b"data %d\n" % len(content), content, b"\n"


def _quoted(path: str) -> bytes:
    return b'"%s"' % re.sub(rb'["\\\n]', lambda found: b"\\%03o" % found[0][0], path.encode())


def _signature(checkin: artifacts.Checkin, role: str) -> str:
    kept = next((tag.value for tag in checkin.tags if tag.name == role), "")
    if history.SIGNATURE.fullmatch(kept):
        return kept
    user = re.sub(r"[<>\n\0]", "", checkin.user).strip() or "unknown"
    return f"{user} <{user}> {max(0, int(checkin.date.timestamp()))} +0000"
