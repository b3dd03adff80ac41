"""Workbooks of earlier releases, each with entries in its cells.

Format 2 has others waiting beside it, and format 3 has two coders' in one journal.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.registry.desk import Desk
from nbhelpers.registry.entries import read_coded


@pytest.fixture(params=[2, 3])
def path(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name(f"workbook-{request.param}.zip"), tmp_path / "month")
    return tmp_path / "month" / "coded.xlsx"


@pytest.fixture
def expected(path):
    return json.loads(path.with_name("expected.json").read_text(encoding="utf-8"))


def entries(path):
    return {row.id: {task: row.label(task) for task in row.promises} for row in read_coded(path).rows}


def test_every_entry_is_learnt(path, expected, tmp_path):
    study = nb.Study.create(tmp_path / "study", nb.load_corpus("synthetic", documents=60), preset="smoke")
    added = study.extend(tmp_path / "later", path, patient="patient").documents[60:].set_index("id")
    assert added[["site", "findings"]].to_dict("index") == expected["entries"]


@pytest.mark.parametrize("path", [2], indirect=True)
def test_every_entry_counts_as_it_did_and_so_in_a_copy(path, expected, tmp_path):
    assert pd.read_excel(path)["site_coder"].isna().sum() == 6
    for each in path, nb.desk.save_copy(path, tmp_path / "copy.xlsx"):
        audit = nb.audit(each)
        assert entries(each) == expected["entries"] and audit.problems.empty
        for task, row in expected["audit"].items():
            assert audit.fields.loc[task].to_dict() == pytest.approx(row)


@pytest.mark.parametrize("path", [3], indirect=True)
def test_every_entry_counts_as_it_did_and_so_in_an_old_copy_and_a_new_one(path, expected, tmp_path):
    for each in path, path.parent / "sent" / "copy.xlsx", nb.desk.save_copy(path, tmp_path / "copy.xlsx"):
        audit = nb.audit(each)
        assert entries(each) == expected["entries"] and audit.problems.empty
        coders = {row.id: [e.coder for e in row.history["site"].values()] for row in read_coded(each).rows}
        assert coders == expected["coders"]
        for task, row in expected["audit"].items():
            assert audit.fields.loc[task].to_dict() == pytest.approx(row)


@pytest.mark.parametrize("path", [2], indirect=True)
def test_a_waiting_entry_can_be_changed_at_the_desk(path, expected):
    desk = Desk(path, None, None, "A")
    desk.advance()
    assert "0 answers left" in desk.count.value
    desk.visited.append(len(desk.queue) - 1)
    desk.take("<")
    desk.take("NEC")
    desk.close()
    expected["entries"]["NR00016"]["findings"] = ["NEC"]
    assert entries(path) == expected["entries"]


@pytest.mark.parametrize("path", [3], indirect=True)
def test_a_coder_can_go_back_and_change_an_entry_of_the_old_journal(path, expected):
    desk = Desk(path, None, None, "B")
    desk.advance()
    assert "0 answers left" in desk.count.value
    desk.take("<")
    desk.take("NEC")
    desk.close()
    expected["entries"]["NR00016"]["findings"] = ["NEC"]
    assert entries(path) == expected["entries"]
