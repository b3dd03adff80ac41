"""HL7 v2 result messages (ORU^R01, as NAACCR Volume V has them) as a stream of orders."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TextIO

import hl7

from nbhelpers.errors import InputError

MAX_MESSAGE_CHARACTERS = 50_000_000  # with any PDF that it carries
# The field separator, then the other separators, each different from the rest.
START = re.compile(r"(?:MSH|FHS|BHS)([^\w\s])(?:(?!\1)([^\w\s])(?![^\w\s]{0,3}\2)){3,5}(?:\1|$)")
FRAMING = "\ufeff\x0b\x1c\x1a \t\n"

# The library's own scan logs the text that it stumbles on, and drops all that follows a lone backslash.
_ESCAPE = r"(?:[HNFSTRE]|X(?:[0-9A-Fa-f]{2})+|\.(?:br|sp|fi|nf|in|ti|sk|ce)(?: ?[+-]?\d{1,2})?)"
_ESCAPED = {"H": "", "N": ""}
_ADDENDUM = re.compile(r"35265-8|22639-9|addend|supplement", re.I)
_SECTIONS = {
    "22633-2": "Site of origin",
    "22634-0": "Gross observation",
    "22635-7": "Microscopic observation",
    "22636-5": "Relevant history",
    "22637-3": "Final diagnosis",
    "22638-1": "Comments",
    "22639-9": "Supplemental reports",
    "35265-8": "Addendum",
}


@dataclass(repr=False)
class Order:
    """One OBR segment and its results. `sections` holds (name, text); `status` is OBR-25."""

    message: int
    accession: str = ""
    patient: str = ""
    laboratory: str = ""
    date: str = ""
    issued: str = ""
    test: str = ""
    status: str = ""
    addendum: bool = False
    sections: list[tuple[str, str]] = field(default_factory=list)
    damaged: bool = False


def read_orders(file: TextIO, name: str, notes: Counter[str]) -> Iterator[Order]:
    for number, segments in enumerate(_messages(file, name, notes), 1):
        if not START.match(segments[0]):
            yield Order(number, damaged=True)
            continue
        # No other segment is parsed, so the names and addresses in them can reach no text.
        message = hl7.parse("\r".join(each for each in segments if each[:3] in ("MSH", "PID", "OBR", "OBX")))
        if _value(message[0], 9) not in ("ORU", ""):
            notes["HL7 messages left out that are not results (ORU)"] += 1
            continue
        notes["HL7 comments (NTE) left out"] += sum(each.startswith("NTE") for each in segments)
        yield from list(_orders(message, number, notes)) or [Order(number, damaged=True)]


def _messages(file: TextIO, name: str, notes: Counter[str]) -> Iterator[list[str]]:
    segments: list[str] = []
    size = in_batch = 0
    batch_is_open = False
    for line in iter(partial(file.readline, MAX_MESSAGE_CHARACTERS + 1), ""):
        if (size := size + len(line)) > MAX_MESSAGE_CHARACTERS:
            raise InputError(
                f"{name} has a message of over {MAX_MESSAGE_CHARACTERS:,} characters, the limit. Remove it."
            )
        for segment in filter(None, (part.strip(FRAMING) for part in line.split("<CR>"))):
            kind = segment[:3] if re.match(r"[A-Z][A-Z\d]{2}[^\w\s]", segment) else ""
            if kind and segments and segment[3] != segments[0][3] and not START.match(segment):
                kind = ""
            if kind == "MSH":
                if segments:
                    yield segments
                segments, size, in_batch = [segment], len(segment), in_batch + 1
            elif kind == "BHS":
                batch_is_open, in_batch = True, 0
            elif kind == "BTS":
                stated = re.match(r"\d+", segment[4:])
                batch_is_open, in_batch = bool(stated and int(stated[0]) > in_batch), 0
            elif not segments:
                continue
            elif kind == "ADD":
                segments[-1] += segment[4:]
            elif kind:
                segments.append(segment)
            else:  # a line break that the sender left in a text
                segments[-1] += "\n" + segment
            if kind == "BTS" and batch_is_open:
                notes["HL7 batches with fewer messages than their trailer counts"] += 1
                batch_is_open = False
    if not segments:
        raise InputError(f"{name} holds no HL7 message: none of its lines starts with MSH|. Export it again.")
    notes["HL7 batches without a trailer, perhaps cut off"] += batch_is_open
    yield segments


def _orders(message: Any, number: int, notes: Counter[str]) -> Iterator[Order]:
    """An order is whole only once the message has been read to its end."""
    header, patient, order = message[0], "", None
    for segment in message:
        if (kind := str(segment[0])) == "PID":
            patient, order = _patient(segment), None
        elif kind == "OBR":
            issued = _value(segment, 22) or _value(header, 7)
            order = Order(number, _value(segment, 3) or _value(segment, 2), patient, issued=issued)
            order.laboratory = _value(header, 4) or _value(header, 4, 2)
            order.date = "-".join(re.findall(r"^\d{4}|\d\d", (_value(segment, 7) or issued)[:8]))
            order.test, order.status = _value(segment, 4), _value(segment, 25)
            only_addenda = True
            announced = order.status == "A" or bool(_ADDENDUM.search(_whole(segment, 4)))
            yield order
        elif kind == "OBX" and order and _value(segment, 11) not in ("D", "W"):  # deleted, wrong patient
            if (text := _result(segment)) is None:
                notes["HL7 results left out that are not text, such as attached files"] += 1
            elif text:
                title = (
                    _value(segment, 3, 2) or _value(segment, 3, 5) or _SECTIONS.get(_value(segment, 3), "")
                )
                order.sections.append((title, text))
                only_addenda &= bool(_ADDENDUM.search(_whole(segment, 3)) or _ADDENDUM.match(text))
                order.addendum = announced or only_addenda
                if _value(segment, 11) == "C":
                    order.status = "C"


def _result(obx: Any) -> str | None:
    """A text, or the coded or measured answer of a synoptic report. None for other kinds."""
    kind = _value(obx, 2)
    if kind in ("TX", "FT", "ST", ""):
        # Senders leave ^ and & unescaped in prose, so only repetitions are taken apart.
        return _unescaped(obx, "\n".join(_repetitions(obx, 5))).strip()
    if kind in ("CE", "CWE", "CNE"):
        places = range(1, len(_repetitions(obx, 5)) + 1)
        return "\n".join(
            _value(obx, 5, 2, at) or _value(obx, 5, 9, at) or _value(obx, 5, 1, at) for at in places
        )
    if kind in ("NM", "SN"):
        number = _whole(obx, 5).replace(obx.separators[3], "")
        return number and f"{number} {_value(obx, 6)}".strip()
    return None


def _patient(pid: Any) -> str:
    """The medical record number if there is one, and the social security number only as a last resort."""
    places = range(1, len(_repetitions(pid, 3)) + 1)
    ranked = sorted(places, key=lambda at: {"MR": 0, "SS": 2}.get(_value(pid, 3, 5, at), 1))
    return next(filter(None, (_value(pid, 3, 1, at) for at in ranked)), _value(pid, 2))


def _whole(segment: Any, number: int) -> str:
    text = str(segment[number]) if number < len(segment) else ""
    return "" if text == '""' else text  # HL7's word for missing


def _repetitions(segment: Any, number: int) -> list[str]:
    return _whole(segment, number).split(segment.separators[2])


def _value(segment: Any, number: int, component: int = 1, repetition: int = 1) -> str:
    parts = _repetitions(segment, number)[repetition - 1].split(segment.separators[3])
    return _unescaped(segment, parts[component - 1]).strip() if component <= len(parts) else ""


def _unescaped(segment: Any, text: str) -> str:
    if segment.esc not in text:
        return text
    mark = re.escape(segment.esc)
    return re.sub(mark + _ESCAPE + mark, lambda match: hl7.util.unescape(segment, match[0], _ESCAPED), text)
