import csv
import tempfile
import uuid
from collections import Counter
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl.utils.escape import unescape

from nbhelpers.errors import InputError
from nbhelpers.files.documents import read_documents
from nbhelpers.files.rows import Layout
from nbhelpers.registry import writer
from nbhelpers.registry.writer import table_writer

FORMULAS = ["=1+1", "+1", "-2", "@SUM(A1)", "\t=1+1"]
each_format = pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])


def write(path, columns, rows):
    with table_writer(path, columns, overwrite=True) as append:
        for row in rows:
            append([row])
    return path


def test_codes_and_formulas_are_text_cells_in_a_workbook(tmp_path):
    values = [*FORMULAS, "0040", "250.10", "8140/3", "#N/A"]
    path = write(tmp_path / "a.xlsx", {"=id": str}, [[value] for value in values])
    cells = [(c.value, c.data_type, c.number_format) for c in openpyxl.load_workbook(path).active["A"]]
    assert cells == [(value, "s", "@") for value in ["=id", *values]]


def test_formulas_get_an_apostrophe_in_csv_and_numbers_do_not(tmp_path):
    rows = [[value, -1.5] for value in [*FORMULAS, "0040", "a=b"]]
    with write(tmp_path / "a.csv", {"=id": str, "x": float}, rows).open(encoding="utf-8-sig") as stream:
        first, second = zip(*csv.reader(stream), strict=True)
    assert list(first) == ["'=id", *(f"'{value}" for value in FORMULAS), "0040", "a=b"]
    assert set(second[1:]) == {"-1.5"}


@settings(derandomize=True, deadline=None, max_examples=20)
@given(
    st.lists(
        st.sampled_from(["\x0c", "\x00", "\r", "\uffff", "_x0041_", "_x0041", "_", "µ", "<", " "]), min_size=1
    )
)
def test_any_text_survives_a_workbook(tmp_path_factory, parts):
    path = write(tmp_path_factory.mktemp("book") / "a.xlsx", {"id": str}, [["".join(parts)]])
    assert unescape(openpyxl.load_workbook(path).active["A2"].value) == "".join(parts)


@each_format
def test_the_reader_takes_sets_of_labels_back(tmp_path, suffix):
    sets = [["0040", "250.10"], ["Adenoma", "Carcinoma, NOS"], ["[x]"], [], None]
    path = write(tmp_path / f"a{suffix}", {"text": str, "codes": list}, [["x", each] for each in sets])
    assert [
        each.labels["codes"]
        for each in read_documents(path, Layout(text="text", tasks={"codes": "multi"}), Counter())
    ] == sets


def test_parquet_keeps_its_types_when_the_first_rows_are_blank(tmp_path):
    path = write(tmp_path / "a.parquet", {"code": str, "review": bool}, [[None, True], ["=0040", False]])
    assert pd.read_parquet(path).iloc[1].tolist() == ["=0040", False]


@each_format
def test_a_failure_keeps_the_old_file_and_leaves_no_other(tmp_path, suffix, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    path = write(tmp_path / f"a{suffix}", {"id": str}, [["old"]])
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), table_writer(path, {"id": str}, overwrite=True) as append:
        append([["new"]])
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == before


def test_what_a_worksheet_cannot_hold_is_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="32,767 characters"):
        write(tmp_path / "a.xlsx", {"id": str}, [["x" * 32_768]])
    monkeypatch.setattr(writer, "EXCEL_ROW_LIMIT", 3)
    write(tmp_path / "a.xlsx", {"id": str}, [["x"]] * 2)
    with pytest.raises(InputError, match="holds 3 rows"):
        write(tmp_path / "a.xlsx", {"id": str}, [["x"]] * 3)


def test_an_unknown_format_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"ends in \.xlsx"):
        write(tmp_path / "a.xls", {"id": str}, [])


def test_a_second_job_with_the_same_output_is_refused(tmp_path):
    with table_writer(tmp_path / "a.csv", {"id": str}) as append:
        append([["first"]])
        with pytest.raises(InputError, match="Another job"):
            write(tmp_path / "a.csv", {"id": str}, [["second"]])
    assert [pd.read_csv(path)["id"].item() for path in tmp_path.iterdir()] == ["first"]


def test_a_workbook_whose_sheet_was_cut_short_is_not_delivered(tmp_path):
    path = write(tmp_path / "a.xlsx", {"id": str}, [["old"]])
    before, sheet = path.read_bytes(), "xl/worksheets/sheet1.xml"
    with (
        pytest.raises(InputError, match="temporary folder"),
        writer.delivered(path, overwrite=True) as draft,
        ZipFile(path) as whole,
        ZipFile(draft, "w") as cut,
    ):
        cut.writestr(sheet, whole.read(sheet)[:-30])
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [before]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_full_temporary_folder_is_named(tmp_path, monkeypatch, needs_links):
    def full_file():
        (link := tmp_path / uuid.uuid4().hex).symlink_to("/dev/full")
        return str(link)

    monkeypatch.setattr("openpyxl.worksheet._writer.create_temporary_file", full_file)
    monkeypatch.setattr(ZipFile, "write", lambda *_: None)  # the device would read as endless zeros
    with pytest.raises(InputError, match="temporary folder"):
        write(tmp_path / "a.xlsx", {"id": str}, [["S1"]] * 2000)
    assert not (tmp_path / "a.xlsx").exists()
