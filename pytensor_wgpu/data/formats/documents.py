"""The text of PDF files, through pypdf, and of Word documents, through mammoth."""

from __future__ import annotations

import io
import logging
import re
import unicodedata
from typing import Any
from weakref import WeakKeyDictionary

from ...errors import ArgumentError, Error
from .. import limits
from ..options import numbered, quoted
from ..sources import File, open_zip, unreadable

_LIGATURES = {code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}
_extracted: WeakKeyDictionary[File, tuple[str, list[str]]] = WeakKeyDictionary()

# Or it prints each small flaw that it mends, and most PDF files have some.
logging.getLogger("pypdf").addHandler(logging.NullHandler())


def document_text(file: File, kind: str) -> tuple[str, list[str]]:
    """The text and the warnings. They are kept, since a corpus is read more than once and this is slow."""
    if file not in _extracted:
        text, warnings = _pdf_text(file) if kind == "pdf" else (_word_text(file), [])
        _extracted[file] = text.encode(errors="replace").decode(), warnings
    return _extracted[file]


def _pdf_text(file: File) -> tuple[str, list[str]]:
    import pypdf

    name = quoted(file.name)
    try:
        pages, unpacked = pypdf.PdfReader(io.BytesIO(file.read(limits.TABLE_BYTES))).pages, 0
        for page in pages:
            content = page.get_contents()
            unpacked += 0 if content is None else len(content.get_data())
            limits.check(name, unpacked, limits.DOCUMENT_BYTES, "bytes or more when unpacked")
        texts = [page.extract_text().translate(_LIGATURES).strip() for page in pages]
    except (Error, MemoryError):
        raise
    except pypdf.errors.FileNotDecryptedError:
        raise ArgumentError(f"{name} is locked with a password; save a copy without one") from None
    except pypdf.errors.DependencyError:  # a browser has no package for AES
        raise ArgumentError(
            f"{name} is protected in a way that cannot be opened here; print it to a new PDF"
        ) from None
    except pypdf.errors.LimitReachedError as error:
        raise ArgumentError(f"{name} is too large when unpacked ({error}); save its text as .txt") from None
    except Exception as error:  # pypdf lets through whatever a damaged part of the file provokes
        raise unreadable(file.name, error) from None
    if not any(texts):
        raise ArgumentError(
            f"{name} holds no text. If its pages are scans, recognise their text first with an OCR program, "
            "such as OCRmyPDF; or leave the file out."
        )
    blank = [number for number, text in enumerate(texts, 1) if not text]
    note = f"Found no text on {numbered('page', blank)} of {name}. Scanned pages need OCR first."
    return "\n\n".join(filter(None, texts)) + "\n", [note] * bool(blank)


def _word_text(file: File) -> str:
    """Paragraphs with a line end each, a table's cells with tabs between them, and then the footnotes."""
    from mammoth import documents, docx

    markup = sum(part.file_size for part in open_zip(file).infolist() if "/media/" not in part.filename)
    limits.check(quoted(file.name), markup, limits.DOCUMENT_BYTES, "bytes when unpacked")
    references = []

    # mammoth's own plain text drops line breaks, which joins the words on either side.
    def text_of(element: Any) -> str:
        parts = [text_of(child) for child in getattr(element, "children", ())]
        match element:
            case documents.Text():
                return element.value
            case documents.Tab():
                return "\t"
            case documents.Paragraph() | documents.Break():
                return "".join(parts) + "\n"
            case documents.TableRow():
                return "\t".join(re.sub(r"\s+", " ", part).strip() for part in parts) + "\n"
            case documents.NoteReference():
                references.append(element)
        return "".join(parts)

    try:
        document = docx.read(io.BytesIO(file.read())).value
        text = text_of(document)
        text += "".join(text_of(part) for each in references[:] for part in document.notes.resolve(each).body)
    except (Error, MemoryError):
        raise
    except Exception as error:
        raise unreadable(file.name, error) from None
    if not text.strip():
        raise ArgumentError(f"{quoted(file.name)} holds no text. Text in pictures needs OCR first.")
    return text
