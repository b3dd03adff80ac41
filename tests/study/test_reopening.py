from dataclasses import replace

import pandas as pd
import pytest

import nbhelpers as nb

TABLE = pd.DataFrame(
    {"Id": range(40), "Report": [f"left lung {n}" for n in range(40)], "Site": "C34", "Lab": ["A", "B"] * 20}
)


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


def test_a_tcga_study_from_before_facilities_reopens(tmp_path, edit_json):
    def as_format_1(record):
        del record["split_by"], record["facilities_kept"]
        record["format"] = 1

    nb.Study.create(tmp_path, replace(corpus(), name="tcga"))
    edit_json(tmp_path / "study.json", as_format_1)
    assert nb.Study.create(tmp_path, replace(corpus(facility="Lab"), name="tcga")).facilities is None


@pytest.mark.parametrize(
    ("table", "options", "said"),
    [
        (TABLE.assign(Id=range(3, 43))[:-1], {}, "(documents added: 2; documents removed: 3; "),
        (TABLE.assign(Report=["CANARY", *TABLE["Report"][1:]]), {}, "(texts changed: 1)"),
        (TABLE.assign(Site=["C34", None] * 20), {}, "(labels of Site changed: "),
        (TABLE.assign(MRN=range(100, 140)), {"patient": "MRN"}, "(patients changed: 40)"),
        (TABLE, {"labels": "Lab"}, "the tasks ['Site']; this one has ['Lab']"),
    ],
)
def test_another_corpus_is_told_apart(tmp_path, table, options, said):
    nb.Study.create(tmp_path, corpus())
    with pytest.raises(nb.InputError, match=r"another corpus.*own study_dir.*Study\.open") as error:
        nb.Study.create(tmp_path, corpus(table, **options))
    assert said in str(error.value) and "CANARY" not in str(error.value)


def test_lengths_can_forgo_the_hub(tmp_path, monkeypatch, tiny_encoder):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.delattr("nbhelpers.model.hub._fetch")
    study = nb.Study.create(tmp_path, corpus())
    with pytest.raises(nb.InputError, match="not on this machine"):
        study.lengths(download=False)
    assert set(study.lengths(encoder=tiny_encoder, download=False)) == {3, 4}
