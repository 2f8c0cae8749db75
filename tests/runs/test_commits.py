"""From a run's files to its check-in: the node's own code and the server's, with no container between them."""

import subprocess
from types import SimpleNamespace

import pytest

from nodes import wire
from nodes.run_tools import changes, tools
from nodes.run_tools.file_tree import Checkout, Tree
from nodes.run_tools.tool_dispatcher import ToolDispatcher
from nodes.worker import run_result
from ocxlib.fossil import artifacts, checkins
from ocxlib.protocol.constants import LEFT_OUT_TAG
from ocxlib.sandbox.masking import Mask

TEXT = "".join(f"line {number}\n" for number in range(20))


@pytest.fixture
def begin(repo, server, tmp_path):
    def push(body):
        response = server.node.call("push", body)
        assert response.status_code == 200, response.content
        return wire.Pushed.model_validate_json(response.content)

    def begin(files):
        checkin = repo.commit(files)
        repo.pattern("agent", command=["true"], user="agent-a")
        repo.ask(pattern="agent")
        lease_id, top = server.begin(), tmp_path / "src"
        base = {file.path: file for file in checkins.files(repo.repository, checkin)}
        checkout = Checkout(base, lambda file: repo.repository.read(file.hash))
        for name in base:
            (top / name).parent.mkdir(parents=True, exist_ok=True)
            (top / name).write_bytes(checkout.content(name))
        context, assignment = (
            SimpleNamespace(client=SimpleNamespace(push=push)),
            SimpleNamespace(lease_id=lease_id, checkin=checkin),
        )
        tree = Tree(top, None, base, "", checkout)
        dispatcher = ToolDispatcher(
            tools.TOOLS, context, assignment, tree, base, checkout.read, Mask(["hunter2-hunter2"])
        )

        def after(script, comment="A change"):
            subprocess.run(["sh", "-ec", script], cwd=top, check=True)
            pushed = tools.push(dispatcher, comment)
            made = artifacts.parse(repo.repository.read(pushed.checkin))
            return SimpleNamespace(
                **vars(made) | vars(pushed),
                paths=sorted(file.path for file in made.files),
                tag=checkins.tags(repo.repository, pushed.checkin).get(LEFT_OUT_TAG),
            )

        after.dispatcher = dispatcher
        return after

    return begin


def test_a_move_counts_against_no_limit_and_is_a_rename(each_fossil, repo, begin, monkeypatch):
    monkeypatch.setattr(changes, "PUSH_FILES", 3)
    made = begin({f"assets/{number}": f"{number:2}" * (1 << 19) for number in range(40)})("mv assets media")
    assert made.left_out == {}
    assert made.tag is None
    assert made.renames == {f"media/{number}": f"assets/{number}" for number in range(40)}
    assert repo.repository.value("SELECT count(*) FROM mlink WHERE pfnid > 0") == 40


def test_files_of_one_content_keep_their_own_names_and_an_edited_one_is_followed(begin):
    after = begin({"a/x/init": "", "a/y/init": "", "empty": "", "text": TEXT, "other": "old\n"})
    made = after("mv a b; mv text prose; echo more >>prose; rm empty other; touch blank; echo new >unlike")
    assert made.renames == {"b/x/init": "a/x/init", "b/y/init": "a/y/init", "prose": "text"}


def test_what_the_run_has_pushed_is_not_counted_again(begin, monkeypatch):
    monkeypatch.setattr(changes, "PUSH_BYTES", 10)
    after = begin({"a": "a"})
    after("echo 12345678 >one")
    made = after("mv one two; echo abcdefgh >three")
    assert made.paths == ["a", "three", "two"]
    assert made.renames == {"two": "one"}


def test_a_node_cannot_name_content_from_elsewhere(repo, server, begin):
    post, lease_id = repo.post("For few eyes"), begin({"a": "a"}).dispatcher.assignment.lease_id
    pushed = server.node.push(lease_id, {}, stored={"copy": wire.Stored(hash=post, mode="")})
    assert list(pushed["left_out"]) == ["copy"]
    assert pushed["checkin"] is None


@pytest.mark.parametrize("script", ["mv a 'back\\slash'", "mkdir d; mv a d/a; echo hunter2-hunter2 >>d/a"])
def test_a_move_that_is_left_out_deletes_nothing_and_is_tagged(begin, script):
    made = begin({"a": TEXT, "b": "b"})(f"{script}; rm b")
    assert made.paths == ["a"]
    assert made.tag == "1"


def test_the_tag_comes_and_goes_with_the_file_that_is_left_out(begin):
    after = begin({"a": "a"})
    assert after("echo b >b").tag is None
    assert after("echo hunter2-hunter2 | base64 >key").tag == "1"
    assert after("rm key").tag is None


@pytest.mark.parametrize("script", ["true", "rm .gitignore", "echo other >.gitignore"])
def test_an_ignored_file_stays_out_whatever_becomes_of_the_rule(begin, script):
    after = begin({".gitignore": ".env\n"})
    made = after(f"{script}; echo A=1 >.env; echo new >new")
    assert ".env" not in made.paths
    assert made.left_out == {}
    assert after.dispatcher.tree.still_ignored == (set() if script == "true" else {".env"})
    assert "A=1" not in tools.file_diff(after.dispatcher).text
    assert tools.file_write(after.dispatcher, ".env", "").ignored


def test_an_agent_can_add_a_rule_and_bring_a_file_back(begin):
    made = begin({".gitignore": "*.log\n"})("printf '!a.log\\ntmp\\n' >>.gitignore; touch a.log b.log tmp")
    assert made.paths == [".gitignore", "a.log"]


def test_a_file_that_is_tracked_in_spite_of_a_rule_survives_a_move(begin):
    after = begin({".gitignore": "*.png\nvendor/\n", "assets/logo.png": "logo"})
    made = after("cp -r assets vendor; mv assets media; echo new >media/new.png")
    assert made.paths == [".gitignore", "media/logo.png"]


def test_the_note_names_a_file_that_was_renamed_and_edited_under_an_ignore_rule(begin):
    after = begin({".gitignore": "lib/\n", "lib/a.py": "a", "lib/kept.py": "k"})
    after("mv lib/a.py lib/b.py; echo more >>lib/b.py; mkdir lib/cache; touch lib/cache/c")
    note = run_result.ignored_note(after.dispatcher.tree, after.dispatcher.to_push("").removed, after.dispatcher.mask)
    assert 'these beside it are ignored: "lib/b.py".' in note


def test_the_note_names_a_file_that_was_moved_to_an_ignored_path(begin):
    after = begin({".gitignore": "dist\n*.bak\n", "FIX.txt": "fix", "old": "old", "gone": "gone", "moved": "moved"})
    made = after("mkdir dist; mv FIX.txt dist/; mv old old.bak; rm gone; mv moved seen")
    push = after.dispatcher.to_push("")
    note = run_result.ignored_note(after.dispatcher.tree, push.removed, after.dispatcher.mask)
    assert made.paths == [".gitignore", "seen"]
    assert 'Moved to an ignored path, and so removed: "FIX.txt", "old".' in note


def test_a_folder_that_is_too_deep_is_named(begin):
    made = begin({"a": "a"})(f"mkdir -p {'d/' * 110}; touch b {'d/' * 110}f")
    assert "folders deep" in next(iter(made.left_out.values()))


def test_a_comment_repeats_nothing_from_a_thread_that_fewer_may_read(repo, begin):
    after = begin({"a": "a"})
    repo.grant("guest", "o")
    assert after("echo 1 >a", "The merger is on Monday").comment.startswith("Changes by agent-a (run [")


def test_a_long_comment_is_whole_or_says_that_it_was_cut(begin):
    after = begin({"a": "a"})
    assert after("echo 1 >a", "x" * 5000).comment.startswith("x" * 5000)
    assert "2,000 more characters were cut" in after("echo 2 >a", "x" * 12_000).comment


def test_a_search_shows_the_match_in_a_long_line_and_names_what_it_skipped(begin):
    after = begin({"long": "x" * 900 + "needle", "large": "y" * (5 << 20)})
    found = tools.file_search(after.dispatcher, "needle")
    assert found.matches[0].endswith("xneedle")
    assert '"large"' in found.note


def test_a_persons_patch_records_its_rename_and_not_a_restricted_prompt(repo, server):
    repo.commit({"old": TEXT})
    repo.grant("guest", "o")
    repo.pattern("person", person=True)
    run, dev = server.run(repo.ask(pattern="person", prompt="The merger is on Monday")).hash, server.api("dev")
    dev.call("take", run=run)
    patch = "diff --git a/old b/new\nsimilarity index 100%\nrename from old\nrename to new\n"
    made = artifacts.parse(repo.repository.read(dev.call("hand_in", run=run, patch=patch)["result"]))
    assert made.renames == {"new": "old"}
    assert made.comment.startswith("Changes by dev (run [")
