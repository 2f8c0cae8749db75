"""Real git repositories, and servers for git to talk to."""

import base64
import os
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path
from tempfile import TemporaryFile

from django.test import Client

from tests.support import wait_for
from tests.support.browser import listens
from tests.support.services import certificate, running

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
ENV |= {f"GIT_{role}_NAME": "Zoë Writer" for role in ("AUTHOR", "COMMITTER")}
ENV |= {f"GIT_{role}_EMAIL": "zoe@example.org" for role in ("AUTHOR", "COMMITTER")}
USER, SECRET = "zoe", "s3cret/t@ken"


class Git:
    def __init__(self, path):
        self.path = path

    @classmethod
    def new(cls, path):
        path.mkdir(parents=True)
        cls(path)("init", "-q", "-b", "main", "--template=")
        return cls(path)

    def __call__(self, *arguments, stdin=b"", **env):
        done = subprocess.run(["git", *arguments], cwd=self.path, env=ENV | env, input=stdin, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="replace").strip()

    def commit(self, files, message="A change", **env):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        self("add", "-A")
        self("commit", "-q", "--allow-empty", "--allow-empty-message", "-m", message, **env)
        return self("rev-parse", "HEAD")

    def branch(self, name, files, start="main"):
        self("checkout", "-q", "-b", name, start)
        commit = self.commit(files)
        self("checkout", "-q", "main")
        return commit

    def sign(self, commit):
        """Replaces the tip with one as a forge writes it: signed, and with no final line break."""
        signed = self("cat-file", "commit", commit).replace("\n\n", "\ngpgsig A\n B\n\n", 1)
        self("reset", "-q", signed := self("hash-object", "-t", "commit", "-w", "--stdin", stdin=signed.encode()))
        return signed

    def submodule(self, path, commit):
        (self.path / path).mkdir(parents=True, exist_ok=True)
        self("update-index", "--add", "--cacheinfo", f"160000,{commit},{path}")
        self("commit", "-q", "-m", "A submodule")
        return self("rev-parse", "HEAD")

    def ids(self):
        """Of the refs themselves, which for a tag may be that of its annotation."""
        listed = self("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", "refs/tags")
        return dict(line.split(" ") for line in listed.split("\n") if line)

    def refs(self):
        names = list(self.ids())
        return dict(zip(names, self("rev-parse", *(f"{name}^{{commit}}" for name in names)).split(), strict=True))


def tangled(path):
    """A history with all that must survive."""
    git = Git.new(path)
    git.commit({}, "")
    (path / "link").symlink_to("naïve/日本語 file.txt")
    (path / "run.sh").touch(0o755)
    many = {f"src/{number}.txt": str(number) for number in range(20)}
    git.commit({"naïve/日本語 file.txt": "é\r\n", 'a "b"\\c\nd': b"\0\xff", "turns": "a file", **many}, "First\n\n<b>")
    git("tag", "-a", "-m", "The first", "v1.0")
    git.branch("feature/größe", {"feature": "1"})
    git.branch("gone", {"gone": "1"})
    git.branch("open", {"open": "1"})
    git("tag", "only-tagged", git.branch("brief", {"brief": "1"}))
    (path / "src/3.txt").unlink()
    (path / "run.sh").chmod(0o644)
    (path / "src/4.txt").chmod(0o755)
    git.commit({}, GIT_COMMITTER_DATE="2001-01-01T00:00:00+0530")
    git("merge", "-q", "feature/größe", "gone", "-m", "An octopus")
    git("branch", "-q", "-D", "gone", "brief")
    git("branch", "level")
    (path / "turns").unlink()
    git.commit({"src/3.txt": "3", "turns/folder": "now"}, GIT_COMMITTER_DATE="2090-01-01T00:00:00Z")
    git("tag", "v2")
    return git


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (chunk := self.rfile.read(int(self.rfile.readline(), 16) + 2)[:-2]):
            body += chunk
        del self.headers["Transfer-Encoding"]
        status, headers, content = self.server.answer(self, body)
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_POST = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def forge(folder, *, keys=None):
    """Serves the repositories in a folder, to USER with SECRET while `private`. With `keys` it speaks TLS."""

    def answer(request, body):
        server.asked.set()
        server.open.wait()
        basic = f"Basic {base64.b64encode(f'{USER}:{SECRET}'.encode()).decode()}"
        if server.private and request.headers["Authorization"] != basic:
            return 401, {"WWW-Authenticate": 'Basic realm="forge"'}, b""
        path, _, query = request.path.partition("?")
        env = {"GIT_PROJECT_ROOT": str(folder), "GIT_HTTP_EXPORT_ALL": "1", "PATH_INFO": path, "QUERY_STRING": query}
        env |= {"REMOTE_USER": USER}  # which lets it push
        env |= {"REQUEST_METHOD": request.command, "CONTENT_TYPE": request.headers["Content-Type"] or ""}
        env |= {f"HTTP_{name.upper().replace('-', '_')}": value for name, value in request.headers.items()}
        output = subprocess.run(["git", "http-backend"], env=ENV | env, input=body, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        cut = len(content) // 2 if server.cuts and b"PACK" in content else None
        return int(headers.pop("Status", "200")[:3]), headers | {"Content-Length": len(content)}, content[:cut]

    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.answer, server.private, server.cuts = answer, False, False
        server.asked, server.open = threading.Event(), threading.Event()
        server.handle_error = lambda *_: None  # a client that a test has killed
        server.open.set()
        server.url = f"http{'s' * bool(keys)}://localhost:{server.server_port}"
        if keys:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate(keys, "localhost"), keys / "key.pem")
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.open.set()
            server.shutdown()


@contextmanager
def ssh_forge(folder, port, keys):
    """Gives its address. `keys` is the file of the public keys that it lets in."""
    with running([sys.executable, Path(__file__).with_name("ssh_server.py"), folder, port, keys], env=ENV):
        wait_for(lambda: listens(port))
        yield f"ssh://git@127.0.0.1:{port}"


def against_ocx(folder, *arguments, token=""):
    """Runs git, with OCX standing for the server's address. This thread answers, as only it sees the database."""

    def answer(request, body):
        headers = {name: value for name, value in request.headers.items() if name != "Content-Length"}
        kind = headers.pop("Content-Type", "")
        response = Client().generic(request.command, request.path, body, kind, headers=headers)
        return response.status_code, response.headers, response.getvalue()

    with HTTPServer(("127.0.0.1", 0), _Handler) as server, TemporaryFile() as said:
        server.answer, server.timeout = answer, 0.005
        address = f"http://{f'me:{token}@' * bool(token)}127.0.0.1:{server.server_port}"
        command = ["git", *(str(each).replace("OCX", address) for each in arguments)]
        with subprocess.Popen(command, cwd=folder, env=ENV, stdout=said, stderr=said) as process:
            while process.poll() is None:
                server.handle_request()
        said.seek(0)
        return process.returncode, said.read().decode(errors="replace")
