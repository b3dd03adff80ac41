"""HL7 v2 messages (ORU^R01 as NAACCR Volume V has them, and MDM) as a stream of orders."""

import re
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime

from nbhelpers.errors import InputError
from nbhelpers.files.cells import Unreadable
from nbhelpers.files.formats import document_text
from nbhelpers.files.history import Result, Status
from nbhelpers.files.textfile import MAX_LINE_CHARACTERS, decode

# The field separator, then the other separators, each different from the rest.
START = re.compile(r"(?:MSH|FHS|BHS)([^\w\s])(?:(?!\1)([^\w\s])(?![^\w\s]{0,3}\2)){3,5}(?:\1|$)")
FRAMING = "\0\ufeff\x0b\x1c\x1a \t\n"
DAMAGED = "a damaged message"
CORRECTED = "corrected by the laboratory"
CONTINUED = "a part of a message that was sent in several"

# Tables 0123 (OBR-25), 0271 (TXA-17) and 0085 (OBX-11). Any other code is not final.
_STATUS = {"": Status.FINAL, "F": Status.FINAL, "C": Status.CORRECTED}
_STATUS |= dict.fromkeys("XDW", Status.WITHDRAWN)
_ORDER_STATUS = _STATUS | {"A": Status.PARTIAL, "AU": Status.FINAL, "LA": Status.FINAL}
_RESULT_STATUS = _STATUS | {"A": Status.CORRECTED} | dict.fromkeys("BNOUV", Status.FINAL)
_CANCELLED = {"CA", "CR", "OC", "OB"}  # in ORC-1, ORC-5 or TXA-19
_CHARSETS = {f"8859/{part}": f"iso8859-{part}" for part in (2, 3, 4, 5, 6, 7, 8, 9, 15)}  # table 0211
_CHARSETS |= {"8859/1": "cp1252", "UNICODE UTF-8": "utf-8", "GB 18030-2000": "gb18030", "BIG-5": "big5"}
_LAYOUT = {"br": "\n", "sp": "\n", "ce": "\n", "in": "    ", "ti": "    ", "sk": " ", "fi": "", "nf": ""}
_ESCAPE = rf"(?:([HNFSTRE])|X((?:[0-9A-Fa-f]{{2}})+)|\.({'|'.join(_LAYOUT)})(?: ?([+-]?\d{{1,2}}))?)"
_TEXT, _CODED = ("TX", "FT", "ST", ""), ("CE", "CWE", "CNE", "ID", "IS")
_NAMES_AND_DATES = ("XPN", "XCN", "XON", "XAD", "XTN", "PN", "CX", "EI", "HD", "DT", "DTM", "TM", "TS", "DR")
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
    """One OBR or TXA segment and its results. `patient` holds the patient's identifiers by their type."""

    place: str
    accession: str = ""
    patient: dict[str, str] = field(default_factory=dict)
    laboratory: str = ""
    clia: str = ""
    date: str = ""
    results: list[Result] = field(default_factory=list)
    problem: str = ""


class Segment:
    """One line of a message, whose fields are numbered as in the standard."""

    def __init__(self, line: str, marks: str, charset: str | None) -> None:
        self.kind = line[:3]
        self.fields = line.split(marks[0])
        self.charset = charset
        self.marks = dict(zip("FSRET", marks, strict=False))  # by the letters that escape them
        if self.kind == "MSH":
            self.fields.insert(1, marks[0])

    def whole(self, number: int) -> str:
        text = self.fields[number] if number < len(self.fields) else ""
        return "" if text == '""' else text  # HL7's word for missing

    def values(self, number: int, component: int = 1) -> list[str]:
        """One component of each repetition of a field."""
        repetitions = [each.split(self.marks["S"]) for each in self.whole(number).split(self.marks["R"])]
        return [self.unescape("".join(each[component - 1 : component])).strip() for each in repetitions]

    def value(self, number: int, component: int = 1) -> str:
        return self.values(number, component)[0]

    def prose(self, number: int) -> str:
        """Senders leave ^ and & unescaped in prose, so only its repetitions are taken apart."""
        return self.unescape(self.whole(number).replace(self.marks["R"], "\n")).strip()

    def unescape(self, text: str) -> str:
        def meaning(escape: re.Match[str]) -> str:
            letter, digits, command, count = escape.groups()
            if digits:
                return decode(bytes.fromhex(digits), self.charset or "latin-1")
            return self.marks.get(letter, "") if letter else _LAYOUT[command] * int(count or 1)

        mark = re.escape(self.marks["E"])
        return re.sub(mark + _ESCAPE + mark, meaning, text)


def split_messages(lines: Iterable[str], name: str, notes: Counter[str]) -> Iterator[list[str]]:
    """The segments of each message."""
    segments: list[str] = []
    size = in_batch = 0
    batch_is_open = False
    for segment in filter(None, (part.strip(FRAMING) for line in lines for part in line.split("<CR>"))):
        kind = segment[:3] if re.match(r"[A-Z][A-Z\d]{2}[^\w\s]", segment) else ""
        if kind and segments and segment[3] != segments[0][3] and not START.match(segment):
            kind = ""
        if kind == "MSH":
            if segments:
                yield segments
            segments = [segment]
            size = 0
            in_batch = in_batch + 1
        elif kind == "BHS":
            batch_is_open, in_batch = True, 0
        elif kind == "BTS":
            if (stated := re.match(r"\d+", segment[4:])) and int(stated[0]) > in_batch:
                notes["HL7 batches with fewer messages than their trailer counts"] += 1
            batch_is_open, in_batch = False, 0
        elif segments and kind == "ADD":
            segments[-1] += segment[4:]
        elif segments and kind:
            segments.append(segment)
        elif segments:  # a line break that the sender left in a text
            segments[-1] += "\n" + segment
        if (size := size + len(segment)) > MAX_LINE_CHARACTERS:
            raise InputError(f"{name} has a message of over {MAX_LINE_CHARACTERS:,} characters, the limit.")
    if not segments:
        raise InputError(f"{name} holds no HL7 message: none of its lines starts with MSH|. Export it again.")
    if batch_is_open:
        notes["HL7 batches without a trailer, perhaps cut off"] += 1
    yield segments


def read_orders(lines: list[str], place: str, notes: Counter[str]) -> list[Order]:
    """The orders in one message, whose bytes that are not UTF-8 have been kept as surrogates."""
    if not START.match(lines[0]):
        return [Order(place, problem=DAMAGED)]
    marks = lines[0][3:8]
    charset = _CHARSETS.get(Segment(lines[0], marks, None).value(18).upper())
    message = "\r".join(lines)
    if re.search("[\udc80-\udcff]", message):
        lines = decode(message.encode(errors="surrogateescape"), charset, notes).split("\r")
    header, *segments = [Segment(line, marks, charset) for line in lines]
    kind = header.value(9) or "ORU"
    groups: list[tuple[dict[str, str], list[Segment]]] = []
    patient: dict[str, str] = {}
    group: list[Segment] = []
    # No other segment is read, so the names and addresses in them can reach no text.
    for segment in segments:
        if segment.kind == "PID":
            patient = _identifiers(segment)
            group = []
        elif segment.kind in ("ORC", "OBR") or (segment.kind == "TXA" and kind == "MDM"):
            if not group or (segment.kind != "TXA" and group[-1].kind != "ORC"):
                group = []
                groups.append((patient, group))
            group.append(segment)
        elif segment.kind in ("OBX", "NTE") and group:
            group.append(segment)
    orders = [_order(header, patient, group, place) for patient, group in groups]
    shown = sum(result.section == "NTE" for order in orders for result in order.results)
    if left_out := sum(segment.kind == "NTE" for segment in segments) - shown:
        notes["HL7 comments (NTE) left out"] += left_out
    if header.value(14) or any(segment.kind == "DSC" for segment in segments):
        for order in orders:
            order.problem = CONTINUED
    if kind in ("ORU", "MDM"):
        return orders or [Order(place, problem=DAMAGED)]
    notes["HL7 messages left out that are neither results (ORU) nor documents (MDM)"] += 1
    return [order for order in orders if any(each.status == Status.WITHDRAWN for each in order.results)]


def _order(header: Segment, patient: dict[str, str], group: list[Segment], place: str) -> Order:
    by_kind = {each.kind: each for each in group}
    absent = Segment("", "|^~\\&", None)
    orc, obr, txa = (by_kind.get(kind, absent) for kind in ("ORC", "OBR", "TXA"))
    event = header.value(9, 2)
    numbers = [(obr, 3), (obr, 2), (orc, 3), (txa, 15), (txa, 14), (txa, 13), (txa, 12)]
    accession = next(filter(None, (segment.value(number) for segment, number in numbers)), "")
    issued = obr.value(22) or header.value(7)
    date = "-".join(re.findall(r"^\d{4}|\d\d", (obr.value(7) or txa.value(4) or issued)[:8]))
    order = Order(place, accession, patient, header.value(4), header.value(4, 2).upper(), date)

    status = _ORDER_STATUS.get((txa.value(17) or obr.value(25)).upper(), Status.PRELIMINARY)
    if event == "T11" or _CANCELLED & {orc.value(1), orc.value(5), txa.value(19)}:
        status = Status.WITHDRAWN
    elif event in ("T07", "T08", "T09", "T10") and status == Status.FINAL:  # edited or replaced
        status = Status.CORRECTED
    addendum = event in ("T05", "T06") or bool(_ADDENDUM.search(obr.whole(4)))
    test = obr.value(4) or txa.value(2)
    blank = Result(_utc(issued), _utc(header.value(7)), test, addendum, "", "", "", status)
    if status == Status.WITHDRAWN:
        order.results = [blank]
    else:
        observations = [each for each in group if each.kind == "OBX"]
        _add_results(order, observations, blank)
        if Status.CORRECTED in (status, *(_RESULT_STATUS.get(obx.value(11).upper()) for obx in observations)):
            _mark_corrected(order, [each for each in group if each.kind == "NTE"], blank)
    return order


def _mark_corrected(order: Order, comments: list[Segment], blank: Result) -> None:
    """A person reads every correction, and needs its comments: the change may be stated only there."""
    order.problem = order.problem or CORRECTED
    comment = blank._replace(section="NTE", title="Comment", status=Status.CORRECTED)
    order.results += [comment._replace(text=text) for nte in comments if (text := nte.prose(3))]
    for number, result in enumerate(order.results):
        if result.status == Status.CORRECTED:
            order.results[number] = result._replace(title=f"{result.title} (correction)".strip())


def _add_results(order: Order, observations: list[Segment], blank: Result) -> None:
    """`blank` holds what the order's results share."""
    for obx in observations:
        code = obx.value(11).upper()
        text = ""
        if not code and obx is observations[-1] and observations[0].value(11):
            order.problem = DAMAGED  # cut off
        if obx.value(2) in _TEXT + _CODED and len(code) != 1 and len("".join(obx.fields[6:12])) > 1:
            order.problem = "a result with an unescaped field separator"
            obx.fields[5] = obx.marks["F"].join(obx.fields[5:-6] or obx.fields[5:])
            code = ""
        try:
            text = _result_text(obx)
        except Unreadable as error:
            order.problem = error.reason
        status = _RESULT_STATUS.get(code, Status.PRELIMINARY)
        if status == Status.FINAL or (status == Status.CORRECTED and blank.status < Status.FINAL):
            status = blank.status
        title = obx.value(3, 2) or obx.value(3, 5) or _SECTIONS.get(obx.value(3), "")
        if obx is observations[0]:
            blank = blank._replace(addendum=blank.addendum or bool(_ADDENDUM.match(text)))
        addendum = blank.addendum or code == "B" or bool(_ADDENDUM.search(obx.whole(3)))
        if text or code in ("U", "X", "D", "W"):
            section = f"{obx.value(3)} {obx.value(4)}"
            order.results.append(Result(*blank[:3], addendum, section, title, text, status))


def _result_text(obx: Segment) -> str:
    """A text, the coded or measured answer of a synoptic report, or the text of an attached document."""
    kind = obx.value(2)
    value = obx.whole(5)
    if not value or kind in _NAMES_AND_DATES:
        return ""
    if kind in _TEXT:
        return obx.prose(5)
    if kind in _CODED:
        answers = zip(obx.values(5, 2), obx.values(5, 9), obx.values(5, 1), strict=True)
        return "\n".join(meaning or original or code for meaning, original, code in answers)
    if kind in ("NM", "SN"):
        return f"{value.replace(obx.marks['S'], '')} {obx.value(6)}".strip()
    if kind == "ED" and obx.value(5, 4).lower() == "base64":
        with suppress(ValueError, Unreadable):
            texts = [document_text(b64decode(data), f".{obx.value(5, 3)}") for data in obx.values(5, 5)]
            return "\n".join(texts)
    raise Unreadable("an attachment or result that can't be read")


def _identifiers(pid: Segment) -> dict[str, str]:
    """By type: the medical record number first, and the social security number only as a last resort."""
    typed = zip(pid.values(3, 5), pid.values(3), strict=True)
    ranked = sorted(typed, key=lambda pair: {"MR": 0, "SS": 2}.get(pair[0], 1))
    identifiers: dict[str, str] = {}
    for kind, number in [*ranked, ("PID-2", pid.value(2))]:
        if number:
            identifiers.setdefault(kind, number)
    return identifiers


def _utc(time: str) -> str:
    """A time in a form that sorts, also over the night when the clocks go back."""
    digits = re.split(r"\D", time)[0].ljust(14, "0")
    if re.search(r"[+-]\d{4}$", time):
        with suppress(ValueError, OverflowError):
            return f"{datetime.strptime(digits + time[-5:], '%Y%m%d%H%M%S%z').astimezone(UTC):%Y%m%d%H%M%S}"
    return digits
