"""Small files in formats that are not text, written without the libraries that read them where possible."""

import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pypdf
import xlwt
from PIL import Image
from pypdf.generic import DecodedStreamObject, DictionaryObject, NameObject

WORD = 'xmlns:w="http://schemas.openxmlformats.org/wordprocessingml/2006/main"'


def saved(write):
    write(content := io.BytesIO())
    return content.getvalue()


def parquet(table, **options):
    return saved(lambda out: pq.write_table(pa.table(table), out, **options))


def pictures(count):
    """A Parquet file of images and their classes, as Hugging Face keeps them."""
    images = [Image.new("L", (8, 8), i % 2 * 200 + i) for i in range(count)]
    cells = [{"bytes": saved(lambda out, x=x: x.save(out, "PNG")), "path": None} for x in images]
    features = {"info": {"features": {"label": {"names": ["dark", "light"], "_type": "ClassLabel"}}}}
    columns = {"image": cells, "label": [i % 2 for i in range(count)]}
    return parquet(pa.table(columns, metadata={"huggingface": json.dumps(features)}))


def xls(rows, merged=()):
    """`merged` has the first and last row and column of each merged cell, which holds the first's value."""
    book = xlwt.Workbook()
    sheet = book.add_sheet("data", cell_overwrite_ok=True)
    dated = xlwt.easyxf(num_format_str="DD/MM/YYYY")
    for number, row in enumerate(rows):
        for column, value in enumerate(row):
            sheet.write(number, column, value, *[dated] * hasattr(value, "year"))
    for top, bottom, left, right in merged:
        sheet.write_merge(top, bottom, left, right, rows[top][left])
    return saved(book.save)


def pdf(*pages, password=None):
    def names(**entries):
        return DictionaryObject({NameObject(f"/{key}"): value for key, value in entries.items()})

    writer = pypdf.PdfWriter()
    font = names(BaseFont=NameObject("/Helvetica"), Encoding=NameObject("/WinAnsiEncoding"))
    for text in pages:
        page, stream = writer.add_blank_page(600, 800), DecodedStreamObject()
        lines = " ".join(f"({line}) Tj 0 -14 Td" for line in text.splitlines())
        stream.set_data(f"BT /F 12 Tf 20 780 Td {lines} ET".encode("cp1252"))
        page[NameObject("/Resources")] = names(Font=names(F=font))
        page.replace_contents(stream.flate_encode())
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    return saved(writer.write)


def docx(body, footnote=""):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", f"<w:document {WORD}><w:body>{body}</w:body></w:document>")
        note = f'<w:footnote w:id="1">{footnote}</w:footnote>'
        archive.writestr("word/footnotes.xml", f"<w:footnotes {WORD}>{note}</w:footnotes>")
    return content.getvalue()


def paragraph(text):
    return f"<w:p><w:r><w:t>{text}</w:t></w:r></w:p>"
