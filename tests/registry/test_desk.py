import os
import random
import re
import shutil
import stat

import openpyxl
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.registry import desk as module
from nbhelpers.registry import journal
from nbhelpers.registry.desk import marked
from nbhelpers.registry.entries import read_coded


def labels(path, task="site"):
    return [row.label(task) for row in read_coded(path).rows]


def on_show(desk):
    return re.search(r"of report (\w+)", desk.heading.value)[1]


@pytest.fixture
def audited(month, new):
    """A workbook of four reports with one task, all in the audit sample."""
    return month(source=new[:4], tasks="site", audit_share=1, target=0.5, include_text=True, keep="MRN")


def test_skip_back_and_a_double_click(month, new, open_desk, monkeypatch):
    path = month(source=new[:3], tasks="site", target=0.99, audit_share=0)
    before, desk = path.read_bytes(), open_desk(path, new)
    monkeypatch.setattr(module, "DOUBLE_CLICK_SECONDS", 1e9)
    monkeypatch.setattr(desk, "_decided_at", -1e9)
    desk.take(">")
    for _ in range(2):
        desk.choices.children[1].click()
    assert f"Saved site of report {new['Accession'][1]}" in desk.message.value
    desk.take("<")
    assert "Entered" in desk.heading.value and "2 answers left" in desk.count.value
    desk.take("#3")
    assert labels(path) == [None, pd.read_excel(path)["site_third"][1], None]
    assert path.read_bytes() == before


def test_only_enter_decides_and_an_unknown_code_must_be_confirmed(month, new, study, open_desk):
    path = month(source=new[:3], tasks="site", audit_share=1, titles=study.titles)
    desk = open_desk(path, new)
    desk.entry.value = "c50"  # the coder left the box
    assert desk.entry.value == "c50" and labels(path)[0] is None
    desk.sent.value += "c50\n"
    desk.sent.value += "LUN\n\n#1\nC99\n"  # typed while the kernel was busy
    assert "Confirm as a new code" in desk.choices.children[0].description and labels(path) == [
        "C50",
        "C34",
        None,
    ]
    desk.sent.value += "#2\n"
    assert "no button #2" in desk.message.value and len(desk.offered) == 1 and labels(path)[2] is None
    desk.take("#1")
    assert labels(path)[2] == "C99" and "end of the queue" in desk.heading.value


def test_the_end_of_the_queue_shows_the_audit_with_this_desk_s_entries(audited, open_desk):
    desk = open_desk(audited)
    assert "no journal beside it" in repr(nb.audit(audited))
    for _ in range(4):
        desk.decide("C99")
    assert "site: 4 of 4 passed without review. In the sample, 0 of 4 were right" in desk.report.value
    assert "no journal" not in desk.report.value


def test_an_unknown_entry_returns_to_the_queue_until_it_is_replaced_or_confirmed(audited, open_desk, type_in):
    type_in(audited, lambda row: {"site_coder": {1: "?", 2: "C99"}.get(row["row"], row["site"])})
    desk = open_desk(audited)
    assert "2 answers left" in desk.count.value and len(nb.audit(audited).problems) == 2
    desk.take("C34")
    assert desk.offered == ["C99"]
    desk.take("#1")
    assert desk.place is None and labels(audited)[:2] == ["C34", "C99"] and nb.audit(audited).problems.empty


def test_journals_are_joined_whatever_the_systems_leave_beside_them(audited, open_desk):
    desk = open_desk(audited)
    desk.take("C34")
    [own] = audited.parent.glob("*.journal")
    synced = own.read_bytes()
    own.with_name(f"._{own.name}").write_bytes(b"\0\5\26\7\n")
    desk.take("C50")
    own.rename(own.with_name(f"{own.stem} (conflicted copy).journal"))
    own.write_bytes(synced)
    desk.take("C18")
    assert labels(audited) == ["C34", "C50", "C18", None]
    assert len(read_coded(audited).rows[0].entries("site")) == 1


def test_desks_at_a_workbook_and_at_a_link_to_it_share_the_work(audited, open_desk, needs_links):
    (link := audited.parent / "mine" / "link.xlsx").parent.mkdir()
    link.symlink_to(audited)
    for desk, code in (open_desk(link), "C34"), (open_desk(audited, coder="B"), "C50"):
        desk.take(code)
    assert labels(audited) == labels(link) == ["C34", "C50", None, None]


def test_sets_are_picked_one_by_one_or_typed(month, new, open_desk):
    path = month(source=new[:3], tasks="findings", audit_share=1)
    desk = open_desk(path, new)
    first, second = (code for _, code in desk.found.options[:2])
    desk.found.value = second
    desk.found.value = first
    for typed in ["#1", f"{second}; {first}", "[]"]:
        desk.take(typed)
    assert labels(path, "findings") == [[first, second], [first, second], []]


def test_two_coders_never_meet_the_same_report(month, new, open_desk):
    path = month(source=new[:5], audit_share=1)
    desks, met = [open_desk(path, new, coder) for coder in "AB"], [set(), set()]
    for turn in [0, 1, 1, 1, 0, 1, 0, 1, 1, 0]:
        met[turn].add(on_show(desks[turn]))
        desks[turn].decide("C34")
    assert not met[0] & met[1] and all(desk.place is None for desk in desks)
    entries = [entry for row in read_coded(path).rows for entry in row.entries("site")]
    assert [entry.coder for entry in entries] == list("ABBAB")
    assert all(entry.blind and pd.Timestamp(entry.time).tz for entry in entries)


def test_copying_the_model_s_answer_after_seeing_it_does_not_count(audited, open_desk):
    desk, answer = open_desk(audited), pd.read_excel(audited)["site"][0]
    assert not desk.offered and "<mark" not in desk.report.value
    desk.decide("C99")
    assert f"the model had site: {answer}" in desk.message.value
    desk.take("<")
    desk.take(answer)
    audit = nb.audit(audited)
    assert audit.fields.loc["site", ["checked", "accuracy"]].tolist() == [1, 0]
    assert "after the model's answer was shown" in repr(audit) and labels(audited)[0] == answer


def test_entries_that_disagree_are_shown_until_someone_settles_them(audited, open_desk, type_in):
    desk, answer = open_desk(audited), pd.read_excel(audited)["site"][0]
    desk.take(answer)
    desk.close()
    type_in(audited, lambda row: {"site_coder": "C99"} if row["row"] == 1 else None)
    audit = nb.audit(audited)
    assert audit.problems["entry"].tolist() == [f"C99 (the workbook) or {answer} (A)"]
    assert audit.fields.loc["site", "accuracy"] == 0
    desk = open_desk(audited, coder="B")
    assert "DISAGREE" in desk.heading.value and desk.offered == ["C99", answer]
    desk.take("#2")
    audit = nb.audit(audited)
    assert audit.problems.empty and audit.fields.loc["site", "accuracy"] == 1


def test_a_decision_that_cannot_be_saved_is_said_so_and_the_report_stays(audited, open_desk, monkeypatch):
    def full(descriptor):
        os.ftruncate(descriptor, 20)
        raise OSError("No space left on device")

    desk = open_desk(audited)
    with monkeypatch.context() as patch:
        patch.setattr(journal.os, "fsync", full)
        desk.sent.value += "C34\n"
    assert "No space left" in desk.message.value and desk.place == 0 and labels(audited)[0] is None
    desk.sent.value += "C50\n"
    assert labels(audited)[0] == "C50"


def test_a_renamed_workbook_keeps_its_journal_and_a_deleted_row_s_entry_is_named(audited, open_desk):
    desk = open_desk(audited)
    desk.take("C34")
    desk.take("C50")
    path = audited.rename(audited.with_name("final.xlsx"))
    book = openpyxl.load_workbook(path)
    book["coded"].delete_rows(2)
    book.save(path)
    assert labels(path) == ["C50", None, None]
    assert nb.audit(path).problems["entry"].tolist() == ["C34 (A)", ""]  # and the gap in the sample


def test_a_copy_holds_everything_without_the_journal(audited, open_desk, type_in, sort_visible, tmp_path):
    desk, answer = open_desk(audited), pd.read_excel(audited)["site"][0]
    desk.decide("C99")
    for typed in ["<", answer, "C50"]:
        desk.take(typed)
    sort_visible(type_in(audited, lambda row: {"site_coder": "C34"} if row["row"] in (2, 3) else None))
    book = openpyxl.load_workbook(audited)
    book.create_sheet("my notes")["A1"] = "kept"
    book.save(audited)

    copy = nb.desk.save_copy(audited, tmp_path / "sent" / "copy.xlsx")
    sheets = pd.read_excel(copy, sheet_name=None)
    assert sheets["coded"]["site_coder"][1:].tolist() == [
        "C34",
        "CONFLICT: C34 (the workbook) or C50 (A)",
        answer,
    ]
    assert list(sheets["my notes"]) == ["kept"] and len(sheets["journal"]) == 5
    before, after = nb.audit(audited), nb.audit(copy)
    assert after.fields.equals(before.fields) and after.problems["entry"].equals(before.problems["entry"])
    assert labels(shutil.copy(copy, tmp_path / "beside the journal.xlsx")) == labels(audited)

    type_in(copy, lambda row: {"site_coder": "C34"} if row["row"] == 2 else None)
    assert labels(nb.desk.save_copy(copy, tmp_path / "again.xlsx")) == [None, "C34", "C34", answer]
    with pytest.raises(nb.InputError, match="exists"):
        nb.desk.save_copy(audited, audited, overwrite=True)
    nb.desk.save_copy(audited, copy, overwrite=True)
    assert len(list(copy.parent.glob("replaced-*"))) == 1


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX modes")
@pytest.mark.parametrize(
    ("umask", "workbook", "mode"), [(0o077, 0o660, 0o640), (0o022, 0o440, 0o640), (0o002, 0o600, 0o600)]
)
def test_whoever_reads_the_workbook_reads_the_journal(audited, open_desk, tmp_path, umask, workbook, mode):
    audited.chmod(workbook)
    usual = os.umask(umask)
    try:
        open_desk(audited).take("C34")
    finally:
        os.umask(usual)
    assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("*.journal")] == [mode]


def test_no_widget_holds_a_report_unless_show_text_asks(audited, monkeypatch):
    shown = []
    monkeypatch.setattr(module, "headless", lambda: False)
    monkeypatch.setattr(module, "show_widget", shown.append)
    nb.desk.show(audited)
    assert not shown
    for _ in range(2):  # running the cell again gives up the first desk's claim
        nb.desk.show(audited, show_text=True)
    [desk] = module._open_desks
    assert len(shown) == 2 and desk.place == 0
    module._open_desks.pop().close()


@pytest.mark.parametrize("seed", range(4))
def test_every_acknowledged_entry_is_read_back(month, new, open_desk, type_in, sort_visible, seed):
    """Each entry is a new code, so that it shows which stand, and where."""
    path, rng = month(source=new[:5], tasks="site", audit_share=1), random.Random(seed)
    desks = {coder: open_desk(path, new, coder) for coder in "AB"}
    cells, stands = {}, {}  # report -> code, and code -> report
    for step in range(40):
        code, coder = f"X{step:02}", rng.choice("AB")
        action, desk = rng.choice(["decide"] * 3 + ["back", "back", "type", "sort", "kill"]), desks[coder]
        if action == "decide" and desk.place is not None:
            report, seen = on_show(desk), re.findall(r"X\d\d", desk.heading.value)
            desk.decide(code)
            stands = {other: owner for other, owner in stands.items() if other not in seen} | {code: report}
        elif action in ("decide", "back"):
            desk.actions.children[0].click()
        elif action == "type":
            report = rng.choice(list(new["Accession"][:5]))
            type_in(path, lambda row, id=report, code=code: {"site_coder": code} if row["id"] == id else None)
            stands.pop(cells.get(report), None)
            cells[report], stands[code] = code, report
        elif action == "sort":
            sort_visible(path, lambda places: rng.sample(places, len(places)), rng.choice([["record"], []]))
        else:  # in the middle of a line
            desk.close()
            for file in path.parent.glob("*.journal"):
                if f'"coder": "{coder}"' in file.read_text(encoding="utf-8"):
                    file.write_bytes(file.read_bytes() + b'{"id": "unfini')
            desks[coder] = open_desk(path, new, coder)

    found = {entry.label: row.id for row in read_coded(path).rows for entry in row.entries("site")}
    assert found == stands != {}


def test_marked_text_stays_text():
    page = marked("a <b> (c\n d) e", "<b> | (c d)")
    assert page.count("<mark") == 2 and "<b>" not in page and "(c\n d)</mark>" in page
    assert marked("<i>", "") == "&lt;i&gt;"
