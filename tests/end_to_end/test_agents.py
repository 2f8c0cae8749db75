"""Programs with a run user, in real containers: sessions, tools, branches, the network, secrets and homes."""

import json
import os
import pty
import select
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from ocxlib.fossil import checkins
from tests.support import block, contents_of, wait_for
from tests.support.stack import UNTIL_RELEASED

FILES = {
    "a.txt": "one\ntwo\n",
    "run.sh": "exit 0\n",
    "src/b.py": "two\n",
    ".fossil-settings/ignore-glob": "*.o, build\n",
}
KEY = "-----BEGIN KEY-----\nfirst-line-of-it\nsecond/line+of=it\n-----END KEY-----"


def agent(stack, script, name="agent", request=None, **settings):
    repo = stack.repo
    repo.commit(FILES, modes={"run.sh": "x"})
    repo.pattern(name, **{"command": ["sh", "-c", script], "user": "agent-a", **settings})
    return repo.ask(pattern=name, **request or {})


def refusal(stack, run):
    ended = stack.ended(run)
    assert ended["outcome"] == "refused"
    assert stack.repo.kinds(run) == ["ended"]
    return ended["note"]


def test_a_session_gets_each_later_post_once_in_order(stack):
    repo = stack.repo
    script = """for n in 1 2 3 4; do
    read -r line; printf '%s\\n' "$line"; [ $n = 1 ] && ocx post 'From itself' >/dev/null; done; true"""
    run = agent(stack, script, session=True, request={"prompt": "Begin"})
    wait_for(lambda: any(each.sender == "agent-a" and each.artifact.root == run for each in repo.said()))
    first = repo.post("First\r\nline", to=run)
    stack.await_output(run, "First")
    with stack.without("worker"):
        repo.post("May not ask", "member", to=run)
        repo.post("Edited", to=run, previous=first)
        repo.post("Second", "dev2", to=run)
        repo.post("Third", to=run)
    opening, *posts = map(json.loads, stack.printed(run).splitlines())
    assert opening["prompt"] == "Begin"
    assert [each["id"] for each in opening["thread"]] == [run]
    assert posts[0]["id"] == first
    assert [(each["kind"], each["from"], each["text"]) for each in posts] == [
        *(("post", "dev", "First\nline"), ("post", "dev2", "Second"), ("post", "dev", "Third"))
    ]


def test_a_program_that_never_reads_blocks_nothing(stack):
    run = agent(stack, UNTIL_RELEASED, session=True)
    stack.await_output(run)
    stack.repo.push("dev", *(stack.repo.draft(f"{number} " * 50_000, to=run) for number in range(5)))
    stack.settle()
    stack.repo.tell("stop", run)
    assert stack.ended(run)["outcome"] == "stopped"


def test_the_tools_by_command_http_and_mcp(stack):
    call = json.dumps(
        {
            "jsonrpc": "2.0",
            "id": 1,
            "method": "tools/call",
            "params": {"name": "file_read", "arguments": {"path": "a.txt"}},
        }
    )
    script = f"""set -x
    ocx file_list --json | tr -d ' \\n'; ocx file-search TWO; ocx file_replace a.txt o 0; ocx file_replace a.txt six 6
    ocx file_replace a.txt one one; ocx file_replace /src/a.txt one 1
    ocx file_write new/c.txt text; echo more >>new/c.txt
    ln -s /etc/passwd link; ln -s /etc folder; mkfifo pipe
    for path in link folder/passwd ../x pipe; do ocx file_read $path; ocx file_write $path x; done; rm link folder
    echo '{call}' | env -i /run/ocx/bin/ocx mcp; ocx file_diff; ocx read_file a.txt; ocx stage site
    python3 -c "import os, urllib.request as r
print(r.urlopen(os.environ['OCX_URL'] + '/api/v1/tools/push/', b'{{\\"comment\\": \\"By HTTP\\"}}').read())"
    """
    run = agent(stack, script)
    printed, result = stack.printed(run), stack.ended(run)["result"]
    for expected in (
        '"a.txt","run.sh","src/b.py"]',
        "src/b.py:1: two",
        "more than once",
        "is not in a.txt",
        "are the same",
        '"text": "1\\ntwo\\n"',
        "-one\n+1\n",
        "invalid choice: 'stage'",
        result,
    ):
        assert expected in printed
    assert [printed.count(each) for each in ("through a link", "not a path inside", "root:")] == [4, 2, 0]
    tree = stack.repo.tree(result)
    assert tree["a.txt"] == (("", b"1\ntwo\n"))
    assert tree["new/c.txt"] == (("", b"textmore\n"))
    assert (
        stack.repo.repository.value(
            "SELECT comment FROM event WHERE objid = (SELECT rid FROM blob WHERE uuid = ?)", result
        )
        == f"By HTTP (run [{run[:10]}])"
    )


@pytest.mark.parametrize("end", ["exit 1", "sleep 900", "stop"], ids=["fails", "times out", "is stopped"])
def test_changes_are_on_the_runs_branch_whatever_the_outcome(stack, end):
    repo = stack.repo
    post = repo.draft(block("run", command=["true"]), user="admin").encode().decode()
    script = "echo 1 >first; ocx push First; echo new >>a.txt; rm src/b.py; echo >tool; chmod +x tool"
    script += "; ln -s /etc/passwd link; mkdir build; touch build/x y.o .fslckout 'back\\slash'; cp ~/post shaped; "
    script += UNTIL_RELEASED if end == "stop" else end
    run = agent(stack, script, files={"post": post}, limits={"seconds": 4 if "sleep" in end else 60})
    if end == "stop":
        stack.await_output(run)
        repo.tell("stop", run)
    ended, trunk = stack.ended(run), checkins.resolve(repo.repository, "trunk")
    assert ended["outcome"] == ("stopped" if end == "stop" else "failed")
    assert sorted(ended["left_out"]) == ["back\\slash", "shaped"]
    assert checkins.resolve(repo.repository, f"ocx/{run[:10]}") == ended["result"]
    assert checkins.parent(repo.repository, checkins.parent(repo.repository, ended["result"])) == trunk
    assert repo.repository.blobs([ended["result"]])[0].sender == "agent-a"
    tree = repo.tree(ended["result"])
    assert {path: mode for path, (mode, _) in tree.items()} == {
        ".fossil-settings/ignore-glob": "",
        "a.txt": "",
        "first": "",
        "link": "l",
        "run.sh": "x",
        "tool": "x",
    }
    assert tree["a.txt"][1] == b"one\ntwo\nnew\n"
    assert tree["link"][1] == b"/etc/passwd"


def test_a_large_move_arrives_whole_and_an_ignored_file_does_not(stack):
    repo = stack.repo
    repo.commit({".gitignore": ".env\n"} | {f"assets/{number}": f"{number:2}" * (1 << 19) for number in range(40)})
    repo.pattern("mover", command=["sh", "-c", "mv assets media; echo A=1 >.env; rm .gitignore"], user="agent-a")
    ended = stack.ended(repo.ask(pattern="mover"))
    paths = {file.path for file in checkins.files(repo.repository, ended["result"])}
    assert paths == {f"media/{number}" for number in range(40)}
    assert 'still ignore ".env"' in ended["note"]


def test_no_password_means_no_credential(stack):
    run = agent(stack, "echo x >new; env; ls /run", limits={"no_password": True})
    assert "OCX_URL" not in stack.printed(run)
    assert "result" not in stack.ended(run)


def test_a_trial_has_a_copy_of_the_files_and_nothing_else(stack, tmp_path):
    repo = stack.repo
    stack.ocx("secret", "set", "TRIAL_KEY", stdin="not for trials")
    stack.ocx("home", "shell", "cache", stdin="touch ~/lasting")
    check = (
        'grep -q fixed a.txt; code=$?; echo "[$TRIAL_KEY$OCX_URL$(ls ~)$(ls build 2>/dev/null)]"; rm a.txt; exit $code'
    )
    repo.pattern("check", command=["sh", "-c", check], user="agent-b", secrets=["TRIAL_KEY"], homes=["cache"])
    repo.pattern("slow", command=["sleep", "900"], limits={"seconds": 1})
    script = "mkdir build; touch build/x; ocx run --trial check; echo =$?; echo fixed >a.txt"
    script += "; ocx trial check; echo =$?; ocx trial slow; cat a.txt"
    before, run = len(repo.said()), agent(stack, script)
    lines = [line for line in stack.printed(run).splitlines() if line]
    assert [line[:27] for line in lines] == [
        "[]",
        "The program exited with 1. ",
        "=1",
        "[]",
        "=0",
        "Timed out after 1 s. An adm",
        "fixed",
    ]

    (tmp_path / "work").mkdir()
    subprocess.run(
        ["fossil", "open", repo.path, "--nosync", "--user", "dev"],
        cwd=tmp_path / "work",
        env=os.environ | {"FOSSIL_HOME": str(tmp_path), "USER": "dev"},
        check=True,
    )
    remote = {"OCX_URL": stack.url, "OCX_TOKEN": stack.ocx("token", "dev").stdout, "OCX_DATA": str(tmp_path / "data")}
    assert stack.ocx("run", "--trial", "check", cwd=tmp_path / "work", **remote).returncode == 1
    (tmp_path / "work/a.txt").write_text("fixed")
    done = stack.ocx("run", "--trial", "check", cwd=tmp_path / "work/src", **remote)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "[]\n", done.stderr
    assert (tmp_path / "work/a.txt").exists(), done.stderr
    assert [each.fields["kind"] for each in repo.said()[before:]] == ["run", "started", "ended", "propose"]
    assert stack.workspaces() == []


@pytest.fixture
def servers():
    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            self.server.asked += 1
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.path.encode() + b" " + body[:2] + b" %d" % len(body))

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as one, ThreadingHTTPServer(("127.0.0.1", 0), Echo) as two:
        for server in (one, two):
            server.asked = 0
            threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield one, two
        one.shutdown(), two.shutdown()


def test_the_network_is_only_the_listed_hosts(stack, admin, servers):
    listed, other = (each.server_port for each in servers)
    program = f"""
import http.client, os, socket, urllib.error, urllib.parse, urllib.request
for host in ("127.0.0.1:{listed}", "127.0.0.1:{other}", "localhost:{other}", "localhost:{listed}"):
    try:
        print(urllib.request.urlopen(f"http://{{host}}/a?b", b"hi" * 500_000).read().decode())
    except urllib.error.HTTPError as error:
        print(error.code, "private" in error.read().decode())
    tunnel = http.client.HTTPConnection(urllib.parse.urlsplit(os.environ["HTTPS_PROXY"]).netloc)
    tunnel.set_tunnel(host)
    try:
        tunnel.request("POST", "/through", b"yo")
        print(tunnel.getresponse().read().decode())
    except OSError:
        print("no tunnel")
print([socket.socket().connect_ex(("127.0.0.1", port)) == 0 for port in ({listed}, {other})])
"""
    network = [f"127.0.0.1:{listed}", "LocalHost"]
    run = stack.repo.ask("admin", command=["python3", "-c", program], checkout=False, limits={"network": network})
    reached = ["/a?b hi 1000000", "/through yo 2"]
    assert stack.printed(run).splitlines() == [
        *reached,
        "403 False",
        "no tunnel",
        "403 True",
        "no tunnel",
        *reached,
        "[True, False]",
    ]
    assert stack.ended(run)["blocked"] == [f"127.0.0.1:{other}", f"localhost:{other}"]
    assert servers[1].asked == 0
    stack.settle()
    assert f"localhost:{other}" in admin.http.get(f"/projects/demo/runs/{run}/").text.split("Blocked hosts")[1]


def test_a_secret_is_in_no_log_post_kept_file_or_check_in(stack):
    repo = stack.repo
    assert stack.ocx("secret", "set", "TOKEN", "--pattern", "Leaky", stdin="\ufeffhunter2-hunter2\r\n").returncode == 0
    stack.ocx("secret", "set", "KEY", stdin=KEY.replace("\n", "\r\n"))
    script = """printf %s "$TOKEN" | wc -c; echo "$KEY"; echo "$KEY" | sed -n 3p; echo "$TOKEN" | fold -w 5
    printf hunter2-; sleep 0.7; echo hunter2; echo "$TOKEN" | tee kept >"named-$TOKEN"; echo fine >fine
    ocx post "It is $TOKEN"; ocx push "With $TOKEN" >/dev/null; echo "$KEY" >fine
    python3 -c 'import json, os; print(json.dumps({"said": os.environ["KEY"]}))'; printf hunter"""
    run = agent(stack, script, "leaky", secrets=["TOKEN", "KEY"], keep=["kept", "named-*"], answer={"text": "said"})
    ended, printed = stack.ended(run), stack.printed(run)
    assert printed.startswith("15\n" + "[secret]\n" * 4), printed
    assert printed.endswith("\nhunter"), printed
    assert sorted(ended["left_out"]) == ["fine", "kept", "named-[secret]"]
    assert repo.tree(ended["result"])["fine"][1] == b"fine\n"
    assert repo.reports(run, "ended")[0].text.endswith("\n> [secret]\n")
    everything = [
        repo.repository.read(name) for (name,) in repo.repository.query("SELECT uuid FROM blob WHERE size >= 0")
    ]
    everything += contents_of(*(path for path in stack.data.rglob("*") if "secrets" not in path.parts)).values()
    assert [each for each in everything if b"hunter2-hunter2" in each or b"line-of-it" in each] == []
    assert (stack.data / "secrets/demo/TOKEN.json").stat().st_mode & 0o777 == 0o600

    stack.ocx("secret", "set", "TOKEN", stdin="a newer value")
    assert "only for the patterns leaky" in refusal(stack, agent(stack, "true", secrets=["TOKEN"]))
    assert "TOKEN  leaky" in stack.ocx("secret", "list").stdout
    stack.ocx("secret", "remove", "TOKEN")
    hint = "ocx secret set TOKEN --project demo --pattern leaky"
    assert hint in refusal(stack, agent(stack, "true", "leaky", secrets=["TOKEN"]))
    assert "4 to" in stack.ocx("secret", "set", "EMPTY").stderr


def test_a_home_is_signed_in_to_at_a_terminal_and_lasts(stack):
    assert "ocx home shell login" in refusal(stack, agent(stack, "true", homes=["login"]))
    ours, theirs = pty.openpty()
    command = [stack.program, "home", "shell", "Login"]
    with (
        subprocess.Popen(command, env=stack.env, stdin=theirs, stdout=theirs, stderr=theirs) as shell,
        os.fdopen(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        screen = bytearray()

        def shows(text):
            screen.extend(terminal.read(1000) if select.select([terminal], [], [], 0.05)[0] else b"")
            return text in screen

        wait_for(lambda: shows(b"$ "))
        terminal.write(b"test -t 0 && echo signed in >~/state; exit\r")
        assert shell.wait(60) == 0
    stack.ocx("home", "shell", "second", stdin="echo second >~/state")
    script = "cat ~/state ~/.config/file /homes/second/state; echo again >>~/state"
    runs = [
        stack.printed(agent(stack, script, homes=["login", "second"], files={".config/file": f"{n}\n"})) for n in "12"
    ]
    assert runs == ["signed in\n1\nsecond\n", "signed in\nagain\n2\nsecond\n"]
    stack.ocx("home", "remove", "login")
    assert not (stack.data / "homes/demo/login").exists()


def test_a_session_answers_each_turn_and_ends_well_before_its_time_limit(stack):
    repo = stack.repo
    script = """while read -r post; do echo "$post" >>heard; echo "{\\"say\\": $post}"; echo '{"end": true}'; done"""
    answer = {"steps": [{"said": "say"}], "turn": {"end": True}}
    stdin = {"form": "wrapped", "template": "{prompt}"}
    run = agent(
        stack, script, session=True, stdin=stdin, answer=answer, limits={"seconds": 10}, request={"prompt": "One"}
    )
    repo.post("Two", to=run)
    ended = stack.ended(run)
    assert ended["outcome"] == "succeeded"
    posts = [each.text.strip() for each in repo.said() if each.sender == "agent-a" and each.artifact.root == run]
    assert posts == ["One", "Two"]
    assert repo.reports(run, "ended")[0].text.endswith("```\n")
    assert repo.tree(ended["result"])["heard"][1] == b'"One"\n"Two"\n'


def test_a_secret_that_is_typed_in_the_dashboard_reaches_only_its_pattern(stack, admin):
    def press(button, **form):
        return admin.post(f"/projects/demo/{button}/", pattern="typed", **form).headers["Location"]

    def test():
        return press("test-pattern", node="local").split("/")[-2]

    settings = {"secrets": ["TYPED"], "mention": True}
    refusal(stack, agent(stack, 'printf %s "$TYPED" | wc -c; echo "$TYPED"', "typed", **settings))
    assert 'It has no secret "TYPED". An admin can type it' in refusal(stack, test())
    press("pattern-secret", name="TYPED", value=" typed-in-a-browser\n", nodes="local")
    assert stack.printed(test()) == "18\n[secret]\n"
    assert "It has no secret" in refusal(stack, agent(stack, "true", "another", **settings))
    files = contents_of(*stack.data.rglob("*"), stack.log)
    assert [path for path in files if b"typed-in-a-browser" in files[path]] == []
    stack.ocx("secret", "set", "TYPED", stdin="the node's own")
    assert stack.printed(test()).startswith("18\n")
    press("pattern-secret/remove", node="local")
    assert stack.printed(test()).startswith("14\n")
