"""Studies and models that earlier releases wrote from synthetic reports still work, whole."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import nbhelpers as nb

MODELS = ["tfidf", "keywords", "fragments", "trees", "cnn", "hisan-ml", "bert-max-pool"]
MODELS += ["bert-target-attention", "ensemble"]


def unpack(version, folder, monkeypatch):
    """What that release itself answered. Its folders lie in the working folder."""
    shutil.unpack_archive(Path(__file__).with_name(f"format-{version}.zip"), folder)
    monkeypatch.chdir(folder)
    return json.loads(Path("expected.json").read_text(encoding="utf-8")) | {"format": version}


@pytest.fixture(params=[1, 2, 3])
def stored(request, tmp_path, monkeypatch):
    return unpack(request.param, tmp_path, monkeypatch)


@pytest.fixture
def first(tmp_path, monkeypatch):
    return unpack(1, tmp_path, monkeypatch)


@pytest.fixture
def second(tmp_path, monkeypatch):
    unpack(2, tmp_path, monkeypatch)
    return pd.read_csv("copies.csv")


def assert_answers(model, texts, expected):
    assert model.id == expected["id"]
    found = model.predict(texts)
    assert list(found) == list(expected["answers"])
    for column, values in expected["answers"].items():
        assert list(found[column]) == (pytest.approx(values, abs=1e-4) if "confidence" in column else values)
    weights = model.explain(texts[0][:300], task="site").table["weight"]
    assert list(weights) == pytest.approx(expected["weights"], abs=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_a_stored_run_is_found_and_answers_as_it_did(stored, model):
    study = nb.Study.open("study")
    [run] = [run for run in study.runs if run.model == model]
    expected = stored["runs"][run.name]
    assert study.train(**expected["request"]) == run
    assert study.scores(run, metrics="headline")["value"].tolist() == pytest.approx(expected["scores"])
    assert len(run.predictions("val")) == (study.documents["split"] == "val").sum()
    for folder in (run.path, run.export("again")):
        assert_answers(nb.load_model(folder, device="cpu"), stored["texts"], expected)


def test_a_stored_run_takes_a_name_and_stays_in_its_format(stored, capsys):
    study = nb.Study.open("study")
    [run] = [run for run in study.runs if run.model == "keywords"]
    expected = stored["runs"][run.name]
    assert study.train(**expected["request"], name="Words") == run
    assert "Words: reusing the run trained on a date that was not recorded" in capsys.readouterr().out
    assert study.scores("Words", metrics="headline")["value"].tolist() == pytest.approx(expected["scores"])
    assert json.loads((run.path / "run.json").read_text(encoding="utf-8"))["format"] == stored["format"]


def test_a_stored_export_answers_as_it_did_and_is_recognised(stored):
    [run] = [run for run in nb.Study.open("study").runs if run.model == "keywords"]
    assert_answers(nb.load_model("exported"), stored["texts"], stored["runs"][run.name])
    assert run.export("exported") == Path("exported")


def test_a_model_of_format_1_says_what_can_be_known_of_it(first):
    [run] = [run for run in nb.Study.open("study").runs if run.model == "ensemble"]
    for folder in (run.path, run.path / "model", run.path / "model" / "member-0", run.export("again")):
        synthetic, older = nb.load_model(folder).notices
        assert "synthetic" in synthetic
        assert "run.recalibrate()" in older
    model = nb.load_model("exported")
    assert not model.synthetic
    assert model.doubts(*model.read(["cancelled", first["texts"][0]])) == ["unfamiliar text", ""]
    assert {model.cutoff(task, target / 100) for task in model.tasks for target in range(50, 100)} == {None}


def test_a_run_of_format_1_is_recalibrated_and_its_export_is_left_alone(first):
    study = nb.Study.open("study")
    [run] = [run for run in study.runs if run.model == "keywords"]
    before, val = nb.load_model(run.path), run.predictions("val")
    patients = study.documents.query("split == 'val'")["patient"]
    assert [run.recalibrate(), run.recalibrate()] == [True, False]
    for after in map(nb.load_model, (run.path, run.export("again"))):
        assert after.id == before.id
        assert after.predict(first["texts"]).equals(before.predict(first["texts"]))
        assert not any("recalibrate" in notice for notice in after.notices)
        for target in (0.5, 0.6, 0.7):
            right = val["site"] == val["site_truth"]
            valid = nb.cutoff(val["site_confidence"], right, target=target, groups=patients)
            assert after.cutoff("site", target=target) == valid
    assert "recalibrate" in nb.load_model("exported").notices[-1]


def test_format_2_keeps_its_cutoffs_where_each_report_stood_alone(second):
    [run] = nb.Study.open("singles").runs
    written = json.loads(Path("exported-singles/model.json").read_text(encoding="utf-8"))["calibrations"][0][
        "cutoffs"
    ][47]
    assert written is not None and not run.recalibrate()
    for folder in (run.path, "exported-singles", run.export("again")):
        assert nb.load_model(folder).cutoff("site", 0.97) == written


def test_a_study_with_copies_keeps_its_split_but_certifies_and_scores_without_them(second):
    before = pd.read_parquet("copies/corpus/documents.parquet")
    corpus = nb.load_corpus(second, text="text", id="id", labels=["site", "side"])
    study = nb.Study.create("copies", corpus, preset="smoke", encoder="encoder")
    assert study.documents["split"].equals(before["split"])
    [run] = study.runs
    assert nb.load_model(run.path).cutoff("site", 0.5) is None
    assert run.recalibrate()
    alone = before[~before["text"].isin(before.query("split == 'train'")["text"])]
    model = nb.load_model(run.path)
    assert alone["text"].nunique() < 29  # too few to show 90%, where the copies showed 97%
    assert (model.cutoff("site", 0.9), model.notices) == (None, [])
    with pytest.raises(nb.InputError, match="earlier cut-offs"):
        run.export("exported-copies")
    only_in_test = (before.groupby("text")["split"].agg(set) == {"test"}).sum()
    runs = [run, study.train("keywords"), "majority"]
    assert set(study.scores(runs, tasks="site", metrics="headline")["n"]) == {only_in_test}


@pytest.mark.parametrize("exported", [False, True])
def test_a_model_of_format_2_gains_the_doubts_that_it_holds_enough_for(second, exported):
    model = nb.load_model("exported-singles" if exported else nb.Study.open("singles").runs[0].path)
    findings = ["left breast: invasive", "left colon: invasive", "left breast: no invasive"]
    texts = [
        f"{each} carcinoma . the specimen is received in formalin with clear margins ." for each in findings
    ]
    assert model.doubts_by_task(*model.read(texts)).to_dict("list") == {
        "site": ["", "", "no cancer stated"],
        "side": ["", "usually left blank for such reports", "no cancer stated"],
    }
    assert any(model.trained_on(second["text"])) != exported


@pytest.mark.parametrize("folder", ["copies", "singles"])
def test_format_3_keeps_its_cutoffs(folder, tmp_path, monkeypatch):
    unpack(3, tmp_path, monkeypatch)
    [run] = nb.Study.open(folder).runs
    written = json.loads(Path(f"exported-{folder}/model.json").read_text(encoding="utf-8"))["calibrations"][
        0
    ]["cutoffs"][40]
    assert written is not None and not run.recalibrate()
    for model in (run.path, f"exported-{folder}", run.export("again")):
        assert nb.load_model(model).cutoff("site", 0.9) == written


def test_every_run_of_format_3_keeps_its_id(tmp_path, monkeypatch):
    unpack(3, tmp_path, monkeypatch)
    runs = nb.Study.open("study").runs
    assert len(runs) == 12
    assert [run.request.id for run in runs] == [run.path.name for run in runs]


@pytest.mark.parametrize("version", [2, 3])
def test_runs_of_predictions_alone_are_found_and_scored(version, tmp_path, monkeypatch):
    unpack(version, tmp_path, monkeypatch)
    study = nb.Study.open("study")
    count = len(study.runs)
    assert study.add_predictions("vendor", study.documents[["id", "site"]]).name == "vendor"
    assert len(study.runs) == count
    scores = study.scores(["vendor", "bayes (tasks=site)"], metrics="headline")
    assert len(scores) == 2 and scores["value"][0] == 1


def test_a_stored_study_is_reopened_by_its_corpus_and_takes_new_runs(stored):
    corpus = nb.load_corpus("synthetic", documents=60)
    study = nb.Study.create("study", corpus, preset="smoke", encoder="encoder")
    count = len(study.runs)
    assert study.train("cnn", tasks="site").settings["text_rules"] == stored["format"]
    assert len(study.runs) == count + 1
    assert study.compare(tasks="site", metrics="headline")["run"].nunique() == count


def test_the_documented_names_are_where_they_were():
    names = {
        "": "Corpus Explanation InputError Model Published Report Run Study audit bootstrap_scores "
        "clean_text code_file cutoff length_buckets load_corpus load_model mean_scores register_model "
        "rollout split_into_pieces verdicts windows",
        "chapter": "AuditFailed baseline findings link on_real_reports quote say source start written",
        "plots": "colour differences intervals learning_curves marker show strategies style",
        "desk": "show",
        "explorer": "show",
        "layers": "Features Head HisanLevel LabelAttention MaxPool MeanPool NgramFilters TargetAttention "
        "load_bert trained_bert",
    }
    for module, listed in names.items():
        holder = getattr(nb, module) if module else nb
        assert [name for name in listed.split() if not hasattr(holder, name)] == []


def test_a_stored_rate_stays_with_the_study_s_own_encoder(second, edit_json):
    def as_cpu_preset(record):
        record["choices"]["preset"] = "cpu"
        record["preset_values"]["bert"]["learning_rate"] = 7e-4

    edit_json(Path("study/study.json"), as_cpu_preset)
    study = nb.Study.open("study")
    assert study.settings("bert-first")["learning_rate"] == 7e-4
    assert study.settings("bert-first", encoder="bert-base")["learning_rate"] == 5e-5
