"""A patch gives the files that its maker had, or is refused."""

import subprocess

import pytest

from ocxlib.errors import OcxError
from ocxlib.fossil import patches
from tests.support.repo import Repo

FILES = {"dos": "1\r\n2\r\n3\r\n", "open": "x\ny", "a/b": "b\n", "gap": "1\n\n\n", "empty": ""}
NEW = "--- /dev/null\n+++ b/new\n"
BINARY = """diff --git a/bin b/bin
new file mode 100644
index 0000000000000000000000000000000000000000..bdc955b7b2e610ad5a72302b139a2e6cb325519a
GIT binary patch
literal 2
JcmZQz1ONa700IC2

literal 0
HcmV?d00001

"""


def fossils(name, hunk):
    return f"Index: {name}\n{'=' * 66}\n--- {name}\n+++ {name}\n{hunk}\n"


DOS = fossils("dos", "@@ -1,3 +1,3 @@\n 1\r\n-2\r\n+two\r\n 3\r\n")


@pytest.fixture(scope="module")
def apply(tmp_path_factory):
    home = tmp_path_factory.mktemp("patching")
    with Repo(home / "demo.fossil") as repo:
        base = repo.commit(FILES)

        def apply(patch, files=None):
            checkin = repo.commit(files) if files else base
            changed, removed = patches.apply(repo.repository, checkin, patch, home)
            return {name: content.decode() for name, (content, _) in changed.items()} | dict.fromkeys(removed)

        yield apply


@pytest.mark.parametrize(
    ("patch", "wanted"),
    [
        (DOS + fossils("open", "@@ -1,2 +1,3 @@\n x\n y\n+z\n"), {"dos": "1\r\ntwo\r\n3\r\n", "open": "x\ny\nz"}),
        (DOS.replace("\r", ""), {"dos": "1\r\ntwo\r\n3\r\n"}),
        (fossils("a/b", "@@ -1,1 +1,1 @@\n-b\n+c\n"), {"a/b": "c\n"}),
        (
            "DELETED  empty\nADDED    none\nADDED    new\n" + fossils("new", "@@ -0,0 +1,1 @@\n+n\n"),
            {"empty": None, "none": "", "new": "n\n"},
        ),
        (BINARY, {"bin": "\0\1"}),
        (NEW + "@@ -0,0 +1,1 @@\n+1\n+2\n", {"new": "1\n2\n"}),
        (NEW + "@@ -0,0 +1,5 @@\n+1\n--- a/a/b\n+++ b/a/b\n@@ -1 +1 @@\n-b\n+c", {"new": "1\n", "a/b": "c\n"}),
        (NEW + "@@ -0,0 +1 @@\n+1\n-- \n2.39.5\n", {"new": "1\n"}),
        ("--- a/gap\n+++ b/gap\n@@ -1,3 +1,3 @@\n-1\n+2", {"gap": "2\n\n\n"}),
    ],
    ids=["no last newline", "CRs lost", "folder a", "empty", "binary", "too few", "too many", "mail", "trimmed"],
)
def test_a_patch_is_applied_whole(apply, patch, wanted):
    assert apply(patch) == wanted


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("ADDED    new\n", "fossil diff -N"),
        (fossils("bin", "cannot compute difference between binary files\n"), "binary"),
        (fossils("a/b", "@@ -1 +1 @@\n-b\n+caf\ufffd\n"), "not UTF-8"),
        (fossils("a/b", "@@ -1 +1,2 @@\n-b\n+a line that was\nwrapped\n+c\n"), "corrupt"),
    ],
    ids=["without -N", "binary", "Latin-1", "wrapped"],
)
def test_a_patch_that_lacks_a_part_is_refused(apply, more, cause):
    with pytest.raises(OcxError, match=cause):
        apply(DOS + more)


def test_git_reads_no_settings_from_the_files(apply):
    settings = {".git/config": "[apply]\nwhitespace = no-such-value\n", ".git/HEAD": "ref: refs/heads/x\n"}
    files = settings | {".git/objects/x": "", ".git/refs/x": ""}
    assert apply(f"{' '.join(files)}\n{NEW}@@ -0,0 +1 @@\n+1\n", files) == {"new": "1\n"}


@pytest.mark.parametrize("setting", ["diff.noprefix=true", "diff.mnemonicPrefix=true", "diff.noprefix=false"])
@pytest.mark.parametrize(
    "wanted",
    [{"docs/api/new.md": "n\n"}, {"a/b": "c\n"}, {"b/ü x/new": "n\n"}, {"a/b": None, "b/moved": "b\n"}],
    ids=["new", "changed", "quoted", "moved"],
)
def test_gits_prefixes_change_no_path(apply, tmp_path, setting, wanted):
    def git(*words):
        options = ["-c", setting, "-c", "user.name=dev", "-c", "user.email=dev@example.org"]
        return subprocess.check_output(["git", *options, *words], cwd=tmp_path, text=True)

    def add(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text) if text else (tmp_path / name).unlink()
        git("add", "--all")

    git("init", "--quiet")
    add({"a/b": "b\n"})
    git("commit", "--quiet", "--message", "First")
    add(wanted)
    assert apply(git("diff", "--cached", "--binary")) == wanted


def test_a_recursive_diff_may_be_of_the_whole_checkout_or_of_one_folder(apply, tmp_path):
    def made(old, new):
        (tmp_path / old).mkdir(), (tmp_path / new).mkdir()
        (tmp_path / new / "new").write_text("n\n")
        return subprocess.run(["diff", "-ruN", old, new], cwd=tmp_path, text=True, capture_output=True).stdout

    assert apply(made("old", "work")) == {"new": "n\n"}
    assert apply(made("src.orig", "src"), {"src/x": ""}) == {"src/new": "n\n"}
    with pytest.raises(OcxError, match=r"new files are under lib\.new"):
        apply(made("lib", "lib.new"), {"lib/x": ""})


@pytest.mark.parametrize(
    ("hunk", "wanted"), [("@@ -2 +1,0 @@\n-y\n", "x\nz\ny\n"), ("@@ -2,0 +3 @@\n+new\n", "x\ny\nnew\nz\ny\n")]
)
def test_a_hunk_with_no_context_goes_where_it_says(apply, hunk, wanted):
    assert apply(f"--- a/f\n+++ b/f\n{hunk}", {"f": "x\ny\nz\ny\n"}) == {"f": wanted}


@pytest.mark.parametrize(
    ("hunk", "wanted"), [("@@ -1 +1 @@\n-x\n+X\n", "X\ny\n"), ("@@ -0,0 +1 @@\n+top\n", "top\nx\ny\n")]
)
def test_a_bare_hunk_at_a_files_top_is_applied_beside_one_with_context(apply, hunk, wanted):
    patch = f"--- a/f\n+++ b/f\n{hunk}--- a/g\n+++ b/g\n@@ -1,2 +1,2 @@\n 1\n-2\n+two\n"
    assert apply(patch, {"f": "x\ny\n", "g": "1\n2\n"}) == {"f": wanted, "g": "1\ntwo\n"}


@pytest.mark.parametrize("other", [f"{NEW}@@ -0,0 +1 @@\n+n\n", "--- a/g\n+++ b/g\n@@ -1 +1 @@\n-g\n+h\n"])
def test_a_hunk_at_a_files_end_stays_there_beside_one_for_a_whole_file(apply, other):
    patch = f"--- a/f\n+++ b/f\n@@ -2 +2,2 @@\n end\n+tail\n{other}"
    assert apply(patch, {"f": "a\nend\nb\nend\n", "g": "g\n"})["f"] == "a\nend\nb\nend\ntail\n"


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ("my.patch", "not its file's name"),
        (
            f"diff --git a/new b/new\nnew file mode 160000\n{NEW}@@ -0,0 +1 @@\n+Subproject commit {'a' * 40}\n",
            "git repository",
        ),
        ("diff --git a/l b/l\ndeleted file mode 120000\n--- a/l\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n", "a link"),
    ],
)
def test_what_no_patch_can_do_is_named(apply, patch, cause):
    with pytest.raises(OcxError, match=cause):
        apply(patch)
