"""Invented pathology reports with planted evidence: a controlled experiment.

All of a report's evidence lies in one short diagnosis block, at its start, middle or end. The rest is
filler, drawn without looking at the labels, and distractors. The wordings are in synthetic.toml.
"""

import math
import random
import re
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from itertools import accumulate, groupby
from statistics import NormalDist
from string import ascii_uppercase
from typing import Any, NamedTuple, TypeVar

import pandas as pd
from pydantic import PositiveInt

from nbhelpers.data.corpus import Corpus, Kind

POSITIONS = {"start": 0.45, "middle": 0.20, "end": 0.35}  # of the diagnosis block
REPORTS_OF_A_PATIENT = {1: 0.85, 2: 0.10, 3: 0.05}  # they share a site
UNSTATED = 0.04  # a label that its report never mentions, so that no model can be perfect
UNLABELLED_GRADE = 0.04
HISTORICAL = 0.22  # a report that mentions a past cancer of another site, histology and grade
NEGATED = 0.17  # a report that rules out some findings
MOST_NEGATED = 3
CAPITALS = 0.30  # a diagnosis block in capitals

# Length in word pieces is SHORTEST plus a log-normal, cut off at LONGEST. The true count strays
# by up to a tenth, and the longest report must still fit in ten windows of 128.
SHORTEST, MEDIAN, LONGEST = 48, 178, 1160
LENGTH_SIGMA = 1.1
CHARACTERS_A_PIECE = 4.4  # measured with bert-base-uncased, so that no tokenizer is needed here

TASKS: dict[str, Kind] = {"site": "single", "histology": "single", "grade": "single", "findings": "multi"}

T = TypeVar("T")
Bank = dict[str, Any]


class _Labels(NamedTuple):
    site: str
    histology: str
    grade: str | None
    findings: list[str]


class _Span(NamedTuple):
    task: str
    label: str
    start: int
    end: int


class _Sentence(NamedTuple):
    heading: str
    text: str  # with the space or line break that comes before it


class _Random:
    """Draws made from `random()` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, seed: int) -> None:
        # As text, because an integer seed loses its sign.
        self.random = random.Random(str(seed)).random

    def chance(self, share: float) -> bool:
        return self.random() < share

    def between(self, low: int, high: int) -> int:
        return low + int(self.random() * (high - low + 1))

    def pick(self, options: Sequence[T]) -> T:
        return options[self.between(0, len(options) - 1)]

    def weighted(self, shares: Mapping[T, float]) -> T:
        limits = list(accumulate(shares.values()))
        draw = self.random() * limits[-1]
        return next(option for option, limit in zip(shares, limits, strict=True) if draw <= limit)

    def some(self, options: Sequence[T], count: int) -> list[T]:
        """`count` of the options, in their given order."""
        shuffled = sorted(range(len(options)), key=lambda _: self.random())
        return [options[place] for place in sorted(shuffled[:count])]


def load_synthetic(*, documents: PositiveInt = 1500, seed: int = 0) -> Corpus:
    """A synthetic corpus with evidence spans. A smaller one is the start of a larger one of the same seed."""
    bank = tomllib.loads(files(__package__).joinpath("synthetic.toml").read_text(encoding="utf-8"))
    rng = _Random(seed)
    rows, evidence = [], []
    for number, (patient, site) in zip(range(1, documents + 1), _visits(bank, rng), strict=False):
        labels = _draw_labels(site, bank, rng)
        text, spans = _write_report(labels, bank, rng)
        report = f"R{number:05d}"
        rows.append((report, patient, text, *labels))
        evidence += [(report, *span) for span in spans]
    titles = [(task, label, entry["title"]) for task in TASKS for label, entry in sorted(bank[task].items())]
    return Corpus(
        name="synthetic",
        documents=pd.DataFrame(rows, columns=["id", "patient", "text", *_Labels._fields]),
        tasks=dict(TASKS),
        evidence=pd.DataFrame(evidence, columns=["id", *_Span._fields]),
        titles=pd.DataFrame(titles, columns=["task", "label", "title"]),
        synthetic=True,
    )


def _shares(entries: Bank) -> dict[str, float]:
    return {label: entry["share"] for label, entry in entries.items()}


def _visits(bank: Bank, rng: _Random) -> Iterator[tuple[str, str]]:
    """The patient and site of each report, without end."""
    number = 0
    while True:
        number += 1
        site = rng.weighted(_shares(bank["site"]))
        yield from [(f"P{number:05d}", site)] * rng.weighted(REPORTS_OF_A_PATIENT)


def _draw_labels(site: str, bank: Bank, rng: _Random) -> _Labels:
    return _Labels(
        site=site,
        histology=rng.weighted(bank["site"][site]["histology"]),
        grade=None if rng.chance(UNLABELLED_GRADE) else rng.weighted(_shares(bank["grade"])),
        findings=sorted(code for code, share in _shares(bank["findings"]).items() if rng.chance(share)),
    )


def _write_report(labels: _Labels, bank: Bank, rng: _Random) -> tuple[str, list[_Span]]:
    block, spans = _diagnosis(labels, bank, rng)
    distractors = _distractors(labels, bank, rng)
    spread = math.exp(LENGTH_SIGMA * NormalDist().inv_cdf(rng.random()))
    pieces = min(SHORTEST + (MEDIAN - SHORTEST) * spread, LONGEST)
    room = pieces * CHARACTERS_A_PIECE - len(block) - sum(map(_size, distractors))
    sections = _filler(room, bank, rng)
    for distractor in distractors:
        sections.insert(rng.between(0, len(sections)), distractor)
    sentences = [sentence for section in sections for sentence in section]

    cut = {"start": 0, "middle": len(sentences) // 2, "end": len(sentences)}[rng.weighted(POSITIONS)]
    before = _print(sentences[:cut], earlier=[])
    after = _print(sentences[cut:], earlier=sentences[:cut])
    shifted = [span._replace(start=span.start + len(before), end=span.end + len(before)) for span in spans]
    return f"{before}{block}\n\n{after}".rstrip(), shifted


def _diagnosis(labels: _Labels, bank: Bank, rng: _Random) -> tuple[str, list[_Span]]:
    """The diagnosis block, and the place of each key phrase in it."""
    findings = sorted(labels.findings, key=lambda _: rng.random())
    pairs = [("site", labels.site), ("histology", labels.histology), ("grade", labels.grade)]
    block = rng.pick(bank["diagnosis"]["headings"]) + ":"
    spans = []
    for task, label in pairs + [("findings", code) for code in findings]:
        if label is None or rng.chance(UNSTATED):
            continue
        phrase = rng.pick(bank[task][label]["phrases"])
        template = rng.pick(bank["diagnosis"][task])
        block += "\n"
        start = len(block) + template.index("{}")
        block += template.format(phrase).capitalize()
        spans.append(_Span(task, label, start, start + len(phrase)))
    return block.upper() if rng.chance(CAPITALS) else block, spans


def _distractors(labels: _Labels, bank: Bank, rng: _Random) -> list[list[_Sentence]]:
    """Up to two sections that mention labels which the report does not have."""

    def wording(task: str, label: str) -> str:
        return rng.pick(bank[task][label]["phrases"])

    def other(shares: dict[str, float], own: str | None) -> str:
        return rng.weighted({label: share for label, share in shares.items() if label != own})

    sections = []
    if rng.chance(HISTORICAL):
        site = other(_shares(bank["site"]), labels.site)
        sentence = rng.pick(bank["distractors"]["historical"]).format(
            site=wording("site", site),
            histology=wording("histology", other(bank["site"][site]["histology"], labels.histology)),
            grade=wording("grade", other(_shares(bank["grade"]), labels.grade)),
        )
        sections.append([_Sentence("CLINICAL HISTORY", f" {sentence}")])
    absent = [code for code in bank["findings"] if code not in labels.findings]
    if rng.chance(NEGATED):
        negations = [
            rng.pick(bank["distractors"]["negated"]).format(wording("findings", code))
            for code in rng.some(absent, rng.between(1, MOST_NEGATED))
        ]
        sections.append([_Sentence("COMMENT", f" {sentence}") for sentence in negations])
    return sections


def _filler(room: float, bank: Bank, rng: _Random) -> list[list[_Sentence]]:
    """Sections of about `room` characters in all, and of two sentences at least."""
    gross, cassettes, *others = bank["sections"]
    closing = rng.some(others, min(len(others), int(room / 600 + rng.random() * 1.5)))
    ending = [_section(section, "", 2 + int(room / 1000), bank, rng) for section in closing]
    room -= sum(map(_size, ending))
    sections: list[list[_Sentence]] = []
    for part in ascii_uppercase:
        for template in (gross, cassettes):
            section = _section(template, part, rng.between(4, 10), bank, rng)
            while _size(section) > room and len(section) > (0 if sections else 2):
                section.pop()
                if not section:
                    return sections + ending
            sections.append(section)
            room -= _size(section)
    return sections + ending


def _section(template: Bank, part: str, count: int, bank: Bank, rng: _Random) -> list[_Sentence]:
    def fill(slot: re.Match[str]) -> str:
        match slot[1]:
            case "cm":
                return f"{rng.between(0, 7)}.{rng.between(1, 9)}"
            case "count":
                return str(rng.between(4, 18))
            case "grams":
                return str(rng.between(8, 160))
        return rng.pick(bank["slots"][slot[1]])

    heading = template["heading"].format(part=part)
    lines = [re.sub(r"{(\w+)}", fill, line) for line in rng.some(template["sentences"], count)]
    return [
        _Sentence(heading, f"\n{part}{number}: {line}" if template.get("numbered") else f" {line}")
        for number, line in enumerate(lines, start=1)
    ]


def _size(section: list[_Sentence]) -> int:
    """Characters when printed."""
    return len(_print(section, earlier=[]))


def _print(sentences: list[_Sentence], *, earlier: list[_Sentence]) -> str:
    text = ""
    for heading, group in groupby(sentences, key=lambda sentence: sentence.heading):
        continued = " (CONTINUED)" if earlier and earlier[-1].heading == heading else ""
        text += f"{heading}{continued}:\n{''.join(sentence.text for sentence in group).lstrip()}\n\n"
    return text
