from collections import Counter
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import nbhelpers as nb
from nbhelpers.analysis.intervals import exact_interval
from nbhelpers.registry.audit import Outcome, running_low, verdicts
from nbhelpers.registry.entries import UNKNOWN, read_coded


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


def test_entries_that_are_no_known_code_are_located_and_count_as_errors(month, type_in):
    path = month(audit_share=1)
    rows = fair(path).head(3)
    typed = dict(
        zip(rows["id"], [f"{rows['site'].iloc[0]}.9", "C99", pd.Timestamp("8140-03-01")], strict=True)
    )
    audit = nb.audit(type_in(path, lambda row: {"site_coder": typed.get(row["id"])}))
    problems = audit.problems.drop_duplicates("row").sort_values("row")
    assert problems["row"].tolist() == list(rows.index + 2)
    assert problems["entry"].tolist()[:2] == list(typed.values())[:2]
    assert audit.fields.loc["site", ["checked", "accuracy"]].tolist() == [3, 0]
    assert f"column site_coder: {UNKNOWN}. 3 in all, at row {rows.index[0] + 2}," in repr(audit)
    assert "C99" not in repr(audit)


@pytest.mark.parametrize("suffix", ["xlsx", "csv"])
def test_misnamed_columns_are_named(month, tmp_path, suffix):
    rows = pd.read_excel(month(keep="MRN")).rename(columns={"site_coder": "Site coded"})
    path = tmp_path / f"saved.{suffix}"
    getattr(
        rows.assign(grade_codr="G1", Notes="x", Site_comment="x"), f"to_{suffix.replace('xlsx', 'excel')}"
    )(path, index=False)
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
    assert nb.audit([good, good]).fields.equals(nb.audit(good).fields)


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


@pytest.mark.slow
def test_a_sort_that_leaves_the_record_behind_changes_nothing(month, type_in, sort_visible, libreoffice):
    path = type_in(month(audit_share=0.6, include_text=True), agreeing)
    type_in(path, lambda row: {"site_coder": "C99"} if row["row"] % 5 == 0 else None)
    before = nb.audit(path)
    after = nb.audit(libreoffice(sort_visible(path)))
    assert 0 < before.fields.loc["site", "accuracy"] < 1
    pd.testing.assert_frame_equal(after.fields, before.fields)
    assert sorted(43 - after.problems["row"]) == before.problems["row"].tolist()


@pytest.mark.parametrize("left_behind", ["id", "text (patient text)"])
def test_rows_that_a_sort_tore_apart_are_named_and_not_counted(
    month, new, type_in, sort_visible, left_behind
):
    path = type_in(month(source=new[:10], audit_share=1, include_text=True), agreeing)
    audit = nb.audit(sort_visible(path, but=[left_behind]))
    assert audit.fields["checked"].sum() == 0 and audit.problems["row"].tolist() == list(range(2, 12))


def test_blank_and_misplaced_entries_cannot_make_a_target_met(month, type_in):
    path = type_in(month(audit_share=1, target=0.8, tasks="site"), lambda row: {"site_coder": row["site"]})
    assert nb.audit(path).fields.loc["site", "verdict"] == "met"
    for change in ({"id": "another"}, {"site_coder": None}):
        type_in(path, lambda row, change=change: change if row["row"] % 4 == 0 else None)
        site = nb.audit(path).fields.loc["site"]
        assert site["low"] > 0.8 and site["verdict"] == "cannot be told"


def test_deleting_the_model_s_errors_cannot_make_a_target_met(month, type_in, tmp_path):
    path = type_in(month(audit_share=1, target=0.8, tasks="site"), lambda row: {"site_coder": row["site"]})
    rows = pd.read_excel(path)
    rows[10:].to_excel(tmp_path / "kept.xlsx")
    rows[:10].to_excel(tmp_path / "rest.xlsx")
    audit = nb.audit(tmp_path / "kept.xlsx")
    assert audit.fields.loc["site", "verdict"] == "cannot be told" and "were deleted" in repr(audit)
    divided = nb.audit(tmp_path / "kept.xlsx", tmp_path / "rest.xlsx")
    assert divided.problems.empty and divided.fields.equals(nb.audit(path).fields)


def test_a_hospital_that_falls_short_fails_the_audit(month, new, type_in):
    source = new.assign(Hospital=["South"] * 7 + ["North"] * 33)
    path = month(source=source, audit_share=1, target=0.5, facility="Hospital", tasks="site")
    audit = nb.audit(type_in(path, lambda row: {"site_coder": "C99" if row["row"] <= 7 else row["site"]}))
    assert audit.fields.loc["site", "verdict"] == "met" and audit.failed
    assert "FALLS SHORT" in next(line for line in audit.summary if line.startswith("Hospital South"))


@pytest.mark.parametrize("id", ["Accession", None])
def test_a_report_in_two_months_counts_once_and_as_an_error_if_either_says_so(month, new, type_in, id):
    options = {"audit_share": 1, "target": 0.5, "id": id}
    first = type_in(month("1.xlsx", new[:20], **options), agreeing)
    spaced = new[10:].assign(Report=new["Report"].str.replace(" ", "  ", n=1))
    second = type_in(month("2.xlsx", spaced, **options), agreeing)
    type_in(second, lambda row: {"site_coder": row["site_runner_up"]} if row["row"] == 1 else None)
    audit = nb.audit(first, second)
    site = audit.fields.loc["site"]
    assert site["reports"] == 40 and round(site["checked"] * (1 - site["accuracy"])) == 1
    assert audit.problems[["file", "row"]].to_numpy().tolist() == [["2.xlsx", 2]]
    assert site["low"] == running_low(site["checked"] - 1, site["checked"])


def test_reports_that_are_numbered_anew_each_month_all_count(month, new):
    parts = [part.assign(Accession=range(1, 21)) for part in (new[:20], new[20:])]
    audit = nb.audit([month(f"{number}.xlsx", part) for number, part in enumerate(parts)])
    assert audit.fields.loc["site", "reports"] == 40


@pytest.mark.parametrize(("target", "monthly"), [(0.9, 40), (0.97, 150)])
def test_looking_every_month_shows_a_false_met_no_more_often_than_promised(target, monthly):
    totals = monthly * np.arange(1, 13)
    errors = np.random.default_rng(0).binomial(monthly, 1 - target, (20_000, 12)).cumsum(1)

    def ever_met(low):
        allowed = [
            sum(low(total - wrong, total) >= target for wrong in range(60) if wrong < total)
            for total in totals
        ]
        return (errors < allowed).any(1).mean()

    assert ever_met(running_low) < 0.025 < 0.06 < ever_met(lambda *counts: exact_interval(*counts)[0])


def test_looking_every_month_shows_a_false_falls_short_no_more_often_than_promised():
    def ever_short(accuracy, pooled):
        @cache
        def is_short(right, total):
            counts = {True: right, False: total - right}
            outcomes = Counter({Outcome(True, True, False, 0.97, each): n for each, n in counts.items()})
            return (
                verdicts({("site",): outcomes}, ["task"], Counter(), pooled)["verdict"].item()
                == "falls short"
            )

        years = np.random.default_rng(0).binomial(100, accuracy, (500, 12)).cumsum(axis=1)
        return np.mean([any(is_short(right, 100 * n) for n, right in enumerate(year, 1)) for year in years])

    assert ever_short(0.97, pooled=True) < 0.025 < 0.05 < ever_short(0.97, pooled=False)
    assert ever_short(0.93, pooled=True) > 0.95


def test_the_running_bound_lies_under_the_exact_one_at_any_size():
    for right, total in [(0, 5), (1, 1), (1, 50_000), (97, 100), (970_000, 10**6), (10**6, 10**6)]:
        assert 0 <= running_low(right, total) <= exact_interval(right, total)[0]


def test_reports_that_the_model_was_trained_on_are_not_judged(month, study, type_in):
    source = study.documents.query("split == 'train'").head(40)
    audit = nb.audit(type_in(month(source=source, text="text", id="id", audit_share=1), agreeing))
    assert audit.fields["checked"].sum() == 0 and "count towards no verdict: 40." in repr(audit)


def test_an_error_in_a_column_that_the_audit_does_not_use_is_no_matter(month, type_in):
    path = type_in(month(audit_share=1, keep="MRN"), agreeing)
    before = nb.audit(path).fields
    type_in(
        path, lambda row: dict.fromkeys(["MRN", "site_title", "site_third"], "#N/A") | {"needs_review": "=1"}
    )
    assert nb.audit(path).fields.equals(before)


def test_a_csv_that_lost_its_zeros_is_read_as_it_was_meant(reports, tmp_path):
    table = pd.concat([reports()] * 2, ignore_index=True)
    table["site"] = table["site"].map({"breast": "0040", "colon": "250.10", "liver": "-5"}).fillna("+")
    table = table.assign(
        id=[f"{number:06}" for number in table.index], text=table["text"] + " " + table.index.astype(str)
    )
    corpus = nb.load_corpus(table[:30], text="text", id="id", labels="site", split="fold")
    model = nb.load_model(nb.Study.create(tmp_path / "study", corpus, preset="smoke").train("keywords").path)
    path = nb.code_file(model, table[30:], output=tmp_path / "coded.csv", id="id", audit_share=1).path
    rows = pd.read_csv(path, dtype=str)
    rows["site_coder"] = rows["site"]
    rows[["id", "site", "site_coder"]] = rows[["id", "site", "site_coder"]].replace(
        {"^0+": "", r"\.10$": ".1"}, regex=True
    )
    rows.loc[0, "site_coder"] = "C99"  # a CSV has no list of codes by which to call it unknown
    rows.to_csv(path, index=False)
    coded = read_coded(path)
    assert not coded.problems and set(coded.codes["site"]) == {"0040", "250.10", "-5", "+"}
    assert all(row.label("site") == row.promises["site"].answer for row in coded.rows[1:])
