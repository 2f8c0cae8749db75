"""A clone has the source's ids, whatever its commits are like."""

import hashlib
import itertools
import shutil
import zlib
from dataclasses import replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from gitbridge import commits, history, jobs, origin, source_ids, sources
from gitbridge.importer import Order
from ocxlib import paths, site
from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, cards, checkins
from tests.gitbridge.support import Git
from tests.gitbridge.test_importer import check_in
from tests.support.repo import Repo
from tests.support.services import TOP

NAMES = [
    b"a",
    b"a.b",
    b"a-",
    b"src",
    b"caf\xe9",
    "é".encode(),
    "é".encode(),
    b"a b",
    b'"\\\n',
    b".fslckout",
    b" ",
    b"\r",
]
CONTENTS = st.sampled_from(
    [b"", b"1\r\n", b"\0\xff", b"#ocx wrapped\n", b"D 2020-01-01T00:00:00\nZ " + b"0" * 32 + b"\n"]
)
FILES = st.tuples(st.sampled_from([b"100644", b"100644", b"100755", b"120000", b"100664"]), CONTENTS)
SUBMODULES = st.tuples(st.just(b"160000"), st.sampled_from(["1" * 40, "2" * 40]))
PATHS = st.lists(st.sampled_from(NAMES), min_size=1, max_size=3).map(tuple)
EDITS = st.dictionaries(PATHS, st.one_of(FILES, FILES, SUBMODULES, st.none(), st.just({})), max_size=4)
PEOPLE = st.sampled_from(
    [
        "Zoë <zoe@example.org> 1700000000 +0530".encode(),
        b"Zo\xeb <zoe@example.org> 1700000001 -0000",
        b"<no-name@example.org> 1 +0000",
        b" <> 0 +1400",
        b"Late <late@example.org> 99999999999999 +051800",
        b"No address 1700000000",
    ]
)
HEADERS = st.sets(
    st.sampled_from(
        [
            b"encoding ISO-8859-1\n",
            b"encoding no-such\n",
            b"gpgsig -----BEGIN PGP SIGNATURE-----\n \n wsBc\n -----END PGP SIGNATURE-----\n \n",
            b"mergetag object " + b"3" * 40 + b"\n type commit\n",
            b"change-id kxqpmlyz\n",
        ]
    ),
    max_size=2,
)
MESSAGES = st.one_of(
    st.sampled_from([b"Plain\n", b"", b"\n", b"No break", b"A\r\n\r\nB \n\n", b"\\n\\s\t"]), st.binary()
)
COMMITS = st.tuples(st.lists(st.integers(0, 9), max_size=4), EDITS, PEOPLE, PEOPLE, HEADERS, MESSAGES)
TAG_NAMES = st.sampled_from([b"v1", b"v/2", b"main", b"caf\xe9", "größe".encode()])
TAGS = st.dictionaries(TAG_NAMES, st.tuples(st.integers(0, 9), st.integers(0, 2), st.sampled_from("ccctb"), MESSAGES))


class Writer:
    """Git's own commands would mend or refuse much of this."""

    def __init__(self, git):
        self.git, self.commits, self.folders = git, [], []

    def object(self, kind, content):
        whole = b"%s %d\0%s" % (kind, len(content), content)
        path = self.git.path / ".git/objects" / (name := hashlib.sha1(whole).hexdigest())[:2] / name[2:]
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(zlib.compress(whole))
        return name

    def tree(self, folder):
        entries = []
        for name, entry in sorted(folder.items(), key=lambda each: each[0] + b"/" * isinstance(each[1], dict)):
            mode, content = (b"040000"[name != b"src" :], self.tree(entry)) if isinstance(entry, dict) else entry
            target = content if isinstance(content, str) else self.object(b"blob", content)
            entries.append(b"%s %s\0%s" % (mode, name, bytes.fromhex(target)))
        return self.object(b"tree", b"".join(entries))

    def commit(self, parents, edits, author, committer, headers, message):
        above = [each % len(self.commits) for each in parents] if self.commits else []
        folder = self.folders[above[0]] if above else {}
        for path, entry in edits.items():
            folder = edited(folder, path, entry)
        lines = [f"tree {self.tree(folder)}\n", *(f"parent {self.commits[each]}\n" for each in above)]
        head = "".join(lines).encode() + b"author %s\ncommitter %s\n" % (author, committer) + b"".join(sorted(headers))
        self.commits.append(self.object(b"commit", head + b"\n" + message))
        self.folders.append(folder)
        self.git("update-ref", f"refs/heads/b{len(self.commits)}", self.commits[-1])
        self.git("update-ref", "refs/heads/main", self.commits[-1])

    def tag(self, name, number, depth, letter, message):
        number %= len(self.commits)
        kind, target = {
            "c": (b"commit", self.commits[number]),
            "t": (b"tree", self.tree(self.folders[number])),
            "b": (b"blob", self.object(b"blob", message)),
        }[letter]
        for _ in range(depth):
            head = b"object %s\ntype %s\ntag %s\ntagger Z <z@example.org> 1 +0000\n\n" % (target.encode(), kind, name)
            kind, target = b"tag", self.object(b"tag", head + message)
        self.git("update-ref", b"refs/tags/" + name, target)


def edited(folder, path, entry):
    name, *rest = path
    inner = edited(folder[name] if isinstance(folder.get(name), dict) else {}, rest, entry) if rest else entry
    return {each: value for each, value in (folder | {name: inner}).items() if value is not None}


def cloned(back, tmp_path, name="shop"):
    """Afresh, and from a store that is made again as after a restore."""
    shutil.rmtree(tmp_path / f"{name}-back", ignore_errors=True)
    shutil.rmtree(paths.inside("git"))
    return back(name)


@pytest.mark.slow
def test_any_history_gets_every_id_back(tmp_path, bring, back):
    numbers = itertools.count()

    @settings(max_examples=30, phases=[Phase.generate])
    @given(st.lists(COMMITS, min_size=2, max_size=8), TAGS, st.integers(1, 8))
    def check(made, tags, first):
        writer = Writer(source := Git.new(tmp_path / (name := f"p{next(numbers)}")))
        for number, each in enumerate(made):
            if number == first:
                bring(source, name)
                assert back(name).ids() == source.ids()
            writer.commit(*each)
        for tag, facts in tags.items():
            writer.tag(tag, *facts)
        bring(source, name)
        assert back(name).ids() == source.ids()
        with Repo(site.load().project(name).path, create=False) as repo:
            repo.fossil("rebuild", repo.path)
        assert cloned(back, tmp_path, name).ids() == source.ids()

    check()


@pytest.mark.slow
def test_this_projects_own_history_gets_every_id_back(tmp_path, bring, back):
    source = Git.new(tmp_path / "own")
    source("-c", "safe.directory=*", "pull", "-q", TOP, "HEAD")
    bring(source)
    assert back().ids() == source.ids()


def test_a_commits_id_names_its_checkin(repo, server, source, shop, bring, back):
    signed = source.sign(source.commit({"a": "2"}))
    bring(source)
    tip, own = checkins.tip(shop.repository, "main"), repo.commit({"a": "1"})
    for typed in (signed, signed[:7], signed[:12].upper()):
        assert checkins.resolve(shop.repository, typed) == tip
        page = server.browser("admin").get(f"/projects/shop/checkins/{typed}/").text
        assert tip[:10] in page
        assert signed in page
    assert checkins.resolve(repo.repository, back("demo")("rev-parse", "--short", "trunk")) == own
    shop.shun(tip)
    with pytest.raises(OcxError, match="names no"):
        checkins.resolve(shop.repository, signed)


def test_work_in_fossil_leaves_submodules_alone_and_a_merge_takes_theirs(source, shop, bring, back):
    source.submodule("vendor/lib", "1" * 40)
    source("checkout", "-q", "-b", "bump")
    source.submodule("vendor/lib", "2" * 40)
    source("checkout", "-q", "main")
    bring(source)
    ours = check_in(shop, "main", "vendor/notes")
    assert back()("rev-parse", "main:vendor/lib") == "1" * 40
    parents, files = (ours, checkins.tip(shop.repository, "bump")), tuple(checkins.files(shop.repository, ours))
    date = checkins.date_after(shop.repository, *parents)
    shop.push("admin", artifacts.Checkin(date=date, user="admin", comment="Merge", files=files, parents=parents))
    assert back()("rev-parse", "main:vendor/lib") == "2" * 40
    assert back()("show", "main:vendor/notes") == "local"


def test_a_shunned_file_leaves_a_signed_commit_too(source, shop, bring, back, tmp_path):
    source.sign(source.commit({"key": "leaked"}))
    source("tag", "-a", "-m", "With the key", "v1")
    source.submodule("vendor/gone", "1" * 40)
    source("rm", "-q", "--cached", "vendor/gone")
    source.submodule("vendor/lib", "2" * 40)
    bring(source)
    assert back().ids() == source.ids()
    shop.shun(cards.name_of(b"leaked"))
    shutil.rmtree(tmp_path / "shop-back")
    assert back()("ls-tree", "--name-only", "v1") == "a"
    assert back()("ls-tree", "main:vendor") == source("ls-tree", "main:vendor")
    held = Git(paths.inside("git") / "shop/served.git")("cat-file", "--batch-check", "--batch-all-objects")
    assert source("rev-parse", "main:key") not in held


def test_a_checkin_cannot_give_git_other_files_than_it_shows(source, shop, back):
    root, unseen = checkins.tip(shop.repository, "main"), source.commit({"a": "not reviewed"})
    kept = [source("cat-file", "commit", unseen).encode() + b"\n", b"not reviewed"]
    kept.append(b"100644 a\0" + bytes.fromhex(source("rev-parse", "main:a")))
    assert {unseen, source("rev-parse", "main^{tree}")} <= commits.by_id(kept).keys()
    tags = [("+", "git-pushed-commit", "*", unseen), ("+", history.KEPT, "*", " ".join(map(cards.name_of, kept)))]
    checkin = artifacts.Checkin(
        date=checkins.date_after(shop.repository, root),
        user="admin",
        comment="Nothing to see",
        files=tuple(checkins.files(shop.repository, root)),
        parents=(root,),
    )
    shop.push("admin", *kept, replace(checkin, tags=tuple(artifacts.Tag(*each) for each in tags)))
    assert back()("log", "-1", "--format=%s", "main") == "Nothing to see"
    assert back()("show", "main:a") == "1"


def test_an_earlier_import_keeps_the_ids_it_has_served_until_it_is_imported_afresh(tmp_path, bring, back, monkeypatch):
    writer = Writer(source := Git.new(tmp_path / "old"))
    file, submodule, person = (b"100644", b"1"), (b"160000", "1" * 40), b"<z@example.org> 1700000000 +0000"
    writer.commit([], {(b"a",): file, (b"a.b", b"c"): file}, person, person, [], b"No break")
    writer.commit([0], {(b"lib",): submodule, (b"a", b"b"): file}, b"Odd 1", person, [], b"")
    writer.tag(b"v1", 1, 1, "c", b"Annotated\n")
    with monkeypatch.context() as earlier:
        earlier.setattr(commits, "to_keep", lambda *_: [])
        earlier.setattr(source_ids, "of_tags", lambda *_: {})
        bring(source)
    with Repo(site.load().project("shop").path, create=False) as shop:
        shop.sql("DELETE FROM config WHERE name = ?", origin.EXACT_SINCE)
        tip = checkins.tip(shop.repository, "main")
        served = "ec789880297eb6d700ccf67a2d3ad72f1398b201"  # by version d7cf0bd
        assert back().ids()["refs/tags/v1"] == served
        writer.commit([1], {(b"new",): file}, person, person, [], b"Later")
        bring(source)
        assert cloned(back, tmp_path)("rev-parse", "v1", "main^").split() == [served, served]
        jobs.run(Order(sources.Source(str(source.path)), "shop", "admin", afresh=True), lambda *_: None)
        assert back().ids() == source.ids()
        assert checkins.tip(shop.repository, "v1") == tip
