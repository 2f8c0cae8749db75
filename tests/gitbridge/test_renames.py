"""Git records no renames, so OCX finds them. A wrong one would have a merge put an edit into another file."""

import subprocess

import pytest

from ocxlib import site
from ocxlib.fossil import checkins, merger
from tests.support.repo import Repo

TEXT = "".join(f"line {number}\n" for number in range(20))
OTHER = "".join(f"other {number}\n" for number in range(20))

# Each has the first files, and then commits. A pair is a move, and in the end the file `prod` is edited.
HISTORIES = {
    "twins": ({"one": TEXT, "two": TEXT}, [("one", "prod"), ("two", "dev")]),
    "a copy of the original": ({"config": TEXT}, [("config", "prod"), {"a sample": TEXT, "prod": TEXT + "more\n"}]),
    "another under the old name": ({"config": TEXT}, [("config", "prod"), {"config": OTHER}]),
    "a swap": ({"dev": TEXT, "prod": OTHER}, [("dev", "aside"), ("prod", "dev"), ("aside", "prod")]),
    "a row": ({"dev": TEXT, "prod": OTHER}, [("prod", "old"), ("dev", "prod")]),
}


def carry_out(source, steps):
    for step in steps:
        if isinstance(step, tuple):
            source("mv", *step)
        source.commit({} if isinstance(step, tuple) else step)


def merged_by_ocx(ours, theirs, home):
    with Repo(site.load().project("shop").path, create=False) as shop:
        repository = shop.repository
        merged = merger.merge(repository, *(checkins.resolve(repository, each) for each in (ours, theirs)), home)
        assert not merged.conflicts
        return {path: repository.read(file.hash) for path, file in merged.files.items()}


def merged_by_git(source, theirs):
    source("merge", "-q", "--no-edit", theirs)
    return {path: (source.path / path).read_bytes() for path in source("ls-files").splitlines()}


@pytest.mark.parametrize("in_steps", [False, True])
@pytest.mark.parametrize("history", HISTORIES)
def test_a_branch_that_took_in_renames_merges_as_in_git(source, bring, tmp_path, history, in_steps):
    first, steps = HISTORIES[history]
    source.commit(first)
    source.branch("work", {"own": "1"})
    carry_out(source, steps)
    if in_steps:
        bring(source)
    source("checkout", "-q", "work")
    source("merge", "-q", "--no-edit", "main")
    source("checkout", "-q", "main")
    source.commit({"prod": "only here\n" + (source.path / "prod").read_text()})
    bring(source)
    expected = merged_by_git(source, "work")
    assert merged_by_ocx("main", "work", tmp_path) == merged_by_ocx("work", "main", tmp_path) == expected


def test_an_edit_follows_a_rename_that_a_merge_brought(source, bring, tmp_path):
    source.commit({"config": TEXT})
    source.branch("work", {"config": "only here\n" + TEXT})
    source("checkout", "-q", "-b", "tidy")
    carry_out(source, [("config", "prod")])
    source("checkout", "-q", "main")
    source("merge", "-q", "--no-ff", "--no-edit", "tidy")
    bring(source)
    assert merged_by_ocx("main", "work", tmp_path) == merged_by_git(source, "work")


@pytest.mark.parametrize(
    ("move", "work", "conflicts"),
    [
        (("lib/one", "lib/moved"), {}, ["lib/one"]),
        (("lib", "pkg"), {"lib/new": "1"}, ["lib/new"]),
        (("lib/one", "one"), {"lib/new": "1"}, []),
        (("lib", "pkg"), {"lib/other/new": "1"}, []),
    ],
    ids=["a removed file", "a folder with a new file", "a part of a folder", "a new folder"],
)
def test_a_move_conflicts_as_in_git_from_either_side(source, bring, tmp_path, move, work, conflicts):
    source.commit({"lib/one": TEXT, "lib/two": OTHER})
    if not work:
        source("rm", "-q", "lib/one")
    source.branch("work", work)
    carry_out(source, [move])
    bring(source)
    with Repo(site.load().project("shop").path, create=False) as shop:
        tips = [checkins.resolve(shop.repository, each) for each in ("main", "work")]
        for ours, theirs in (tips, tips[::-1]):
            assert merger.merge(shop.repository, ours, theirs, tmp_path).conflicts == conflicts
    by_git = subprocess.run(["git", "merge-tree", "main", "work"], cwd=source.path, capture_output=True)
    assert by_git.returncode == len(conflicts)


@pytest.mark.parametrize(("theirs", "note"), [({"new": TEXT}, ""), ({}, "the other moved it to new")])
def test_a_move_that_one_side_has_not_recorded_differs_from_a_removal(repo, tmp_path, theirs, note):
    repo.commit({"old": TEXT, "other": "1"})
    work = repo.commit(theirs | {"other": "2"}, branch="work")
    trunk = repo.commit({"new": TEXT, "other": "1"}, renames={"new": "old"})
    merged = merger.merge(repo.repository, trunk, work, tmp_path)
    assert merged.conflicts == ["old"] * bool(note)
    assert note in "".join(merged.notes)


def test_an_edit_stays_in_a_file_that_was_moved_and_put_back(source, bring, tmp_path):
    source.commit({"config": TEXT})
    source.branch("work", {"config": "only here\n" + TEXT})
    carry_out(source, [("config", "copy"), {"config": TEXT}])
    bring(source)
    assert merged_by_ocx("main", "work", tmp_path) == merged_by_git(source, "work")


@pytest.mark.parametrize("reverted", ["first", "last"])
def test_no_revert_is_lost_after_each_side_has_merged_the_other(source, bring, tmp_path, reverted):
    source.commit({"a": TEXT})
    source.branch("work", {"a": "first\n" + TEXT})
    before = source.commit({"a": TEXT + "last\n"})
    source("merge", "-q", "--no-edit", "work")
    source("checkout", "-q", "work")
    source("merge", "-q", "--no-edit", before)
    source.commit({"own": "1"})
    source("checkout", "-q", "main")
    bring(source)
    source("checkout", "-q", "work")
    assert merged_by_ocx("main", "work", tmp_path) == {"a": f"first\n{TEXT}last\n".encode(), "own": b"1"}
    source.commit({"a": f"first\n{TEXT}last\n".replace(f"{reverted}\n", "")})
    source("checkout", "-q", "main")
    bring(source)
    with Repo(site.load().project("shop").path, create=False) as shop:
        tips = [checkins.resolve(shop.repository, each) for each in ("work", "main")]
        merged = merger.merge(shop.repository, *tips, tmp_path)
    assert merged.conflicts == ["a"]
    assert merger.marked(merged).keys() == {"a", "a.theirs", "own", merger.NOTES}
