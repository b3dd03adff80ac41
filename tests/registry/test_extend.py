import json
import shutil

import pandas as pd
import pytest

import nbhelpers as nb


@pytest.fixture
def checked(month, new, type_in):
    """A function that gives a workbook in which the first ten sites were entered."""

    def make(source=new, name="coded.xlsx", **options):
        truth = source["true site"].tolist()
        path = month(name, source, **options)
        return type_in(path, lambda row: {"site_coder": truth[row["row"] - 1]} if row["row"] <= 10 else None)

    return make


@pytest.mark.parametrize("holds_text", [True, False])
def test_entries_join_train_marked_and_the_rest_stays(study, new, checked, tmp_path, holds_text):
    path = checked(include_text=True, keep="MRN") if holds_text else checked()
    later = study.extend(tmp_path / "later", path, patient="MRN", reports=None if holds_text else new[::-1])
    old, added = later.documents[:400], later.documents[400:]
    pd.testing.assert_frame_equal(old, study.documents)
    expected = new[:10][["Accession", "MRN", "Report", "true site"]].assign(split="train")
    assert (
        added[["id", "patient", "text", "site", "split"]].to_numpy().tolist() == expected.to_numpy().tolist()
    )
    assert added[["grade", "findings"]].isna().all(axis=None)  # the model's answers are no labels
    assert later.data.checked.tolist() == [False] * 400 + [True] * 10
    assert later.synthetic and later.titles.equals(study.titles)
    with pytest.raises(nb.InputError, match="no entry that is new"):
        later.extend(tmp_path / "twice", path, patient="MRN", reports=new)


def test_nothing_of_val_or_test_reaches_train(study, new, table, checked, tmp_path):
    source = new.copy()
    source.loc[0, "MRN"], source.loc[1, "Report"], source.loc[2, "Accession"] = table.loc[
        0, ["patient", "text", "id"]
    ]
    later = study.extend(tmp_path / "later", checked(source), patient="MRN", reports=source)
    assert later.documents["id"][400:].tolist() == new["Accession"][3:10].tolist()
    assert sum(count for note, count in later.notes.items() if "val or test" in note) == 3


def test_reports_without_ids_do_not_collide_from_month_to_month(study, new, checked, tmp_path):
    for number, source in enumerate([new[:10], new[10:20]]):
        path = checked(source, f"{number}.xlsx", id=None)
        study = study.extend(tmp_path / str(number), path, patient="MRN", reports=source)
    assert study.data.checked.sum() == 20 and study.documents["id"].is_unique


def test_a_rechecked_train_report_gets_its_new_label_in_place(study, month, type_in, tmp_path):
    source = study.documents.query("split == 'train'").head(2)[["id", "text"]]
    path = month(source=source, text="text", id="id", include_text=True)
    other = min(set(study.documents["site"].dropna()) - {study.documents["site"][source.index[0]]})
    type_in(path, lambda row: {"site_coder": other if row["row"] == 1 else f"{row['site']}.9"})
    later = study.extend(tmp_path / "later", path)
    changed = later.documents["site"].compare(study.documents["site"])
    assert changed["self"].to_dict() == {source.index[0]: other}
    assert later.data.checked.nonzero()[0].tolist() == [source.index[0]]


def test_what_is_missing_is_asked_for(study, new, checked, tmp_path):
    path = checked()
    for message, options in {
        "holds no text": {"patient": "MRN"},
        "Name the column of patients": {"reports": new},
        "another text": {"patient": "MRN", "reports": new.assign(Report="other")},
        "names no patient": {"patient": "MRN", "reports": new.assign(MRN=None)},
    }.items():
        with pytest.raises(nb.InputError, match=message):
            study.extend(tmp_path / "later", path, **options)
    assert not (tmp_path / "later").exists()


def test_a_folder_of_documents_with_its_table_goes_all_the_way(study, model, new, type_in, tmp_path):
    folder, table = tmp_path / "reports", new[:4][["Accession", "MRN"]]
    folder.mkdir()
    for name, text in new[:3][["Accession", "Report"]].to_numpy():
        (folder / f"{name}.txt").write_text(text, encoding="utf-8")
    (folder / f"{new['Accession'][3]}.docx").write_bytes(b"damaged")
    coded = nb.code_file(
        model, folder, output=tmp_path / "coded.xlsx", id="Accession", table=table, keep="MRN"
    )
    rows = pd.read_excel(coded.path)
    assert rows["MRN"].tolist() == table["MRN"].tolist()
    assert "damaged" in rows["review_reason"][3] and rows["site_needs_review"][3]
    type_in(coded.path, lambda row: {"site_coder": "C34"})
    later = study.extend(tmp_path / "later", coded.path, patient="MRN", reports=folder, table=table)
    assert later.documents[400:][["id", "patient"]].to_numpy().tolist() == table[:3].to_numpy().tolist()


def test_the_guard_sees_through_lost_zeros_line_breaks_and_a_csv_s_apostrophe(
    model, study, new, type_in, tmp_path
):
    documents = study.documents[["id", "patient", "text", "site", "split"]]
    numbers = pd.Series(pd.factorize(documents["patient"])[0])
    documents["patient"] = numbers.map(lambda number: f"{number:06}" if number % 2 else f"-{number}")
    options = {"text": "text", "id": "id", "patient": "patient", "labels": "site", "split": "split"}
    padded = nb.Study.create(tmp_path / "padded", nb.load_corpus(documents, **options), preset="smoke")
    test = documents.query("split == 'test'")
    source = new.assign(MRN=[*test["patient"].str.lstrip("0")[:30], *new["MRN"][30:]])
    source.loc[30, "Report"] = test["text"].iloc[-1].replace(" ", "\r\n", 3)
    columns = {"text": "Report", "id": "Accession", "keep": "MRN", "tasks": "site", "include_text": True}
    path = nb.code_file(model, source, output=tmp_path / "coded.csv", **columns).path
    pd.read_csv(path, dtype=str).assign(site_coder="C34").to_csv(path, index=False)
    later = padded.extend(tmp_path / "later", path, patient="MRN")
    assert later.documents["id"][400:].tolist() == new["Accession"][31:].tolist()


def test_a_study_without_ids_takes_new_reports_that_are_numbered_as_its_own(study, new, checked, tmp_path):
    corpus = nb.load_corpus(study.documents[["text", "site"]][:30], text="text", labels="site")
    numbered = nb.Study.create(tmp_path / "numbered", corpus, preset="smoke")
    assert (numbered.documents["split"][:10] != "train").any()
    path = checked(new[:10].assign(Accession=range(1, 11)), include_text=True)
    later = numbered.extend(tmp_path / "later", path)
    assert later.documents["text"][30:].tolist() == new["Report"][:10].tolist()
    with pytest.raises(nb.InputError, match="no entry that is new"):
        later.extend(tmp_path / "twice", path)


def test_a_sorted_workbook_gives_each_text_its_own_label(study, new, checked, sort_visible, tmp_path):
    path = sort_visible(checked(new[:12], include_text=True, keep="MRN"))
    added = study.extend(tmp_path / "later", path, patient="MRN").documents[400:].sort_values("id")
    expected = new[:10][["Accession", "MRN", "Report", "true site"]]
    assert added[["id", "patient", "text", "site"]].to_numpy().tolist() == expected.to_numpy().tolist()


def test_a_text_that_the_workbook_cut_is_learnt_only_from_the_reports(study, new, checked, tmp_path):
    source = new[:2].assign(Report=[new["Report"][0], " ".join([new["Report"][1]] * 200)])
    path = checked(source, include_text=True, keep="MRN", tasks="site")
    cut = study.extend(tmp_path / "cut", path, patient="MRN")
    assert len(cut.documents) == 401 and any("whole text" in note for note in cut.notes)
    whole = study.extend(tmp_path / "whole", path, patient="MRN", reports=source)
    assert whole.documents["text"][400:].tolist() == source["Report"].tolist()


def test_conflicts_and_unconfirmed_codes_are_left_out_and_located(
    study, new, month, type_in, open_desk, tmp_path, capsys
):
    path = month(source=new[:6], tasks="site", audit_share=1)
    desk = open_desk(path, new)
    for typed in "C50", "C99", "#1":
        desk.take(typed)
    type_in(path, lambda row: {"site_coder": ["C34", None, "C348X", "?", "ask later", "L"][row["row"] - 1]})
    later = study.extend(tmp_path / "later", path, patient="MRN", reports=new)
    assert later.documents["site"][400:].tolist() == ["C99"]
    printed = capsys.readouterr().out
    assert "workbook: row 2 (site) of" in printed
    assert "new one): row 4 (site), 5 (site), 6 (site), 7 (site) of" in printed


def test_an_entry_that_another_coder_s_copy_disputes_is_left_out(study, new, month, type_in, tmp_path):
    path = month(source=new[:3], tasks="site", audit_share=1)
    copy = shutil.copy(path, tmp_path / "colleague.xlsx")
    next_month = month("next.xlsx", source=new[:3], tasks="site", audit_share=1)
    (tmp_path / "~$coded.xlsx").write_text("Excel's lock", encoding="utf-8")
    for file, codes in (path, ["C34"] * 3), (copy, ["C50", "C34", None]), (next_month, ["C18"] * 3):
        type_in(file, lambda row, codes=codes: {"site_coder": codes[row["row"] - 1]})
    later = study.extend(tmp_path / "later", path, patient="MRN", reports=new)
    assert later.documents["id"][400:].tolist() == new["Accession"][1:3].tolist()


def test_the_study_s_own_preset_targets_and_tasks_are_handed_on(study, new, checked, edit_json, tmp_path):
    folder = shutil.copytree(study.path, tmp_path / "old")
    edit_json(folder / "study.json", lambda record: record["preset_values"]["all"].update(max_terms=123))
    choice = {"tasks": ["site"], "target": 0.9}
    (folder / "choice.json").write_text(json.dumps(choice | {"run": "keywords-1"}), encoding="utf-8")
    later = nb.Study.open(folder).extend(tmp_path / "later", checked(), patient="MRN", reports=new)
    assert later.settings("tfidf")["max_terms"] == 123
    assert json.loads((later.path / "choice.json").read_text(encoding="utf-8")) == choice


def test_a_job_that_was_killed_leaves_no_marks_to_the_next_study(study, new, checked, tmp_path):
    later = study.extend(tmp_path / "later", checked(), patient="MRN", reports=new)
    (later.path / "study.json").unlink()
    other = nb.Study.create(later.path, nb.load_corpus("synthetic", documents=60), preset="smoke")
    assert other.data.checked.tolist() == [False] * 60
