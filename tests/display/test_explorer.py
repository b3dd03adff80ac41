"""The explorer, driven through its controls, on small trained models."""

from base64 import b64encode

import numpy as np
import pandas as pd
import pytest

import nbhelpers as nb
from nbhelpers.display import explorer
from nbhelpers.model.heatmap import escape


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    corpus = nb.load_corpus("synthetic", documents=80)
    study = nb.Study.create(tmp_path_factory.mktemp("study"), corpus, preset="smoke")
    study.train("bert-first", tasks=["site"])
    study.train("tfidf", tasks=["site", "findings"])
    return study


@pytest.fixture
def panel(study):
    return explorer.Explorer(study, study.runs, ["site", "findings"])


def visited(panel):
    ids = []
    for _ in range(panel.number.max * bool(panel.view.value)):
        ids.append(panel.view.value.partition("Document ")[2].split()[0])
        panel.next.click()
    return ids


def test_it_shows_the_truth_with_its_title_and_both_predictions(study, panel):
    first = study.documents.query("split == 'test'").iloc[0]
    title = study.titles.set_index(["task", "label"])["title"]["site", first["site"]]
    assert f"<b>{first['site']} ({title})</b>" in panel.view.value
    for run in study.runs:
        top = run.probabilities("site").loc[first["id"]]
        assert f"{top.max():.2f} &ensp;{top.idxmax()}" in panel.view.value
        assert nb.load_model(run.path).explain(first["text"], task="site").to_html() in panel.view.value


def test_filters_keep_the_right_documents(study, panel):
    left, right = (run.predictions("test").set_index("id") for run in study.runs)
    truth = left["site_truth"]
    assert visited(panel) == list(truth.index) and panel.number.value == 1
    panel.only.value = "errors"
    assert visited(panel) == list(truth.index[(left["site"] != truth) | (right["site"] != truth)])
    panel.only.value = "disagreements"
    assert visited(panel) == list(truth.index[left["site"] != right["site"]])
    panel.only.value, panel.truth.value = "", truth.iloc[0]
    assert visited(panel) == list(truth.index[truth == truth.iloc[0]])
    panel.truth.value, panel.bucket.value = "", "0-249"
    assert visited(panel) == list(study.documents[study.lengths() < 250].query("split == 'test'")["id"])


def test_a_multilabel_answer_is_the_model_s_own_with_what_it_missed_and_added(study, panel):
    run, panel.task.value = study.runs[1], "findings"
    said = run.predictions()
    assert said["findings"].map(len).nunique() > 1 and (said["findings"] != said["findings_truth"]).any()

    def names(labels):
        return escape(
            ", ".join(panel.comparison.titled("findings", each) for each in sorted(labels)) or "none"
        )

    for answer, truth in zip(said["findings"].map(set), said["findings_truth"].map(set), strict=True):
        assert f"answers <b>{names(answer)}</b>" in panel.view.value
        assert f"probability of {run.thresholds['findings']:.2f} or more" in panel.view.value
        outcome = f"Missed: {names(truth - answer)}. Added: {names(answer - truth)}."
        assert ("Right." if answer == truth else outcome) in panel.view.value
        panel.next.click()


def test_changing_a_model_keeps_the_document_only_if_it_still_passes_the_filter(study, panel):
    panel.next.click()
    heading = panel.view.value.partition("True site")[0]
    panel.sides[0].run.value = study.runs[1]
    assert "Document R" in heading and panel.view.value.startswith(heading)

    panel.sides[0].run.value, panel.only.value = study.runs[0], "disagreements"
    assert panel.view.value
    panel.sides[0].run.value = study.runs[1]  # now no document is a disagreement
    assert "No test document" in panel.message.value and not panel.view.value


def test_another_model_opens_with_its_own_method(study):
    runs = [study.runs[0], study.train("bert-target-attention", tasks=["site"], scratch=True)]
    side = explorer.Explorer(study, runs, ["site"]).sides[0]
    side.method.value = "rollout"
    side.run.value = runs[1]
    assert "rollout" in dict(side.method.options) and side.method.value == "target-attention"


@pytest.mark.parametrize("text", ["...", "<p></p>", "<br>&nbsp;", "12 - 3"])
def test_a_pasted_text_without_a_word_gets_no_answer(panel, text):
    panel.own.value = text
    assert "no word" in panel.message.value and not panel.view.value


def test_one_model_never_disagrees_with_itself(panel):
    panel.task.value, panel.only.value = "findings", "disagreements"
    assert "No test document" in panel.message.value and panel.export.disabled and not panel.view.value


def test_menus_follow_the_task_and_the_model(panel):
    side = panel.sides[0]
    side.method.value, side.layer.value = "rollout", 1
    panel.label.index = 2
    assert f"(rollout, layer 1): site = {panel.label.value}" in panel.view.value
    panel.pieces.value = True
    assert "[CLS]" in panel.view.value
    coloured, panel.threshold.value = panel.view.value.count("title="), 1
    assert 0 < panel.view.value.count("title=") < coloured
    panel.task.value = "findings"
    assert (side.method.value, side.layer.disabled, panel.label.value) == ("terms", True, "")
    assert panel.view.value.count("(terms): findings") == 2


def test_pasted_text_is_explained_and_exported_as_text(study, panel):
    panel.own.value = "<script>lung</script> µ"
    panel.threshold.value = 0.25
    assert panel.next.disabled and panel.previous.disabled and "under 25% of the largest" in panel.view.value
    panel.export.click()
    (page,) = (study.path / "views").iterdir()
    assert page.name in panel.message.value and panel.view.value in page.read_text(encoding="utf-8")
    assert f'{b64encode(page.read_bytes()).decode()}" download="{page.name}"' in panel.message.value
    assert "Your own text" in page.read_text(encoding="utf-8") and "<script" not in page.read_text(
        encoding="utf-8"
    )


def test_a_failure_shows_a_message_and_the_next_change_works(panel, monkeypatch):
    def fail(*args, **kwargs):
        raise MemoryError("<none left>")

    with monkeypatch.context() as patch:
        patch.setattr(nb.Model, "explain", fail)
        panel.next.click()
    assert escape("MemoryError: <none left>") in panel.message.value and not panel.view.value
    panel.previous.click()
    assert "heatmap" in panel.view.value


@pytest.mark.parametrize("live", [False, True])
def test_patient_text_is_shown_only_on_request(tmp_path, monkeypatch, live):
    table = pd.DataFrame({"text": [f"CANARY91 {word} {n}" for n in range(20) for word in ("red", "blue")]})
    corpus = nb.load_corpus(table.assign(colour=["<r>", "<b>"] * 20), text="text", labels=["colour"])
    study = nb.Study.create(tmp_path, corpus, preset="smoke")
    study.train("keywords")
    displayed, built, real = [], [], explorer.Explorer
    monkeypatch.setattr(explorer, "display", displayed.append)
    monkeypatch.setattr(explorer, "show_widget", displayed.append)
    monkeypatch.setattr(explorer, "headless", lambda: not live)
    monkeypatch.setattr(explorer, "Explorer", lambda *args, **kw: built.append(1) or real(*args, **kw))
    explorer.show(study)
    assert "show_text" in displayed[0].data and not built
    explorer.show(study, show_text=True)
    view = displayed[1].children[-1].value if live else displayed[1].data
    assert "CANARY91" in view and "<r>" not in view and bool(built) == live


@pytest.fixture(scope="module")
def larger(tmp_path_factory):
    corpus = nb.load_corpus("synthetic", documents=400)
    return nb.Study.create(tmp_path_factory.mktemp("larger"), corpus, preset="smoke")


@pytest.mark.parametrize("name", ["hisan", "cnn-ml"])
@pytest.mark.slow
def test_top_words_find_the_planted_evidence(larger, name):
    run = larger.train(name, tasks=["site"], epochs=10, patience=10, learning_rate=2e-2, dropout=0.0)
    model, found, chance = nb.load_model(run.path), [], []
    evidence = larger.evidence.query("task == 'site'").merge(larger.documents.query("split == 'test'"))
    for case in evidence.itertuples():
        table = model.explain(case.text, label=case.label).table
        is_evidence = (table.start < case.end) & (table.end > case.start)
        found.append(is_evidence[table.nlargest(is_evidence.sum(), "weight").index].mean())
        chance.append(is_evidence.mean())
    assert np.mean(found) > 10 * np.mean(chance)
