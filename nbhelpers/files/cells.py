"""What a cell holds, whatever the format it came from, and how names are compared."""

import json
import re
import unicodedata
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

Cell = str | list[str] | datetime

# What databases, R and pandas write for a blank.
NULLS = {"null", "(null)", "<null>", "[null]", "\\n", "na", "n/a", "<na>", "nan", "none"}
UNDECODED = "\u2370"  # stands for a byte that had no meaning in its file's encoding

_SURROGATE = re.compile("[\ud800-\udfff]")
# How exporters make Excel keep the zeros of 0040.
_TEXT_FORMULA = re.compile(r'="([^"]*)"')
_SPREADSHEET_ERROR = re.compile(r"#(N/A|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!)|#{5,}")
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# What a code looks like once a spreadsheet has taken it for a date and saved it as text.
_DATE_TEXT = re.compile(
    rf"\d\d?-{_MONTH}(-\d+)?|{_MONTH}-\d\d|(\d{{4}}-\d\d-\d\d|\d\d?[/.]\d\d?[/.]\d{{4}})([ T][\d:]+)?", re.I
)
_EXPONENT = re.compile(r"\d\.\d+E[+-]?\d+|\d(,\d+)?E\+\d+", re.I)
_LIST_ITEM = re.compile(r"""'([^']*)'|"([^"]*)"|([^,;|\s][^,;|]*)""")
# Differences that nobody sees, left by other systems, web pages and fixed-width exports.
_UNSEEN = {"\r\n": "\n", "\r": "\n", "\u00a0": " ", "\u200b": "", "\ufeff": "", "\x00": ""}
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_WORDS_AFTER_COMMA = re.compile(r", [^\d,;|\n]+($|[,;|\n])")
_AS_TEXT = "Format the column as Text and enter or import its values again."


@dataclass
class Unreadable(Exception):
    """What is wrong with a cell or a document. Never quotes it; the catcher adds the place."""

    reason: str


def fold(name: object) -> str:
    """The form in which headers and labels are compared: case, spacing and Unicode form don't count."""
    return " ".join(unicodedata.normalize("NFKC", str(name)).casefold().split())


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else pd.isna(value) is True


def tidy(text: str) -> str:
    text = unicodedata.normalize("NFC", text)
    for typed, plain in _UNSEEN.items():
        text = text.replace(typed, plain)
    try:
        text.encode()  # many times quicker than the search
    except UnicodeError:
        text = _SURROGATE.sub(UNDECODED, text)
    return text.strip()


def to_cell(value: Any) -> Cell:
    """Any stored value as stripped text ("" when missing), a list of texts, or a date."""
    if isinstance(value, str):
        text = tidy(value)
        if _SPREADSHEET_ERROR.fullmatch(text):
            raise Unreadable("holds a spreadsheet error such as #N/A. Correct or empty the cell.")
        formula = _TEXT_FORMULA.fullmatch(text)
        return formula[1].strip() if formula else text
    if isinstance(value, Unreadable):
        raise value
    if isinstance(value, list | tuple | set | frozenset | np.ndarray):
        return [item for item in (as_text(to_cell(item)) for item in value) if item]
    if pd.isna(value):
        return ""
    if isinstance(value, datetime):
        return value.replace(tzinfo=None)
    if isinstance(value, date):
        return datetime(value.year, value.month, value.day)
    if isinstance(value, float | np.floating):
        if abs(float(value)) >= 2.0 ** (np.finfo(type(value)).nmant + 1):
            raise Unreadable("holds a number too large to have kept its digits. Store the column as text.")
        return np.format_float_positional(value, trim="-")
    if isinstance(value, int | np.integer | np.bool_ | Decimal | pd.Period):
        return str(value)
    raise Unreadable("holds a time, bytes or a nested object, not text. Store the column as text.")


def as_text(cell: Cell) -> str:
    if isinstance(cell, datetime):
        raise Unreadable(f"holds a date, as when a spreadsheet converts a code such as 8140/3. {_AS_TEXT}")
    if isinstance(cell, list):
        if len(cell) > 1:
            raise Unreadable("holds a list where one value belongs. For sets of labels, use multilabels=.")
        return cell[0] if cell else ""
    return cell


def as_identifier(cell: Cell) -> str:
    text = as_text(cell)
    if _EXPONENT.fullmatch(text):
        raise Unreadable(
            f"holds a number in exponent form, as when a spreadsheet shortens a code. {_AS_TEXT}"
        )
    if UNDECODED in text:
        raise Unreadable("holds a byte that has no meaning in the file's encoding. Type it again.")
    return text[1:] if re.fullmatch(r"'\d[\d./-]*", text) else text  # as one types '0040 into Excel


def as_label(cell: Cell) -> str:
    text = as_identifier(cell)
    if _DATE_TEXT.fullmatch(text):
        raise Unreadable(f"reads as a date, as when a spreadsheet converts a code such as 8140/3. {_AS_TEXT}")
    return " ".join(text.translate(_FULL_WIDTH).split())


def as_labels(cell: Cell) -> list[str]:
    """The codes of a multilabel cell: a list, a list written out, or codes joined by ; , | or line breaks."""
    items = cell if isinstance(cell, list) else _split(as_text(cell))
    return [label for label in map(as_label, items) if label]


def _split(text: str) -> list[str]:
    if text[:1] + text[-1:] in ("[]", "{}") or text.startswith(("('", '("')):
        try:
            items = json.loads(text, parse_int=str, parse_float=str)
        except ValueError:  # as Python, NumPy or PostgreSQL print a list
            items = ["".join(groups) for groups in _LIST_ITEM.findall(text[1:-1])]
        return as_labels(to_cell(items or []))
    if re.search(r"[;|\n]", text) and _WORDS_AFTER_COMMA.search(text):
        raise Unreadable(
            "has commas beside another separator, so a comma may be part of a label. "
            'Remove the commas, or write the cell as a list: ["Carcinoma, NOS", "Adenoma"].'
        )
    return [part.strip() for part in re.split(r"[;,|\n]", text)]
