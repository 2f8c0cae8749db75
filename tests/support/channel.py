"""A tiny conda channel on loopback."""

import hashlib
import io
import json
import platform
import ssl
import tarfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

PLACEHOLDER = "/opt/where" + "_it_was_built" * 10
SUBDIR = {"x86_64": "linux-64"}.get(platform.machine(), f"linux-{platform.machine()}")


class Channel:
    def __init__(self, folder, keys=None):
        """`keys` is the folder of a certificate for localhost."""
        self.folder, self.asked, self._records = folder, [], {}
        self.flows = threading.Event()
        """While it is clear, downloads of packages hang."""
        self.flows.set()
        channel = self

        class Handler(SimpleHTTPRequestHandler):
            def do_GET(self):
                channel.asked.append(self.path)
                if self.path.endswith(".tar.bz2"):
                    channel.flows.wait()
                del self.headers["If-Modified-Since"]  # its whole seconds are too coarse for a test
                super().do_GET()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder))
        self._server.handle_error = lambda *_: None  # an installer that is stopped hangs up
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        if keys:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(keys / "fullchain.pem", keys / "key.pem")
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
            self.url = f"https://localhost:{self._server.server_port}"
        for subdir in (SUBDIR, "noarch"):
            (folder / subdir).mkdir(parents=True)
            (folder / subdir / "repodata.json").write_text(json.dumps({"info": {"subdir": subdir}, "packages": {}}))

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.flows.set()
        self._server.shutdown()
        self._server.server_close()

    def downloads(self, name):
        return [path for path in self.asked if path.startswith(f"/{SUBDIR}/{name}-")]

    def add(self, name, version="1.0", files=None, depends=()):
        """Its program prints its name, its version and the prefix that was written into it."""
        files = {f"bin/{name}": f"#!/bin/sh\necho {name} {version} {PLACEHOLDER}\n"} | (files or {})
        index = {"name": name, "version": version, "build": "0", "build_number": 0, "subdir": SUBDIR}
        index["depends"] = list(depends)
        listed = [
            {"_path": path, "path_type": "hardlink", "size_in_bytes": len(text)}
            | {"sha256": hashlib.sha256(text.encode()).hexdigest()}
            | ({"prefix_placeholder": PLACEHOLDER, "file_mode": "text"} if PLACEHOLDER in text else {})
            for path, text in files.items()
        ]
        info = {"info/index.json": index, "info/paths.json": {"paths": listed, "paths_version": 1}}
        path = self.folder / SUBDIR / f"{name}-{version}-0.tar.bz2"
        with tarfile.open(path, "w:bz2") as tar:
            for inner, text in (files | {key: json.dumps(value) for key, value in info.items()}).items():
                member = tarfile.TarInfo(inner)
                member.size, member.mode = len(text), 0o700
                tar.addfile(member, io.BytesIO(text.encode()))
        content = path.read_bytes()
        self._records[path.name] = index | {"sha256": hashlib.sha256(content).hexdigest(), "size": len(content)}
        path.with_name("repodata.json").write_text(json.dumps({"info": {"subdir": SUBDIR}, "packages": self._records}))
        return path
