"""The files that make a run's checkout a working copy of git or of Fossil.

They hold the check-in's ancestors and their tags, and nothing else. So a run cannot read another branch, a rival's
attempt at a task, or any post.
"""

import hashlib
import sqlite3
import struct
import tarfile
import zlib
from contextlib import closing
from pathlib import Path
from typing import BinaryIO

from core.mirror.models import Project
from ocxlib import atomic_files, paths
from ocxlib.errors import NotAllowed
from ocxlib.fossil import checkins, git_ids, program
from ocxlib.fossil.repository import Repository
from ocxlib.protocol.constants import HISTORY_FILES, SERVER

from . import exporter, git, trees

_KEPT_SECONDS, _KEPT_BYTES = 3600, 2 << 30
_GIT_CONFIG = "[core]\n\trepositoryformatversion = 0\n\tbare = false\n[user]\n\tname = OCX\n\temail = ocx@localhost\n"
_WANTED = """
    WITH RECURSIVE line(rid) AS (
      SELECT rid FROM blob WHERE uuid = ? UNION SELECT pid FROM line CROSS JOIN plink ON cid = line.rid)
    SELECT rid FROM line
    UNION SELECT fid FROM line CROSS JOIN mlink ON mid = line.rid
    UNION SELECT x.srcid FROM line CROSS JOIN tagxref x USING (rid) CROSS JOIN event e ON e.objid = x.srcid
      WHERE e.type = 'g'
"""


def archive(project: Project, checkin: str, kind: str) -> BinaryIO:
    """A tar archive. It is kept a while, since a pipeline's jobs all need the same one."""
    folder = paths.inside(f"git/{project.name}/working-copies")
    with paths.turn(f"{project.name}.working-copy", 600), project.open() as repository:
        stamp = exporter.stamp_of(repository, exporter.hidden_in(repository))
        path = folder / f"{hashlib.sha256(repr((checkin, kind, stamp)).encode()).hexdigest()[:32]}.tar"
        if not path.exists():
            prune(project)
            with atomic_files.temporary(folder, is_folder=True) as temp:
                (top := temp / "top").mkdir()
                _git(project, repository, checkin, top) if kind == "git" else _fossil(repository, checkin, top)
                made = [each for name in HISTORY_FILES for each in (top / name, *(top / name).rglob("*"))]
                with tarfile.open(temp / "archive", "w") as tar:
                    for each in filter(Path.is_file, made):
                        tar.add(each, each.relative_to(top))
                (temp / "archive").rename(path)
        return path.open("rb")


def prune(project: Project) -> None:
    paths.prune(git.folder_of(project.name).glob("working-copies/*.tar"), _KEPT_SECONDS, _KEPT_BYTES)


def _git(project: Project, repository: Repository, checkin: str, top: Path) -> None:
    served, store = exporter.refresh(project), top / ".git"
    if not (commit := (ids := git_ids.load(repository)).get(checkin)):
        raise NotAllowed("Its history is not whole. Push all of its ancestors and their files.")
    main = checkins.main_branch(repository)
    head = f"refs/heads/{git_ids.git_name(checkins.branch_of(repository, checkin) or main)}"
    refs = {head.encode(): commit, **git.refs(served, f"--merged={commit}", "refs/tags")}
    if base := ids.get(checkins.common_ancestor(repository, checkin, checkins.tip(repository, main)) or ""):
        refs[f"refs/remotes/origin/{git_ids.git_name(main)}".encode()] = base
    git.prepare(store)
    wanted = "".join(f"{each}\n" for each in refs.values()).encode()
    git.run(
        served, "pack-objects", "--revs", "--quiet", "--delta-base-offset", f"{store}/objects/pack/pack", stdin=wanted
    )
    git.write_refs(store, head, refs)
    (store / "refs/.keep").touch()  # git needs the folder, and an archive has only files
    (store / "config").write_text(_GIT_CONFIG)
    env = {"GIT_WORK_TREE": str(top)}
    git.run(store, "read-tree", "HEAD", env=env)
    # The checkout lacks these, which must not count as a change.
    listed = (each.split(b"\t", 1) for each in git.run(store, "ls-files", "--stage", "-z", env=env).split(b"\0")[:-1])
    absent = [path + b"\0" for facts, path in listed if not trees.fossil_holds(path, trees.Node(facts[:6], ""))]
    git.run(store, "update-index", "--assume-unchanged", "-z", "--stdin", stdin=b"".join(absent), env=env)


def _fossil(repository: Repository, checkin: str, top: Path) -> None:
    _, checkout, name = HISTORY_FILES
    copy, home = top.parent / name, top.parent  # Fossil lists each repository that it opens in its home
    program.run("import", "--git", "--admin-user", SERVER, copy, home=home)
    with repository.snapshot(), closing(sqlite3.connect(copy)) as db, db:
        blobs = repository.blobs([rid for (rid,) in repository.query(_WANTED, checkin)])
        wanted = {blob.rid: blob for blob in blobs if not (blob.held or blob.shunned)}
        for rid, blob in wanted.items():
            sql = "SELECT content, (SELECT srcid FROM delta WHERE rid = ?1) FROM blob WHERE rid = ?1"
            ((content, source),) = repository.query(sql, rid)
            if source in wanted:
                db.execute("INSERT INTO delta(rid, srcid) VALUES (?, ?)", (rid, source))
            elif source:
                content = struct.pack(">I", blob.size) + zlib.compress(repository.read(blob.hash))
            db.execute(
                "INSERT INTO blob(rid, size, uuid, content) VALUES (?, ?, ?, ?)", (rid, blob.size, blob.hash, content)
            )
        settings = {"default-user": SERVER, "main-branch": checkins.main_branch(repository), "allow-symlinks": "on"}
        settings["mtime-changes"] = "off"  # or it misses an edit that keeps the size, within the checkout's second
        db.executemany("REPLACE INTO config(name, value) VALUES (?, ?)", settings.items())
    program.run("rebuild", copy, home=home)
    program.run("open", copy, checkin, "--keep", "--nested", "--nosync", "--workdir", top, home=home)
    with closing(sqlite3.connect(top / checkout)) as db, db:
        db.execute("UPDATE vvar SET value = ? WHERE name = 'repository'", [name])
    copy.rename(top / name)
