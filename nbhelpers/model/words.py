"""Words, for the models that read words."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import chain

# Light cleaning leaves "pT2a," and "0/12" as typed. Numbers stay whole, and letters part from digits.
_WORD = {"gao": re.compile(r"\S+"), "light": re.compile(r"\d+(?:[./]\d+)*|[^\W\d_]+|\S")}
# A dash is a minus only where no word follows it: ER-, ER (-) and "ER -,", but not well-formed or 3-4 cm.
_SIGN = re.compile(r"[-−–+±<>≤≥](?:(?<![-−–])|(?<!\s.)(?![-−–\w])|(?= ?(?:[,;.)/]|$)))")
_BEFORE = re.compile(r"(?<![^\W_])([^\W_]+)[ :(]{0,4}$")
_AFTER = re.compile(r" ?=? ?(\d+(?:\.\d+)?)")


def words(cleaned: str, cleaning: str) -> list[str]:
    if cleaning == "gao":
        return cleaned.split()
    return list(chain.from_iterable(map(_light_words, cleaned.split())))


@lru_cache(maxsize=2**17)
def _light_words(between_spaces: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD["light"].findall(between_spaces))


def word_spans(cleaned: str, cleaning: str) -> list[tuple[int, int]]:
    return [match.span() for match in _WORD[cleaning].finditer(cleaned)]


def signed_words(cleaned: str) -> Iterator[tuple[str, int, int]]:
    """Each word or number with its sign, such as "er+", "cd20-" or "<1", and where the two start and end."""
    for sign in _SIGN.finditer(cleaned):
        start, end = sign.span()
        if sign[0] in "<>≤≥":
            if number := _AFTER.match(cleaned, end):
                comparison = f"{sign[0]}=" if "=" in number[0] else sign[0]
                yield comparison + number[1], start, number.end()
        elif word := _BEFORE.search(cleaned, max(start - 24, 0), start):
            yield word[1].lower() + (sign[0] if sign[0] in "+±" else "-"), word.start(), end


def common_words(texts: Iterable[str], cleaning: str, min_documents: int) -> list[str]:
    """The words in at least `min_documents` texts, commonest first. Repeats within a text count once."""
    counts = Counter(chain.from_iterable(set(words(text, cleaning)) for text in texts))
    return sorted((word for word, n in counts.items() if n >= min_documents), key=lambda w: (-counts[w], w))


def blank_rare(cleaned: str, cleaning: str, is_common: Callable[[str], bool]) -> str:
    """Overwrite rare words with spaces, so that every other word keeps its place."""
    return _WORD[cleaning].sub(lambda m: m[0] if is_common(m[0].lower()) else " " * len(m[0]), cleaned)
