import hashlib

import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nbhelpers.data.corpus import SPLITS, Corpus
from nbhelpers.data.splits import assign_splits
from nbhelpers.errors import InputError

PATIENTS = [f"patient-{number}" for number in range(400)]


def corpus_of(patients, *, split=None, dates=None):
    # Not 0, 1, 2, ..., so that a result aligned by accident would fail.
    index = pd.RangeIndex(len(patients))[::-1] + 10
    return Corpus(
        "reports",
        pd.DataFrame({"patient": patients, "text": [f"report of {each}" for each in patients]}, index=index),
        tasks={},
        split=None if split is None else pd.Series(split, index=index),
        dates=None if dates is None else pd.Series(pd.to_datetime(dates), index=index),
    )


def days(numbers):
    return [pd.Timestamp("2020-01-01") + pd.Timedelta(days=number) for number in numbers]


def draw(seed, patient):
    return int(hashlib.sha256(f"{seed}:{patient}".encode()).hexdigest()[:16], 16) / 16**16


@pytest.mark.parametrize(
    ("options", "seed", "low", "high"),
    [({}, 0, 0.70, 0.85), ({"seed": 7, "train_share": 0.5, "val_share": 0.1}, 7, 0.5, 0.6)],
)
def test_the_hash_rule(options, seed, low, high):
    corpus = corpus_of(PATIENTS)
    split = assign_splits(corpus, **options)
    draws = [draw(seed, patient) for patient in PATIENTS]
    assert split.tolist() == ["train" if u < low else "val" if u < high else "test" for u in draws]
    assert split.index.equals(corpus.documents.index)


def test_row_order_and_added_rows_move_nobody():
    before = dict(zip(PATIENTS[:100], assign_splits(corpus_of(PATIENTS[:100])), strict=True))
    more = PATIENTS[::-1] + PATIENTS[:50]
    after = set(zip(more, assign_splits(corpus_of(more)), strict=True))
    assert len(after) == len(PATIENTS)
    assert after >= set(before.items())


def test_a_given_split_wins_over_dates():
    split = ["test", "val", "train", "train"]
    assert assign_splits(corpus_of(list("abcc"), split=split, dates=days(range(4)))).tolist() == split


def test_a_missing_val_is_carved_out_of_train():
    split = assign_splits(corpus_of(PATIENTS, split=["train"] * 300 + ["test"] * 100), seed=3).tolist()
    carved = ["train" if draw(3, patient) < 0.70 / 0.85 else "val" for patient in PATIENTS[:300]]
    assert split == carved + ["test"] * 100


def test_by_date_a_patient_goes_with_their_latest_report():
    split = assign_splits(corpus_of([*PATIENTS[:19], PATIENTS[0]], dates=days(range(20))))
    assert split.tolist() == ["test"] + ["train"] * 14 + ["val"] * 3 + ["test"] * 2


def test_times_of_one_day_stay_together():
    dates = days([0, 1, 2, 2.25, 2.5, 2.75])
    assert assign_splits(corpus_of(list("abcdef"), dates=dates)).tolist() == ["train", "val"] + ["test"] * 4


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from(PATIENTS[:15]), st.integers(0, 8)), min_size=5, max_size=40))
def test_by_date_the_splits_follow_each_other(rows):
    table = pd.DataFrame(rows, columns=["patient", "day"])
    latest = table.groupby("patient")["day"].transform("max")
    assume(latest.nunique() >= 3)
    split = assign_splits(corpus_of(table["patient"].tolist(), dates=days(table["day"]))).to_numpy()
    train, val, test = (latest[split == name] for name in SPLITS)
    assert train.max() < val.min() <= val.max() < test.min()


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        (corpus_of(PATIENTS[:2] * 2, split=["train", "val", "test", "test"]), r"2 patient\(s\) in more than"),
        (corpus_of(PATIENTS[:3], split=["train", None, "holdout"]), "blank or unknown for 2"),
        (corpus_of(PATIENTS[:2], split=["train", "val"]), "falls in test.*Mark some rows"),
        (corpus_of(PATIENTS[:3], dates=days([0, 0, 1])), "falls in test.*three different dates"),
        (corpus_of(PATIENTS[:3], dates=[*days([0, 1]), None]), r"1 document\(s\) have no date"),
        (corpus_of(PATIENTS[:1] * 50), r"50 document\(s\) of 1 patient.*Add patients"),
        (corpus_of([]), "train or val or test"),
    ],
)
def test_a_corpus_that_cannot_be_split(corpus, message):
    with pytest.raises(InputError, match=message) as error:
        assign_splits(corpus)
    assert "patient-" not in str(error.value)


@pytest.mark.parametrize(
    ("train", "val"), [(0.85, 0.15), (70, 15), (0, 0.5), (0.7, -0.1), (float("nan"), 0.1), ("0.7", 0.1)]
)
def test_bad_shares(train, val):
    with pytest.raises(InputError, match="add up to less than 1"):
        assign_splits(corpus_of(PATIENTS), train_share=train, val_share=val)


@pytest.mark.parametrize("seed", [1.0, "1", True, None])
def test_bad_seed(seed):
    with pytest.raises(InputError, match="split_seed must be a whole number"):
        assign_splits(corpus_of(PATIENTS), seed=seed)
