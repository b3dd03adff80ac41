"""What an English pathology report says in so many words: that there is a cancer, or that it was amended."""

import re
from collections.abc import Sequence

_CANCER = re.compile(
    r"carcinom|carcinoid|sarcom|melanom|lymphoma\b|leuka?emi|myeloma|plasmacytom|blastom|gliom|astrocytom"
    r"|ependymom|seminom|germinom|mesotheliom|thymom|ph[a]?eochromocytom|paragangliom|chordom|hepatoma\b"
    r"|\b(?:malignan(?:t|cy)|cancer|[dl]cis|gbm|gist|scc|rcc|hcc|nsclc|hodgkin|wilms)\b"
    r"|\b(?:germ cell|neuroendocrine|stromal|yolk sac) tumou?r"
)
# Within a clause, these make what follows a question, the past or a denial, and no finding.
_BEFORE = re.compile(
    r"\b(?:no|not|nor|never|without|negative|free of|absence|neither|rather than|mimic\w*"
    r"|rul(?:e|ed|es|ing) out|r ?/ ?o|exclud\w+|against|versus|vs|query|question\w*|differential"
    r"|suspicio\w+|suspected|concern\w*|possible|evaluat\w+ for|assess for|screening|risk"
    r"|history|hx|h ?/ ?o|prior|previous\w*|known|status post|s ?/ ?p|mother|father|sister|brother"
    r"|clinical (?:\w+ )?(?:diagnos[ie]s|information|data|details|notes|impression)"
    r"|pre ?-? ?op\w*|indication\w*)\b|\?"
)
_AFTER = re.compile(
    r"(?: ?[\w()-]+){0,4}?\W{1,4}(?:(?:is|are|was|were|cannot be) )?"
    r"(?:not (?:identified|seen|present|found|detected|evident)|absent|excluded|ruled out)\b"
    r"|\w*(?: cells)? ?(?:[:=-] ?(?:no|none|negative)\b|\?)"
    r"| ?(?:cent(?:er|re)|institute|registry|committee|protocol|staging|screening|society|risk)"
)
# A full stop between digits is a decimal point.
_CLAUSE_END = re.compile(r"[.;](?!\d)|\bbut\b|\bhowever\b|\bfinal diagnos|\bpathologic(?:al)? diagnos")
_NEAR = 100  # characters before a word in which a denial is looked for

# A statement's organ and side stand in its own line, or in a heading well above it.
_PASSAGE_STARTS, _PASSAGE_END = (100, 600), 80  # characters before it, and after
_SAMPLE, _UNUSUAL = 2000, 0.05  # a check is on where it would flag under this share of so many reports

_AMENDED = re.compile(
    r"\b(?:amend\w+|correct(?:s|ed|ion)?|errat(?:um|a)|revis(?:ed|ion)|changed|errors?|wrong\w*|mistake\w*"
    r"|actually|in fact|instead|rather than|clarifi\w+|not the (?:left|right))\b"
)
_WITHDRAWN = re.compile(
    r"\b(?:should (?:read|have (?:read|been|stated))|in error|erroneous\w*|incorrect\w*|mislabell?ed"
    r"|(?:amended|revised|corrected) (?:final )?diagnos[ie]s"
    r"|diagnosis (?:is|was|has been) (?:amended|revised|corrected|changed|withdrawn|retracted))\b"
)
_SIDES = re.compile(r"\b(?:left|lt)\b"), re.compile(r"\b(?:right|rt)\b")
_BOTH = re.compile(r"\b(?:bilateral(?:ly)?|both(?= \w+s\b))\b")
_ANY_SIDE = re.compile("|".join(each.pattern for each in (*_SIDES, _BOTH)))


def cancer_statements(cleaned: str) -> list[int]:
    """Where the text names a cancer as a finding: not denied, asked about or recalled."""
    text = cleaned.lower()
    found = []
    for word in _CANCER.finditer(text):
        if not _BEFORE.search(_clause_before(text, word.start())) and not _AFTER.match(text, word.end()):
            found.append(word.start())
    return found


def tumour_passages(cleaned: str) -> list[str]:
    """Where it may state several tumours, the stretches of text round each. A metastasis is no new one."""
    text = cleaned.lower()
    passages = []
    statements = 0
    end = 0
    for place in cancer_statements(cleaned):
        if place < end:
            continue
        stop = _CLAUSE_END.search(text, place, place + _PASSAGE_END)
        start = end
        end = stop.end() if stop else place + _PASSAGE_END
        statements += 1
        clause = _clause_before(text, place) + text[place:end]
        if "metasta" in clause:
            continue
        passages += [text[max(place - before, start) : end] for before in _PASSAGE_STARTS]
        if _BOTH.search(clause) or all(side.search(clause) for side in _SIDES):
            statements += 1  # one clause for two sides is read as one for each
            passages += [_ANY_SIDE.sub(side, clause) for side in ("left", "right")]
    return list(dict.fromkeys(passages)) if statements > 1 else []


def corrects_itself(cleaned: str) -> bool:
    """Whether it withdraws something that it said, or names both sides and amends the text round one."""
    text = cleaned.lower()
    if _WITHDRAWN.search(text):
        return True
    if not all(side.search(text) for side in _SIDES):
        return False
    near = (text[max(word.start() - _NEAR, 0) : word.end() + _NEAR] for word in _AMENDED.finditer(text))
    return any(side.search(stretch) for stretch in near for side in _SIDES)


def usual_statements(texts: Sequence[str]) -> tuple[bool, bool]:
    """Whether nearly all of these reports state a cancer, and whether few correct themselves."""
    sample = texts[:: len(texts) // _SAMPLE + 1]
    without_cancer = sum(not cancer_statements(text) for text in sample)
    amended = sum(corrects_itself(text) for text in sample)
    return without_cancer < _UNUSUAL * len(sample), amended < _UNUSUAL * len(sample)


def _clause_before(text: str, place: int) -> str:
    return _CLAUSE_END.split(text[max(place - _NEAR, 0) : place])[-1]
