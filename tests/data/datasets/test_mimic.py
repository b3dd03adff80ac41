import csv
import random
import shutil
import tracemalloc

import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.data.datasets import mimic_files
from nbhelpers.data.datasets.mimic import load_mimic3, load_mimic4
from nbhelpers.errors import InputError


def note(stay, text="A summary.", **changes):
    row = {"row_id": 1, "subject_id": f"9{stay}", "hadm_id": stay, "chartdate": "2100-01-01"}
    return (
        row
        | {"category": "Discharge summary", "description": "Report", "iserror": "", "text": text}
        | changes
    )


def save(path, rows, columns=None):
    path.parent.mkdir(exist_ok=True)
    pd.DataFrame(rows, columns=columns).to_csv(path, index=False)


def mimic3(folder, diagnoses, procedures=None, *, notes=None):
    """Mock tables from {stay: codes}. By default, each stay in `diagnoses` has one note."""
    save(folder / "NOTEEVENTS.csv", notes or [note(stay) for stay in diagnoses])
    for name, table in {"DIAGNOSES": diagnoses, "PROCEDURES": procedures or {}}.items():
        rows = [(stay, code) for stay, codes in table.items() for code in codes]
        save(folder / f"{name}_ICD.csv", rows, ["hadm_id", "icd9_code"])
    return folder


def counted(corpus, words):
    (count,) = [count for sentence, count in corpus.notes.items() if words in sentence]
    return count


def test_codes_stay_text(tmp_path):
    corpus = load_mimic3(data_dir=mimic3(tmp_path, {1: ["042", "0042 "]}, {1: ["0040", "40", "0040"]}))
    assert corpus.tasks == dict.fromkeys(["diagnosis", "category", "procedure", "codes"], "multi")
    assert list(corpus.documents) == ["id", "patient", "text", *corpus.tasks]
    assert corpus.documents["procedure"][0] == ["0040", "40"]
    assert corpus.documents["diagnosis"][0] == ["0042", "042"]


def test_diagnoses_and_procedures_spelt_alike_stay_distinct(tmp_path):
    mimic3(tmp_path, {1: ["4019", "4011", "V4581", "E8790"]}, {1: ["4019"]})
    save(tmp_path / "D_ICD_DIAGNOSES.csv", [("4019", "Hypertension")], ["icd9_code", "long_title"])
    save(tmp_path / "D_ICD_PROCEDURES.csv", [("4019", "Lymphatic test")], ["icd9_code", "long_title"])
    corpus = load_mimic3(data_dir=tmp_path)
    assert corpus.documents["codes"][0] == ["40.19", "401.1", "401.9", "E879.0", "V45.81"]
    titles = corpus.titles.set_index(["task", "label"])["title"]
    assert titles["codes", "40.19"] == titles["procedure", "4019"] == "Lymphatic test"
    assert titles["codes", "401.9"] == titles["diagnosis", "4019"] == "Hypertension"
    assert titles["diagnosis", "4011"] == "Benign essential hypertension"  # which the dictionary lacks
    assert titles["category", "401"].startswith("e.g. Benign essential hypertension; ")
    assert corpus.documents["category"][0] == ["401", "E87", "V45"]
    assert load_mimic3(data_dir=tmp_path, category_rule="icd").documents["category"][0] == [
        "401",
        "E879",
        "V45",
    ]


@pytest.mark.parametrize("seed", range(4))
def test_a_stay_is_one_document_whatever_the_row_order(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(mimic_files, "CHUNK_ROWS", 2)
    notes = [
        note(7, "addendum", description="Addendum", chartdate="2099-01-01"),
        note(7, "third", chartdate="2100-01-02"),
        note(7, "row ten", row_id=10),
        note(7, "row two", row_id=2),
        note(7, "row two", row_id=11),
        note(8, "another stay", subject_id="97"),
    ]
    random.Random(seed).shuffle(notes)
    corpus = load_mimic3(data_dir=mimic3(tmp_path, {8: ["042"], 7: ["042"]}, notes=notes))
    assert corpus.documents[["id", "patient", "text"]].to_numpy().tolist() == [
        ["7", "97", "row two\n\nrow ten\n\nthird\n\naddendum"],
        ["8", "97", "another stay"],
    ]
    assert counted(corpus, "exact repeats") == 1


def test_only_sound_discharge_notes_are_read(tmp_path):
    awkward = 'Said "no",\n\nthen left \\'
    notes = [
        note(1, awkward, category="Discharge Summary ", hadm_id="1.0"),
        note(1, "nursing", category="Nursing/other"),
        note(1, "wrong", iserror="1.0"),
        note("", "no stay"),
        note(2, "NA", iserror="0"),
        note(3, " \n"),
    ]
    corpus = load_mimic3(data_dir=mimic3(tmp_path, {1: ["042"], 2: ["042"], 3: ["042"]}, notes=notes))
    assert corpus.documents["text"].tolist() == [awkward, "NA"]
    assert [counted(corpus, words) for words in ("as errors", "no text", "but no summary")] == [1, 2, 1]


def test_the_full_and_the_demo_file_styles_agree(tmp_path):
    demo = mimic3(tmp_path / "demo", {1: ["042"], 2: ["4019"]}, {1: ["0040"]})
    for path in demo.iterdir():
        table = pd.read_csv(path, dtype=str).rename(columns=str.upper)
        table.to_csv(tmp_path / f"{path.name}.gz", index=False, quoting=csv.QUOTE_ALL)
    assert load_mimic3(data_dir=str(tmp_path)).documents.equals(load_mimic3(data_dir=demo).documents)


def test_missing_labels_are_kept_or_dropped_by_rule_and_counted(tmp_path):
    diagnoses = {stay: ["042"] for stay in range(8)} | {0: [""], 8: ["042"], 9: [""]}
    corpus = load_mimic3(data_dir=mimic3(tmp_path, diagnoses, {stay: ["0040"] for stay in range(7)}))
    assert corpus.documents["diagnosis"].tolist() == [None] + [["042"]] * 8
    assert corpus.documents["procedure"].tolist() == [["0040"]] * 7 + [[]] * 2
    assert corpus.notes == {
        "Code rows left out: no code or no stay": 2,
        "Stays left out: a summary, but no code in this ICD version": 1,
        "diagnosis: stays kept unlabelled, having none on file": 1,
        "category: stays kept unlabelled, having none on file": 1,
        "procedure: stays kept with an empty set, having none": 2,
    }


@pytest.mark.parametrize("option", [{"top_codes": 1}, {"min_code_count": 3}])
def test_rare_labels_are_counted_in_stays_before_the_split(tmp_path, option):
    mimic3(tmp_path, {1: ["4019"] * 5, 2: ["042"], 3: ["042"], 4: ["042", "4019"]})
    pd.DataFrame({"_id": [1, 4], "split": ["train", "test"]}).to_feather(tmp_path / "split.feather")
    corpus = load_mimic3(data_dir=tmp_path, split_file=tmp_path / "split.feather", **option)
    assert corpus.documents["diagnosis"].tolist() == [[], ["042"]]
    assert counted(corpus, "diagnosis: labels left out") == counted(corpus, "diagnosis: stays kept") == 1


def caml(folder, name="full", **parts):
    folder.mkdir(exist_ok=True)
    for part, ids in parts.items():
        (folder / f"{part}_{name}_hadm_ids.csv").write_text(ids, encoding="utf-8")
    return folder


@pytest.mark.parametrize("given", ["caml", "caml/dev_full_hadm_ids.csv", "edin.feather"])
def test_a_split_file_decides_who_stays_and_where(tmp_path, given):
    mimic3(tmp_path, {stay: ["042"] for stay in range(1, 6)})
    caml(tmp_path / "caml", train="\ufeff4\r\n77\r\n", dev="3\n\n", test="2")
    table = pd.DataFrame({"_id": [4.0, 77.0, 3.0, 2.0], "split": ["train", "train", "val", "test"]})
    table.to_feather(tmp_path / "edin.feather")
    corpus = load_mimic3(data_dir=tmp_path, split_file=tmp_path / given)
    assert corpus.documents.assign(split=corpus.split)[["id", "split"]].to_numpy().tolist() == [
        ["2", "test"],
        ["3", "val"],
        ["4", "train"],
    ]
    assert (counted(corpus, "not in the split file"), counted(corpus, "Stays in the split file")) == (2, 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("absent.feather", "does not exist"),
        (".", "does not name one split"),
        ("train_twice_hadm_ids.csv", "more than one split"),
        ("train_others_hadm_ids.csv", "lists none of these stays"),
        ("train_alone_hadm_ids.csv", "dev_alone_hadm_ids.csv is missing"),
        ("page.feather", "not a feather file"),
        ("columns.feather", "no column _id. Columns found: stay, split"),
        ("values.feather", "row 2: split must be one of"),
    ],
)
def test_a_faulty_split_file_is_explained(tmp_path, given, message):
    caml(mimic3(tmp_path, {1: ["042"]}), "twice", train="1", dev="2", test="1")
    caml(tmp_path, "others", train="7", dev="8", test="9")
    caml(tmp_path, "alone", train="1")
    (tmp_path / "page.feather").write_text("<html>Not the raw file</html>", encoding="utf-8")
    pd.DataFrame({"stay": [1], "split": ["train"]}).to_feather(tmp_path / "columns.feather")
    pd.DataFrame({"_id": [1, 2], "split": ["train", None]}).to_feather(tmp_path / "values.feather")
    with pytest.raises(InputError, match=message):
        load_mimic3(data_dir=tmp_path, split_file=tmp_path / given)


@pytest.mark.parametrize(
    "option",
    [
        {"top_codes": 0},
        {"top_codes": "fifty"},
        {"min_code_count": 0},
        {"min_code_count": 99},
        {"category_rule": "real"},
        {"icd_version": 11},
    ],
)
def test_a_bad_option_is_named(mimic4, option):
    with pytest.raises(InputError, match=next(iter(option))):
        nb.load_corpus("mimic4", data_dir=mimic4, **option)


@pytest.mark.parametrize(
    ("suffix", "spoil"),
    [
        (".csv.gz", lambda data: data[:-20]),
        (".csv", lambda data: data[:-5]),
        (".csv", lambda data: data.replace(b"91,", b"91\xff,")),
        (".csv", lambda data: data.partition(b"\n")[2]),
        (".csv", lambda data: b""),
    ],
)
def test_damaged_notes_are_refused_without_quoting_them(tmp_path, suffix, spoil):
    path = mimic3(tmp_path, {1: ["042"]}) / f"NOTEEVENTS{suffix}"
    save(path, [note(1, "canary91, and more")])
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match="NOTEEVENTS") as raised:
        load_mimic3(data_dir=tmp_path)
    assert "canary91" not in str(raised.value)


def test_other_notes_are_never_all_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(mimic_files, "CHUNK_ROWS", 100)
    notes = [note(1)] + [note(1, f"{n} " + "x" * 5000, category="Nursing") for n in range(2000)]
    size = (mimic3(tmp_path, {1: ["042"]}, notes=notes) / "NOTEEVENTS.csv").stat().st_size
    tracemalloc.start()
    try:
        load_mimic3(data_dir=tmp_path)
        assert tracemalloc.get_traced_memory()[1] < size / 2
    finally:
        tracemalloc.stop()


@pytest.fixture
def mimic4(tmp_path):
    """Stay 1 is coded in ICD-9, stay 2 in ICD-10 and stay 3 in both."""
    notes = [
        (5, 1, "DS", 1, "one"),
        (5, 2, "AD", 1, "addendum"),
        (5, 2, "DS", 2, "two"),
        (6, 3, "DS", 1, "three"),
    ]
    save(
        tmp_path / "note/discharge.csv.gz", notes, ["subject_id", "hadm_id", "note_type", "note_seq", "text"]
    )
    codes = [(1, "E030", 9), (2, "E030   ", 10), (3, "I10", 10), (3, "4019", 9)]
    save(tmp_path / "hosp/diagnoses_icd.csv.gz", codes, ["hadm_id", "icd_code", "icd_version"])
    titles = [("E030", 9, "Activity"), ("E030", 10, "Hypothyroidism")]
    save(tmp_path / "hosp/d_icd_diagnoses.csv.gz", titles, ["icd_code", "icd_version", "long_title"])
    return tmp_path


@pytest.mark.parametrize(
    ("version", "documents", "title"),
    [
        (9, [["one", ["E030"], ["E030"]], ["three", ["4019"], ["401"]]], "Activity"),
        (10, [["two\n\naddendum", ["E030"], ["E03"]], ["three", ["I10"], ["I10"]]], "Hypothyroidism"),
    ],
)
def test_mimic4_uses_one_icd_version(mimic4, version, documents, title):
    corpus = load_mimic4(data_dir=mimic4, icd_version=version, category_rule="icd")
    assert corpus.documents[["text", *corpus.tasks]].to_numpy().tolist() == documents
    assert corpus.titles.set_index(["task", "label"])["title"]["diagnosis", "E030"] == title
    assert [counted(corpus, words) for words in ("both ICD", "but no code", "Tasks left out")] == [1, 1, 2]


def test_mimic4_notes_may_lie_elsewhere(mimic4):
    with pytest.raises(InputError, match=r"No discharge\.csv\.gz .*Set notes_dir"):
        load_mimic4(data_dir=mimic4 / "hosp")
    assert len(load_mimic4(data_dir=mimic4 / "hosp", notes_dir=mimic4 / "note").documents) == 2


def test_a_missing_column_is_named_with_those_found(mimic4):
    save(mimic4 / "note/discharge.csv.gz", [(5, "one")], ["subject_id", "text"])
    with pytest.raises(
        InputError, match=r"discharge.csv.gz has no column hadm_id\. Columns found: subject_id, text"
    ):
        load_mimic4(data_dir=mimic4)


def rows_of(path):
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def pairs(corpus, task):
    return {(stay, code) for stay, codes in corpus.documents.set_index("id")[task].items() for code in codes}


def test_mimic3_demo_tables(real_data, tmp_path):
    demo = real_data / "mimic-iii-demo-1.4"
    with pytest.raises(InputError, match="demos hold no notes"):
        load_mimic3(data_dir=demo)
    for path in demo.glob("*ICD*.csv"):
        shutil.copyfile(path, tmp_path / path.name)
    diagnoses, procedures = (rows_of(demo / f"{kind}_ICD.csv") for kind in ("DIAGNOSES", "PROCEDURES"))
    stays = diagnoses[["hadm_id", "subject_id"]].drop_duplicates().to_numpy()
    save(tmp_path / "NOTEEVENTS.csv.gz", [note(stay, subject_id=patient) for stay, patient in stays])
    corpus = load_mimic3(data_dir=tmp_path)
    assert (len(corpus.documents), corpus.documents["patient"].nunique()) == (129, 100)
    assert corpus.notes == {"procedure: stays kept with an empty set, having none": 16}
    for task, table, untitled in (("diagnosis", diagnoses, 0), ("procedure", procedures, 2)):
        assert pairs(corpus, task) == set(zip(table["hadm_id"], table["icd9_code"], strict=True))
        assert table["icd9_code"].nunique() - (corpus.titles["task"] == task).sum() == untitled
    assert len(pairs(corpus, "codes")) == len(pairs(corpus, "diagnosis")) + 506 - 20


@pytest.mark.parametrize("version", [9, 10])
def test_mimic4_demo_tables(real_data, tmp_path, version):
    demo = real_data / "mimic-iv-demo-2.2"
    tables = {"diagnosis": rows_of(demo / "hosp/diagnoses_icd.csv.gz")}
    tables["procedure"] = rows_of(demo / "hosp/procedures_icd.csv.gz")
    stays = tables["diagnosis"][["subject_id", "hadm_id"]].drop_duplicates()
    save(tmp_path / "discharge.csv.gz", stays.assign(text="A summary."))
    corpus = load_mimic4(data_dir=demo, notes_dir=tmp_path, icd_version=version)
    assert len(corpus.documents) + counted(corpus, "but no code") == len(stays)
    for task, table in tables.items():
        chosen = table[table["icd_version"] == str(version)]
        assert pairs(corpus, task) == set(zip(chosen["hadm_id"], chosen["icd_code"], strict=True))
        assert set(corpus.titles.loc[corpus.titles["task"] == task, "label"]) == set(chosen["icd_code"])
