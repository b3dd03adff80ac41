import pandas as pd
import pytest

import nbhelpers as nb

NAMES = ["0-249", "250-511", "512-999", "1000+"]


def test_each_bucket_holds_both_its_ends():
    buckets = nb.length_buckets([0, 249, 250, 511, 512, 999, 1000, 10**6])
    assert buckets.tolist() == [name for name in NAMES for _ in range(2)]


@pytest.mark.parametrize(("lengths", "counts"), [([600], [0, 0, 1, 0]), ([], [0, 0, 0, 0])])
def test_empty_buckets_stay_in_order(lengths, counts):
    buckets = nb.length_buckets(lengths)
    assert buckets.cat.ordered
    assert list(buckets.value_counts(sort=False).items()) == list(zip(NAMES, counts, strict=True))


def test_a_series_keeps_its_index():
    assert nb.length_buckets(pd.Series({"b": 1000, "a": 3})).to_dict() == {"b": "1000+", "a": "0-249"}


@pytest.mark.parametrize("length", [-1, None, float("inf"), "a report"])
def test_what_is_no_length_is_refused_without_being_quoted(length):
    with pytest.raises(nb.InputError, match=r"^1 length") as error:
        nb.length_buckets([5, length])
    assert "a report" not in str(error.value)
