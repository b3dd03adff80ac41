"""Clean a report's text and, on request, say where each cleaned word came from.

`gao` is Appendix B of Gao et al. (2021). `light` stops after its third step, so numbers, case,
punctuation and accents survive. Neither is de-identification.

`text_rules` is the version of the rules, so that a stored model reads as it was trained to. Version 2 also
removes RTF, styles, scripts and spelt-out escapes. Version 3 takes a backslash for an escape only in a text
that uses them so. Version 4 cleans as 3 does, and differs in model/words.py.

Each step is a regular-expression substitution, so one list of rules gives the text and the spans.
To stay linear in time, every scan is bounded or stops at the next place where a match could start.
Patterns begin with a literal or a character class where they can: `re` finds those much faster.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from typing import Literal, NamedTuple

import ftfy
from anyascii import anyascii

from nbhelpers.data import rtf
from nbhelpers.errors import InputError, refuse_unknown

Mode = Literal["gao", "light"]
NEWEST_RULES = 4


class _Rule(NamedTuple):
    pattern: re.Pattern[str]
    replacement: str | Callable[[re.Match[str]], str]
    matches_ascii: bool = True
    needs: str = ""  # what a text must hold, where the pattern is slow to find that it does not
    since: int = 1  # the first and last versions of the text rules that have it
    until: int = NEWEST_RULES


def _unescape(match: re.Match[str]) -> str:
    return chr(int(match[1] or match[2], 16))


def _spelt_out(match: re.Match[str]) -> str:
    if match["path"]:
        return match[0]
    if match["bytes"]:
        return bytes.fromhex(match["bytes"]).decode("latin-1")  # UTF-8 is repaired further on
    return {"\\F\\": "|", "\\S\\": "^", "\\T\\": "&", "\\R\\": "~", "\\E\\": "\\"}.get(match[0], " ")


def _spelt_out_if_usual(match: re.Match[str]) -> str:
    if _LETTER_ESCAPE.fullmatch(match[0]):
        is_neu = match.string[match.end() - 1 : match.end() + 3].lower().rstrip(" .,:;()+-=") == "neu"
        if is_neu or not _uses_escapes(match.string):
            return match[0]
    return _spelt_out(match)


@lru_cache(maxsize=1)
def _uses_escapes(text: str) -> bool:
    r"""Inside a word, as in "tumour\node", it takes several, in a text without line breaks of its own."""
    return bool(_PLAIN_ESCAPE.search(text)) or ("\n" not in text and len(_WORD_ESCAPE.findall(text)) > 1)


def _without_rtf(match: re.Match[str]) -> str:
    try:
        return f" {rtf.plain_text(match[0])} "
    except ValueError:
        return match[0]


def _repair(match: re.Match[str]) -> str:
    text = match.string
    start, end = match.span()
    before = text[start - 1 : start] if start else ""
    after = text[end : end + 1]
    return _repair_between(before if before.isascii() else "", match[0], after if after.isascii() else "")


@lru_cache(maxsize=8192)
def _repair_between(before: str, run: str, after: str) -> str:
    """Repair non-ASCII characters. ftfy needs their neighbours to tell broken text from accents."""
    fixed = ftfy.fix_text(
        before + run + after,
        unescape_html=False,
        uncurl_quotes=False,
        fix_line_breaks=False,
        normalization=None,
    )
    return fixed.removeprefix(before).removesuffix(after)


@lru_cache(maxsize=8192)
def _to_ascii(character: str) -> str:
    """Transliterate, mending what anyascii alone gets wrong: μg as mg, β as v, 1½ as 11/2."""
    spelt = "".join(map(_spell, unicodedata.normalize("NFKC", character)))
    is_symbol = unicodedata.category(character)[0] in "SPZC"
    is_fraction = "FRACTION" in unicodedata.name(character, "")
    return f" {spelt} " if is_symbol or is_fraction else spelt


def _spell(character: str) -> str:
    if character in "μΜ":
        return "u"
    if character == "×":
        return "x"
    greek = re.match(r"GREEK \w+ LETTER (?:FINAL )?(\w+)", unicodedata.name(character, ""))
    return greek[1].replace("LAMDA", "LAMBDA") if greek else anyascii(character)


_NAME = r"[A-Za-z_][\w.:-]*+"
# An attribute must have a value, which is what keeps "<pT2 but >pT1" from being a tag.
# The group is atomic, not possessive: Python 3.11.2 keeps half of a failed repeat of (?:...)*+.
_ATTRIBUTES = rf"""(?>(?:\s++{_NAME}\s*+=\s*+(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++))*)\s*+"""
# "id" counts only as a word of its own within the name: <thyroid> and <FLUID> hold findings.
_IDENTIFIER = (
    r"(?:[\w.:-]{1,40}[_.:-])?(?i:id|identifier|mrn|ssn|accession)"
    r"|\w{0,40}[a-z](?:Id|ID|Identifier)"
    r"|\w{0,40}(?i:(?:patient|registry|document|record|report|case|accession|id)[_-]?(?:id|no|num|number))"
)
_IDENTIFIER_ELEMENT = (
    rf"""<(?=(?:{_IDENTIFIER})[\s>]|Item\s++naaccrId=["'](?:{_IDENTIFIER})["'])({_NAME}){_ATTRIBUTES}>"""
    r"(?:[^<]*+|(?s:(?!<\1).){0,300}?)</(?i:\1)\s*+>"
)
_TAG = (
    rf"<(?:/?{_NAME}{_ATTRIBUTES}/?>|\?{_NAME}[^<>]*+(?<=\?)>|!(?i:DOCTYPE)[^<>]*+>"
    r"|!--(?s:(?!<!--).)*?-->|!\[CDATA\[)"
)

_RTF = _Rule(re.compile(r"\{\\rtf(?s:.*?)(?=\{\\rtf|\Z)"), _without_rtf, since=2)
# A path stays. "PART C:\nLeft" is none, and left\right holds no escape.
_SPELT_OUT = _Rule(
    re.compile(
        r"(?P<path>\b[C-Zc-z]:\\(?![nrt](?![a-z])|[HN]\\|\.)\S*|(?<!\S)\\\\[\w.-]{2,}+\\\S*)"
        r"|\\X(?P<bytes>(?:[0-9A-Fa-f]{2}){2,64})\\"
        r"|\\(?:[HNFSTRE]|\.(?:br|sp|fi|nf|in|ti|sk|ce) ?[+-]?\d{0,3})\\"
        r"|\\{1,2}(?!right|negative|normal)[nrt]"
    ),
    _spelt_out,
    needs="\\",
    since=2,
    until=2,
)
_SPELT_OUT_IF_USUAL = _SPELT_OUT._replace(replacement=_spelt_out_if_usual, since=3, until=NEWEST_RULES)
_LETTER_ESCAPE = re.compile(r"\\[nrt]")
_PLAIN_ESCAPE = re.compile(r"\\[nrt](?![a-z])|(?<![A-Za-z0-9])\\[nrt]")
_WORD_ESCAPE = re.compile(r"\\(?!right|negative|normal|neu\b)[nrt]")
# Also HTML's tables, whose attributes may lack a value: <td nowrap>.
_NOT_SHOWN = _Rule(
    re.compile(
        r"<(?:(style|script)\b[^<>]*+>(?:(?!<\1).)*?</\1\s*+|(?:t[dhr]|table|hr)\s[^<>]*+)>", re.I | re.S
    ),
    " ",
    since=2,
)

_LIGHT = (
    _RTF,
    _SPELT_OUT,
    _SPELT_OUT_IF_USUAL,
    # Step 1. Escapes as Python, HL7 (with a closing backslash), JSON, Excel and HTML write them.
    _Rule(re.compile(r"\\(?:[xX]([0-9A-Fa-f]{2})(?:\\(?![xXu]\w\w))?|u([0-9A-Fa-f]{4}))"), _unescape),
    _Rule(re.compile(r"\\\.br\\"), " "),
    _Rule(re.compile(r"_x([0-9A-Fa-f]{4})_"), _unescape),
    _Rule(re.compile(r"&(?:amp;)+"), "&"),
    _Rule(re.compile(r"&#?[0-9A-Za-z]{1,24};"), lambda match: ftfy.fixes.unescape_html(match[0])),
    _Rule(re.compile(r"[^\x00-\x7f][^\x00-\x7f]{0,239}"), _repair, matches_ascii=False),
    _Rule(re.compile(r"[\xad\u200b-\u200f\u2060]"), "", matches_ascii=False),
    _Rule(
        re.compile(r"\w[\u0300-\u036f]{1,4}"),
        lambda match: unicodedata.normalize("NFC", match[0]),
        matches_ascii=False,
    ),
    # A space, not nothing: a corrupted "3×4" must not become 34.
    _Rule(re.compile(r"[\x00-\x08\x0e-\x1b\x7f-\x9f\ufffd]"), " "),
    # Step 2.
    _NOT_SHOWN,
    _Rule(re.compile(_IDENTIFIER_ELEMENT), " "),
    _Rule(re.compile(_TAG), " "),
    _Rule(re.compile(r"\]\]>"), " "),
    # Step 3. MIMIC-III's marks, then MIMIC-IV's: exactly three underscores, as more are a form's blank.
    _Rule(re.compile(r"\[\*\*(?:(?!\[\*\*).){0,200}?\*\*\]", re.DOTALL), " deidentified "),
    _Rule(re.compile(r"___(?<!____)(?!_)"), " deidentified "),
)

_KEPT = ".?!,:;()%/+="
_GAO = (
    *_LIGHT,
    # The rest of step 1. An exponent is parted from its base, or 10⁹ would read as 109.
    _Rule(re.compile(r"[⁰¹²³⁴-⁹₀-₉](?<=\d.)"), lambda match: " " + match[0], matches_ascii=False),
    _Rule(re.compile(r"[^\x00-\x7f]"), lambda match: _to_ascii(match[0]), matches_ascii=False),
    # Step 4, lowercasing, is left to `_join`: on ASCII it moves nothing, and no later rule depends on it.
    # Step 5: 2.5, then .5.
    _Rule(re.compile(r"[0-9](?<![0-9]{2})[0-9]*+\.[0-9]+"), " floattoken "),
    _Rule(re.compile(r"\.(?<![^\s(<>=~+-]\.)(?<!floattoken \.)[0-9]+"), " floattoken "),
    # Step 6. Digits after a letter are part of a name (CD117), unless the letter is the x of 120x150.
    _Rule(
        re.compile(r"[0-9](?:(?<![A-Za-z0-9].)|(?<=[xX].)(?<![A-Za-z]..))[0-9]{2,}"),
        # Compared as text, because int() refuses very long numbers.
        lambda match: " largeinttoken " if match[0].lstrip("0").zfill(4) > "0100" else match[0],
    ),
    # Step 7, then steps 8 and 9 together.
    _Rule(re.compile(rf"[^A-Za-z0-9\s{re.escape(_KEPT)}]"), " "),
    *(_Rule(re.compile(re.escape(mark) * 2 + "*"), f" {mark} ") for mark in _KEPT),
)

_RULES = {"gao": _GAO, "light": _LIGHT}


def clean_text(text: str, *, mode: Mode = "gao", text_rules: int = NEWEST_RULES) -> str:
    """Clean a report as a model does. This is not de-identification.

    Args:
        text: One report.
        mode: "light" repairs broken characters, drops markup, and turns MIMIC's marks into `deidentified`.
            "gao" goes on to lowercase ASCII, with `floattoken` for decimals and `largeinttoken` above 100.
        text_rules: The version of the rules. Pass a run's setting, to see the text as that run does.

    Returns:
        The cleaned words, joined by single spaces.

    Example:
        >>> nb.clean_text("Tumour size: 2.5 cm")
        'tumour size : floattoken cm'
    """
    for rule in _rules_for(text, mode, text_rules):
        if (rule.matches_ascii or not text.isascii()) and rule.needs in text:
            text = rule.pattern.sub(rule.replacement, text)
    return _join(text, mode)


def clean_with_spans(
    text: str, *, mode: Mode = "gao", text_rules: int = NEWEST_RULES
) -> tuple[str, list[tuple[int, int]]]:
    """What `clean_text` returns and, for each of its words, the (start, end) of its source in `text`.

    Spans are in order. Words made from one source, as "1 / 2" is from "½", share its span.
    """
    rules = _rules_for(text, mode, text_rules)
    origins = [(place, place + 1) for place in range(len(text))]
    for rule in rules:
        text, origins = _substitute(rule, text, origins)
    spans = [(origins[word.start()][0], origins[word.end() - 1][1]) for word in re.finditer(r"\S+", text)]
    return _join(text, mode), spans


def _substitute(rule: _Rule, text: str, origins: list[tuple[int, int]]) -> tuple[str, list[tuple[int, int]]]:
    """Apply a rule, carrying along each character's span in the original."""
    moved: list[tuple[int, int]] = []
    done = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal done
        new = rule.replacement if isinstance(rule.replacement, str) else rule.replacement(match)
        if new != match[0]:
            start, end = match.span()
            moved.extend(origins[done:start])
            if rule is _RTF:
                moved.extend(origins[start + place] for place in rtf.places(new, match[0]))
            else:
                moved.extend([(origins[start][0], origins[end - 1][1])] * len(new))
            done = end
        return new

    text = rule.pattern.sub(replace, text)
    return text, moved + origins[done:]


def _rules_for(text: object, mode: str, version: int) -> list[_Rule]:
    if not isinstance(text, str):
        raise InputError(
            f"A text must be a str, not {type(text).__name__}. "
            "Pass one document at a time, with bytes decoded and a missing text as ''."
        )
    refuse_unknown("cleaning mode", [mode], _RULES)
    if version not in range(1, NEWEST_RULES + 1):
        raise InputError(f"text_rules is {version!r}. Give 1 to {NEWEST_RULES}.")
    return [rule for rule in _RULES[mode] if rule.since <= version <= rule.until]


def _join(text: str, mode: Mode) -> str:
    return " ".join((text.lower() if mode == "gao" else text).split())
