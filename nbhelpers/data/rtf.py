"""RTF as plain text, for a file of it and for a cell that holds it."""

import re

from striprtf.striprtf import rtf_to_text

_MARKUP = re.compile(r"\{\\fonttbl(?:[^{}]|\{[^{}]*\})*|\\'..|\\[a-zA-Z]+-?\d*|[0-9a-fA-F\s]{64,}")
_SEARCHED = 20_000  # characters ahead, which keeps the time linear


def plain_text(rtf: str) -> str:
    """Raises ValueError if the markup is damaged. What follows its last brace, as in a joined case, stays."""
    depth, end = 0, len(rtf)
    for brace in re.finditer(r"\\[\\{}]|[{}]", rtf):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if not depth:
            end = brace.end()
            break
    try:
        text: str = rtf_to_text(rtf[:end], errors="replace") + rtf[end:]
    except (LookupError, TypeError, OverflowError):
        raise ValueError from None
    # RTF writes a character beyond the first 65,536 as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def places(text: str, rtf: str) -> list[int]:
    """Roughly where each character of the plain text stands in the RTF. The library does not say."""
    bare = _MARKUP.sub(lambda match: "\0" * len(match[0]), rtf)
    found: list[int] = []
    done = 0
    for piece in re.findall(r"[A-Za-z0-9]+|.", text, re.DOTALL):
        start = bare.find(piece, done, done + _SEARCHED) if piece.isascii() and piece.strip() else -1
        found += [max(done - 1, 0)] * len(piece) if start < 0 else range(start, done := start + len(piece))
    return found
