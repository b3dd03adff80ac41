"""Whether an English pathology report is plainly an ordinary one: it finds a cancer, and was not amended.

Words are looked for with `str.find`, and patterns read only a short stretch round them, so time is linear.
"""

import re
import string
from collections.abc import Iterator, Sequence
from itertools import pairwise

# A space in these lists stands for any punctuation too, so " gist " is a whole word.
_PUNCTUATION = str.maketrans(string.punctuation, " " * len(string.punctuation))
_CANCERS = (
    *("carcinom", "carcinoid", "sarcom", "melanom", "lymphoma ", "leukemi", "leukaemi", "myeloma"),
    *("plasmacytom", "blastom", "gliom", "astrocytom", "ependymom", "seminom", "germinom", "mesotheliom"),
    *("thymom", "chromocytom", "paragangliom", "chordom", "hepatoma ", " malignan", " cancer ", " hodgkin"),
    *(" dcis ", " lcis ", " gbm ", " gist ", " scc ", " rcc ", " hcc ", " nsclc ", " wilms"),
    *("germ cell tumo", "neuroendocrine tumo", "stromal tumo", "yolk sac tumo"),
)
# "Amendments" is left out: it names the law that American laboratories cite in every report.
_AMENDMENTS = (
    *(" amend ", "amended", "amending", "amendment ", "correct", " errat", "corrigend", " revis", "reissu"),
    *(" error", "erroneous", " wrong", "mistak", "mislabel", "misident", "inadvertent", "should read"),
    *("withdr", "retracted", "supersed", "disregard", "rescind", "cancelled", "canceled", " void", "invalid"),
    *(" changed", " update", "reclassif", "clarif", " actually", " instead"),
    *("another patient", "different patient"),
)
_IF_MISDELIVERED = re.compile(r"if you [\w ]{0,60} in error")  # a fax's footer
_SECOND_TUMOURS = ("synchronous", "primaries", "second primar", "separate primar", "two primar")

# These make a cancer in their clause a denial, a question or the past.
_DOUBT = re.compile(
    r"\b(?:no(?! special)|not(?! otherwise)|nor|neither|never|none|without|negative|free of|absen\w+|lack\w*"
    r"|rather than|mimic\w*|rul(?:e|ed|es|ing) out|r ?/ ?o|exclud\w+|against|versus|vs|query|question\w*"
    r"|differential|suspicio\w+|suspected|concern\w*|possible|evaluat\w+ for|assess for|screening|risk"
    r"|history|hx|h ?/ ?o|prior|previous\w*|known|treated|status post|s ?/ ?p"
    r"|mother|father|sister|brother)\b|\?"
)
# What a pathologist gives with a finding: its invasion, grade, type, size or stage.
_DETAIL = re.compile(
    r"invasi|invad|infiltrat|involv|extend|in.situ|metasta|grade|differentiated|gleason|type|variant"
    r"|ductal|lobular|papillary|squamous|cell|serous|mucinous|urothelial|endometrioid|multiforme"
    r"|[\d ][cm]m\b|size|stage|\bp?t[1-4]"
)
_ENOUGH_MENTIONS = 3  # stand for a finding, though none has a detail
# What the clinician wrote runs from one of the first headings to a word of the second.
_CLINICIAN = re.compile(
    r"\b(?:clinical|history|indications?|(?:pre|post).?op\w{0,9})(?: \w+){0,3} ?:"
    r"|\bclinical (?:history|notes?|details|information|data)\b"  # a heading on its own line needs no colon
)
_PATHOLOGIST = re.compile(r"diagnos|specimen|gross|macroscop|microscop|summary|synop|conclusion|result")
_METASTATIC = re.compile(r"\bmetastatic(?: [\w-]+){0,4} \w*$")  # what stands just before a cancer's name
_CLAUSE_END = re.compile(r"[.;](?!\d)|\bbut\b|\bhowever\b")  # a full stop before a digit is a decimal point
_SIDES = re.compile(r"\b(?:left|lt)\b"), re.compile(r"\b(?:right|rt)\b")
_BOTH = re.compile(r"\b(?:bilateral(?:ly)?|both(?= \w+s\b))\b")
_ANY_SIDE = re.compile("|".join(each.pattern for each in (*_SIDES, _BOTH)))

# How many characters from a cancer's name each of these is looked for.
_CLAUSE_REACH, _DENIAL_REACH, _HEADING_REACH = 100, 40, 400
_PASSAGE_REACHES = (100, 600)  # its organ and side stand in its own line, or in a heading well above it

_SAMPLE = 2000  # training reports that decide which checks are on
_MOST_WITHOUT_CANCER, _MOST_AMENDED = 0.05, 0.15


class Statements:
    """What one cleaned report says. `mentions` holds the place of each word for a cancer."""

    def __init__(self, cleaned: str) -> None:
        self._text = f" {cleaned.lower()} "
        self._words = self._text.translate(_PUNCTUATION)
        self.mentions = sorted(place for word in _CANCERS for place in _places(word, self._words))

    def is_amended(self) -> bool:
        """Whether it has any word of amendment or withdrawal, whatever that is about."""
        words = _IF_MISDELIVERED.sub("", self._words)
        return any(word in words for word in _AMENDMENTS)

    def names_cancer(self) -> bool:
        """Whether it names a cancer that it does not plainly deny."""
        return not all(map(self._is_denied, self.mentions))

    def finds_cancer(self) -> bool:
        """Whether the pathologist, free of doubt, names a cancer with a detail of it, or several times."""
        undoubted = 0
        for place in self.mentions:
            if _DOUBT.search(self._before(place) + self._after(place)) or self._is_clinicians(place):
                continue
            undoubted += 1
            near = self._text[max(place - _CLAUSE_REACH, 0) : place + _CLAUSE_REACH]
            if undoubted == _ENOUGH_MENTIONS or _DETAIL.search(near):
                return True
        return False

    def speaks_of_second_tumour(self) -> bool:
        return any(word in self._words for word in _SECOND_TUMOURS)

    def tumour_passages(self) -> list[str]:
        """Where it may state several tumours, the text round each that it does not call metastatic."""
        passages = []
        tumours = end = 0
        for place, following in pairwise([*self.mentions, len(self._text)]):
            if place < end or self._is_denied(place) or self._is_clinicians(place):
                continue
            before, after = self._before(place), self._after(place)
            if following < place + len(after):  # lines without full stops run together
                after = after.partition(" ")[0]
            start, end = end, place + len(after)
            tumours += 1
            if _METASTATIC.search(before):
                continue
            passages += [self._text[max(place - reach, start) : end] for reach in _PASSAGE_REACHES]
            clause = before + after
            if _BOTH.search(clause) or all(side.search(clause) for side in _SIDES):
                tumours += 1  # one clause for two sides is read as one for each
                passages += [_ANY_SIDE.sub(side, clause) for side in ("left", "right")]
        return list(dict.fromkeys(passages)) if tumours > 1 else []

    def _before(self, place: int, reach: int = _CLAUSE_REACH) -> str:
        return _CLAUSE_END.split(self._text[max(place - reach, 0) : place])[-1]

    def _after(self, place: int) -> str:
        return _CLAUSE_END.split(self._text[place : place + _CLAUSE_REACH], maxsplit=1)[0]

    def _is_denied(self, place: int) -> bool:
        """Cleaning drops line ends, so a denial further off, or before a colon, may be another line's."""
        return bool(_DOUBT.search(self._before(place, _DENIAL_REACH).rpartition(":")[2]))

    def _is_clinicians(self, place: int) -> bool:
        *earlier, since_heading = _CLINICIAN.split(self._text[max(place - _HEADING_REACH, 0) : place])
        return bool(earlier) and not _PATHOLOGIST.search(since_heading)


def usual_statements(texts: Sequence[str]) -> tuple[bool, bool]:
    """Whether nearly all of these reports name a cancer, and whether few have a word of amendment."""
    sample = list(map(Statements, texts[:: len(texts) // _SAMPLE + 1]))
    without_cancer = sum(not each.names_cancer() for each in sample)
    amended = sum(each.is_amended() for each in sample)
    return without_cancer < _MOST_WITHOUT_CANCER * len(sample), amended < _MOST_AMENDED * len(sample)


def _places(word: str, text: str) -> Iterator[int]:
    place = -1
    while (place := text.find(word, place + 1)) >= 0:
        yield place + 1 if word.startswith(" ") else place
