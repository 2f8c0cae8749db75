import os
import subprocess
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from ocxlib.errors import OcxError
from ocxlib.fossil import artifacts, checkins, program, users
from ocxlib.fossil.repository import Damaged, Missing, Repository
from tests.support.repo import CAST, password


def in_checkout(repo, *arguments):
    folder = repo.home / "checkout"
    folder.mkdir(exist_ok=True)
    env = program.environment(repo.home) | {"USER": "admin"}
    subprocess.run([program.executable(), *arguments], cwd=folder, env=env, check=True, capture_output=True)
    return folder


def test_long_edit_chains_read_as_fossil_reads_them(each_fossil, repo):
    lines = [f"Line {number}: {os.urandom(8).hex()} é\n" for number in range(200)]
    for version in range(150):
        lines[version] = f"Edit {version}\n"
        verb = "commit" if version else "create"
        repo.fossil("wiki", verb, "Page", "--user", "dev", "-R", repo.path, stdin="".join(lines).encode())
    depth = """WITH RECURSIVE chain(rid, depth) AS (SELECT rid, 1 FROM delta
               UNION ALL SELECT srcid, depth + 1 FROM chain JOIN delta USING (rid)) SELECT max(depth) FROM chain"""
    assert repo.repository.value(depth) >= 150
    texts = []
    for (name,) in repo.repository.query("SELECT uuid FROM blob ORDER BY rid"):
        content = repo.repository.read(name)
        assert content == repo.fossil("artifact", name, "-R", repo.path)
        texts.append(getattr(artifacts.parse(content), "text", None))
    assert texts[-1] == "".join(lines)


def test_trees_of_fossils_own_commits_are_read(each_fossil, repo):
    folder = in_checkout(repo, "open", repo.path)
    (folder / "sub dir").mkdir()
    for path in ("sub dir/é.txt", "gone", "tool", *(f"filler{number}" for number in range(30))):
        (folder / path).write_text(path)
    (folder / "tool").chmod(0o755)
    in_checkout(repo, "addremove")
    in_checkout(repo, "commit", "-m", "First", "--no-warnings")
    (folder / "gone").unlink()
    (folder / "tool").write_text("changed")
    in_checkout(repo, "addremove")
    in_checkout(repo, "settings", "forbid-delta-manifests", "off")  # on by default since Fossil 2.29
    in_checkout(repo, "commit", "-m", "Second", "--delta", "--no-warnings")
    tip = checkins.resolve(repo.repository, "trunk")
    assert artifacts.parse(repo.repository.read(tip)).baseline
    files = {each.path: (repo.repository.read(each.hash), each.mode) for each in checkins.files(repo.repository, tip)}
    assert len(files) == 32
    assert files["tool"] == ((b"changed", "x"))
    assert files["sub dir/é.txt"] == (("sub dir/é.txt".encode(), ""))


def test_content_is_checked_against_its_hash(repo):
    name = repo.push("dev", b"the real thing")
    repo.sql("UPDATE blob SET content = ? WHERE uuid = ?", b"\0\0\0\4" + zlib.compress(b"fake"), name)
    with Repository(repo.path) as fresh:
        with pytest.raises(Damaged, match="does not match its hash"):
            fresh.read(name)
        with pytest.raises(Missing):
            fresh.read("0" * 64)


def test_a_push_needs_no_capability_names_its_signer_and_is_safe_to_repeat(each_fossil, repo):
    post = repo.draft("Hello", user="outsider")
    name = repo.push("outsider", post)
    receipts = repo.repository.last_receipt()
    repo.push("dev", post)
    (blob,) = repo.repository.blobs([name])
    assert blob.sender == "outsider"
    assert blob.pushed is True
    assert blob.indexed is True
    assert repo.repository.last_receipt() == receipts


def test_a_refused_push_is_noticed(each_fossil, repo):
    with pytest.raises(OcxError, match="no account"):
        repo.post("Hello", "unknown")
    repo.fossil("settings", "localauth", "1", "-R", repo.path)
    with pytest.raises(OcxError, match="localauth off"):
        repo.post("Hello", "outsider")


def test_a_checkin_is_found_by_its_branch_or_hash(each_fossil, repo):
    tip, feature = repo.commit({"a": "1"}), repo.commit({"a": "2"}, branch="Feature")
    names = {"trunk": tip, "Feature": feature, "feature": feature, feature[:8].upper(): feature}
    assert {name: checkins.resolve(repo.repository, name) for name in names} == names
    with pytest.raises(OcxError, match="names no branch"):
        checkins.resolve(repo.repository, repo.post("Not a check-in"))


def test_capabilities_are_inherited_and_implied(repo):
    repo.grant("nobody", "z")
    repo.grant("anonymous", "h")
    repo.grant("developer", "i5")
    repo.grant("dev", "v")
    repo.grant("dev2", "")
    assert users.capabilities(repo.repository, "dev") == set("zhvio5432")
    assert users.capabilities(repo.repository, "dev2") == users.capabilities(repo.repository, "unknown") == {"z"}
    assert set("ai2rj") <= users.capabilities(repo.repository, "admin")


def test_passwords_hashed_by_fossil_or_in_the_clear(each_fossil, repo):
    repo.fossil("user", "password", "dev", "pässword", "-R", repo.path)
    repo.sql("UPDATE user SET pw = 'clear' WHERE login = 'dev2'")
    repo.sql("UPDATE user SET pw = '' WHERE login = 'member'")

    def matches(login, typed):
        return users.password_matches(repo.repository, users.find(repo.repository, login), typed)

    assert matches("dev", "pässword")
    assert matches("dev2", "clear")
    assert not matches("member", "")
    assert not matches("admin", users.find(repo.repository, "admin").secret)
    assert [login for login in CAST if matches(login, password("admin"))] == ["admin"]


def test_programs_may_start_together_in_a_new_home(tmp_path):
    with ThreadPoolExecutor(6) as pool:
        for attempt in range(15):
            home = tmp_path / str(attempt)
            home.mkdir()
            started = [pool.submit(program.run, "version", home=home) for _ in range(6)]
            assert all(b"fossil version" in each.result() for each in started)
            assert [path.name for path in home.iterdir()] == [".fossil"]
