from datetime import date

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbhelpers.data.corpus import MAX_CHARACTERS
from nbhelpers.errors import InputError
from nbhelpers.files import checks
from nbhelpers.files.table import load_table


def load(columns, **options):
    """A corpus of these columns, with a text and a site for each row unless they are given."""
    count = len(next(iter(columns.values())))
    frame = pd.DataFrame(
        {"Report": [f"CANARY {n}" for n in range(count)], "Site": ["C50"] * count, **columns}
    )
    return load_table(frame, **{"text": "Report", "labels": "Site", **options})


def values(corpus, column):
    return [None if value is None or value != value else value for value in corpus.documents[column]]


def noted(corpus, words):
    return sum(count for note, count in corpus.notes.items() if words in note)


def test_a_title_and_empty_rows_change_no_default_id(tmp_path):
    (tmp_path / "a.csv").write_text("Export\n\nREPORT,SITE\nfirst,C50\n\n,C18\nthird,\n", encoding="utf-8")
    corpus = load_table(tmp_path / "a.csv", text="report", labels="Site")
    assert (corpus.name, corpus.tasks, corpus.split, corpus.dates) == (
        "a.csv",
        {"Site": "single"},
        None,
        None,
    )
    assert list(corpus.documents) == ["id", "patient", "text", "Site"]
    assert values(corpus, "id") == values(corpus, "patient") == ["1", "3"]
    assert values(corpus, "Site") == ["C50", None]
    assert corpus.notes == {
        "Rows above the header left out": 2,
        "Empty rows left out": 1,
        "Documents with an empty text left out": 1,
    }


def test_workbook_ids_and_grades_stay_text_and_a_code_turned_date_is_located(tmp_path):
    book = openpyxl.Workbook()
    for row in ["Id", "Report", "Grade", "Histology"], ["000123", "a", 1, "8500/3"], ["000124", "b", None]:
        book.active.append(row)
    book.active["D3"] = date(8140, 3, 1)
    book.save(tmp_path / "a.xlsx")
    corpus = load_table(tmp_path / "a.xlsx", text="Report", id="Id", labels="Grade")
    assert (values(corpus, "id"), values(corpus, "Grade")) == (["000123", "000124"], ["1", None])
    with pytest.raises(InputError, match=r"a.xlsx, row 3, column 'Histology'.*date.*as Text"):
        load_table(tmp_path / "a.xlsx", text="Report", labels="Histology")


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("0040;40;0040", ["0040", "40"]),
        ("250.10, 8140/3,", ["250.10", "8140/3"]),
        ("b | a\nc", ["a", "b", "c"]),
        ("a;b,c", ["a", "b", "c"]),
        ('["Carcinoma, NOS", "caf\\u00e9"]', ["Carcinoma, NOS", "café"]),
        ("[250.10, 0040]", ["0040", "250.10"]),
        ("['b', \"Paget's\"]", ["Paget's", "b"]),
        ("['b' 'a']", ["a", "b"]),
        ("{b,a}", ["a", "b"]),
        ("C50, C18; V1", ["C18", "C50", "V1"]),
        ("\uff14\uff10;a\u00a0b;c\u200b\x00", ["40", "a b", "c"]),
        ("[]", []),
        ([], []),
        (("b", None, " a", np.nan), ["a", "b"]),
        (np.array([2.0, 1.0]), ["1", "2"]),
        (40, ["40"]),
        (" ", None),
        (np.nan, None),
    ],
)
def test_multilabel_cells(cell, expected):
    assert values(load({"ICD": ["x", cell]}, multilabels="ICD"), "ICD") == [["x"], expected]


def test_spellings_merge_into_the_commonest_and_are_reported():
    corpus = load(
        {"Site": ["lung", "Lung ", " Lung", "LUNG"], "ICD": ["v1;V1", "V1", "a", "a"]}, multilabels="ICD"
    )
    assert values(corpus, "Site") == ["Lung"] * 4
    assert values(corpus, "ICD")[:2] == [["V1"], ["V1"]]
    assert (noted(corpus, "Site: label spellings"), noted(corpus, "ICD: label spellings")) == (2, 1)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.text("aAb", min_size=1, max_size=2), min_size=1, max_size=8))
def test_row_order_changes_no_spelling(labels):
    assert values(load({"Site": labels}), "Site") == values(load({"Site": labels[::-1]}), "Site")[::-1]


def test_doubtful_labels_are_kept_and_noted():
    labels = ["NA", "None", "1", "1.0", "2"]
    corpus = load({"Site": labels})
    assert values(corpus, "Site") == labels
    assert (noted(corpus, "NA or NULL"), noted(corpus, "only in zeros")) == (1, 2)


def test_a_blank_is_a_label_only_where_asked():
    columns = {"Site": ["C50", None], "Side": ["left", ""], "ICD": ["a", None]}
    corpus = load(columns, labels=["Site", "Side"], multilabels="ICD", blank_as_label=["side", "ICD"])
    assert [values(corpus, task)[1] for task in corpus.tasks] == [None, "not applicable", []]


def test_a_case_is_its_reports_in_file_order():
    corpus = load(
        {
            "Tumour": ["7", "8", "7", "7"],
            "Report": ["report", "other", "addendum", None],
            "Site": [None, "C18", "C50", "c50"],
            "Side": [None, None, "left", None],
            "ICD": ["b", None, "a;b", None],
            "When": ["2020-05-01", "2021-01-01", "2020-06-01", None],
        },
        labels=["Site", "Side"],
        multilabels="ICD",
        case="Tumour",
        date="When",
        blank_as_label="Side",
    )
    assert corpus.documents.to_numpy().tolist() == [
        ["7", "7", "report\n\naddendum", "C50", "left", ["a", "b"]],
        ["8", "8", "other", "C18", "not applicable", None],
    ]
    assert list(corpus.dates) == [pd.Timestamp("2020-06-01"), pd.Timestamp("2021-01-01")]
    assert noted(corpus, "joined") == 2


def test_split_words_are_normalised_and_a_patient_in_two_splits_is_noted():
    columns = {"Fold": ["Train", "dev", "Validation ", "TEST"], "MRN": [1, 2, 3, 1]}
    corpus = load(columns, split="Fold", patient="MRN")
    assert list(corpus.split) == ["train", "val", "val", "test"]
    assert values(corpus, "patient") == ["1", "2", "3", "1"]
    assert noted(corpus, "more than one split") == 1


def test_texts_at_the_size_of_an_excel_cell_are_noted():
    cut = ("line\r\n" * 6000)[:32_767]
    assert noted(load({"Report": ["x" * 32_767, cut, "x" * 32_000, "x" * 40_000]}), "32,767") == 2


@pytest.mark.parametrize(
    ("cells", "date_format"),
    [
        (["2024-01-31", "2024-02-01T23:30:00-05:00"], None),
        (["2024/01/31", "20240201"], None),
        (["31 Jan 2024", "February 1, 2024"], None),
        (["31.01.2024", "01.02.2024 10:30"], None),
        (["1/31/2024", "2/1/2024"], None),
        ([date(2024, 1, 31), "01/02/24"], "%d/%m/%y"),
    ],
)
def test_dates(cells, date_format):
    corpus = load({"When": cells}, date="When", date_format=date_format)
    assert list(corpus.dates) == [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01")]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"Id": ["CANARY", "b", "CANARY"]}, {"id": "Id"}, "row 3, column 'Id'.*id of row 1.*case='Id'"),
        ({"Id": ["CANARY", None]}, {"id": "Id"}, "row 2, column 'Id': the cell is empty"),
        ({"Id": ["1.23457E+11"]}, {"id": "Id"}, "row 1, column 'Id'.*exponent"),
        ({"MRN": ["CANARY", None]}, {"patient": "MRN"}, "row 2, column 'MRN': the cell is empty"),
        ({"Fold": ["train", "CANARY"]}, {"split": "Fold"}, "row 2, column 'Fold'.*train, val or test"),
        ({"Fold": ["train", ""]}, {"split": "Fold"}, "row 2, column 'Fold': the cell is empty"),
        ({"C": ["CANARY"] * 2, "Site": ["a", "b"]}, {"case": "C"}, "row 2, column 'Site'.*starts at row 1"),
        ({"C": [1, 1], "P": ["CANARY", "b"]}, {"case": "C", "patient": "P"}, "row 2, column 'P'.*disagrees"),
        ({"C": [1, 1], "F": ["train", "test"]}, {"case": "C", "split": "F"}, "row 2, column 'F'.*disagrees"),
        ({"Site": ["Mar-40"]}, {}, "row 1, column 'Site'.*date"),
        ({"Site": ["3/1/8140"]}, {}, "row 1, column 'Site'.*date"),
        ({"Site": [["a", "b"]]}, {}, "multilabels="),
        ({"Site": ["CANARY " * 50]}, {}, "over 300 characters"),
        ({"Site": [None]}, {}, "'Site' has no labels"),
        ({"ICD": ["Carcinoma, NOS; CANARY"]}, {"multilabels": "ICD"}, "row 1, column 'ICD'.*as a list"),
        ({"Report": [" "]}, {}, "no row with a text"),
        ({"Report": ["x" * (MAX_CHARACTERS + 1)]}, {}, "row 1, column 'Report'.*1,000,000"),
        ({"Report": ["x" * 600_000] * 2, "C": [1, 1]}, {"case": "C"}, "1,000,000"),
        (
            {"D": ["01/01/2024", "01/02/2024"]},
            {"date": "D"},
            "row 2, column 'D'.*day or the month.*date_format",
        ),
        ({"D": ["31/01/2024", "01/31/2024"]}, {"date": "D"}, "row 2 has the month first and row 1 the day"),
        ({"D": [45322]}, {"date": "D"}, "row 1, column 'D'.*not a date"),
        ({"D": ["CANARY"]}, {"date": "D", "date_format": "%d/%m/%Y"}, "doesn't fit"),
        ({"D": ["2024-01-31", None]}, {"date": "D"}, "row 2, column 'D': the cell is empty"),
        ({"D": [1]}, {"date_format": "%Y"}, "without date"),
        ({"split": ["a"]}, {"labels": "split"}, "can't be named 'split'.*'SPLIT'"),
        ({"A": [1]}, {"labels": ["Site", "Site_confidence"]}, "can't be named 'Site_confidence'"),
        ({"A": [1]}, {"multilabels": "Site_truth"}, "can't be named 'Site_truth'"),
        ({"A": [1]}, {"labels": "share_read"}, "can't be named 'share_read'.*'SHARE_READ'"),
        ({"A": [1]}, {"labels": []}, "at least one column"),
        ({"A": [1]}, {"multilabels": "site"}, "named twice"),
        ({"A": [1]}, {"labels": "report"}, "both as text= and as a task"),
        ({"A": [1]}, {"id": "Report"}, "both as id= and as text="),
        ({"A": [1]}, {"text": ["Report", "A"]}, "one column"),
        ({"A": [1]}, {"blank_as_label": "Sight"}, "Choose from: Site"),
    ],
)
def test_refusals_name_the_place_and_quote_no_data(columns, options, message):
    with pytest.raises(InputError, match=message) as error:
        load(columns, **options)
    assert "CANARY" not in str(error.value)


def test_the_limit_on_labels(monkeypatch):
    monkeypatch.setattr(checks, "MAX_LABELS", 2)
    assert values(load({"Site": ["a", "b"]}), "Site") == ["a", "b"]
    with pytest.raises(InputError, match="3 labels, and the limit is 2"):
        load({"Site": ["a", "b", "c"]})
