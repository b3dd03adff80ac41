import json
from dataclasses import replace

import pandas as pd
import pytest

import nbhelpers as nb

TABLE = pd.DataFrame({"Id": range(40), "Report": "left lung", "Site": "C34", "Lab": ["A", "B"] * 20})


def corpus(table=TABLE, **options):
    return nb.load_corpus(table, **{"text": "Report", "labels": "Site", "id": "Id", **options})


def test_other_facilities_are_never_ignored(tmp_path):
    named, other = corpus(facility="Lab"), corpus(TABLE.assign(Lab="A"), facility="Lab")
    assert list(nb.Study.create(tmp_path / "with", named).facilities) == list(TABLE["Lab"])
    nb.Study.create(tmp_path / "with", corpus(TABLE[::-1], facility="Lab"))
    nb.Study.create(tmp_path / "without", corpus())
    for folder, given in ("with", other), ("with", corpus()), ("without", named):
        with pytest.raises(nb.InputError, match="facilit"):
            nb.Study.create(tmp_path / folder, given)


def test_a_tcga_study_from_before_facilities_reopens(tmp_path):
    nb.Study.create(tmp_path, replace(corpus(), name="tcga"))
    assert nb.Study.create(tmp_path, replace(corpus(facility="Lab"), name="tcga")).facilities is None


@pytest.mark.parametrize(
    ("table", "options", "said"),
    [
        (TABLE.assign(Id=range(3, 43))[:-1], {}, "these have 2 new, 3 missing"),
        (TABLE.assign(Report=["CANARY", *TABLE["Report"][1:]]), {}, "these have 1 with another text"),
        (TABLE.assign(Site=["C34", None] * 20), {}, "these have 20 with another label for 'Site'"),
        (TABLE.assign(MRN=range(100, 140)), {"patient": "MRN"}, "these have 40 with another patient"),
        (TABLE, {"labels": "Lab"}, "its tasks are 'Site' (single), not 'Lab' (single)"),
    ],
)
def test_another_corpus_is_told_apart(tmp_path, table, options, said):
    nb.Study.create(tmp_path, corpus())
    with pytest.raises(nb.InputError, match="another corpus") as error:
        nb.Study.create(tmp_path, corpus(table, **options))
    assert str(error.value).endswith(f"{said}. Give this one its own study_dir.")


def test_a_file_that_an_earlier_release_misread_says_so(tmp_path):
    misread = corpus()
    misread.documents.loc[0, "text"] = "NULL"
    nb.Study.create(tmp_path, misread)
    record = tmp_path / "study.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"format": 1}))
    with pytest.raises(nb.InputError, match=r"1 missing.*earlier release misread it.*Study.open"):
        nb.Study.create(tmp_path, corpus(TABLE.assign(Report=["NULL", *TABLE["Report"][1:]])))
    assert len(nb.Study.open(tmp_path).documents) == 40


def test_lengths_can_forgo_the_hub(tmp_path, monkeypatch, tiny_encoder):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delattr("nbhelpers.models.hub._fetch")
    study = nb.Study.create(tmp_path, corpus())
    with pytest.raises(nb.InputError, match="not on this machine"):
        study.lengths(download=False)
    assert set(study.lengths(encoder=tiny_encoder, download=False)) == {2}
