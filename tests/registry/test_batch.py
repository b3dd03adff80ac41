import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import nbhelpers as nb
from nbhelpers.registry import batch as coding

TARGET = 0.8
WHOLE = "(whole report)"


@pytest.fixture
def code(model, tmp_path):
    def code(source, **options):
        options = {"output": tmp_path / "coded.parquet", "id": "id", "target": TARGET, **options}
        coded = nb.code_file(model, source, overwrite=True, **options)
        return coded, pd.read_parquet(coded.path)

    return code


def test_the_rows_are_the_saved_predictions_under_the_stored_cutoffs(code, table, run, model):
    coded, rows = code(table, audit_share=0)
    saved = run.predictions()
    assert rows["id"].tolist() == table["id"].tolist()
    assert set(rows["model_id"]) == {model.id}
    doubted = np.array(model.doubts(*model.read(table["text"]))) != ""
    for task in model.tasks:
        passed = (saved[f"{task}_confidence"] >= (model.cutoff(task, target=TARGET) or np.inf)) & ~doubted
        assert list(map(list, rows[task])) == list(map(list, saved[task]))
        assert np.allclose(rows[f"{task}_confidence"], saved[f"{task}_confidence"], atol=1e-6)
        assert rows[f"{task}_needs_review"].tolist() == (~passed).tolist()
        assert [task in reason for reason in rows["review_reason"].fillna("")] == list(~passed & ~doubted)
        assert coded.fields.loc[task, "passed"] == passed.sum()
    flags = rows.filter(like="_needs_review")
    assert 0 < flags.mean(axis=None) < 1
    assert rows["needs_review"].tolist() == flags.any(axis=1).tolist()
    assert coded.needs_review == rows["needs_review"].sum() == sum(coded.reasons.values())


def test_the_runner_up_is_the_likeliest_label_left_out(code, table, model):
    _, rows = code(table)
    for task, probabilities in model.predict_proba(table["text"]).items():
        for number, answer in enumerate(rows[task]):
            assert rows.loc[number, f"{task}_runner_up"] == probabilities.loc[number].drop(answer).idxmax()


def test_labels_in_the_file_are_scored_whatever_their_case_and_blanks_are_not(code, table):
    table = table.assign(site=table["site"].str.lower().mask(table.index < 5))
    table.loc[5:7, "site"] = "never seen"
    coded, rows = code(table, tasks=["site", "grade"])
    right = (rows["site"].str.lower() == table["site"])[5:]
    passed = right[~rows["site_needs_review"][5:]]
    interval = binomtest(int(passed.sum()), len(passed)).proportion_ci()
    assert coded.fields.loc["site", "labelled":].tolist() == pytest.approx([len(right), right.mean()])
    check = code(table[5:], tasks=["site", "grade"])[0].check
    assert check.loc["site", "checked":"high"].tolist() == pytest.approx(
        [len(passed), passed.mean(), *interval]
    )
    both = (right & (rows["grade"] == table["grade"]))[table[["site", "grade"]].notna().all(axis=1)]
    assert coded.fields.loc[WHOLE, ["labelled", "accuracy"]].tolist() == pytest.approx(
        [len(both), both.mean()]
    )
    assert code(table[["id", "text"]])[0].fields["labelled"].sum() == 0


def test_a_blank_is_scored_where_it_means_not_applicable(code, table):
    table = table.assign(site=table["site"].mask(table.index < 5), findings=None)
    coded, rows = code(table, blank_as_label=["Site", "findings"])
    assert coded.fields.loc[["site", "findings"], "labelled"].tolist() == [len(table)] * 2
    assert coded.fields.loc["site", "accuracy"] == pytest.approx((rows["site"] == table["site"]).mean())
    assert coded.fields.loc["findings", "accuracy"] == pytest.approx((rows["findings"].map(len) == 0).mean())
    assert code(table[["id", "text"]], blank_as_label="site")[0].fields["labelled"].sum() == 0


def test_empty_and_cut_off_texts_keep_their_row_and_go_to_review(code, table):
    text = table["text"][0]
    texts = [text, None, "<p></p>", (text * 300)[:32_766] + "x"]
    coded, rows = code(pd.DataFrame({"id": list("abcd"), "text": texts}), tasks=["site"], audit_share=0)
    assert rows["review_reason"].tolist()[1:] == ["empty text", "empty text", "text cut off by Excel"]
    assert (
        rows["site"].isna().tolist() == rows["site_runner_up"].isna().tolist() == [False, True, True, False]
    )
    assert rows["site_needs_review"][1:].all()
    assert coded.documents == 4


def test_the_audit_sample_follows_the_id_and_seed_alone(code, table, monkeypatch):
    _, rows = code(table, tasks=["site"])
    sure = table["text"][rows["site_confidence"].idxmax()]
    many = pd.DataFrame({"id": [f"R{number}" for number in range(400)], "text": sure})

    def audited(source, **options):
        rows = code(source, tasks=["site"], target=0.5, **options)[1]
        assert rows["needs_review"].tolist() == (rows["review_reason"] == "audit sample").tolist()
        return set(rows.loc[rows["needs_review"], "id"])

    first = audited(many)
    assert 8 <= len(first) <= 35  # 20 are expected
    assert audited(many, seed=1) != first
    monkeypatch.setattr(coding, "CHUNK_DOCUMENTS", 37)
    assert audited(many[::-1]) == first


def test_a_report_cutoff_holds_back_reports_whose_fields_pass(code, table):
    options = {"tasks": ["site", "grade"], "target": 0.5, "audit_share": 0}
    _, plain = code(table, **options)
    product = plain["site_confidence"] * plain["grade_confidence"]
    least = product.mean()
    _, rows = code(table, report_cutoff=least, **options)
    held = ~plain["needs_review"] & (product < least)
    assert held.any()
    assert (rows["review_reason"] == "low confidence in the whole report").tolist() == held.tolist()


def test_the_rows_of_a_case_are_coded_as_one_document(code, table, model):
    first, second, third = table["text"][:3]
    source = pd.DataFrame({"Tumour": ["0040", "7", "0040"], "text": [first, second, third]})
    _, rows = code(source, id=None, case="Tumour")
    assert rows[["id", "row"]].to_numpy().tolist() == [["0040", 1], ["7", 2]]
    joined = model.predict([f"{first}\n\n{third}"])
    assert rows["site_confidence"][0] == pytest.approx(joined["site_confidence"][0], abs=1e-6)


def test_a_chunk_is_bounded_in_characters(code, table, model, monkeypatch):
    sizes, read = [], model.read
    monkeypatch.setattr(model, "read", lambda texts: sizes.append(len(texts)) or read(texts))
    monkeypatch.setattr(coding, "CHUNK_CHARACTERS", 250)
    code(table.assign(text="word " * 20).head(7))
    assert sizes == [3, 3, 1]


def test_it_warns_of_unfamiliar_reports_only(code, table):
    assert code(table)[0].warnings == []
    [longer] = code(table.assign(text=table["text"] * 4))[0].warnings
    assert "median length" in longer
    [foreign] = code(table.assign(text=table["text"].str[::-1]))[0].warnings
    assert "words are unknown" in foreign


def test_no_existing_file_is_lost(model, table, tmp_path):
    source, output = tmp_path / "new.csv", tmp_path / "coded.csv"
    pd.concat([table, table.head(1)])[["id", "text"]].to_csv(source, index=False)
    output.write_text("corrections", encoding="utf-8")
    with pytest.raises(nb.InputError, match="is the input file"):
        nb.code_file(model, source, output=tmp_path / ".." / tmp_path.name / "new.csv", overwrite=True)
    with pytest.raises(nb.InputError, match="set overwrite"):
        nb.code_file(model, source, output=output)
    with pytest.raises(nb.InputError, match="repeats the id"):
        nb.code_file(model, source, output=output, id="id", overwrite=True)
    assert output.read_text(encoding="utf-8") == "corrections"
    assert sorted(tmp_path.iterdir()) == [output, source]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"audit_share": 5}, "audit_share is 5"),
        ({"report_cutoff": 97}, "report_cutoff is 97"),
        ({"target": 97}, "target accuracy is 97"),
        ({"target": {"sight": 0.9}}, "Unknown task"),
        ({"keep": "site"}, "has a column 'site' of its own"),
        ({"keep": "Text"}, "set include_text"),
        ({"id": "text"}, "id names 'text', the reports"),
        ({"facility": "text"}, "facility names 'text', the reports"),
        ({"tasks": "sight"}, "Unknown task"),
        ({"blank_as_label": "sight"}, "Unknown task in blank_as_label"),
        ({"text": "Report"}, "no column 'Report'"),
    ],
)
def test_bad_options_are_named(code, table, options, message):
    with pytest.raises(nb.InputError, match=message):
        code(table, **options)


def test_a_file_without_rows_is_refused(code, table):
    with pytest.raises(nb.InputError, match="no row under its header"):
        code(table.head(0))


def test_each_field_has_its_own_target_and_one_without_a_cutoff_is_always_by_hand(code, table, model):
    assert model.cutoff("grade", target=0.99) is None
    coded, rows = code(
        table, tasks=["site", "grade"], target={"site": TARGET, "grade": 0.99}, audit_share=0.3
    )
    assert coded.by_hand == ["grade"]
    assert rows["grade_needs_review"].all() and rows["needs_review"].all()
    assert coded.fields.loc["site", "cutoff"] == model.cutoff("site", target=TARGET)
    assert coded.answers == 2 * len(table)
    assert 0 < coded.answers_saved == (~rows["site_needs_review"] & ~rows["audit_sample"]).sum()
    assert rows["audit_sample"].any()  # though no report passed


def test_each_report_is_held_to_the_cutoff_of_its_hospital(code, table, model, monkeypatch):
    monkeypatch.setattr(model, "cutoff", lambda task, target, facility: 0 if facility == "Known" else None)
    monkeypatch.setattr(model, "doubts", lambda cleaned, *_: [""] * len(cleaned))
    source = table.head(3).assign(Hospital=["Known", "New", None])
    coded, rows = code(source, tasks="site", facility="Hospital")
    assert rows["site_needs_review"].tolist() == [False, True, True]
    assert coded.by_hand == []
    assert code(source, tasks="site")[1]["site_needs_review"].all()


def test_a_report_that_the_model_doubts_goes_to_review_with_that_reason(code, table):
    source = pd.DataFrame({"id": ["a"], "text": ["Right breast biopsy: cancelled"]})
    coded, rows = code(source, tasks="site", target=0.5)
    assert rows[["review_reason", "site_needs_review"]].to_numpy().tolist() == [["unfamiliar text", True]]
    assert coded.reasons["unfamiliar text"] == 1


def test_a_model_s_own_answers_are_not_scored_as_labels(code, table):
    _, rows = code(table[["id", "text"]])
    coded, _ = code(rows.assign(text=table["text"]))
    assert coded.fields["labelled"].sum() == 0
    assert any("earlier coding" in note for note in coded.notes)


def test_labels_for_part_of_a_file_are_judged_on_the_audit_sample_alone(code, table):
    options = {"tasks": "site", "audit_share": 0.3}
    _, rows = code(table, **options)
    passed, sampled = ~rows["site_needs_review"], rows["audit_sample"]
    labels = rows["site"].mask(sampled, "wrong").mask(rows.index == (passed & ~sampled).idxmax())
    check = code(table.assign(site=labels), **options)[0].check.loc["site"]
    assert check[["checked", "accuracy", "verdict"]].tolist() == [(passed & sampled).sum(), 0, "falls short"]
    assert code(table, **options)[0].check.loc["site", "checked"] == passed.sum()


def test_reports_that_the_model_was_trained_on_count_towards_no_verdict(code, study, table):
    train = study.documents.query("split == 'train'")
    coded, _ = code(train.assign(text=train["text"].str.upper()), tasks="site")
    assert coded.check.loc["site", ["checked", "verdict"]].tolist() == [0, "unchecked"]
    assert [count for note, count in coded.notes.items() if "trained on" in note] == [len(train)]
    mixed, alone = (code(source, tasks="site")[0].check for source in (pd.concat([train, table]), table))
    assert mixed.loc["site", "checked"] == alone.loc["site", "checked"] > 0


def test_a_list_of_texts_is_no_file(tiny_study, tmp_path):
    model = nb.load_model(tiny_study.train("keywords").path)
    with pytest.raises(nb.InputError, match="path or a DataFrame, not a list"):
        nb.code_file(model, ["left lung"], output=tmp_path / "coded.csv")
