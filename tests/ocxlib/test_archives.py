"""What a node uploads is checked, whatever it packed."""

import io
import tarfile

import pytest

from ocxlib import archives


def stored(*members):
    def write(file):
        with tarfile.open(fileobj=file, mode="w") as tar:
            for name, kind, target in members:
                member = tarfile.TarInfo(name)
                member.type, member.linkname, member.mode = kind, target, 0o4777
                tar.addfile(member, io.BytesIO())

    return archives.store("checked", write)


def file(name):
    return name, tarfile.REGTYPE, ""


def link(name, target):
    return name, tarfile.SYMTYPE, target


@pytest.mark.parametrize(
    "members",
    [
        [],
        [file("../x")],
        [file("/x")],
        [file("a"), file("a")],
        [link("a", "b"), file("a/x")],
        [link("a", "")],
        [file("a"), ("b", tarfile.LNKTYPE, "a")],
        [("a", tarfile.FIFOTYPE, "")],
    ],
)
def test_an_unsafe_archive_is_refused(members):
    with pytest.raises(archives.BadArchive), archives.verified("checked", stored(*members)):
        pass


@pytest.mark.parametrize("members", [[link("a", "../x")], [link("a", "/etc")], [link("a", "b"), link("b", "a")]])
def test_a_link_that_leaves_the_release_is_found(members):
    with archives.verified("checked", stored(file("inside"), link("to", "inside"), *members)) as tar:
        assert archives.outward_links(tar).keys() == {name for name, *_ in members}


def test_bytes_that_are_no_archive_are_refused():
    digest = archives.store("checked", lambda file: file.write(b"nonsense"))
    with pytest.raises(archives.BadArchive, match="cannot be read"), archives.verified("checked", digest):
        pass


def test_links_inside_are_kept_and_modes_are_plain(tmp_path):
    with archives.verified("checked", stored(file("a/b/c"), link("a/d", "../a/b"), link("e", "a/d/c"))) as tar:
        archives.unpack(tar, tmp_path)
    assert (tmp_path / "e").is_symlink()
    assert (tmp_path / "e").stat().st_mode & 0o7777 == 0o755
