import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.coding import desk as module
from nbhelpers.coding.desk import Desk, marked


@pytest.fixture
def open_desk():
    desks = []

    def start(path, reports=None):
        desks.append(Desk(path, reports, None))
        empty = repr(desks[-1].box)
        desks[-1].start()
        assert desks[-1].queue[0][0].record["id"] not in empty  # what the notebook would save
        return desks[-1]

    yield start
    for each in desks:
        each.saver.shutdown()


def press(desk, words):
    next(button for button in desk.actions.children if button.description == words).click()


def test_skip_back_and_a_late_second_click(month, new, open_desk):
    path = month(source=new[:3], tasks="site", target=0.99, audit_share=0)
    desk = open_desk(path, new)
    press(desk, "Skip")
    second = desk.candidates.children[1]
    second.click()
    assert second.comm is None  # closed, so the browser can send it nothing more
    press(desk, "Back")
    assert "Entered" in desk.heading.value and "2 answers left" in desk.count.value
    desk.candidates.children[2].click()
    desk.saver.shutdown()
    rows = pd.read_excel(path)
    assert rows["site_coder"].dropna().to_dict() == {1: rows["site_third"][1]}


def test_an_unknown_code_needs_a_second_press_and_sets_are_picked_one_by_one(month, new, open_desk):
    desk = open_desk(month(source=new[:2], tasks="findings", audit_share=1), new)
    first, second = (code for _, code in desk.found.options[:2])
    desk.found.value = second
    desk.found.value = first
    press(desk, "Enter code")
    desk.entry.value = "other"
    press(desk, "Enter code")
    assert "no known code" in desk.message.value and "1 answers left" in desk.count.value
    press(desk, "Enter code")
    assert [row.entries["findings"] for row in desk.coded.rows] == [[first, second], ["other"]]


def test_entries_survive_a_workbook_that_cannot_be_written(month, new, type_in, open_desk, monkeypatch):
    def refuse(path):
        raise PermissionError

    path = month(tasks="site", audit_share=1, target=0.5)
    with monkeypatch.context() as patch:
        patch.setattr(module, "settle", refuse)
        desk = open_desk(path, new)
        for _ in range(3):
            desk.decide("C50")
        desk.saver.shutdown()
    assert "could not be written" in desk.saved.value and nb.audit(path).fields.loc["site", "checked"]
    type_in(path, lambda row: {"site_coder": "C34"} if row["row"] == 4 else None)  # a colleague, in Excel
    desk = open_desk(path, new)
    assert desk.place == 4
    desk.saver.shutdown()
    assert pd.read_excel(path)["site_coder"].dropna().tolist() == ["C50", "C50", "C50", "C34"]


def test_marked_text_stays_text():
    page = marked("a <b> (c\n d) e", "<b> | (c d)")
    assert page.count("<mark") == 2 and "<b>" not in page and "(c\n d)</mark>" in page
    assert marked("<i>", "") == "&lt;i&gt;"
