"""Words, for the models that read words."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from functools import cache, lru_cache
from itertools import chain

from nbhelpers.data.copies import word_hash

_SIGNS_SINCE = 2  # the versions of the text rules that brought each in
_MARKS_SINCE = 4
# Accents, vowel signs and the like. `re` has no class for them, and takes them for no part of a word.
MARKS = "".join(mark for mark in map(chr, range(0x20000)) if unicodedata.category(mark)[0] == "M")

# A dash is a minus only where no word follows it: ER-, ER (-) and "ER -,", but not well-formed or 3-4 cm.
_SIGN = re.compile(r"[-−–+±<>≤≥](?:(?<![-−–])|(?<!\s.)(?![-−–\w])|(?= ?(?:[,;.)/]|$)))")
_BEFORE = re.compile(r"(?<![^\W_])([^\W_]+)[ :(]{0,4}$")
_BEFORE_WITH_MARKS = re.compile(rf"(?<![^\W_])(?<![{MARKS}])([^\W_](?:[^\W_]|[{MARKS}])*)[ :(]{{0,4}}$")
_AFTER = re.compile(r" ?=? ?(\d+(?:\.\d+)?)")
_LONGEST_SIGNED_WORD = 24
NO_COMMON_WORD = "No word occurs in {} training documents. Check the text column, or lower min_documents."


@cache
def _word(cleaning: str, text_rules: int) -> re.Pattern[str]:
    if cleaning == "gao":
        return re.compile(r"\S+")
    # Light cleaning leaves "pT2a," and "0/12" as typed. Numbers stay whole, and letters part from digits.
    letters = rf"[^\W\d_]+(?:[{MARKS}]+[^\W\d_]*)*" if text_rules >= _MARKS_SINCE else r"[^\W\d_]+"
    return re.compile(rf"\d+(?:[./]\d+)*|{letters}|\S")


def words(cleaned: str, cleaning: str, text_rules: int) -> list[str]:
    if cleaning == "gao":
        return cleaned.split()
    return list(chain.from_iterable(map(_light_words(text_rules), cleaned.split())))


@cache
def _light_words(text_rules: int) -> Callable[[str], tuple[str, ...]]:
    """What splits the text between two spaces, and remembers the answer."""
    find = _word("light", text_rules).findall
    return lru_cache(maxsize=2**17)(lambda between_spaces: tuple(map(str.lower, find(between_spaces))))


def word_spans(cleaned: str, cleaning: str, text_rules: int) -> list[tuple[int, int]]:
    return [match.span() for match in _word(cleaning, text_rules).finditer(cleaned)]


def is_letters(word: str, text_rules: int) -> bool:
    """Whether a word holds only letters and their marks."""
    if word.isalpha() or word.isascii() or text_rules < _MARKS_SINCE:
        return word.isalpha()
    return word[0].isalpha() and all(unicodedata.category(each)[0] in "LM" for each in word)


def signed_words(cleaned: str, text_rules: int) -> Iterator[tuple[str, int, int]]:
    """Each word or number with its sign, such as "er+", "cd20-" or "<1", and where the two start and end."""
    if text_rules < _SIGNS_SINCE:
        return
    before = _BEFORE_WITH_MARKS if text_rules >= _MARKS_SINCE and not cleaned.isascii() else _BEFORE
    for sign in _SIGN.finditer(cleaned):
        start, end = sign.span()
        if sign[0] in "<>≤≥":
            if number := _AFTER.match(cleaned, end):
                comparison = f"{sign[0]}=" if "=" in number[0] else sign[0]
                yield comparison + number[1], start, number.end()
        elif word := before.search(cleaned, max(start - _LONGEST_SIGNED_WORD, 0), start):
            yield word[1].lower() + (sign[0] if sign[0] in "+±" else "-"), word.start(), end


def common_words(texts: Iterable[str], cleaning: str, min_documents: int, text_rules: int) -> list[str]:
    """The words in at least `min_documents` texts, commonest first. Repeats within a text count once."""
    counts = Counter(chain.from_iterable(set(words(text, cleaning, text_rules)) for text in texts))
    return sorted((word for word, n in counts.items() if n >= min_documents), key=lambda w: (-counts[w], w))


def blank_rare(cleaned: str, cleaning: str, text_rules: int, common: Container[str]) -> str:
    """Overwrite with spaces each word whose hash is not `common`, so that the others keep their places."""
    pattern = _word(cleaning, text_rules)
    return pattern.sub(lambda w: w[0] if word_hash(w[0].lower()) in common else " " * len(w[0]), cleaned)
