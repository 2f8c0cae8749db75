import io
import tempfile
import unittest
from urllib.parse import urlencode

from guestbook import LONGEST, Guestbook


class GuestbookTest(unittest.TestCase):
    def setUp(self):
        self.app = Guestbook(self.enterContext(tempfile.TemporaryDirectory()) + "/test.db")

    def get(self, path="/"):
        return self.app.answer({"PATH_INFO": path, "REQUEST_METHOD": "GET"})

    def sign(self, note):
        form = urlencode({"note": note}).encode()
        body = {"CONTENT_LENGTH": len(form), "wsgi.input": io.BytesIO(form)}
        return self.app.answer({"PATH_INFO": "/", "REQUEST_METHOD": "POST", **body})[0]

    def test_newest_note_comes_first(self):
        assert self.sign("first") == self.sign("second") == "303 See Other"
        assert "<li>second</li><li>first</li>" in self.get()[1]

    def test_a_note_stays_text(self):
        self.sign("<b>hello</b>")
        assert "&lt;b&gt;hello" in self.get()[1]

    def test_empty_and_long_notes_are_refused(self):
        assert self.sign("  ") == self.sign("x" * (LONGEST + 1)) == "400 Bad Request"
        assert "<li>" not in self.get()[1]

    def test_other_pages_are_not_found(self):
        assert self.get("/elsewhere")[0] == "404 Not Found"
