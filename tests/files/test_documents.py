from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from nbhelpers.data.cleaning import clean_text
from nbhelpers.errors import InputError
from nbhelpers.files.documents import read_documents
from nbhelpers.files.rows import Layout
from nbhelpers.files.table import load_table


def test_every_row_comes_in_order_with_its_empty_text(tmp_path):
    (tmp_path / "a.csv").write_text("Id;Report\n003;c\n001;\n002;b\n", encoding="utf-8")
    documents = read_documents(
        tmp_path / "a.csv", Layout(text="report", id="id", tasks={"Site": "single"}), Counter()
    )
    assert [(d.row, d.id, d.text, d.labels) for d in documents] == [
        (2, "003", "c", {}),
        (3, "001", "", {}),
        (4, "002", "b", {}),
    ]


def test_a_table_of_texts_alone_keeps_its_empty_rows(tmp_path):
    (tmp_path / "a.csv").write_text("Report\na\n\nc\n\n", encoding="utf-8")
    for source in tmp_path / "a.csv", pd.DataFrame({"Report": ["a", None, "c"]}):
        assert [(d.id, d.text) for d in read_documents(source, Layout(text="Report"), Counter())] == [
            ("1", "a"),
            ("2", ""),
            ("3", "c"),
        ]


def test_labels_that_are_present_take_their_spelling_in_training():
    frame = pd.DataFrame(
        {"Report": ["a", "b"], "site": ["LUNG", "new"], "ICD": ["v1; V1", None], "Side": None}
    )
    documents = read_documents(
        frame,
        Layout(
            text="Report",
            tasks={"Site": "single", "ICD": "multi", "Side": "single", "Grade": "single"},
            blank_as_label=["Side", "Grade"],
        ),
        Counter(),
        {"Site": ["Lung"], "ICD": ["V1"]},
    )
    assert [document.labels for document in documents] == [
        {"Site": "Lung", "ICD": ["V1"], "Side": "not applicable"},
        {"Site": "new", "ICD": None, "Side": "not applicable"},
    ]


def test_cases_are_joined_as_in_training():
    frame = pd.DataFrame({"Report": ["µ one", "two", "three"], "Case": [9, 1, 9], "Site": ["a", "b", None]})
    trained = load_table(frame, text="Report", labels="Site", case="Case").documents
    streamed = [
        [document.id, document.text]
        for document in read_documents(frame, Layout(text="Report", case="Case"), Counter())
    ]
    assert streamed == trained[["id", "text"]].to_numpy().tolist() == [["9", "µ one\n\nthree"], ["1", "two"]]


def test_documents_come_before_later_rows_are_read_and_print_no_text(tmp_path):
    (tmp_path / "a.csv").write_text("Id,Report\n1,CANARY\n2,one,too many\n", encoding="utf-8")
    documents = read_documents(tmp_path / "a.csv", Layout(text="Report"), Counter())
    first = next(documents)
    assert first.text == "CANARY"
    assert "CANARY" not in repr(first)
    with pytest.raises(ValueError, match="row 3"):
        next(documents)


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (["1", "2"], ["1", "1"]),
        (["1.0"], ["1.0", "1.0"]),
        (["1", "1.0"], ["1", "1.0"]),
        (["1", "1.5"], ["1", "1.0"]),
    ],
)
def test_a_trailing_zero_is_ignored_only_among_whole_numbers(known, expected):
    frame = pd.DataFrame({"Report": ["a", "b"], "Grade": ["1", "1.0"]})
    documents = read_documents(
        frame, Layout(text="Report", tasks={"Grade": "single"}), Counter(), {"Grade": known}
    )
    assert [document.labels["Grade"] for document in documents] == expected


def test_patient_facility_and_kept_columns_come_with_a_case():
    frame = pd.DataFrame(
        {
            "Report": ["a", "b", "c"],
            "Case": [1, 1, 2],
            "MRN": [None, "007", "8"],
            "Lab": ["St  Mary", "County", None],
            "Seen": pd.to_datetime([None, "2024-01-31", None]),
        }
    )
    options = {"text": "Report", "case": "Case", "patient": "MRN", "facility": "lab"}
    assert [
        (d.patient, d.facility, d.kept)
        for d in read_documents(frame, Layout(keep=["mrn", "Seen"], **options), Counter())
    ] == [
        ("007", "St Mary", {"mrn": "007", "Seen": "2024-01-31"}),
        ("8", "", {"mrn": "8", "Seen": ""}),
    ]
    assert list(load_table(frame.assign(Site="x"), labels="Site", **options).facilities) == ["St Mary", ""]


@pytest.mark.parametrize("role", ["id", "case"])
def test_a_blank_id_sends_only_its_row_to_review(role):
    frame = pd.DataFrame({"text": ["a", "b", "c"], "No": [None, "S1", " "]})
    assert [(d.id, d.text, d.problem) for d in read_documents(frame, Layout(**{role: "No"}), Counter())] == [
        ("row 1", "a", "no id"),
        ("S1", "b", ""),
        ("row 3", "c", "no id"),
    ]


@pytest.mark.parametrize(
    ("column", "options"), [("MRN", {}), ("Pt No", {"keep": ["Pt No"]}), ("Who", {"patient": "Who"})]
)
def test_two_patients_of_one_case_are_kept_apart_and_go_to_review(column, options):
    frame = pd.DataFrame({"text": list("abcde"), "No": list("11222"), column: ["7", "8", "9", None, "9"]})
    assert [
        (d.id, d.text.split(), d.problem)
        for d in read_documents(frame, Layout(case="No", **options), Counter())
    ] == [
        ("1", ["a"], "one accession number for two patients"),
        ("1 (row 2)", ["b"], "one accession number for two patients"),
        ("2", ["c", "d", "e"], ""),
    ]


def test_a_stray_byte_in_utf8_changes_no_other_report_s_words(tmp_path):
    path = tmp_path / "a.csv"
    path.write_bytes("text\n4 µm\nlésion\n".encode() + b"patient\x92s\n")
    cleaned = [clean_text(d.text, mode="light") for d in read_documents(path, Layout(), Counter())]
    assert cleaned == ["4 µm", "lésion", "patient’s"]
    found = [(d.text, bool(d.problem)) for d in read_documents(path, Layout(encoding="utf-8"), Counter())]
    assert found == [("4 µm", False), ("lésion", False), ("patient⍰s", True)]


@pytest.fixture
def month(tmp_path):
    for name in ("month/a", "month/b/c", "month/._a", "month/.snapshot/a", "elsewhere/d"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / f"{name}.txt").write_bytes("A margin of 1½ cm".encode("cp1252"))
    return tmp_path / "month"


def test_a_folder_s_notes_name_its_encoding(month):
    notes = Counter()
    assert {d.id: d.text for d in read_documents(month, Layout(), notes)} == dict.fromkeys(
        "ac", "A margin of 1½ cm"
    )
    assert [(note.split(" (")[0], count) for note, count in notes.items()] == [("Files read as cp1252", 2)]


def test_linked_subfolders_are_read_once(month, needs_links):
    for name, target in {"linked": month.parent / "elsewhere", "again": month / "b", "loop": month}.items():
        (month / name).symlink_to(target, target_is_directory=True)
    assert sorted(d.id for d in read_documents(month, Layout(), Counter())) == ["a", "c", "d"]


def test_a_subfolder_that_cannot_be_read_is_named(month, monkeypatch):
    def iterdir(folder):
        if folder.name in ("b", ".snapshot"):
            raise PermissionError(13, "Permission denied")
        return listing(folder)

    listing = Path.iterdir
    monkeypatch.setattr(Path, "iterdir", iterdir)
    with pytest.raises(InputError, match=r"month.b can't be read \(Permission denied\)"):
        list(read_documents(month, Layout(), Counter()))
