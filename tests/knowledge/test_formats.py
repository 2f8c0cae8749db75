"""What becomes of each kind of document. The parsers run in real containers."""

import io
from importlib import metadata

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls
from packaging.specifiers import SpecifierSet

from knowledge import file_index, markup
from knowledge.imports import conversion, files, pages
from knowledge.texts import summary_of, title_of
from ocxlib.errors import OcxError
from ocxlib.sandbox import probe
from tests.support import documents as samples

SPHINX = """\
.. _top:

#######
Rivers
#######

Call :func:`~pkg.swim_fast`, and see :doc:`the heron <heron>`.

.. code-block:: python
   :linenos:

   def dive():
       return 1

.. versionadded:: 2.0
   Otters *float*.

.. py:function:: swim(speed)

   :param speed: In knots.

.. note:: Mind the pike.

.. include:: /etc/passwd

.. toctree::
   :maxdepth: 2

   heron
"""


def converted(contents, encoding=""):
    """The pages by path, with what was said of the files."""
    contents = {name: each if isinstance(each, bytes) else each.encode() for name, each in contents.items()}
    found = files.of_upload((name, len(each), io.BytesIO(each)) for name, each in contents.items())
    documents = conversion.documents(found, encoding)
    links = pages.Links(pages.names_of("p", documents))
    said = found.left_out | {path: " ".join(each.notes) for path, each in documents.items() if each.notes}
    return {path: pages.text_of(path, each.text, links) for path, each in documents.items()}, said


@pytest.mark.parametrize("library", conversion._LIBRARIES)
def test_the_parsers_libraries_run_on_debian_12s_python_whichever_runs_ocx(library):
    assert "3.11.2" in SpecifierSet(metadata.metadata(library).get("Requires-Python", ""))


def test_sphinxs_directives_and_roles_keep_their_text():
    texts, said = converted({"a.rst": SPHINX, "heron.rst": "It waits."})
    assert texts["a.rst"].startswith("# Rivers\n")
    for part in (
        "pkg.swim_fast",
        "[the heron](/wiki?name=kb/p/heron.rst)",
        "```\ndef dive():\n    return 1\n```",
        "Otters *float*.",
        "swim(speed)",
        "In knots.",
        "Mind the pike.",
        "[heron](/wiki?name=kb/p/heron.rst)",
    ):
        assert part in texts["a.rst"]
    for part in ("linenos", "maxdepth", "nobody", "ERROR"):
        assert part not in texts["a.rst"]
    assert said == {"a.rst": 'What its "include" directives bring in is left out.'}


def test_a_web_page_gives_its_content_in_its_declared_encoding():
    page = """<html><head><meta charset="windows-1251"><title>Сайт</title><style>p{}</style><body><nav>Menu</nav>
    <main><h1>Выдра<a class="headerlink" href="#x">¶</a></h1><script>track()</script>
    <p>Use &lt;b&gt; and *stars*, then <a href="b.html#top">go on</a>. <img src="a.png" alt="A holt"></main>"""
    texts, said = converted({"a.html": page.encode("cp1251"), "b.html": "<p>B"})
    assert texts["a.html"] == "# Выдра\n\nUse \\<b> and \\*stars\\*, then [go on](/wiki?name=kb/p/b.html). A holt\n"
    assert said == {"a.html": "Its images are left out: 1."}


def test_word_keeps_tables_and_a_pdf_names_its_pages_without_text():
    word = samples.word("Tolls", "部署之前 max_size", [("Boat", "Coins"), ("Skiff", "9")])
    pdfs = {
        "a.pdf": samples.pdf("One <b> & R&amp;D", "", "Three", title="Microsoft Word - a.doc"),
        "s.pdf": samples.pdf(""),
    }
    texts, said = converted({"a.docx": word} | pdfs)
    assert texts["a.docx"] == "# Tolls\n\n部署之前 max_size\n\n| Boat | Coins |\n| --- | --- |\n| Skiff | 9 |\n"
    assert markup.plain(texts["a.pdf"]) == "a\n\nOne <b> & R&amp;D\n\nThree\n"
    assert said["a.pdf"] == "These pages hold no text, and may be scans: 2."
    assert "OCR" in said["s.pdf"]


def test_a_file_that_overwhelms_its_parser_stops_no_other():
    texts, said = converted({"a.html": "<div>" * 5000 + "x", "b.html": "<p>Fine"})
    assert list(texts) == ["b.html"]
    assert "too deeply nested" in said["a.html"]


def test_without_containers_no_parser_runs(monkeypatch):
    monkeypatch.setattr(probe, "problem", lambda: "bubblewrap is not installed.")
    texts, said = converted({"a.html": "<p>One", "b.md": "Two"})
    assert list(texts) == ["b.md"]
    assert "needs a container. bubblewrap is not installed" in said["a.html"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_text_is_read_as_people_save_it(encoding, line_end):
    texts, said = converted({"a.md": "Café\n====\n\n“Crème”\n".replace("\n", line_end).encode(encoding)})
    assert texts["a.md"] == "# Café\n\n“Crème”\n"
    assert ("was read as windows-1252" in said.get("a.md", "")) == (encoding == "cp1252")


def test_another_encoding_can_be_named():
    assert converted({"a.txt": "Выдра".encode("cp1251")}, "windows-1251") == ({"a.txt": "# a\n\nВыдра\n"}, {})
    with pytest.raises(OcxError, match="no encoding"):
        conversion.check_encoding("base64")


@pytest.mark.parametrize(
    ("name", "text", "page"),
    [
        ("a.md", "---\ntitle: Setup: part 1\ntags: [a, b]\n---\nText", "# Setup: part 1\n\nText\n\n## About this page"),
        ("a.md", '+++\ntitle = "Hugo"\n+++\nText', "# Hugo\n\nText\n"),
        ("a.md", "% Pandoc\n\nText", "# Pandoc\n\nText\n"),
        ("a.md", "Under\n-----\nText", "# Under\n\nText\n"),
        ("a.md", "---\ntitle: Short\n---\n# Another heading\nText", "# Short\n\n# Another heading\nText\n"),
        ("a.md", '!!! tip "Fast"\n    Swim.\n\nOn', "# a\n\n**Tip: Fast**\n\nSwim.\n\nOn\n"),
        ("a.md", ":::note\nSwim.\n:::", "# a\n\n**Note**\n\nSwim.\n"),
        ("a.md", "```\n:::note [[a]]\n```", "# a\n\n```\n:::note [[a]]\n```\n"),
        (
            "a.mdx",
            'import {\n A\n} from "a";\n\n<A title="T" on={() => 1}>\nUse `<A>`.\n</A>',
            "# a\n\n**T**\n\nUse `<A>`.\n",
        ),
        (
            "a.mdx",
            '<Tabs>\n  <Tab label="T">\n    Use **it**.\n\n    ```\n    if a:\n        b\n    ```\n  </Tab>\n</Tabs>',
            "# a\n\n**T**\n\nUse **it**.\n\n```\nif a:\n    b\n```\n",
        ),
        ("a.md", '!!! tip inline end "Fast"\n    Swim.', "# a\n\n**Tip: Fast**\n\nSwim.\n"),
        ("a.txt", "\x1b[32mpassed\x1b[0m", "# a\n\npassed\n"),
        ("a.txt", "# no heading\n<b> *a* [b](c)", "# a\n\n\\# no heading  \n\\<b> \\*a\\* \\[b\\](c)\n"),
    ],
)
def test_each_dialect_becomes_a_page_that_fossil_can_show(name, text, page):
    assert converted({name: text})[0][name].startswith(page)


@pytest.mark.parametrize(
    ("declared", "real", "text"), [("ISO-8859-1", "cp1252", "A “toll” of 5€"), ("gb2312", "gbk", "朱镕基的袋鼠")]
)
def test_a_declared_encoding_is_read_as_a_browser_does(declared, real, text):
    read = conversion.decoded(f'<meta charset="{declared}">{text}'.encode(real), is_html=True)
    assert (read.text.partition(">")[2], read.notes) == (text, [])


def test_an_old_web_page_loses_its_declaration_and_its_layout_tables():
    data = "<table><tr><th>A</th></tr><tr><td>1</td></tr></table>"
    page = f'<?xml version="1.0"?><table><tr><td><h1>Rivers</h1><pre>a\n  b</pre></td><td>{data}</td></tr></table>'
    assert converted({"a.html": page})[0]["a.html"] == "# Rivers\n\n```\na\n  b\n```\n\n| A |\n| --- |\n| 1 |\n"


def test_a_section_of_a_word_document_is_not_its_title():
    document, file = docx.Document(), io.BytesIO()
    document.add_paragraph("On otters.")
    document.add_heading("Scope", 1)
    document.add_heading("Rivers", 2)
    document.save(file)
    texts, _ = converted({"Report.docx": file.getvalue()})
    assert texts["Report.docx"] == "# Report\n\nOn otters.\n\n## Scope\n\n### Rivers\n"


@pytest.mark.parametrize(("name", "real", "named"), [("Отчёт", "utf-8", ""), ("说明书", "gbk", "gbk")])
def test_an_archives_names_are_read_as_they_were_written(name, real, named):
    blank = "X" * len(written := name.encode(real))  # zipfile would flag any other name as UTF-8
    packed = samples.zipped({f"{blank}.md": "a", "é.md": "b"}).replace(blank.encode(), written)
    assert files.of_upload([("a.zip", len(packed), io.BytesIO(packed))], named).readers.keys() == {f"{name}.md", "é.md"}


def test_a_link_finds_a_file_with_brackets_or_decomposed_accents():
    texts, _ = converted({"a.md": "[B](b%20(1).md) [C](caf%C3%A9.md)", "b (1).md": "B", "cafe\u0301.md": "C"})
    assert texts["a.md"] == "# a\n\n[B](/wiki?name=kb/p/b%20%281%29) [C](/wiki?name=kb/p/cafe%CC%81)\n"


@pytest.mark.parametrize(
    "block",
    [
        "+---+---+\n| otter | b |\n+---+---+",
        ".. list-table::\n   :widths: 1 2 3\n\n   * - otter",
        ".. figure:: a.png\n   :lightbox:\n\n   An otter",
        "- .. warning::\n     :collapsible:\n\n     An otter",
        "One\n===\n\nTwo\n---\n\nThree\n~~~~~\n\nFour\n====\n\nAn otter\n~~~~~~~~",
    ],
)
def test_a_block_that_docutils_refuses_keeps_its_text(block):
    texts, said = converted({"a.rst": f"Before.\n\n{block}\n\nAfter."})
    assert texts["a.rst"].count("otter") == 1
    assert said["a.rst"].endswith("kept as they were typed: 1.")


def test_a_formula_and_a_class_keep_their_text_and_a_short_underline_is_no_fault():
    texts, said = converted({"a.rst": "Rivers\n====\n\n.. math::\n\n   speed^2\n\n.. class:: Otter(age)\n\n   Swims."})
    assert [texts["a.rst"].count(each) for each in ("Rivers", "speed^2", "Otter(age)", "Swims.")] == [1] * 4
    assert said == {}


@pytest.mark.parametrize(
    ("head", "page"),
    [
        ("Note: one.\n\nAn otter.\n", "Note: one.\n\nAn otter.\n\n---\nText"),
        ("title: A: b\nabout: One\notter", "- about: One otter"),
        ("title: A: b\nabout: |\n  One\n\n  otter", "One otter"),
    ],
)
def test_no_text_is_lost_from_what_looks_like_front_matter(head, page):
    assert page in converted({"a.md": f"---\n{head}\n---\nText"})[0]["a.md"]


def test_a_table_keeps_its_columns_and_a_power_its_meaning():
    table = "<table><tr><th>A<th>B<th>C<tr><td rowspan=3>a<td>1<td rowspan=2>c<tr><td>2<tr><td>3<td>4</table>"
    html = (
        table.replace("<t", "\n<t").replace("1\n", "1</td>\n")
        + "<p>2<sup>32</sup> on the 1<sup>st</sup><ul><li>one<li>two</ul>"
    )
    texts, _ = converted({"a.html": html, "b.rst": "At most 2\\ :sup:`32` ids."})
    assert "| a | 1 | c |\n| a | 2 | c |\n| a | 3 | 4 |\n\n2^32 on the 1st\n\n- one\n- two" in texts["a.html"]
    assert "10^6Hz on I2C" in converted({"a.html": "10<sup>6</sup>Hz on I<sup>2</sup>C"})[0]["a.html"]
    assert "2^32 ids" in texts["b.rst"]


def test_html_may_leave_out_the_end_tags_that_its_standard_lets_it():
    wanted = {
        "<p>Line" * 1000: "\n\n".join(["Line"] * 1000),
        "<p><a name=1>Line" * 600: "\n\n".join(["Line"] * 600),
        "<p aria-hidden=true><a href=x>*<p>Real text": "Real text",
        "<p aria-hidden=true>*<p>Real text<h2>Next</h2>": "Real text\n\n## Next",
        "<table><colgroup><col><tr><th>A<tr><td><p>1<p>2</table>": "| A |\n| --- |\n| 1  2 |",
        "<table><caption>T<thead><tr><th>A<tbody><tr><td>1</table>": "T\n\n| A |\n| --- |\n| 1 |",
        "<table><caption>T</caption><tr><th>A</th></tr><tr><td>1</table>": "T\n\n| A |\n| --- |\n| 1 |",
        "<table><colgroup><col><th>A<tr><td>1</table>": "| A |\n| --- |\n| 1 |",
        "<p>See<template><div>No</div></template> it<svg><foreignObject><p>No</p></foreignObject></svg>": "See it",
        "<p><a href='https://a.test/'><div>Card</div></a></p>": "[Card](https://a.test/)",
        "<![if !supportLists]>1. <![endif]>First<iframe>No frames</iframe>": "1. First",
    }
    texts, _ = converted({f"{number}.html": html for number, html in enumerate(wanted)})
    for number, page in enumerate(wanted.values()):
        assert texts[f"{number}.html"].strip() == f"# {number}\n\n{page}"


def test_xhtml_keeps_its_text():
    head = '<head><title/><script src="a.js"/></head><i aria-hidden="true" />'
    texts, _ = converted({"a.xhtml": f"{head}<a href=/b/>One</a><br/><pre><![CDATA[if (a<b) x > y;]]></pre>Two"})
    assert all(each in texts["a.xhtml"] for each in ("[One](/b/)", "if (a<b) x > y;", "Two"))


def test_a_title_and_a_summary_show_no_reference_link():
    text = "# The [docs][d]\n\nBuilt on [Fossil][].\n\n[d]: https://a.example\n[fossil]: https://b.example"
    assert (title_of(text, ""), summary_of(text)) == ("The docs", "Built on Fossil.")


def test_a_word_document_is_taken_as_word_shows_it():
    document, file = docx.Document(), io.BytesIO()
    table = document.add_table(3, 2)
    for number, text in enumerate(["Service", "Port", "api", "8080", "", "9090"]):
        table.cell(*divmod(number, 2)).text = text
    table.cell(1, 0).merge(table.cell(2, 0))
    paragraph = document.add_paragraph("Up to 10")
    paragraph.add_run("6").font.superscript = True
    paragraph.add_run(" A salary.").font.hidden = True
    paragraph.add_run(" for ").font.hidden = False
    paragraph._p.append(
        parse_xml(f'<w:fldSimple {nsdecls("w")} w:instr="AUTHOR"><w:r><w:t>Ops</w:t></w:r></w:fldSimple>')
    )
    paragraph._p.append(parse_xml(f"<m:oMath {nsdecls('m')}><m:r><m:t>t=30</m:t></m:r></m:oMath>"))
    document.save(file)
    texts, said = converted({"a.docx": file.getvalue()})
    assert "| api | 9090 |\n\nUp to 10^6 for Ops\n" in texts["a.docx"]
    assert said == {"a.docx": "Its equations are left out: 1."}


@pytest.mark.parametrize(
    ("typed", "label"),
    [("!!! Never delete the DB", "Never delete the DB"), ("=== Our servers", "Our servers"), ("!!! tip inline", "Tip")],
)
def test_an_admonition_keeps_its_words(typed, label):
    assert f"**{label}**" in converted({"a.md": f"{typed}\n    Body.\n"})[0]["a.md"]


@pytest.mark.parametrize("line", ["[WARNING]: Could not match walrus", "2026-01-01 [ERROR][narwhal] failed"])
def test_a_line_of_a_log_is_not_taken_for_a_link(line):
    assert (
        markup.plain(f'{line}\n\nSee [this][Ref].\n\n[ref]: https://a.example "A title"') == f"{line}\n\nSee this.\n\n"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_the_main_branch_is_searched_as_windows_saves_it(encoding):
    assert file_index.text_of("a.ps1", "Größe\r\n".encode(encoding)) == "Größe\n"
    assert file_index.text_of("a.ico", b"\0\0\1\0\1\0\x10\x10\0\0") == ""
