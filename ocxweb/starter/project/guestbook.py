"""A guestbook, as a WSGI app."""

import os
import sqlite3
from contextlib import closing
from html import escape
from urllib.parse import parse_qs
from wsgiref.simple_server import make_server
from wsgiref.types import StartResponse, WSGIEnvironment

LONGEST = 280
PAGE = """<!doctype html>
<html lang="en">
<meta name="viewport" content="width=device-width">
<title>Guestbook</title>
<style>
  body {{ max-width: 36em; margin: 3em auto; padding: 0 1em; font: 18px/1.5 system-ui; background: #fff }}
  input, button {{ padding: .3em .7em; font: inherit }}
</style>
<h1>Guestbook</h1>
<form method="post"><label>Your note <input name="note" required></label> <button>Sign</button></form>
<ul>{notes}</ul>
</html>
"""


class Guestbook:
    def __init__(self, database: str) -> None:
        self.database = database
        self.query("CREATE TABLE IF NOT EXISTS notes (text TEXT NOT NULL)")

    def query(self, sql: str, *values: str) -> list[str]:
        with closing(sqlite3.connect(self.database)) as db, db:
            return [row[0] for row in db.execute(sql, values)]

    def __call__(self, request: WSGIEnvironment, respond: StartResponse) -> list[bytes]:
        status, body = self.answer(request)
        redirect = [("Location", "/")] if status.startswith("303") else []
        respond(status, [("Content-Type", "text/html; charset=utf-8"), *redirect])
        return [body.encode()]

    def answer(self, request: WSGIEnvironment) -> tuple[str, str]:
        if request["PATH_INFO"] != "/":
            return "404 Not Found", "There is no such page."
        if request["REQUEST_METHOD"] != "POST":
            notes = self.query("SELECT text FROM notes ORDER BY rowid DESC LIMIT 100")
            return "200 OK", PAGE.format(notes="".join(f"<li>{escape(note)}</li>" for note in notes))
        form = request["wsgi.input"].read(min(int(request.get("CONTENT_LENGTH") or 0), 10_000))
        note = parse_qs(form.decode(errors="replace")).get("note", [""])[0].strip()
        if not 0 < len(note) <= LONGEST:
            return "400 Bad Request", f"A note has 1 to {LONGEST} characters."
        self.query("INSERT INTO notes VALUES (?)", note)
        return "303 See Other", ""


if __name__ == "__main__":
    app = Guestbook(os.environ.get("OCX_APP_DATA", ".") + "/guestbook.db")
    make_server("127.0.0.1", int(os.environ.get("PORT", "5000")), app).serve_forever()
