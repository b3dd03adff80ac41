"""Terms are counted as numbers, for speed, and must come out as `plain_terms` gives them."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer

from nbhelpers.model.words import signed_words
from nbhelpers.settings import TermSettings
from nbhelpers.terms.features import Features, terms

PARTS = [
    "ER",
    "er",
    "+",
    "-",
    "<",
    "1",
    "0/12",
    "2.5",
    "pT2a",
    ",",
    "é",
    "癌",
    "ि",
    "no",
    " ",
    " ",
    " ",
    "\n",
]
TEXTS = st.lists(st.lists(st.sampled_from(PARTS), max_size=20).map("".join), max_size=6)


def plain_terms(text, cleaning, letters, rules):
    single = terms(text, cleaning, letters, rules)
    pairs = [] if letters else [" ".join(pair) for pair in pairwise(single)]
    return single + pairs + [term for term, _, _ in signed_words(text, rules)]


@pytest.mark.parametrize("cleaning", ["gao", "light"])
@settings(max_examples=60, deadline=None, derandomize=True)
@given(TEXTS, TEXTS, st.sampled_from([0, 3]), st.sampled_from([1, 2, 4]), st.integers(1, 3))
def test_counts_equal_scikit_learn_s(cleaning, train, new, letters, rules, fewest):
    train = [*train, *["no tumour"] * 3]
    chosen = TermSettings(cleaning=cleaning, letters=letters, text_rules=rules, min_documents=fewest)
    features, counts = Features.fit(train, chosen)
    plain = CountVectorizer(analyzer=lambda text: plain_terms(text, cleaning, letters, rules), min_df=fewest)
    assert np.array_equal(counts.toarray(), plain.fit_transform(train).toarray())
    assert features.terms == list(plain.get_feature_names_out())
    assert np.array_equal(features.counts([*new, ""]).toarray(), plain.transform([*new, ""]).toarray())


def test_the_commonest_terms_are_kept():
    features, counts = Features.fit(["b b b c a a", "a b c"], TermSettings(max_terms=2))
    assert features.terms == ["a", "b"] and counts.toarray().tolist() == [[2, 3], [1, 1]]
