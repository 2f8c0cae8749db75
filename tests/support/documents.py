"""Small documents in each format that a pack takes."""

import io
import zipfile

import docx


def pdf(*pages, title=""):
    kids = " ".join(f"{10 + number} 0 R" for number in range(len(pages)))
    objects = {1: "<</Type/Catalog/Pages 2 0 R>>", 2: f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"}
    objects[3] = f"<</Title({title})>>"
    for number, text in enumerate(pages):
        stream = f"BT /F 9 Tf 9 50 Td ({text}) Tj ET"
        font = "<</Font<</F<</Subtype/Type1/BaseFont/Helvetica>>>>>>"
        objects[10 + number] = (
            f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 400 99]/Contents {50 + number} 0 R/Resources{font}>>"
        )
        objects[50 + number] = f"<</Length {len(stream)}>>stream\n{stream}\nendstream"
    body = "".join(f"{number} 0 obj{each} endobj\n" for number, each in objects.items())
    return f"%PDF-1.1\n{body}trailer<</Root 1 0 R/Info 3 0 R>>".encode()


def word(title, text, rows=()):
    document, file = docx.Document(), io.BytesIO()
    document.add_heading(title, 0)
    document.add_paragraph(text)
    if rows:
        table = document.add_table(0, len(rows[0]))
        for row in rows:
            for cell, value in zip(table.add_row().cells, row, strict=True):
                cell.text = value
    document.save(file)
    return file.getvalue()


def zipped(files):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return file.getvalue()


def each_format():
    """By ending. All have the title "Rivers: a guide", and say that the otter swims."""
    title, text = "Rivers: a guide", "The otter swims."
    texts = {
        "md": f"---\ntitle: {title}\n---\nThe **otter** swims.",
        "mdx": f"import Tip from './tip'\n\n# {title}\n\n<Tip>{text}</Tip>",
        "rst": f"{title}\n===============\n\nThe :term:`otter` swims.",
        "txt": f"{title}\n===============\n\n{text}",
        "html": f"<title>{title}</title><p>The <i>otter</i> swims.",
    }
    binary = {"pdf": pdf(text, title=title), "docx": word(title, text)}
    return {ending: each.encode() for ending, each in texts.items()} | binary
