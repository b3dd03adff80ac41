import csv
import gzip
import io
import json
import tracemalloc
import zipfile
from collections import Counter
from datetime import date, datetime, time

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbhelpers.errors import InputError
from nbhelpers.files import textfile
from nbhelpers.files.documents import read_documents
from nbhelpers.files.reader import read_rows
from nbhelpers.files.rows import Layout

HEADER = ["Accession", "Report", "Site"]
ROWS = [["000123", 'Margin 4 µm – clear; "no" tumour,\nsecond line', "8140/3"], ["0040", "NA", "250.10"]]
EXPECTED = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def delimited(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return out.getvalue()


def saved(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def workbook(folder, rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    edit(book.active)
    book.save(folder / "reports.xlsx")
    return folder / "reports.xlsx"


def cells(source, columns=HEADER, **options):
    return [row for _, row in read_rows(source, columns=columns, **options)]


CLEAN = delimited([HEADER, *ROWS])
LINES = "".join(json.dumps(row) + "\n" for row in EXPECTED)
FILES = {
    "clean.csv": CLEAN,
    "CAPITALS.CSV": CLEAN,
    "tabs.tsv": delimited([HEADER, *ROWS], delimiter="\t"),
    "bars.txt": delimited([HEADER, *ROWS], delimiter="|"),
    "quoted.csv": delimited([HEADER, *ROWS], quoting=csv.QUOTE_ALL),
    "zipped.csv.gz": gzip.compress(CLEAN.encode()),
    "bom.csv": CLEAN.encode("utf-8-sig"),
    "unicode.txt": delimited([HEADER, *ROWS], delimiter="\t").encode("utf-16"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "windows.csv": delimited([HEADER, ROWS[0], [], ROWS[1]], delimiter=";")
    .replace("\n", "\r\n")
    .encode("cp1252"),
    "title.csv": "Report by Site, Accession order\n\n" + CLEAN + ",,\n  \n",
    "pasted.csv": CLEAN.replace(" ", "\u00a0").replace("0040", "0040\x00"),
    "hint.csv": "sep=;\n" + delimited([HEADER, *ROWS], delimiter=";"),
    "headers.csv": delimited([[" ACCESSION", "report\u00a0", "Site "], *ROWS]),
    "wrapped.csv": delimited([[*HEADER, "Size,\ncm"], *([*row, "1"] for row in ROWS)], delimiter=";"),
    "two-exports.csv": delimited([HEADER, ROWS[0], HEADER, ROWS[1]]),
    "formulas.csv": CLEAN.replace("0040", '="0040"').replace("000123", '"=""000123"""'),
    "fenced.csv": f"```csv\n{CLEAN}```\n",
    "totals.csv": CLEAN + "Total,,2\nGrand total:,2,100%\nTotal rows: 2\n",
    "lines.jsonl": LINES,
    "windows.jsonl": LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "lines.jsonl.gz": gzip.compress(LINES.encode()),
    "rows.parquet": pd.DataFrame(EXPECTED).set_index("Accession").to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_as_people_save_it_reads_like_the_clean_one(tmp_path, name):
    assert cells(saved(tmp_path, name, FILES[name])) == EXPECTED


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    rows=st.lists(
        st.lists(st.text("ab0 é–,;|\t\n\"'").map(lambda t: f"x{t}".strip()), min_size=3, max_size=3)
    ),
    delimiter=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_what_a_csv_writer_wrote_comes_back(tmp_path_factory, rows, delimiter, encoding, line_end):
    content = delimited([HEADER, *rows], delimiter=delimiter).replace("\n", line_end).encode(encoding)
    path = saved(tmp_path_factory.getbasetemp(), "written.csv", content)
    assert [list(row.values()) for row in cells(path)] == rows


def test_rows_are_numbered_as_a_spreadsheet_shows_them_and_skips_are_counted(tmp_path):
    rows = [["Registry export"], [], HEADER, ROWS[0], [], ROWS[1]]
    for path in saved(tmp_path, "a.csv", delimited(rows)), workbook(tmp_path, rows):
        notes = Counter()
        assert list(read_rows(path, columns=HEADER, notes=notes)) == [(4, EXPECTED[0]), (6, EXPECTED[1])]
        assert notes == {"Rows above the header left out": 2, "Empty rows left out": 1}


def test_encoding_is_found_past_a_long_ascii_start_and_can_be_given(tmp_path):
    path = saved(
        tmp_path, "a.csv", ("Report\n" + ("x" * 999 + "\n") * 1100 + "4 µm – clear\n").encode("cp1252")
    )
    notes = Counter()
    assert cells(path, ["Report"], notes=notes)[-1] == {"Report": "4 µm – clear"}
    assert any("cp1252" in note for note in notes)
    polish = saved(tmp_path, "b.csv", "Report\nwęzeł\n".encode("cp1250"))
    assert cells(polish, ["Report"], encoding="cp1250") == [{"Report": "węzeł"}]
    with pytest.raises(InputError, match="klingon"):
        cells(polish, ["Report"], encoding="klingon")


@pytest.mark.parametrize("sign", [*"½¼¾µ°±²³×·•–’“£éèñöüïçß", "1½", "10³", "café"])
@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-8-sig", "utf-16"])
def test_english_with_one_other_character_is_read_as_written(tmp_path, monkeypatch, sign, encoding):
    monkeypatch.setattr(textfile, "excel_encoding", lambda: "cp1252")
    for text in (f"The margin is 1{sign}2 cm", f"Size:{sign}x"):
        path = saved(tmp_path, "a.csv", f"Report\n{text}\n".encode(encoding))
        assert cells(path, ["Report"]) == [{"Report": text}]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Węzeł chłonny bez przerzutów. Rak gruczołowy płuca lewego", "cp1250"),
        ("Аденокарцинома левого лёгкого", "cp1251"),
        ("左肺上葉の腺癌、リンパ節転移なし", "cp932"),
        ("Lésion du côlon gauche: adénocarcinome bien différencié", "mac-roman"),
        ("The patient’s margin is 4 µm – clear", "mac-roman"),
    ],
)
def test_the_code_page_of_this_machine_s_excel_is_known_and_named(tmp_path, monkeypatch, text, encoding):
    monkeypatch.setattr(textfile, "excel_encoding", lambda: encoding)
    notes = Counter()
    path = saved(tmp_path, "a.csv", f"Report\n{text}\n".encode(encoding))
    assert cells(path, ["Report"], notes=notes) == [{"Report": text}]
    assert [note.split(" (")[0] for note in notes] == [f"Files read as {encoding}"]


def test_a_character_across_the_end_of_the_sample_is_still_utf8(tmp_path):
    text = "é" * 600_000
    assert cells(saved(tmp_path, "a.csv", f"Report\n{text}\n"), ["Report"]) == [{"Report": text}]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "Accession,Report,Site\n1,CANARY, left,C50\n",
            "row 2: it has 4 cells where the header has 3",
        ),
        ("a.csv", "Accession,Report,Site\n1,CANARY, left,\n", "row 2: it has 4 cells"),
        ("a.csv", "Accession,Report,Site\n1,ok,C50\n2,CANARY\n", "row 3: it has 2 cells"),
        ("a.tsv", 'Accession\tReport\tSite\n1\t"CANARY\tC50\n2\tok\tC18\n', "row 2: a quoted cell"),
        ("a.csv", "Accession,Report,Site\n1,CANARY,#N/A\n", "row 2, column 'Site'.*spreadsheet error"),
        (
            "a.csv",
            "Accession,Report,Sites\n1,CANARY,C50\n",
            "no column 'Site'.*Accession, Report, Sites.*mean",
        ),
        ("a.csv", "Accession,Report,Site,site \n1,CANARY,C50,C18\n", "columns 3 and 4 are both named 'Site'"),
        ("a.csv", "1,CANARY,C50\n2,CANARY,C18\n", "no column 'Accession' or"),
        ("a.csv", 'No,Text,Code\n1,"Specimen\nSite,CANARY\n",C50\n', "no column"),
        ("a.csv", "Report,CANARY of the lung\nSite,C34\n", "columns are: Report, and 1 more"),
        ("a.csv", "Patient,CANARY,Report,CANARY\n", "columns are: Patient, Report, and 2 more"),
        ("a.csv", "MRN,PathText,Topo\n1,CANARY,C50\n", "columns are: MRN, PathText, Topo"),
        ("a.csv", "", "is empty"),
        ("a.jsonl", "", "is empty"),
        ("a.jsonl", LINES + '{"Report": "CANARY', "row 3: the line is not one whole JSON object"),
        ("a.jsonl", '{"Accession": 1, "Report": "CANARY"}', "no column 'Site'"),
        ("a.jsonl", '{"Accession": 1, "Report": "CANARY", "Site": 1, "Site": 2}', "both named 'Site'"),
        ("a.jsonl", '{"Accession": 1, "Report": {"a": "CANARY"}, "Site": 1}', "row 1, column 'Report'"),
        ("a.csv.gz", gzip.compress(CLEAN.encode())[:-12], "damaged"),
        ("a.csv.gz", "CANARY", "damaged"),
        ("a.xlsx", "CANARY", "damaged"),
        ("a.parquet", "CANARY", "damaged"),
        ("a.xls", "CANARY", "Save it as"),
    ],
    ids=range(23),
)
def test_damage_is_refused_by_name_without_quoting_the_data(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as error:
        cells(saved(tmp_path, name, content))
    assert name in str(error.value)
    assert "CANARY" not in str(error.value)


def test_json_keeps_numbers_as_written_and_records_may_omit_fields(tmp_path):
    path = saved(
        tmp_path, "a.jsonl", '{"t": "a\u2028b"}\n{"T": "c", "icd": [250.10, "0040", null], "g": NaN}\n'
    )
    assert cells(path, ["t"], optional=["icd", "g", "absent"]) == [
        {"t": "a\u2028b", "icd": "", "g": ""},
        {"t": "c", "icd": ["250.10", "0040"], "g": ""},
    ]


@pytest.mark.parametrize(
    ("value", "number_format", "shown"),
    [
        (123, "000000", "000123"),
        (1, "General", "1"),
        (250.1, "0.00", "250.10"),
        (8.5, "000.0", "008.5"),
        (250.13, "0.0", "250.13"),
        (401250, "#,##0", "401,250"),
        (123456789012345, "General", "123456789012345"),
        ("one_x000D_\ntwo", "General", "one\ntwo"),
        (date(2024, 1, 31), "yyyy-mm-dd", datetime(2024, 1, 31)),
    ],
)
def test_a_workbook_cell_reads_as_it_shows(tmp_path, value, number_format, shown):
    path = workbook(
        tmp_path, [["Code"], [value]], lambda sheet: setattr(sheet["A2"], "number_format", number_format)
    )
    assert cells(path, ["Code"]) == [{"Code": shown}]


@pytest.mark.parametrize("value", ["#N/A", "=A2", 1234567890123456789, time(3, 4)])
def test_a_damaged_workbook_cell_matters_only_in_a_column_that_is_read(tmp_path, value):
    path = workbook(tmp_path, [["Report", "Site"], ["text", value]])
    assert cells(path, ["Report"]) == [{"Report": "text"}]
    with pytest.raises(InputError, match="row 2, column 'Site'"):
        cells(path, ["Report", "Site"])


def test_a_formula_reads_as_its_stored_result_and_a_wrong_sheet_size_loses_no_row(tmp_path):
    plain = workbook(tmp_path, [["Report", "Site"], ["a", "C18"], ["b", "=X1"], ["c", "=X2"]])
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(tmp_path / "b.xlsx", "w") as target:
        for name in source.namelist():
            xml = source.read(name).decode().replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
            xml = xml.replace("><f>X1</f><v>", ' t="str"><f>X1</f><v>C50').replace("><f>X2", ' t="str"><f>X2')
            target.writestr(name, xml.replace('ref="A1:B4"', 'ref="A1"'))
    assert [row["Site"] for row in cells(tmp_path / "b.xlsx", ["Report", "Site"])] == ["C18", "C50", ""]


def test_a_workbook_that_unpacks_past_the_limit_is_refused(tmp_path, monkeypatch):
    path = workbook(tmp_path, [["Report"], ["x" * 30_000]])
    monkeypatch.setattr("nbhelpers.files.workbook.MAX_UNPACKED_BYTES", 2 * path.stat().st_size)
    with pytest.raises(InputError, match="unpacks to over"):
        cells(path, ["Report"])


def test_a_strict_workbook_is_refused_with_the_way_to_save_it(tmp_path):
    with (
        zipfile.ZipFile(workbook(tmp_path, [HEADER])) as source,
        zipfile.ZipFile(tmp_path / "b.xlsx", "w") as target,
    ):
        for name in source.namelist():
            usual = b"schemas.openxmlformats.org/officeDocument/2006"
            target.writestr(name, source.read(name).replace(usual, b"purl.oclc.org/ooxml/officeDocument"))
    with pytest.raises(InputError, match=r"Strict Open XML. Save it as Excel Workbook"):
        cells(tmp_path / "b.xlsx")


@pytest.mark.parametrize("name", ["a.csv.gz", "a.jsonl.gz", "a.hl7.gz"])
def test_a_line_past_the_limit_is_refused_without_being_held(tmp_path, monkeypatch, name):
    monkeypatch.setattr("nbhelpers.files.textfile.MAX_LINE_CHARACTERS", 1000)
    path = saved(tmp_path, name, gzip.compress(b"x" * 10**7))
    tracemalloc.start()
    with pytest.raises(InputError, match="line 1: it has over 1,000 characters"):
        list(read_documents(path, Layout(), Counter()))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


def test_a_json_key_may_first_come_late(tmp_path):
    path = saved(tmp_path, "a.jsonl", '{"t": "a"}\n' * 60 + '{"t": "b", "site": "C34"}\n')
    assert cells(path, ["t", "site"]) == [{"t": "a", "site": ""}] * 60 + [{"t": "b", "site": "C34"}]


def test_the_apostrophe_that_guards_a_formula_is_taken_off(tmp_path):
    path = saved(tmp_path, "a.csv", "Id\n'-5\n'+\n'=A1\n''@a\n'tis\n")
    assert [row["Id"] for row in cells(path, ["Id"])] == ["-5", "+", "=A1", "'@a", "'tis"]


def test_a_value_merged_over_rows_stands_in_each(tmp_path):
    rows = [["Report", "Site"], ["a", "C50"], ["b"], ["c"]]
    path = workbook(tmp_path, rows, lambda sheet: sheet.merge_cells("B2:B3"))
    assert [row["Site"] for row in cells(path, ["Report", "Site"])] == ["C50", "C50", ""]


def test_the_sheet_with_the_columns_is_found_and_two_need_a_choice(tmp_path):
    def add(*titles):
        def edit(cover):
            for title in titles:
                sheet = cover.parent.create_sheet(title)
                sheet.append(["Report"])
                sheet.append([f"from {title}"])

        return workbook(tmp_path, [["Read me first"]], edit)

    assert cells(add("2023"), ["Report"]) == [{"Report": "from 2023"}]
    both = add("2023", "2024")
    assert cells(both, ["Report"], sheet=2024) == [{"Report": "from 2024"}]
    with pytest.raises(InputError, match=r"'2023', '2024'.*sheet="):
        cells(both, ["Report"])
    with pytest.raises(InputError, match="Choose from: Sheet, 2023, 2024"):
        cells(both, ["Report"], sheet="Data")


def test_typed_values_become_the_text_a_person_would_write(tmp_path):
    frame = pd.DataFrame(
        {
            "gaps": [1, np.nan],
            "narrow": np.array([250.1, 2], dtype="float32"),
            "long": pd.array([2**60 + 1, None], dtype="Int64"),
            "kind": pd.Categorical(["a", None]),
            "codes": [np.array(["0040", "40"]), None],
            "when": pd.to_datetime(["2024-01-31", None]),
        }
    )
    frame.to_parquet(tmp_path / "a.parquet")
    for source in frame, tmp_path / "a.parquet":
        assert [list(row.values()) for row in cells(source, list(frame))] == [
            ["1", "250.1", str(2**60 + 1), "a", ["0040", "40"], datetime(2024, 1, 31)],
            ["", "2", "", "", "", ""],
        ]
    with pytest.raises(InputError, match="kept its digits"):
        cells(frame.astype({"long": float}), ["long"])


@pytest.mark.parametrize("name", ["big.csv", "big.jsonl"])
def test_memory_stays_far_below_the_size_of_the_file(tmp_path, name):
    line = json.dumps({"Report": "word " * 2000}) if name.endswith("jsonl") else "word " * 2000
    path = saved(tmp_path, name, ("" if name.endswith("jsonl") else "Report\n") + f"{line}\n" * 2000)
    tracemalloc.start()
    count = sum(1 for _ in read_rows(path, columns=["Report"]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 2000
    assert peak < path.stat().st_size / 4
