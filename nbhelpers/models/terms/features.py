"""The terms of a text, and what the linear models and the trees have in common."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Self, cast

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from nbhelpers.errors import InputError
from nbhelpers.models.task import Task
from nbhelpers.models.tokens import Token, Weighing, in_original
from nbhelpers.models.view import Reading, View
from nbhelpers.models.words import signed_words, word_spans, words
from nbhelpers.settings import TermSettings
from nbhelpers.storage import read_json


@lru_cache(maxsize=2**16)
def fragments(word: str, letters: int) -> tuple[str, ...]:
    """Every run of so many letters, with a mark at each end of the word. A shorter word stays whole."""
    marked = f"<{word}>"
    return tuple(marked[start : start + letters] for start in range(max(len(marked) - letters, 0) + 1))


def terms(cleaned: str, cleaning: str, letters: int = 0, text_rules: int = 1) -> list[str]:
    """Words and word pairs or, with `letters`, fragments of words.

    Punctuation is passed over, so that "grade: 2" holds the pair "grade 2". From version 2 of the text rules,
    a word with its sign is one more term.
    """
    kept = [word for word in words(cleaned, cleaning) if word[0].isalnum()]
    signed = [term for term, _, _ in signed_words(cleaned)] if text_rules > 1 else []
    if letters:
        return [fragment for word in kept for fragment in fragments(word, letters)] + signed
    return kept + [f"{first} {second}" for first, second in pairwise(kept)] + signed


@dataclass(eq=False, repr=False)
class Features:
    """With `idf`, sublinear TF-IDF of unit length. Without it, 1 where a term occurs at all."""

    cleaning: str
    terms: list[str]
    idf: np.ndarray | None
    letters: int = 0
    text_rules: int = 1

    @classmethod
    def fit(cls, texts: Sequence[str], settings: TermSettings) -> tuple[Self, sparse.csr_array]:
        """The commonest terms of the training texts, and their counts (documents, terms)."""
        empty = cls(settings.cleaning, [], None, settings.letters, settings.text_rules)
        counter = CountVectorizer(
            analyzer=empty.terms_of,
            min_df=settings.min_documents,
            max_features=settings.max_terms,
            dtype=np.float32,
        )
        try:
            counts = sparse.csr_array(counter.fit_transform(texts)).sorted_indices()
        except ValueError:
            raise InputError(
                f"No word occurs in {settings.min_documents} training documents. "
                "Check the text column, or lower the setting min_documents."
            ) from None
        return replace(empty, terms=counter.get_feature_names_out().tolist()), counts

    @classmethod
    def load(cls, folder: Path, view: View, idf: np.ndarray | None = None) -> Self:
        settings = cast(TermSettings, view.settings)
        return cls(
            settings.cleaning,
            read_json(folder / "vocabulary.json"),
            idf,
            settings.letters,
            settings.text_rules,
        )

    def terms_of(self, cleaned: str) -> list[str]:
        return terms(cleaned, self.cleaning, self.letters, self.text_rules)

    @cached_property
    def _counter(self) -> CountVectorizer:
        known = set(self.terms)

        def known_terms(text: str) -> Iterable[str]:  # scikit-learn spends an exception on each other term
            return filter(known.__contains__, self.terms_of(text))

        return CountVectorizer(analyzer=known_terms, vocabulary=self.terms, dtype=np.float32)

    def counts(self, texts: Sequence[str]) -> sparse.csr_array:
        """-> (documents, terms)"""
        return sparse.csr_array(self._counter.transform(texts))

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


class TermModel:
    """The part of a `Classifier` that follows from `logits` and `votes`."""

    features: Features
    methods = ("terms",)
    layers = range(0)

    def logits(self, texts: Sequence[str]) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def votes(self, text: str, task: str) -> tuple[np.ndarray, np.ndarray]:
        """The columns of the text's terms, and what each adds to each label's logit (labels, terms)."""
        raise NotImplementedError

    def probabilities(self, texts: Sequence[Reading], tasks: Sequence[Task]) -> dict[str, np.ndarray]:
        logits = self.logits([text.shown for text in texts])
        return {task.name: task.probabilities(logits[task.name]) for task in tasks}

    def weigh(self, text: Reading, task: Task, label: int | None, method: str, layer: int | None) -> Weighing:
        """A term's vote for the label is shared equally by the words that make it."""
        logits, (columns, votes) = self.logits([text.shown])[task.name], self.votes(text.shown, task.name)
        if not task.multilabel:  # softmax ignores what all labels share
            votes -= votes.mean(0)
        label = int(logits.argmax()) if label is None else label
        vote = {
            self.features.terms[column]: max(v, 0) for column, v in zip(columns, votes[label], strict=True)
        }

        names = words(text.shown, self.features.cleaning)
        kept = [place for place, name in enumerate(names) if name[0].isalnum()]
        occurrences = [
            (" ".join(names[p] for p in places), places) for places in [*zip(kept), *pairwise(kept)]
        ]
        if letters := self.features.letters:
            occurrences = [(term, (place,)) for place in kept for term in fragments(names[place], letters)]
        spans = word_spans(text.shown, self.features.cleaning)
        if self.features.text_rules > 1:
            for term, start, end in signed_words(text.shown):
                first, last = bisect_left(spans, (start,)), bisect_left(spans, (end,))
                occurrences.append((term, tuple(range(first, last))))
        counts, shares = Counter(term for term, _ in occurrences), [0.0] * len(names)
        for term, places in occurrences:
            for place in places:
                shares[place] += float(vote.get(term, 0)) / counts[term] / len(places)
        tokens = [Token(n, *span, s, True) for n, span, s in zip(names, spans, shares, strict=True)]
        return Weighing(task.probabilities(logits)[0], label, in_original(tokens, text))
