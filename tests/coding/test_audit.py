import os
import shutil
import subprocess

import pandas as pd
import pytest
from scipy.stats import binomtest

import nbhelpers as nb


def agreeing(row):
    return {f"{task}_coder": row[task] for task in ("site", "grade")}


def fair(path, task="site"):
    """The rows on which a field is to be judged."""
    rows = pd.read_excel(path)
    return rows[rows["audit_sample"] & ~rows[f"{task}_needs_review"]]


def test_only_checked_answers_that_passed_and_were_drawn_count(month, type_in):
    path = month(audit_share=0.5, facility="Hospital")
    assert nb.audit(path).fields.loc["site", ["checked", "verdict"]].tolist() == [0, "unchecked"]
    drawn = fair(path)
    blank, wrong, *right = drawn["id"]
    type_in(
        path,
        lambda row: (
            {"site_coder": row["site"].lower() if row["id"] in right else row["site_runner_up"]}
            if row["id"] != blank
            else None
        ),
    )
    audit = nb.audit(path)
    count = len(right) + 1
    expected = [count, len(right) / count, *binomtest(len(right), count).proportion_ci(), 0.8]
    assert audit.fields.loc["site", "checked":"target"].tolist() == pytest.approx(expected)
    assert list(audit.fields.index) == ["site", "grade"] and not audit.failed and audit.problems.empty
    assert f"{len(right)} of {count} were right" in audit.summary[1]
    assert "Still unchecked in the sample: 1" in audit.summary[1]
    by_hospital = audit.hospitals.xs("site", level="task")
    assert by_hospital["checked"].to_dict() == drawn[1:]["facility"].value_counts().to_dict()
    assert by_hospital.query("accuracy < 1").index.tolist() == [drawn.set_index("id").loc[wrong, "facility"]]
    assert audit.reports["checked"] == 0  # grade is blank


def test_the_verdict_is_against_the_target_of_the_day(month, type_in):
    path = type_in(month(audit_share=1, target={"site": 0.5, "grade": 0.99}), agreeing)
    assert nb.audit(path).fields[["target", "verdict"]].to_numpy().tolist() == [
        [0.5, "met"],
        [0.99, "all by hand"],
    ]
    audit = nb.audit(type_in(path, lambda row: {"site_coder": row["site_runner_up"]}))
    assert audit.failed and "FALLS SHORT of the target of 50%" in repr(audit)


@pytest.mark.parametrize("report_cutoff", [None, 0.01])
def test_whole_reports_can_fail_only_where_they_were_promised(month, type_in, report_cutoff):
    path = type_in(month(audit_share=1, target=0.5, report_cutoff=report_cutoff), agreeing)
    type_in(path, lambda row: {["site_coder", "grade_coder"][row["row"] % 2]: "other"})
    audit = nb.audit(path)
    assert audit.reports["accuracy"] == 0 and "falls short" not in audit.fields["verdict"].tolist()
    assert audit.failed == bool(report_cutoff)


def test_an_answer_that_was_typed_over_is_judged_as_delivered(month, type_in):
    path = month(audit_share=1)
    audit = nb.audit(type_in(path, lambda row: dict.fromkeys(["site", "site_coder"], row["site_runner_up"])))
    assert audit.fields.loc["site", "accuracy"] == 0
    assert audit.problems["column"].tolist() == ["site"] * 40


def test_entries_that_are_no_known_code_are_located_and_new_ones_count_as_errors(month, type_in):
    path = month(audit_share=1)
    rows = fair(path).head(3)
    typed = dict(
        zip(rows["id"], [f"{rows['site'].iloc[0]}.9", "C99", pd.Timestamp("8140-03-01")], strict=True)
    )
    audit = nb.audit(type_in(path, lambda row: {"site_coder": typed.get(row["id"])}))
    assert audit.problems["row"].tolist() == list(rows.index + 2)
    assert audit.problems["entry"].tolist()[:2] == list(typed.values())[:2]
    assert audit.fields.loc["site", ["checked", "accuracy"]].tolist() == [1, 0]
    assert f"column site_coder: no known code. 1 in all, at row {rows.index[1] + 2}." in repr(audit)
    assert "C99" not in repr(audit)


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_misnamed_columns_are_named(month, tmp_path, suffix):
    rows = pd.read_excel(month(keep="MRN")).rename(columns={"site_coder": "Site coded"})
    path = tmp_path / f"saved.{suffix}"
    getattr(rows.assign(grade_codr="G1", Notes="x"), f"to_{suffix.replace('xlsx', 'excel')}")(
        path, index=False
    )
    assert nb.audit(path).problems["column"].tolist() == ["site_coder", "Site coded", "grade_codr"]


def test_sets_of_labels_are_compared_as_sets(month, type_in):
    path = month(tasks="findings", target=0.5, audit_share=1)
    type_in(path, lambda row: {"findings_coder": ",".join(row["findings"].split("; ")[::-1])})
    audit = nb.audit(path)
    assert audit.fields.loc["findings", "accuracy"] == 1 and audit.problems.empty


def test_months_add_up_and_one_bad_month_is_not_hidden(month, new, type_in):
    options = {"audit_share": 1, "target": 0.5, "id": None}
    good = type_in(month("january.xlsx", new[:28], **options), agreeing)
    bad = type_in(month("february.xlsx", new[28:], **options), lambda row: {"site_coder": "C99"})
    audit = nb.audit([good, bad])
    assert audit.months.xs("site", level="task")["accuracy"].to_dict() == {
        "january.xlsx": 1,
        "february.xlsx": 0,
    }
    assert audit.fields.loc["site", "checked"] == len(fair(good)) + len(fair(bad))
    assert audit.failed and audit.fields.loc["site", "verdict"] != "falls short"
    with pytest.raises(nb.InputError, match="would count twice"):
        nb.audit([good, good])


def test_other_files_are_refused(month, new, tmp_path):
    pd.read_excel(month()).drop(columns="record").to_excel(tmp_path / "bare.xlsx")
    new.to_csv(tmp_path / "new.csv")
    cases = {
        "hidden column": tmp_path / "bare.xlsx",
        "model_id": tmp_path / "new.csv",
        "path": new,
        "no file": [],
    }
    for message, source in cases.items():
        with pytest.raises(nb.InputError, match=message):
            nb.audit(source)


def test_a_workbook_that_was_sorted_and_then_saved_by_libreoffice_gives_the_same(month, type_in, tmp_path):
    if not shutil.which("soffice"):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("LibreOffice is not installed")
    path = type_in(month(audit_share=0.6, include_text=True), agreeing)
    type_in(path, lambda row: {"site_coder": "C99"} if row["row"] % 5 == 0 else None)
    before, rows = nb.audit(path), []
    type_in(type_in(path, rows.append), lambda _: rows.pop())
    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    command = ["soffice", profile, "--headless", "--convert-to", "xlsx", "--outdir", tmp_path / "saved", path]
    subprocess.run(command, check=True, capture_output=True)
    after = nb.audit(tmp_path / "saved" / path.name)
    assert 0 < before.fields.loc["site", "accuracy"] < 1
    pd.testing.assert_frame_equal(after.fields, before.fields)
    assert sorted(43 - after.problems["row"]) == before.problems["row"].tolist()
