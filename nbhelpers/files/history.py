"""What stands of an HL7 report once its messages have been replayed in order of time.

A final result replaces a preliminary one (HL7's tables 0123 and 0085), and addenda have a history of their
own. A final line goes only if it is withdrawn: after a correction both texts stay, for a person to read.
"""

from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from itertools import groupby
from typing import NamedTuple

from nbhelpers.files.cells import fold

WITHDRAWN = "withdrawn or cancelled by the laboratory"
NOT_FINAL = "a report that is not final"
UNCLEAR = "a later message that may replace the whole report or a part"


class Status(IntEnum):
    """In the order that settles a tie in time. PARTIAL is a final result of an order with more to come."""

    PRELIMINARY = 0
    PARTIAL = 1
    FINAL = 2
    CORRECTED = 3
    WITHDRAWN = 4


class Result(NamedTuple):
    """One OBX segment. `test` is its order's OBR-4, and `section` its own OBX-3 and OBX-4."""

    issued: str
    sent: str
    test: str
    addendum: bool
    section: str
    title: str
    text: str
    status: Status


def replay(messages: Iterable[list[Result]]) -> tuple[str, str]:
    """A report's text from the results in each of its messages, and why a person must check it, or ""."""
    standing: list[Result] = []
    problem = ""
    for version in _versions(messages):
        if withdrawals := [result for result in version if result.status == Status.WITHDRAWN]:
            standing = _after_withdrawals(standing, withdrawals)
            problem = WITHDRAWN
        new = [result for result in version if result.text and result not in withdrawals]
        if new:
            standing, is_clear = _after_version(standing, new)
            if not is_clear:
                problem = problem or UNCLEAR
        else:  # a change of status: these sections are final as they were sent
            confirmed = {(each.test, each.section) for each in version if each.status == Status.FINAL}
            for index, old in enumerate(standing):
                if (old.test, old.section) in confirmed:
                    standing[index] = old._replace(status=Status.FINAL)
    if any(result.status < Status.FINAL for result in standing):
        problem = problem or NOT_FINAL
    standing.sort(key=lambda result: result.addendum)
    sections = [list(group) for _, group in groupby(standing, key=lambda result: fold(result.title))]
    paragraphs = ["\n".join([each[0].title, *(result.text for result in each)]).strip() for each in sections]
    return "\n\n".join(paragraphs), problem


def _versions(messages: Iterable[list[Result]]) -> list[list[Result]]:
    """What each message says of one test, or of its addenda: oldest first, and a repeat only once."""
    timed = []
    for message in messages:
        by_test: dict[tuple[str, bool], list[Result]] = {}
        for result in message:
            by_test.setdefault((result.test, result.addendum), []).append(result)
        for position, version in enumerate(by_test.values()):
            issued, status = max(each.issued for each in version), max(each.status for each in version)
            timed.append((issued, version[0].sent, status, position, version))
    distinct: dict[tuple[Result, ...], list[Result]] = {}
    for *_, version in sorted(timed):
        distinct.setdefault(tuple(result._replace(sent="") for result in version), version)
    return list(distinct.values())


def _after_withdrawals(standing: list[Result], withdrawals: list[Result]) -> list[Result]:
    """Withdrawals take away the results that they quote, or else the whole of their test."""
    quoted = {result.text for result in withdrawals}
    if any(old.text in quoted for old in standing):
        return [old for old in standing if old.text not in quoted]
    return [old for old in standing if not _same_test(old, withdrawals[0])]


def _after_version(standing: list[Result], new: list[Result]) -> tuple[list[Result], bool]:
    """What stands once `new` has come, and whether that is the only way to understand it."""
    first = new[0]
    rivals = [old for old in standing if old.addendum == first.addendum and _same_test(old, first)]
    others = [old for old in standing if old not in rivals]
    rivals = [old for old in rivals if old.status != Status.PRELIMINARY]
    if rivals and _lines(rivals) <= _lines(new):
        return others + new, True
    # A further part or addendum is joined. A section that was sent before may be an unmarked correction.
    sent_before = {old.section for old in rivals if old.sent != first.sent}
    unmarked = {result.section for result in new if result.status != Status.CORRECTED}
    return others + rivals + new, first.addendum or sent_before.isdisjoint(unmarked)


def _same_test(old: Result, new: Result) -> bool:
    """An addendum comes under its report's OBR-4 or under its own, so it goes with any."""
    return old.test == new.test or not old.test or not new.test or old.addendum


def _lines(results: Iterable[Result]) -> Counter[str]:
    return Counter(line.strip() for result in results for line in result.text.splitlines() if line.strip())
