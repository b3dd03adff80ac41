import openpyxl
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.files.titles import read_titles
from nbhelpers.registry.entries import read_coded

TEXT = "text (patient text)"


def test_a_coder_gets_three_titled_candidates_and_a_list_to_pick_from(month, model, new, study):
    path = month(keep=["MRN"], titles=study.titles)
    rows, found = pd.read_excel(path), model.predict_proba(new["Report"])["site"]
    beside = [task + end for task in ("site", "grade") for end in ("", "_needs_review", "_coder")]
    assert list(rows.columns[:9]) == ["id", "row", *beside, "review_reason"]
    assert rows["MRN"].tolist() == new["MRN"].tolist()
    assert rows["site_coder"].isna().all() and TEXT not in rows
    titles, names = (
        study.titles.query("task == 'site'").set_index("label")["title"],
        ["site", "site_runner_up", "site_third"],
    )
    assert rows[names].to_numpy().tolist() == [list(row.nlargest(3).index) for _, row in found.iterrows()]
    for name in names:
        assert rows[f"{name}_title"].tolist() == rows[name].map(titles).tolist()
    assert (rows[[f"{name}_confidence" for name in names]].sum(axis=1) <= 1 + 1e-5).all()
    assert (rows["site_runner_up_confidence"] >= rows["site_third_confidence"]).all()

    book = openpyxl.load_workbook(path)
    offered = {}
    for choice in book["coded"].data_validations.dataValidation:
        [cells], (sheet, place) = choice.sqref.ranges, choice.formula1.split("!")
        assert (cells.min_row, cells.max_row) == (2, len(new) + 1)
        assert book["coded"].cell(2, cells.min_col).number_format == "@"
        offered[book["coded"].cell(1, cells.min_col).value] = [cell.value for (cell,) in book[sheet][place]]
    assert offered == {
        f"{t}_coder": sorted(study.titles.query("task == @t")["label"]) for t in ("site", "grade")
    }


def test_the_second_sheet_records_how_the_batch_was_coded(month, model):
    path = month(target={"site": 0.8, "grade": 0.99})
    about = pd.read_excel(path, sheet_name=1).set_index("item")["value"]
    assert about[["Model", "site: target", "grade: cut-off"]].tolist() == [model.id, 0.8, "always by hand"]
    assert float(about["site: cut-off"]) == pytest.approx(model.cutoff("site", target=0.8), abs=1e-6)
    assert pd.Timestamp(about["Coded on"]) <= pd.Timestamp.now()
    assert "synthetic" in about["Warning"] and "patient text" not in about["Confidential"]


@pytest.mark.parametrize("suffix", ["xlsx", "csv", "parquet"])
def test_a_synthetic_model_says_so_in_every_row_of_every_format(month, suffix):
    path = month(f"coded.{suffix}")
    rows = getattr(pd, f"read_{suffix.replace('xlsx', 'excel')}")(path)
    assert rows["notice"].str.contains("synthetic").all()
    assert "synthetic" in nb.audit(path).summary[0]


def test_text_and_evidence_come_only_on_request_and_a_long_report_is_cut_openly(month, new, model):
    texts = [new["Report"][0], "=1+1", new["Report"][1] * 200, None]
    path = month(source=new.head(4).assign(Report=texts), include_text=True)
    rows = pd.read_excel(path)
    assert rows[TEXT][:2].tolist() == texts[:2]
    assert rows[TEXT][2].endswith("does not fit in a cell.]")
    phrases = rows["site_evidence"][0].split(" | ")
    assert all(phrase in " ".join(texts[0].split()) for phrase in phrases)
    assert model.explain(texts[0], task="site").table.nlargest(1, "weight")["word"].item() in phrases[0]
    assert "patient text" in pd.read_excel(path, sheet_name="about")["value"][0]


def test_the_queue_is_coloured_and_long_text_wraps(month, new):
    sheet = openpyxl.load_workbook(month(source=new[:3], include_text=True))["coded"]
    cells = {name.value: cell for name, cell in zip(sheet[1], sheet[2], strict=True)}
    assert all(cells[name].alignment.wrap_text for name in (TEXT, "site_evidence", "grade_evidence"))
    rules = {str(each.sqref): each.rules[0].formula[0] for each in sheet.conditional_formatting}
    assert rules["A2:N4"] == "$M2" and rules["E2:E4"].startswith("OR($D2,$N2,")
    names = [sheet[f"{letter}1"].value for letter in "MDEN"]
    assert names == ["needs_review", "site_needs_review", "site_coder", "audit_sample"]


def test_an_earlier_output_is_kept_whatever_was_done_to_it(month, open_desk, new, tmp_path):
    path = month(audit_share=1)
    open_desk(path, new).take("C34")
    book = openpyxl.load_workbook(path)
    book.create_sheet("my notes")
    book.save(path)
    worked = path.read_bytes()
    month(overwrite=True)
    [earlier] = tmp_path.glob("replaced-*")
    assert earlier.read_bytes() == worked
    assert [read_coded(each).rows[0].label("site") for each in (earlier, path)] == ["C34", None]


def test_a_file_of_unknown_make_is_kept_too(month, tmp_path):
    (tmp_path / "coded.csv").write_text("id,Site\n1,corrected\n", encoding="utf-8")
    month("coded.csv", overwrite=True)
    assert [copy.read_text(encoding="utf-8") for copy in tmp_path.glob("replaced-*")] == [
        "id,Site\n1,corrected\n"
    ]


def test_titles_from_a_table_keep_the_model_s_spelling_and_add_its_other_codes(tmp_path):
    (tmp_path / "titles.csv").write_text(
        "Task,Label,Title\nsite,c34,Lung\nSite,C73,Thyroid\nother,C50,No\n", encoding="utf-8"
    )
    titles = read_titles(tmp_path / "titles.csv", {"Site": ["C34", "C50"], "Grade": ["1"]})
    assert titles == {"Site": {"C34": "Lung", "C50": "", "C73": "Thyroid"}, "Grade": {"1": ""}}
    with pytest.raises(nb.InputError, match=r"primarySite\.csv is not in the folder"):
        read_titles(tmp_path, {"Site": ["C34"]})


def test_icd_o_3_titles_are_matched_to_each_field_by_its_codes(real_data):
    labels = {
        "a": "C34",
        "b": "C34.1",
        "c": "C341",
        "d": "8140",
        "e": "8140/2",
        "Behaviour": "3",
        "grade": "3",
    }
    titles = read_titles(real_data / "codes", {task: [label] for task, label in labels.items()})
    assert [titles[task][label] for task, label in labels.items()] == [
        *("Lung", "Upper lobe, lung", "Upper lobe, lung", "Adenocarcinoma, NOS"),
        *("Adenocarcinoma in situ, NOS", "Malignant Primary", ""),
    ]
