"""Read-only access to a repository file: receipts, settings and hash-checked content."""

import json
import sqlite3
import zlib
from array import array
from collections import OrderedDict
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from ocxlib.errors import Corrupt, OcxError, Unreadable

from . import delta
from .cards import name_of

_CACHE_BYTES = 32 << 20
_WORTH_CACHING = 8 << 10
_ROUND_TRIP_SECONDS = 60
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Missing(OcxError):
    """An artifact, or the base of its delta, is not in the repository."""


class Damaged(OcxError):
    """An artifact's bytes do not match its name."""


@dataclass(frozen=True)
class Blob:
    """A stored artifact with its receipt."""

    rid: int
    hash: str
    size: int
    receipt: int
    received: datetime
    uid: int
    sender: str
    """That uid's login today. Empty if the user was deleted."""
    address: str
    pushed: bool
    """It came by Fossil's sync protocol, not from a form or the command line."""
    indexed: bool
    """Fossil shows it on the timeline."""
    is_file: bool
    """Some check-in holds it as a file."""
    held: bool
    """It waits for moderation, or is private."""
    shunned: bool


def _time(unix: float | None) -> datetime:
    return datetime.fromtimestamp(round(unix or 0), UTC)


class Repository:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._cache: OrderedDict[int, bytes] = OrderedDict()
        self._cached_bytes = 0
        self._phantoms = 0, "", "[]"
        """A receipt, its fingerprint, and the rids that were phantoms then."""
        if not path.is_file():
            what = f"{path} is a folder, and no repository" if path.is_dir() else f"There is no repository at {path}"
            raise Unreadable(f"{what}. Check the path, or put the file back.")
        self._inode = path.stat().st_ino
        try:
            uri = f"{path.absolute().as_uri()}?mode=ro"
            self._db = sqlite3.connect(uri, uri=True, timeout=15, isolation_level=None, check_same_thread=False)
        except sqlite3.Error as error:
            raise Unreadable(f"Cannot open {path}: {error}. Check its permissions.") from error
        self._db.text_factory = lambda raw: raw.decode(errors="replace")
        try:
            self.project_code = self.setting("project-code")
        except (Corrupt, Unreadable, sqlite3.Error) as error:
            self.close()
            raise Unreadable(self._advice(error) if isinstance(error, sqlite3.Error) else str(error)) from error

    def _advice(self, error: sqlite3.Error) -> str:
        advice = "Check that you may write in its folder"
        if error.sqlite_errorcode & 0xFF in (*_DAMAGE, sqlite3.SQLITE_ERROR):
            advice = "If it is the right file, restore it from a backup"
        elif error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_BUSY:
            advice = "End the program that holds its lock"
        return f"Cannot read {self.path} as a Fossil repository ({error}). {advice}."

    @contextmanager
    def _naming_damage(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if (code := getattr(error, "sqlite_errorcode", 0) & 0xFF) in (*_DAMAGE, sqlite3.SQLITE_BUSY):
                raise (Corrupt if code in _DAMAGE else Unreadable)(self._advice(error)) from error
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._db.close()

    def was_replaced(self) -> bool:
        """Whether the path no longer leads to the file that is open."""
        return not self.path.exists() or self.path.stat().st_ino != self._inode

    def drop_cache(self) -> None:
        self._cache.clear()
        self._cached_bytes = 0

    def query(self, sql: str, *arguments: object) -> list[Any]:
        try:
            return self._db.execute(sql, arguments).fetchall()
        except sqlite3.DatabaseError:
            with self._naming_damage():  # only now: entering it would cost more than most queries
                raise

    def value(self, sql: str, *arguments: object) -> Any:
        rows = self.query(sql, *arguments)
        return rows[0][0] if rows else None

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """Reads inside see one state, so Fossil cannot turn a blob into a delta between two of them."""
        self._db.execute("SAVEPOINT snapshot")
        try:
            with self._naming_damage():
                yield
        finally:
            try:
                self._db.execute("RELEASE snapshot")
            except sqlite3.DatabaseError:  # after damage. Left open, it would keep showing that one state
                self._db.rollback()

    def copy_to(self, path: Path) -> None:
        """Raises Corrupt if the copy is not sound, since a copy of pages takes their damage along."""
        with closing(sqlite3.connect(path)) as copy, self._naming_damage():
            self._db.backup(copy)
            self._judge(copy.execute("PRAGMA quick_check(1)").fetchone()[0])

    def check_soundness(self) -> None:
        """It reads the whole file."""
        self._judge(self.value("PRAGMA quick_check(1)"))

    def _judge(self, verdict: str) -> None:
        if verdict != "ok":
            raise Corrupt(f"{self.path} is damaged ({' '.join(verdict.split())}). Restore it from a backup.")

    def has_table(self, name: str) -> bool:
        return bool(self.value("SELECT 1 FROM sqlite_master WHERE name = ?", name))

    def setting(self, name: str) -> str:
        return self.value("SELECT CAST(value AS TEXT) FROM config WHERE name = ?", name) or ""

    def is_on(self, setting: str) -> bool:
        return self.setting(setting).lower() in ("1", "on", "yes", "true")

    def version(self) -> int:
        """A number that changes whenever another connection commits."""
        return int(self.value("PRAGMA data_version"))

    def last_receipt(self) -> int:
        return int(self.value("SELECT max(rcvid) FROM rcvfrom") or 0)

    def has_receipts_after(self, receipt: int, but: str) -> bool:
        """From any login but those that this glob matches. A deleted user's counts."""
        sql = """SELECT 1 FROM rcvfrom r WHERE rcvid > ?
                 AND NOT EXISTS (SELECT 1 FROM user WHERE uid = r.uid AND login GLOB ?) LIMIT 1"""
        return bool(self.value(sql, receipt, but))

    def received_at(self, receipt: int) -> float:
        """The time of this receipt or the next, or 0."""
        sql = "SELECT (julianday(mtime) - 2440587.5) * 86400 FROM rcvfrom WHERE rcvid >= ? ORDER BY rcvid LIMIT 1"
        return float(self.value(sql, receipt) or 0)

    def fingerprint(self, receipt: int) -> str:
        """Differs in another file, or in this one restored from before that receipt."""
        return f"{self.project_code}/{self.value('SELECT mtime FROM rcvfrom WHERE rcvid = ?', receipt)}"

    def shunned(self) -> set[str]:
        return {name for (name,) in self.query("SELECT uuid FROM shun")}

    def received_after(self, receipt: int) -> Sequence[int]:
        """The rids that came later, in the order of receipt.

        Fossil has no index for this. But a new artifact either gets a rid above all others, or fills a phantom. So a
        connection that has seen the phantoms of an earlier moment need not scan.
        """
        with self.snapshot():
            seen, fingerprint, phantoms = self._phantoms
            if seen <= receipt and fingerprint == self.fingerprint(seen):
                sql = "SELECT rid FROM blob WHERE rcvid BETWEEN 1 AND ? AND size >= 0 ORDER BY rid DESC LIMIT 1"
                floor = self.value(sql, seen) or 0
            else:
                floor, phantoms = 0, "[]"
            sql = """SELECT rcvid, rid FROM blob WHERE rid > ?2 AND rcvid > ?1 AND size >= 0
                     UNION SELECT rcvid, rid FROM json_each(?3) k CROSS JOIN blob ON rid = k.value
                     WHERE rcvid > ?1 AND size >= 0 ORDER BY 1, 2"""
            found = array("q", (rid for _, rid in self._db.execute(sql, [receipt, floor, phantoms])))
            last = self.last_receipt()
            self._phantoms = last, self.fingerprint(last), self.value("SELECT json_group_array(rid) FROM phantom")
        return found

    def names_beginning(self, prefix: str) -> list[str]:
        """Two at most."""
        return [
            name
            for (name,) in self.query("SELECT uuid FROM blob WHERE uuid >= ?1 AND uuid < ?1 || 'g' LIMIT 2", prefix)
        ]

    def blobs(self, keys: Collection[int] | Collection[str]) -> list[Blob]:
        """Looks up rids or hashes, leaving out what is absent."""
        column = "b.uuid" if isinstance(next(iter(keys), ""), str) else "b.rid"
        moderated = "OR b.rid IN (SELECT objid FROM modreq)" if self.has_table("modreq") else ""
        # Scalar subqueries, because a young repository's statistics make SQLite scan for a join.
        rows = self.query(
            f"""SELECT b.rid, b.uuid, b.size, b.rcvid,
                  (SELECT (julianday(mtime) - 2440587.5) * 86400 FROM rcvfrom WHERE rcvid = b.rcvid),
                  (SELECT uid FROM rcvfrom WHERE rcvid = b.rcvid),
                  (SELECT (SELECT login FROM user WHERE uid = r.uid) FROM rcvfrom r WHERE rcvid = b.rcvid),
                  (SELECT ipaddr FROM rcvfrom WHERE rcvid = b.rcvid),
                  (SELECT nonce IS NOT NULL FROM rcvfrom WHERE rcvid = b.rcvid),
                  EXISTS (SELECT 1 FROM event WHERE objid = b.rid),
                  EXISTS (SELECT 1 FROM mlink INDEXED BY mlink_i3 WHERE fid = b.rid),
                  b.rid IN (SELECT rid FROM private) {moderated},
                  b.uuid IN (SELECT uuid FROM shun)
                FROM json_each(?) k CROSS JOIN blob b ON {column} = k.value
                WHERE b.size >= 0 ORDER BY b.rcvid, b.rid""",
            json.dumps(list(keys)),
        )
        return [
            Blob(rid, name, size, receipt, _time(at), uid or 0, sender or "", address or "", *map(bool, flags))
            for rid, name, size, receipt, at, uid, sender, address, *flags in rows
        ]

    def awaited(self) -> list[int]:
        """The rids that pushes have announced and not sent, in order. Any of them may be a check-in."""
        replied_to = "AND p.rid NOT IN (SELECT firt FROM forumpost WHERE firt)" if self.has_table("forumpost") else ""
        sql = f"""SELECT p.rid FROM phantom p WHERE NOT EXISTS (SELECT 1 FROM mlink WHERE fid = p.rid)
                  AND NOT EXISTS (SELECT 1 FROM plink WHERE pid = p.rid) {replied_to} ORDER BY p.rid"""
        return [rid for (rid,) in self.query(sql)]

    def may_have_announced(self, blob: Blob, rid: int) -> bool:
        """Whether the push that brought a blob may have announced this later rid.

        It has not, if someone else's artifact came in between and its sender sent nothing soon after that.
        """
        sql = """SELECT r.rcvid, r.mtime FROM blob b CROSS JOIN rcvfrom r USING (rcvid)
                 WHERE b.rid > ? AND b.rid < ? AND r.rcvid > ? AND r.uid IS NOT ? ORDER BY b.rid DESC LIMIT 1"""
        if not (between := self.query(sql, blob.rid, rid, blob.receipt, blob.uid)):
            return True
        sql = "SELECT 1 FROM rcvfrom WHERE rcvid > ? AND (julianday(mtime) - julianday(?)) * 86400 < ? AND uid = ?"
        return bool(self.value(sql, *between[0], _ROUND_TRIP_SECONDS, blob.uid))

    def is_pushing(self, uid: int) -> bool:
        """Whether this user has sent something so lately that another round trip may follow."""
        sql = "SELECT (julianday() - julianday(mtime)) * 86400 < ? FROM rcvfrom WHERE uid = ? ORDER BY rcvid DESC"
        return bool(self.value(f"{sql} LIMIT 1", _ROUND_TRIP_SECONDS, uid))

    def read(self, name: str) -> bytes:
        with self.snapshot():
            rid = self.value("SELECT rid FROM blob WHERE uuid = ?", name)
            try:
                content = self._expand(rid)
            except (zlib.error, delta.BadDelta) as error:
                raise Damaged(f"Artifact {name} is damaged: {error}. Run `fossil test-integrity`.") from error
        if content is None:
            raise Missing(f"Artifact {name} has not arrived. Push it to this repository.")
        if name_of(content, like=name) != name:
            raise Damaged(f"Artifact {name} does not match its hash. Run `fossil test-integrity`.")
        return content

    def _expand(self, rid: int | None) -> bytes | None:
        chain: dict[int, bytes] = {}
        while rid is None or rid not in self._cache:
            rows = self.query(
                "SELECT content, (SELECT srcid FROM delta WHERE rid = ?1) FROM blob WHERE rid = ?1 AND size >= 0", rid
            )
            if rid is None or not rows or rid in chain:
                return None
            stored, source = rows[0]
            if source is None:
                content = zlib.decompress(stored[4:]) if stored else b""
                if not chain and len(content) < _WORTH_CACHING:
                    return content
                self._remember(rid, content)
                break
            chain[rid], rid = stored, source
        content = self._cache[rid]
        for rid, stored in reversed(chain.items()):
            content = delta.apply(content, zlib.decompress(stored[4:]))
            self._remember(rid, content)
        return content

    def _remember(self, rid: int, content: bytes) -> None:
        self._cache[rid] = content
        self._cached_bytes += len(content)
        while self._cached_bytes > _CACHE_BYTES and len(self._cache) > 1:
            self._cached_bytes -= len(self._cache.popitem(last=False)[1])
