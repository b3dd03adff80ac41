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
