import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbhelpers.data.datasets import icd


@pytest.mark.parametrize(
    ("code", "version", "procedure", "written"),
    [
        ("042", 9, False, "042"),
        ("0420", 9, False, "042.0"),
        ("E030", 9, False, "E030"),
        ("E030", 10, False, "E03.0"),
        ("S2249XA", 10, False, "S22.49XA"),
        ("0040", 9, True, "00.40"),
        ("04763E6", 10, True, "04763E6"),
    ],
)
def test_the_dot_goes_where_coders_put_it(code, version, procedure, written):
    assert icd.dotted(code, version=version, procedure=procedure) == written


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.from_regex(r"[0-9VE][0-9]{2,4}", fullmatch=True))
def test_dots_lose_nothing_and_keep_the_two_kinds_apart(code):
    diagnosis, procedure = (icd.dotted(code, version=9, procedure=kind) for kind in (False, True))
    assert diagnosis != procedure
    assert diagnosis.replace(".", "") == procedure.replace(".", "") == code


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.permutations(["1a", "1a", "1a", "1b", "2b", "1c", "2c", "1d", "2d", "3d"]))
def test_common_labels_count_documents_and_ignore_row_order(rows):
    pairs = pd.DataFrame(map(tuple, rows), columns=["id", "label"])
    assert icd.common_labels(pairs, top=2, min_count=1) == ["d", "b"]
    assert icd.common_labels(pairs, top=None, min_count=2) == ["d", "b", "c"]


@pytest.mark.parametrize(
    ("code", "version", "procedure", "start"),
    [
        ("4019", 9, False, "Unspecified essential hypertension"),
        ("40.19", 9, True, "Other diagnostic procedures on lymphatic"),
        ("n28.1", 10, False, "Cyst of kidney, acquired"),
        ("r50", 10, False, "e.g. Drug induced fever; Fever, unspecified;"),
        ("bw03zzz", 10, True, "Plain Radiography of Chest"),
    ],
)
def test_a_code_has_its_title_and_a_category_examples(code, version, procedure, start):
    assert icd.title(code, version=version, procedure=procedure).startswith(start)
    assert icd.title(f"{code}xyz", version=version, procedure=procedure) == ""
