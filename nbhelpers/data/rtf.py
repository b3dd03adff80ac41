"""RTF as plain text, for a file of it and for a cell that holds it."""

import re
from math import prod

from striprtf.striprtf import rtf_to_text

_MARKUP = re.compile(r"\{\\fonttbl(?:[^{}]|\{[^{}]*\})*|\\'..|\\[a-zA-Z]+-?\d*|[0-9a-fA-F\s]{64,}")
_TWIPS_AN_INCH = 1440
_SEARCHED = 20_000  # characters ahead, which keeps the time linear

SCAN_SQUARE_INCHES = 45  # half a page
HIDDEN = "hidden text"
STRUCK = "deleted or struck-out text"
FORM = "a form's ticks or choices"
EMBEDDED = "an embedded part or text box"
FOOTNOTE = "a footnote"
SCAN = "a scanned page"
_DOUBTS = {"v": HIDDEN, "footnote": FOOTNOTE, "ffres": FORM}
_DOUBTS |= dict.fromkeys(["deleted", "mvf", "strike", "striked"], STRUCK)
_DOUBTS |= dict.fromkeys(["shptxt", "dptxbxtext", "object", "mmath", "upr"], EMBEDDED)
_NOT_BODY = re.compile(r"info|userprops|stylesheet|listtable|listoverridetable|(header|footer)[lrf]?")


def document_end(rtf: str) -> int:
    depth = 0
    for brace in re.finditer(r"\\[\\{}]|[{}]", rtf):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            return brace.end()
    return len(rtf)


def plain_text(rtf: str) -> str:
    """Raises ValueError if the markup is damaged. What follows its last brace, as in a joined case, stays."""
    end = document_end(rtf)
    try:
        text: str = rtf_to_text(rtf[:end], errors="replace") + rtf[end:]
    except (LookupError, TypeError, OverflowError):
        raise ValueError from None
    # RTF writes a character beyond the first 65,536 as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def without_binary(rtf: bytes) -> bytes:
    """Leave out the raw bytes of pictures, which may look like braces or like another encoding."""
    parts, start = [], 0
    while rtf.startswith(b"{\\rtf") and (binary := re.compile(rb"\\bin(\d+) ?").search(rtf, start)):
        parts.append(rtf[start : binary.start()])
        start = binary.end() + int(binary[1])
    return b"".join([*parts, rtf[start:]])


def doubt(rtf: str) -> str:
    """Why `plain_text` might not give what the author saw, or ""."""
    in_body = [True]
    sizes: dict[str, float] = {}
    for word, number, brace in re.findall(r"\\([a-zA-Z]+)(-?\d{0,10})|\\.|([{}])", rtf):
        if brace == "{":
            in_body.append(in_body[-1])
        elif brace == "}" and len(in_body) > 1:
            in_body.pop()
        elif _NOT_BODY.fullmatch(word):
            in_body[-1] = False
        elif in_body[-1] and word in _DOUBTS and (number != "0" or word == "ffres"):
            return _DOUBTS[word]
        elif word == "pict":
            sizes = {}
        elif in_body[-1] and word in ("picscalex", "picscaley", "picwgoal", "pichgoal") and number.isdigit():
            sizes[word] = int(number) / (100 if "scale" in word else _TWIPS_AN_INCH)
            if word == "pichgoal" and prod(sizes.values()) > SCAN_SQUARE_INCHES:
                return SCAN
    return ""


def places(text: str, rtf: str) -> list[int]:
    """Roughly where each character of the plain text stands in the RTF. The library does not say."""
    bare = _MARKUP.sub(lambda match: "\0" * len(match[0]), rtf)
    found: list[int] = []
    done = 0
    for piece in re.findall(r"[A-Za-z0-9]+|.", text, re.DOTALL):
        start = bare.find(piece, done, done + _SEARCHED) if piece.isascii() and piece.strip() else -1
        if start < 0:
            found += [max(done - 1, 0)] * len(piece)
        else:
            done = start + len(piece)
            found += range(start, done)
    return found
