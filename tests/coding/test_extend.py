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
    assert later.material.checked.tolist() == [False] * 400 + [True] * 10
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
    assert study.material.checked.sum() == 20 and study.documents["id"].is_unique


def test_a_rechecked_train_report_gets_its_new_label_in_place(study, month, type_in, tmp_path):
    source = study.documents.query("split == 'train'").head(2)[["id", "text"]]
    path = month(source=source, text="text", id="id", include_text=True)
    type_in(path, lambda row: {"site_coder": "C99" if row["row"] == 1 else f"{row['site']}.9"})
    later = study.extend(tmp_path / "later", path)
    changed = later.documents["site"].compare(study.documents["site"])
    assert changed["self"].to_dict() == {source.index[0]: "C99"}
    assert not later.material.checked.any()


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
        (folder / f"{name}.txt").write_text(text)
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
