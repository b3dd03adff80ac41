"""The terms of a text: words and word pairs, or fragments of words."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import count, islice
from pathlib import Path
from typing import Self, cast

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize

from nbhelpers.errors import InputError
from nbhelpers.model.view import View
from nbhelpers.model.words import NO_COMMON_WORD, signed_words, words
from nbhelpers.settings import TermSettings
from nbhelpers.storage import read_json

Found = tuple[np.ndarray, np.ndarray]  # the keys of one text's terms, and their counts
_DOCUMENTS_AT_ONCE = 1000
_PAIR = 2**31 - 1  # a word's key is its number, and a pair's is this times the first's, plus the second's


@lru_cache(maxsize=2**16)
def fragments(word: str, letters: int) -> tuple[str, ...]:
    """Every run of so many letters, with a mark at each end of the word. A shorter word stays whole."""
    marked = f"<{word}>"
    return tuple(marked[start : start + letters] for start in range(max(len(marked) - letters, 0) + 1))


def terms(cleaned: str, cleaning: str, letters: int = 0, text_rules: int = 1) -> list[str]:
    """Words or, with `letters`, their fragments. Without punctuation, "grade: 2" holds the pair "grade 2"."""
    kept = [word for word in words(cleaned, cleaning, text_rules) if word[0].isalnum()]
    return [fragment for word in kept for fragment in fragments(word, letters)] if letters else kept


def _commonest(found: Sequence[Found], min_documents: int, most: int) -> np.ndarray:
    every = np.concatenate([np.empty(0, np.int64), *(keys for keys, _ in found)])
    every.sort()
    # In sorted order, a key that n documents hold is also found n - 1 places on.
    later = every[min_documents - 1 :]
    enough = pd.Index(pd.unique(later[later == every[: len(later)]]))
    del every, later
    if len(enough) > most:
        return enough.to_numpy()[np.argsort(-_matrix(found, enough).sum(axis=0), kind="stable")[:most]]
    return enough.to_numpy()


def _matrix(found: Iterable[Found], keys: pd.Index) -> sparse.csr_array:
    """Counts (documents, keys), made a few documents at a time."""
    parts = [sparse.csr_array((0, len(keys)), dtype=np.float32)]
    left = iter(found)
    while some := list(islice(left, _DOCUMENTS_AT_ONCE)):
        own, counts = map(np.concatenate, zip(*some, strict=True))
        columns = keys.get_indexer(own).astype(np.int32)  # type: ignore[arg-type]
        known = np.flatnonzero(columns >= 0)
        ends = known.searchsorted(np.cumsum([0, *(len(each) for each, _ in some)])).astype(np.int32)
        parts.append(sparse.csr_array((counts[known], columns[known], ends), (len(some), len(keys))))
        parts[-1].sort_indices()
    return sparse.vstack(parts, format="csr")


@dataclass(eq=False, repr=False)
class Features:
    """Texts as a matrix of terms: 1 where a term occurs or, with `idf`, sublinear TF-IDF of unit length.

    Args:
        cleaning: How the texts were cleaned, "gao" or "light".
        terms: The vocabulary.
        idf: Each term's weight, or None.
        letters: The length of a fragment; 0 takes words and pairs.
        text_rules: Their version.

    Example:
        >>> nb.layers.Features("gao", ["left", "left lung", "skin"], None)(["left lung"]).toarray().tolist()
        [[1.0, 1.0, 0.0]]
    """

    cleaning: str
    terms: list[str]
    idf: np.ndarray | None
    letters: int = 0
    text_rules: int = 1

    @classmethod
    def fit(cls, texts: Sequence[str], settings: TermSettings) -> tuple[Self, sparse.csr_array]:
        """The commonest terms of the training texts, and their counts (documents, terms)."""
        empty = cls(settings.cleaning, [], None, settings.letters, settings.text_rules)
        numbers: dict[str, int] = defaultdict(count(1).__next__)
        found = list(map(empty.reader(numbers.__getitem__), texts))
        keys = _commonest(found, settings.min_documents, settings.max_terms)
        if not len(keys):
            raise InputError(NO_COMMON_WORD.format(settings.min_documents))
        names = ["", *numbers]
        spelt = [f"{names[key // _PAIR]} {names[key % _PAIR]}".lstrip() for key in keys.tolist()]
        order = sorted(range(len(keys)), key=spelt.__getitem__)
        return replace(empty, terms=[spelt[place] for place in order]), _matrix(found, pd.Index(keys[order]))

    @classmethod
    def load(cls, folder: Path, view: View, idf: np.ndarray | None = None) -> Self:
        settings = cast(TermSettings, view.settings)
        vocabulary = read_json(folder / "vocabulary.json")
        return cls(settings.cleaning, vocabulary, idf, settings.letters, settings.text_rules)

    def reader(self, number: Callable[[str], int]) -> Callable[[str], Found]:
        """A text's single terms, word pairs and signed words, as numbers. Python never touches a pair."""

        @lru_cache(maxsize=2**18)
        def numbered(between_spaces: str) -> bytes:
            single = terms(between_spaces, self.cleaning, self.letters, self.text_rules)
            return array("q", map(number, single)).tobytes()

        def read(text: str) -> Found:
            single = np.frombuffer(b"".join(map(numbered, text.split())), np.int64)
            keys = [single]
            if not self.letters:
                keys.append(single[:-1] * _PAIR + single[1:])
            signed = [number(term) for term, _, _ in signed_words(text, self.text_rules)]
            keys.append(np.array(signed, np.int64))
            distinct, counts = np.unique(np.concatenate(keys), return_counts=True)
            return distinct, counts.astype(np.float32)

        return read

    @cached_property
    def _known(self) -> tuple[Callable[[str], Found], pd.Index]:
        numbers: dict[str, int] = defaultdict(count(2).__next__, {"": 0})  # 1 is any other word
        parts = (term.rpartition(" ") for term in self.terms)
        keys = [numbers[first] * _PAIR + numbers[second] for first, _, second in parts]
        return self.reader(lambda word: numbers.get(word, 1)), pd.Index(keys)

    def counts(self, texts: Sequence[str]) -> sparse.csr_array:
        """-> (documents, terms)"""
        read, keys = self._known
        return _matrix(map(read, texts), keys)

    def weighted(self, counts: sparse.csr_array) -> sparse.csr_array:
        if self.idf is None or not counts.nnz:
            return counts.sign()
        x = counts.copy()
        x.data = (1 + np.log(x.data)) * self.idf[x.indices]
        return normalize(x)

    def __call__(self, texts: Sequence[str]) -> sparse.csr_array:
        return self.weighted(self.counts(texts))

    def only(self, columns: np.ndarray) -> Self:
        """Just these terms. With none, one that no text holds, since a vocabulary cannot be empty."""
        return replace(self, terms=[self.terms[c] for c in columns] or [""], idf=None)
